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
from fedgat_app.detector.detector import Detector, PartLogits
from fedgat_app.detector.head import LabelledLogits
from fedgat_app.metrics import beats_chance, figures, mean_pr_auc
from fedgat_app.protocol.clear import mismatch_note
from fedgat_app.report.run_page import write_run_page
from fedgat_app.site.context import SiteContext
from fedgat_app.site.outputs.curves import calibration, pr_curve
from fedgat_app.site.outputs.notes import looks_like_noise, notes_on
from fedgat_app.storage.documents import METRICS_FILE, write_json
from fedgat_app.storage.store import Key


@dataclass(frozen=True)
class Scores:
    """What the detector made of a split's labelled rows. Each is [rows, labels]."""

    network: Matrix
    logits: Floats
    alerts: NDArray[np.bool_]


@dataclass(frozen=True)
class Assessment:
    report: dict[str, Any]
    scores: dict[int, Scores]  # by split


_ASSESSMENT = Key[Assessment]("assessment")


def assess(
    site: SiteContext,
    detector: Detector,
    held_out: dict[int, PartLogits],
    training: dict[int, LabelledLogits],
) -> dict[str, Any]:
    """Write the site's own metrics.json and report.html, and return its entry, a `SiteReport`.

    Args:
        site: The site.
        detector: Its finished detector.
        held_out: The logits of the validation and the test split's labelled rows.
        training: The training rows of each label that has few validation cases.
    """
    report: dict[str, Any] = {}
    scores, labels = {}, {}
    for split, parts in held_out.items():
        known = labels[split] = site.data.labels[site.data.labelled(split)]
        logits = detector.blended(parts)
        scores[split] = Scores(parts.network, logits, detector.alerts(logits))
        measured = figures(known, logits, scores[split].alerts, site.plan.labels)
        measured["network_pr_auc"] = mean_pr_auc(known, parts.network)
        if detector.trees.exist:
            measured["trees_pr_auc"] = mean_pr_auc(known, parts.trees)
        report[SPLITS[split]] = measured
    report["network_share"] = float(np.mean([head.network_share for head in detector.heads]))
    report |= _verdicts(labels[VALIDATION], scores[VALIDATION], training)
    report["notes"] = notes_on(report) + _notes_on_rows(site)
    tested = labels[TEST], scores[TEST].logits
    report["curves"] = {"pr": pr_curve(*tested), "calibration": calibration(*tested)}
    report["versions"] = _versions()
    _write_own_results(site, report)
    site.store.cached(_ASSESSMENT, lambda: Assessment(report, scores))
    return report


def assessment_of(site: SiteContext) -> Assessment:
    """What `assess` found, for a simulation in the same process. It never leaves the site."""
    return site.store.cached(_ASSESSMENT)


def _verdicts(
    labels: Floats, scores: Scores, training: dict[int, LabelledLogits]
) -> dict[str, Any]:
    """Whether the labels look like noise, and whether the network has them the wrong way round."""
    ranked = [*zip(labels.T, scores.network.T, strict=True)]
    ranked += [(rows.labels, rows.network) for rows in training.values()]
    backwards = any(beats_chance(y, -network) for y, network in ranked)
    noisy = looks_like_noise(labels, scores.logits)
    if noisy and (backwards or any(beats_chance(r.labels, r.trees) for r in training.values())):
        noisy = False
    return {"noisy_labels": noisy, "network_backwards": backwards}


def _notes_on_rows(site: SiteContext) -> list[str]:
    """They count the site's dealings, so in deployment they stay in its own report."""
    notes = []
    is_labelled = ~np.isnan(site.data.labels).all(axis=1)
    if used := np.count_nonzero(site.data.used_earlier & is_labelled):
        notes.append(
            f"{used:,} validation or test rows are left out, because the earlier run (from) may "
            "have learnt from them."
        )
    if site.deployed and (note := mismatch_note(site.boundary.counts)):
        notes.append(f"This site's {note}")
    return notes


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("flwr", "torch", "numpy")}
    own = {"fedgat": __version__, "python": platform.python_version()}
    return own | libraries | {"xgboost": xgboost.__version__}  # its package has two names


def _write_own_results(site: SiteContext, report: dict[str, Any]) -> None:
    """In the form of the coordinator's, with this site alone."""
    ledger, periods = site.ledger, site.plan.periods
    split = periods.described(ledger.clock, ledger.time_unit)
    own = {"fingerprint": ledger.fingerprint, "split": split, "boundary": site.boundary.counts}
    metrics = {
        "version": __version__,
        "config": site.config.settings(),
        "split": {"kind": periods.kind},
        "sites": {ledger.name: own | report},
    }
    site.home.mkdir(parents=True, exist_ok=True)
    write_json(site.home / METRICS_FILE, metrics)
    write_run_page(metrics, site.home)
