"""Detection figures. One that the labels leave undefined is None, never NaN."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Floats

FIGURES = ("pr_auc", "roc_auc", "recall", "precision", "fpr", "f1")
NO_FIGURES = dict.fromkeys(FIGURES)
SURE = 3.0  # standard deviations of ROC-AUC from one half, for it to be no accident
FAIR_ROC_AUC = 0.75  # with too few cases to be sure of even this, nothing can be said


def ranked_counts(
    labels: Floats, scores: Floats, counts: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Each distinct score, highest first, and the positives and negatives at or above it.

    In a sample, `counts` says how many rows each stands for. scikit-learn has all this, but
    importing it costs a second in every worker.
    """
    known = np.flatnonzero(~np.isnan(labels))
    order = known[np.argsort(-scores[known])]
    ranked, each = scores[order], 1.0 if counts is None else counts[order]
    last = np.flatnonzero(np.diff(ranked, append=-np.inf))
    hits, misses = (np.cumsum((labels[order] == label) * each)[last] for label in (1, 0))
    return ranked[last], hits, misses


def areas(
    labels: Floats, scores: Floats, counts: Floats | None = None
) -> tuple[float | None, float | None]:
    """Average precision and ROC-AUC, which both need a row of each class."""
    _, hits, misses = ranked_counts(labels, scores, counts)
    if not (len(hits) and hits[-1] and misses[-1]):
        return None, None
    precision = np.sum(np.diff(hits, prepend=0) * hits / (hits + misses)) / hits[-1]
    roc = np.trapezoid(np.append(0, hits / hits[-1]), np.append(0, misses / misses[-1]))
    return float(precision), float(roc)


def beats_chance(labels: Floats, scores: Floats, deviations: float = SURE) -> bool | None:
    """Whether one label's ROC-AUC is that far above a half. None with too few cases to tell."""
    roc_auc, cases, others = areas(labels, scores)[1], np.sum(labels == 1), np.sum(labels == 0)
    if roc_auc is None:
        return None
    # Under chance, ROC-AUC is the Mann-Whitney statistic, whose variance is known.
    bar = 0.5 + deviations * math.sqrt((cases + others + 1) / (12 * cases * others))
    if roc_auc > bar:
        return True
    return False if bar <= FAIR_ROC_AUC else None


def mean_pr_auc(labels: Floats, scores: Floats, counts: Floats | None = None) -> float | None:
    """Over the columns of [rows, labels]."""
    return _mean([areas(y, s, counts)[0] for y, s in zip(labels.T, scores.T, strict=True)])


def figures(
    labels: Floats, scores: Floats, alerts: NDArray[np.bool_], names: list[str]
) -> dict[str, Any]:
    """With several labels, the mean over them, and each one's own under "labels"."""
    each = [_figures(*columns) for columns in zip(labels.T, scores.T, alerts.T, strict=True)]
    result: dict[str, Any] = {name: _mean([one[name] for one in each]) for name in FIGURES}
    result["rows"] = int((~np.isnan(labels)).any(axis=1).sum())
    result["positives"] = int((labels == 1).any(axis=1).sum())
    if len(names) > 1:
        result["labels"] = dict(zip(names, each, strict=True))
    return result


def _figures(labels: Floats, scores: Floats, alerts: NDArray[np.bool_]) -> dict[str, Any]:
    positives, negatives = np.sum(labels == 1), np.sum(labels == 0)
    hits, misses = np.sum(alerts & (labels == 1)), np.sum(alerts & (labels == 0))
    values = (
        *areas(labels, scores),
        _ratio(hits, positives),
        _ratio(hits, hits + misses),
        _ratio(misses, negatives),
        _ratio(2 * hits, hits + misses + positives) if positives else None,
    )
    counts = {"rows": int(positives + negatives), "positives": int(positives)}
    return dict(zip(FIGURES, values, strict=True)) | counts


def _ratio(part: np.integer, whole: np.integer) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
