"""How well a finished detector does on the site's validation and test rows."""

import math
import platform
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from fedgat_app import __version__
from fedgat_app.data.ledger import SPLITS, TEST, VALIDATION
from fedgat_app.data.metrics import Values, areas, figures, mean_pr_auc
from fedgat_app.models.graph import Matrix
from fedgat_app.protocol import stored
from fedgat_app.report.run_page import write_run_page
from fedgat_app.site.curves import calibration, pr_curve
from fedgat_app.site.detector import Detector, Opinions
from fedgat_app.site.workspace import Workspace

SURE = 3.0  # standard deviations of ROC-AUC above one half, for it to be no accident
FAIR_ROC_AUC = 0.75  # with too few cases to be sure of even this, nothing is said of the labels
SMALL_SHARE, SMALL_GAIN = 0.25, 0.02  # of the blend, and in PR-AUC


@dataclass(frozen=True)
class Scores:
    """What the detector made of `work.labelled(split)`. Each is [rows, labels]."""

    network: Matrix
    logits: Values
    alerts: NDArray[np.bool_]


@dataclass(frozen=True)
class Assessment:
    report: dict[str, Any]
    scores: dict[int, Scores]  # by split


def assess(detector: Detector, held: dict[int, Opinions]) -> dict[str, Any]:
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
    report["noisy_labels"] = looks_like_noise(labels[VALIDATION], scores[VALIDATION].logits)
    report["notes"] = notes_on(report)
    tested = labels[TEST], scores[TEST].logits
    report["curves"] = {"pr": pr_curve(*tested), "calibration": calibration(*tested)}
    report["versions"] = _versions()
    _write_own_results(work, report)
    work.store.cached("assessment", lambda: Assessment(report, scores))
    return report


def assessment_of(work: Workspace) -> Assessment:
    """What `assess` found, for a simulation in the same process. It never leaves the site."""
    return work.store.get("assessment")


def looks_like_noise(labels: Values, scores: Values) -> bool | None:
    """Whether no label is ranked better than by chance. None with too few cases to tell."""
    noise = None
    for y, column in zip(labels.T, scores.T, strict=True):
        roc_auc, cases, others = areas(y, column)[1], int(np.sum(y == 1)), int(np.sum(y == 0))
        if roc_auc is None:
            continue
        # Under chance, ROC-AUC is the Mann-Whitney statistic, whose variance is known.
        bar = 0.5 + SURE * math.sqrt((cases + others + 1) / (12 * cases * others))
        if roc_auc > bar:
            return False
        if bar <= FAIR_ROC_AUC:
            noise = True
    return noise


def notes_on(report: dict[str, Any]) -> list[str]:
    """What the site's people should be told, in plain sentences. They rest on validation alone."""
    validation = report["validation"]
    if report["noisy_labels"]:
        return [
            "The labels look like noise: on validation rows the detector does no better than "
            f"chance (ROC-AUC {validation['roc_auc']:.2f}). Check that they were not shuffled or "
            "joined to the wrong rows. Until then, do not rely on this site's scores."
        ]
    if report["noisy_labels"] is None:
        return [
            "The validation rows hold too few cases, or too few clean rows, to show that the "
            f"detector beats chance ({validation['positives']:,} of {validation['rows']:,})."
        ]
    alone = validation.get("trees_pr_auc")
    if alone is None or report["network_share"] >= SMALL_SHARE:
        return []
    # A small share alone says little: a confident network's logits are simply larger.
    if validation["pr_auc"] < alone + SMALL_GAIN:
        return [
            "This site leans on its own trees, because the federation's network adds little here: "
            f"it gets {report['network_share']:.0%} of the blend. Validation PR-AUC is "
            f"{alone:.3f} without it and {validation['pr_auc']:.3f} with it."
        ]
    return []


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("flwr", "torch", "numpy")}
    own = {"fedgat": __version__, "python": platform.python_version()}
    return own | libraries | {"xgboost": xgboost.__version__}  # its package has two names


def _write_own_results(work: Workspace, report: dict[str, Any]) -> None:
    """In the form of the coordinator's, with this site alone."""
    ledger, periods = work.ledger, work.frame.periods
    split = periods.described(ledger.clock, ledger.time_unit)
    metrics = {
        "version": __version__,
        "config": work.config.settings(),
        "split": {"kind": periods.kind},
        "sites": {ledger.name: {"fingerprint": ledger.fingerprint, "split": split, **report}},
    }
    work.home.mkdir(parents=True, exist_ok=True)
    stored.write_json(work.home / stored.METRICS_FILE, metrics)
    write_run_page(metrics, work.home)
