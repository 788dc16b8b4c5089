"""The jobs of scoring: the site's stored detector, on its books as they are today."""

from pathlib import Path

import numpy as np

from fedgat_app.arrays import Flags, Floats, Index
from fedgat_app.data.ledger import TEST
from fedgat_app.data.overlap import used_earlier
from fedgat_app.data.round_times import round_up, tick_for
from fedgat_app.data.splits import Periods, period_of, scored_rows
from fedgat_app.data.times import format_time
from fedgat_app.detector.detector import Detector
from fedgat_app.detector.model_files import SiteModel, read_site_model
from fedgat_app.errors import FedGATError
from fedgat_app.explain.occlusion import Occlusion
from fedgat_app.explain.reasons import explain
from fedgat_app.features.families.earlier_labels import has_late_cases
from fedgat_app.metrics import figures
from fedgat_app.models.machine import pick_device
from fedgat_app.plugins import check_inside_app
from fedgat_app.protocol.clear import ScoringFacts
from fedgat_app.protocol.requests import OpenModel, Score
from fedgat_app.site.context import SiteContext
from fedgat_app.site.detection import part_logits
from fedgat_app.site.exchange.embeddings import fetch_embeddings
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.outputs.alerts import write_alerts
from fedgat_app.site.stored_model import check_books
from fedgat_app.storage.documents import write_json

MOST_EXPLAINED = 100_000  # alerts, unless `--top` asks for more. Each takes about a millisecond


def open_model(site: SiteContext, job: OpenModel, memory: TrainingMemory) -> Outcome:
    memory.clear()
    model, ledger = read_site_model(site.home), site.ledger
    check_books(model, ledger)
    facts = ScoringFacts(
        plan=model.plan,
        encoding=model.encoding,
        exchange=ledger.policy.exchange,
        vectors=ledger.policy.allows_vectors(deployed=site.deployed),
        clock=ledger.clock,
        time_unit=ledger.time_unit,
        accounts=ledger.owned,
        nodes=len(ledger.nodes),
        latest=_latest_time(site, model.plan.periods),
    )
    return Outcome(clear=facts)


def score(site: SiteContext, job: Score, memory: TrainingMemory) -> Exchanging[Outcome]:
    model, rows = read_site_model(site.home), rows_to_score(site)
    if site.deployed:
        check_inside_app(model.plan.config.model)
    detector = Detector.load(site.home, pick_device(site.config), site.threads)
    remote = yield from fetch_embeddings(site, detector.scorer, TEST)
    logits = detector.blended(part_logits(site, detector, TEST, rows, remote))
    if not np.isfinite(logits).all():
        raise FedGATError(f"the model in {site.home} is damaged: its scores are not numbers.")
    order = np.argsort(-logits.max(axis=1), kind="stable")
    rows, logits = rows[order], logits[order]

    flagged = _flag(detector, logits, job.top)
    is_alert = flagged.sum(axis=1) > 0
    explained = np.flatnonzero(is_alert)
    if job.top is None:
        explained = explained[:MOST_EXPLAINED]
    explanations = []
    if len(explained):
        label = np.where(flagged[explained], logits[explained], -np.inf).argmax(axis=1)
        explanations = explain(Occlusion(detector, site.inputs, remote), rows[explained], label)
    write_alerts(site, rows, logits, is_alert, explanations)

    unseen = _unseen(site, model.plan.periods)[rows]
    labels = site.data.labels[rows[unseen]]
    results = {
        "rows": len(rows),
        "alerts": int(is_alert.sum()),
        "test": figures(labels, logits[unseen], flagged[unseen], site.plan.labels),
        "boundary": site.boundary.counts,
        "notes": _notes(site, model),
    }
    # Nothing goes back: the counts of two runs a second apart would show one transfer's label.
    write_json(results_file(site.out, site.ledger.name), results)
    return Outcome()


def results_file(out: Path, site: str) -> Path:
    """Where a site's counts and figures from scoring lie, beside its alerts."""
    return out / f"{site}.json"


def rows_to_score(site: SiteContext) -> Index:
    """With `since`: rows from then on. Accounts that time does not divide go by their transfers."""
    ledger, since = site.ledger, site.since
    wanted = scored_rows(ledger)
    if since is None:
        return np.flatnonzero(wanted)
    if ledger.rows.time is None and ledger.edges.time is None:
        raise FedGATError(f"--since needs a `time` in [{ledger.labelled}] of site.toml.")
    recent = np.zeros(len(wanted) + 1, bool)  # the last is for an empty end
    if ledger.rows.time is not None:
        recent[:-1] = ledger.rows.time >= since
    by_transfers = ledger.labelled == "nodes" and not site.plan.periods.by_time
    if by_transfers and ledger.edges.time is not None:
        for end in (ledger.source, ledger.target):
            recent[end[ledger.edges.time >= since]] = True
    return np.flatnonzero(wanted & recent[:-1])


def _latest_time(site: SiteContext, trained: Periods) -> float | None:
    """The end of the books as the coordinator may know it: never one transfer's time."""
    ledger = site.ledger
    period = period_of(ledger.nodes.time, ledger.edges.time)
    if period is None:
        return None
    if period[1] <= trained.ends[TEST]:
        return trained.ends[TEST]
    if trained.rounded or site.deployed:
        return round_up(period[1], tick_for(ledger.times(), ledger.clock))
    return period[1]  # as a simulation in format 1 scored


def _flag(detector: Detector, ranked: Floats, top: int | None) -> Flags:
    """[rows, labels]: by the thresholds; or with `top`, that many rows, whatever their scores."""
    flagged = detector.alerts(ranked)
    if top is not None:
        flagged |= ranked == ranked.max(axis=1, keepdims=True)  # each row's strongest label
        flagged[top:] = False
    return flagged


def _unseen(site: SiteContext, trained: Periods) -> Flags:
    """Test rows, and those that came after training. The others would flatter the model."""
    rows, data = site.ledger.rows, site.data
    unseen = (data.split == TEST) & ~data.held_out_elsewhere
    if site.plan.periods.kind == "column" and rows.split is None:
        unseen[:] = False
    if rows.time is not None:
        unseen |= rows.time > trained.ends[TEST]
    as_test = np.full(len(rows), TEST, np.int8)
    return unseen & ~used_earlier(site.ledger, as_test, site.plan.earlier, site.config.seed)


def _notes(site: SiteContext, model: SiteModel) -> list[str]:
    ledger, since, notes = site.ledger, site.since, []
    period = period_of(ledger.times())
    if since is not None and period is not None and since > period[1]:
        end = format_time(period[1], ledger.clock, ledger.time_unit)
        notes.append(f"Nothing is as late as --since. The books end at {end}.")
    if model.format == 1 and has_late_cases(ledger, site.config):
        notes.append(
            "Release 0.1.0 let this model see cases before they were confirmed, so its report "
            "was too good. Train again."
        )
    return notes
