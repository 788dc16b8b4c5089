"""PR and calibration curves, coarse enough to leave a site: they hold no row's score."""

from typing import Any

import numpy as np
from scipy.special import expit

from fedgat_app.arrays import Floats
from fedgat_app.metrics import ranked_counts

STEPS = 20  # of recall
LEAST_CASES = 10  # for a PR curve
LEAST_ROWS = 20  # in a calibration bin
# Narrow near zero, where nearly all scores lie.
BIN_ENDS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 1.0])


def pr_curve(labels: Floats, logits: Floats) -> dict[str, Any] | None:
    """The precision on first reaching each fixed recall, as a mean over the labels."""
    steps, precisions, rates = np.arange(1, STEPS + 1), [], []
    for y, scores in zip(labels.T, logits.T, strict=True):
        if np.sum(y == 1) >= LEAST_CASES and np.any(y == 0):
            _, hits, misses = ranked_counts(y, scores)
            reached = np.searchsorted(hits * STEPS, steps * hits[-1])
            precisions.append((hits / (hits + misses))[reached])
            rates.append(np.nanmean(y))
    if not precisions:
        return None
    return {
        "recall": (steps / STEPS).tolist(),
        "precision": np.mean(precisions, axis=0).round(3).tolist(),
        "chance": round(float(np.mean(rates)), 4),
    }


def calibration(labels: Floats, logits: Floats) -> list[dict[str, Any]]:
    """Each bin's mean score and rate of cases. A bin that is too small joins its neighbour."""
    known = ~np.isnan(labels)
    scores = expit(logits[known].astype(np.float64))
    place = np.searchsorted(BIN_ENDS, scores)
    totals = [np.bincount(place, of, len(BIN_ENDS)) for of in (None, scores, labels[known])]
    bins, pending = [], np.zeros(3)
    for total in np.transpose(totals)[::-1]:  # from the top, where rows are scarce
        pending = pending + total
        if pending[0] >= LEAST_ROWS * labels.shape[1]:  # a row has one score for each label
            bins.append(pending)
            pending = np.zeros(3)
    if bins:
        bins[-1] += pending
    return [
        {"count": int(n), "score": round(float(score / n), 3), "rate": round(float(cases / n), 3)}
        for n, score, cases in reversed(bins)
    ]
