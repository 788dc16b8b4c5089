"""Detection figures. One that the labels leave undefined is None, never NaN.

A label is 1, 0, or NaN where it is not known, and such a row is left out. In a sample, `counts`
says how many rows each stands for. scikit-learn has all this, but importing it costs a second in
every worker.
"""

import math
from typing import Any

import numpy as np

from fedgat_app.arrays import Flags, Floats

FIGURES = ("pr_auc", "roc_auc", "recall", "precision", "fpr", "f1")
NO_FIGURES = dict.fromkeys(FIGURES)
SURE = 3.0  # standard deviations of ROC-AUC from one half, for it to be no accident
FAIR_ROC_AUC = 0.75  # with too few cases to be sure of even this, nothing can be said


def ranked_counts(
    labels: Floats, scores: Floats, counts: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Each distinct score, highest first, and the positives and negatives at or above it."""
    known = np.flatnonzero(~np.isnan(labels))
    order = known[np.argsort(-scores[known])]
    ranked_scores, ranked_labels = scores[order], labels[order]
    weight = 1.0 if counts is None else counts[order]
    last_of_score = np.flatnonzero(np.diff(ranked_scores, append=-np.inf))
    positives = np.cumsum((ranked_labels == 1) * weight)
    negatives = np.cumsum((ranked_labels == 0) * weight)
    return ranked_scores[last_of_score], positives[last_of_score], negatives[last_of_score]


def areas(
    labels: Floats, scores: Floats, counts: Floats | None = None
) -> tuple[float | None, float | None]:
    """One label's PR-AUC (average precision) and ROC-AUC, which both need a row of each class."""
    _, true_positives, false_positives = ranked_counts(labels, scores, counts)
    if not len(true_positives):
        return None, None
    positives, negatives = true_positives[-1], false_positives[-1]
    if not positives or not negatives:
        return None, None
    gained = np.diff(true_positives, prepend=0)
    pr_auc = np.sum(gained * true_positives / (true_positives + false_positives)) / positives
    recall, fpr = true_positives / positives, false_positives / negatives
    roc_auc = np.trapezoid(np.append(0, recall), np.append(0, fpr))
    return float(pr_auc), float(roc_auc)


def beats_chance(labels: Floats, scores: Floats, deviations: float = SURE) -> bool | None:
    """Whether one label's ROC-AUC is that far above a half. None with too few cases to tell."""
    _, roc_auc = areas(labels, scores)
    if roc_auc is None:
        return None
    positives, negatives = np.sum(labels == 1), np.sum(labels == 0)
    # Under chance, ROC-AUC is the Mann-Whitney statistic, whose variance is known.
    variance = (positives + negatives + 1) / (12 * positives * negatives)
    needed = 0.5 + deviations * math.sqrt(variance)
    if roc_auc > needed:
        return True
    if needed > FAIR_ROC_AUC:
        return None
    return False


def mean_pr_auc(labels: Floats, scores: Floats, counts: Floats | None = None) -> float | None:
    """PR-AUC, averaged over the columns of [rows, labels] that have one."""
    columns = zip(labels.T, scores.T, strict=True)
    return _mean([areas(label, score, counts)[0] for label, score in columns])


def figures(labels: Floats, scores: Floats, alerts: Flags, names: list[str]) -> dict[str, Any]:
    """FIGURES, "rows" and "positives" as metrics.json gives them, from arrays of [rows, labels].

    With several labels, a figure is the mean over them, and each one's own are under "labels".
    """
    columns = zip(labels.T, scores.T, alerts.T, strict=True)
    by_label = [_label_figures(label, score, alert) for label, score, alert in columns]
    result: dict[str, Any] = {name: _mean([one[name] for one in by_label]) for name in FIGURES}
    result["rows"] = int((~np.isnan(labels)).any(axis=1).sum())
    result["positives"] = int((labels == 1).any(axis=1).sum())
    if len(names) > 1:
        result["labels"] = dict(zip(names, by_label, strict=True))
    return result


def _label_figures(labels: Floats, scores: Floats, alerts: Flags) -> dict[str, Any]:
    positives, negatives = np.sum(labels == 1), np.sum(labels == 0)
    true_positives = np.sum(alerts & (labels == 1))
    false_positives = np.sum(alerts & (labels == 0))
    alerted = true_positives + false_positives
    pr_auc, roc_auc = areas(labels, scores)
    return {
        "pr_auc": pr_auc,
        "roc_auc": roc_auc,
        "recall": _ratio(true_positives, positives),
        "precision": _ratio(true_positives, alerted),
        "fpr": _ratio(false_positives, negatives),
        "f1": _ratio(2 * true_positives, alerted + positives) if positives else None,
        "rows": int(positives + negatives),
        "positives": int(positives),
    }


def _ratio(part: np.integer, whole: np.integer) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: list[float | None]) -> float | None:
    """The mean of the values that are not None; None if there is no such value."""
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
