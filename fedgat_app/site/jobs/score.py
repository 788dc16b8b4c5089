"""The jobs of scoring: the site's stored detector, on its books as they are today."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Index
from fedgat_app.data.ledger import TEST
from fedgat_app.data.overlap import used_earlier
from fedgat_app.data.round_times import round_up, tick_for
from fedgat_app.data.splits import period_of, scored_rows
from fedgat_app.data.times import format_time
from fedgat_app.detector import model_files
from fedgat_app.errors import FedGATError
from fedgat_app.explain.reasons import Explanation, explain
from fedgat_app.features.named import has_late_cases
from fedgat_app.metrics import figures
from fedgat_app.protocol.requests import Resume, Score, Standing
from fedgat_app.site.alerts import write_alerts
from fedgat_app.site.context import Workspace
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.saved import check_books, load_detector, trained_periods
from fedgat_app.storage.documents import read_json, write_json

MOST_EXPLAINED = 100_000  # alerts, unless `--top` asks for more. Each takes about a millisecond


def resume(work: Workspace, job: Resume, kept: TrainingMemory) -> Outcome:
    check_books(work)
    ledger = work.ledger
    period = period_of(ledger.nodes.time, ledger.edges.time)
    latest, trained = period[1] if period else None, trained_periods(work)
    if latest is not None and latest <= trained.ends[TEST]:
        latest = trained.ends[TEST]
    elif latest is not None and (trained.rounded or work.deployed):
        latest = round_up(latest, tick_for(ledger.times(), ledger.clock))
    standing = Standing(
        exchange=ledger.policy.exchange,
        vectors=ledger.policy.allows_vectors(deployed=work.deployed),
        clock=ledger.clock,
        time_unit=ledger.time_unit,
        accounts=ledger.owned,
        nodes=len(ledger.nodes),
        latest=latest,
    )
    return Outcome(clear=standing)


def score(work: Workspace, job: Score, kept: TrainingMemory) -> Exchanging[Outcome]:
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
    results = {
        "rows": len(rows),
        "alerts": int(is_alert.sum()),
        "test": measured,
        "boundary": work.boundary.counts,
        "notes": _notes(work),
    }
    # Nothing goes back: the counts of two runs a second apart would show one transfer's label.
    write_json(results_file(work.out, work.ledger.name), results)
    return Outcome()


def results_file(out: Path, site: str) -> Path:
    """Where a site's counts and figures from scoring lie, beside its alerts."""
    return out / f"{site}.json"


def _notes(work: Workspace) -> list[str]:
    ledger, since, notes = work.ledger, work.agreed.since, []
    period = period_of(ledger.times())
    if since is not None and period is not None and since > period[1]:
        end = format_time(period[1], ledger.clock, ledger.time_unit)
        notes.append(f"Nothing is as late as --since. The books end at {end}.")
    is_format_1 = read_json(work.home / model_files.MODEL_FILE)["format"] == 1
    if is_format_1 and has_late_cases(ledger, work.config):
        notes.append(
            "Release 0.1.0 let this model see cases before they were confirmed, so its report "
            "was too good. Train again."
        )
    return notes


def _unseen(work: Workspace) -> NDArray[np.bool_]:
    """Test rows, and those that came after training. The others would flatter the model."""
    rows = work.ledger.rows
    unseen = (work.split == TEST) & ~work.held_out_elsewhere
    if work.frame.periods.kind == "column" and rows.split is None:
        unseen[:] = False
    if rows.time is not None:
        unseen |= rows.time > trained_periods(work).ends[TEST]
    as_test = np.full(len(rows), TEST, np.int8)
    return unseen & ~used_earlier(work.ledger, as_test, work.frame.earlier, work.config.seed)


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
