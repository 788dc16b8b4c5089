"""The jobs of scoring: the site's stored detector, on its books as they are today."""

import numpy as np
from numpy.typing import NDArray

from fedgat_app.data.ledger import TEST
from fedgat_app.data.metrics import figures
from fedgat_app.data.splits import period_of, scored_rows
from fedgat_app.errors import FedGATError
from fedgat_app.models.graph import Index
from fedgat_app.protocol.messages import Resume, Score, Standing
from fedgat_app.site.alerts import write_alerts
from fedgat_app.site.job import Exchanging, Kept, Outcome
from fedgat_app.site.reasons import Explanation, explain
from fedgat_app.site.saved import check_books, load_detector, trained_until
from fedgat_app.site.workspace import Workspace

MOST_EXPLAINED = 100_000  # alerts, unless `--top` asks for more. Each takes about a millisecond


def resume(work: Workspace, job: Resume, kept: Kept) -> Outcome:
    check_books(work)
    ledger = work.ledger
    period = period_of(ledger.nodes.time, ledger.edges.time)
    latest = period[1] if period else None
    clock = ledger.clock, ledger.time_unit
    sizes = ledger.owned, len(ledger.nodes)
    return Outcome(clear=Standing(ledger.policy.exchange, *clock, *sizes, latest))


def score(work: Workspace, job: Score, kept: Kept) -> Exchanging[Outcome]:
    detector, rows = load_detector(work), rows_to_score(work)
    stale = yield from detector.learner.refresh(TEST)
    logits = detector.logits(rows, stale)
    if not np.isfinite(logits).all():
        raise FedGATError(f"the model in {work.home} is damaged: its scores are not numbers.")
    order = np.argsort(-logits.max(axis=1), kind="stable")
    rows, logits = rows[order], logits[order]
    flagged = detector.alerts(logits)
    if job.top is not None:
        strongest = logits == logits.max(axis=1, keepdims=True)
        flagged = (np.arange(len(rows)) < job.top)[:, None] & (flagged | strongest)
    is_alert = flagged.sum(axis=1) > 0
    label = np.where(flagged, logits, -np.inf)[is_alert].argmax(axis=1)
    explained = slice(MOST_EXPLAINED if job.top is None else None)
    explanations = explain(detector, rows[is_alert][explained], label[explained], stale)
    unexplained = Explanation([f"no reasons beyond the first {MOST_EXPLAINED:,} alerts"], [])
    explanations += [unexplained] * (len(label) - len(explanations))
    write_alerts(work, rows, logits, is_alert, explanations)

    unseen = _unseen(work)[rows]
    measured = figures(
        work.labels[rows[unseen]], logits[unseen], flagged[unseen], work.frame.labels
    )
    if work.deployed and not work.spec.policy.share_metrics:  # otherwise they stay on this machine
        return Outcome(clear={"rows": None, "alerts": None, "test": dict.fromkeys(measured)})
    return Outcome(clear={"rows": len(rows), "alerts": int(is_alert.sum()), "test": measured})


def _unseen(work: Workspace) -> NDArray[np.bool_]:
    """Test rows, and those that came after training. The others would flatter the model."""
    rows = work.ledger.rows
    unseen = work.split == TEST
    if work.frame.periods.kind == "column" and rows.split is None:
        unseen[:] = False
    return unseen if rows.time is None else unseen | (rows.time > trained_until(work))


def rows_to_score(work: Workspace) -> Index:
    """With `since`: rows from then on. Accounts that time does not divide go by their transfers."""
    ledger, since = work.ledger, work.agreed.since
    wanted = scored_rows(ledger)
    if since is None:
        return np.flatnonzero(wanted)
    if ledger.rows.time is None and ledger.edges.time is None:
        raise FedGATError(f"--since needs a `time` in [{ledger.labelled}] of site.toml.")
    recent = np.zeros(len(wanted) + 1, bool)
    if ledger.rows.time is not None:
        recent[:-1] = ledger.rows.time >= since
    by_transfers = ledger.labelled == "nodes" and not work.frame.periods.by_time
    if by_transfers and ledger.edges.time is not None:
        for end in (ledger.source, ledger.target):
            recent[end[ledger.edges.time >= since]] = True
    return np.flatnonzero(wanted & recent[:-1])
