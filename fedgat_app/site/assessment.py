"""How well a finished detector does on the site's validation and test rows."""

import platform
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from fedgat_app import __version__
from fedgat_app.arrays import Floats, Matrix
from fedgat_app.data.ledger import SPLITS, TEST, VALIDATION
from fedgat_app.detector.detector import Detector, Opinions
from fedgat_app.detector.head import Judged
from fedgat_app.federation.preparation import mismatch_note
from fedgat_app.metrics import beats_chance, figures, mean_pr_auc
from fedgat_app.report.run_page import write_run_page
from fedgat_app.site.context import Workspace
from fedgat_app.site.curves import calibration, pr_curve
from fedgat_app.site.notes import looks_like_noise, notes_on
from fedgat_app.storage.documents import METRICS_FILE, write_json


@dataclass(frozen=True)
class Scores:
    """What the detector made of `work.labelled(split)`. Each is [rows, labels]."""

    network: Matrix
    logits: Floats
    alerts: NDArray[np.bool_]


@dataclass(frozen=True)
class Assessment:
    report: dict[str, Any]
    scores: dict[int, Scores]  # by split


def assess(
    detector: Detector, held: dict[int, Opinions], training: dict[int, Judged]
) -> dict[str, Any]:
    """Write the site's own metrics.json and report.html, and return its entry in them."""
    work, heads = detector.learner.work, detector.heads
    report: dict[str, Any] = {}
    scores, labels = {}, {split: work.labels[work.labelled(split)] for split in held}
    for split, opinions in held.items():
        logits = detector.blended(opinions)
        scores[split] = Scores(opinions.network, logits, detector.alerts(logits))
        report[SPLITS[split]] = measured = figures(
            labels[split], logits, scores[split].alerts, work.frame.labels
        )
        measured["network_pr_auc"] = mean_pr_auc(labels[split], opinions.network)
        if any(head.trees is not None for head in heads):
            measured["trees_pr_auc"] = mean_pr_auc(labels[split], opinions.trees)
    shares = [head.network_weight / (head.network_weight + head.tree_weight) for head in heads]
    report["network_share"] = float(np.mean(shares))
    report |= _verdicts(labels[VALIDATION], scores[VALIDATION], training)
    report["notes"] = notes_on(report) + _notes_on_rows(work)
    tested = labels[TEST], scores[TEST].logits
    report["curves"] = {"pr": pr_curve(*tested), "calibration": calibration(*tested)}
    report["versions"] = _versions()
    _write_own_results(work, report)
    work.store.cached("assessment", lambda: Assessment(report, scores))
    return report


def assessment_of(work: Workspace) -> Assessment:
    """What `assess` found, for a simulation in the same process. It never leaves the site."""
    return work.store.get("assessment")


def _verdicts(labels: Floats, scores: Scores, training: dict[int, Judged]) -> dict[str, Any]:
    """Whether the labels look like noise, and whether the network has them the wrong way round."""
    ranked = [*zip(labels.T, scores.network.T, strict=True)]
    ranked += [(rows.labels, rows.network) for rows in training.values()]
    backwards = any(beats_chance(y, -network) for y, network in ranked)
    noisy = looks_like_noise(labels, scores.logits)
    if noisy and (backwards or any(beats_chance(r.labels, r.trees) for r in training.values())):
        noisy = False
    return {"noisy_labels": noisy, "network_backwards": backwards}


def _notes_on_rows(work: Workspace) -> list[str]:
    """They count the site's dealings, so in deployment they stay in its own report."""
    notes = []
    is_labelled = ~np.isnan(work.labels).all(axis=1)
    if used := np.count_nonzero(work.used_earlier & is_labelled):
        notes.append(
            f"{used:,} validation or test rows are left out, because the earlier run (from) may "
            "have learnt from them."
        )
    if work.deployed and (note := mismatch_note(work.boundary.counts)):
        notes.append(f"This site's {note}")
    return notes


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("flwr", "torch", "numpy")}
    own = {"fedgat": __version__, "python": platform.python_version()}
    return own | libraries | {"xgboost": xgboost.__version__}  # its package has two names


def _write_own_results(work: Workspace, report: dict[str, Any]) -> None:
    """In the form of the coordinator's, with this site alone."""
    ledger, periods = work.ledger, work.frame.periods
    split = periods.described(ledger.clock, ledger.time_unit)
    own = {"fingerprint": ledger.fingerprint, "split": split, "boundary": work.boundary.counts}
    metrics = {
        "version": __version__,
        "config": work.config.settings(),
        "split": {"kind": periods.kind},
        "sites": {ledger.name: own | report},
    }
    work.home.mkdir(parents=True, exist_ok=True)
    write_json(work.home / METRICS_FILE, metrics)
    write_run_page(metrics, work.home)
