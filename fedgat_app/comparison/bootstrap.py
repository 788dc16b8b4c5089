"""PR-AUC and frauds found within an alert budget, on many resamples of the test rows at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fedgat_app.comparison.cells import Tested
from fedgat_app.data.metrics import Values

RESAMPLES = 1000
ENTRIES_AT_ONCE = 2**22  # rows × resamples


class Ranking:
    """One order of some rows. Its methods take counts: [population, resamples].

    Both figures change only at a case's score, so rows are summed between those scores.
    """

    def __init__(self, labels: Values, scores: Values, places: NDArray[np.intp], size: int) -> None:
        known = ~np.isnan(labels)
        is_case, ranks, places = labels[known] == 1, -scores[known], places[known]
        levels = np.unique(ranks[is_case])
        # Even bands lie between two levels, and odd bands on one.
        bands = np.searchsorted(levels, ranks, "left") + np.searchsorted(levels, ranks, "right")
        shape = 2 * len(levels) + 1, size
        self._rows = csr_array((np.ones(len(bands)), (bands, places)), shape)
        self._cases = csr_array((is_case.astype(float), (bands, places)), shape)[1::2]

    def pr_auc(self, counts: Values) -> Values:
        """Average precision. NaN without a row of each class."""
        rows, cases = np.cumsum(self._rows @ counts, axis=0), self._cases @ counts
        area = np.sum(cases * np.cumsum(cases, axis=0) / np.maximum(rows[1::2], 1), axis=0)
        total = cases.sum(axis=0)
        return area / np.where((total > 0) & (total < rows[-1]), total, np.nan)

    def found(self, counts: Values, budget: float) -> Values:
        """The cases among the highest rows. Rows that tie for the last places share them."""
        bands, cases = self._rows @ counts, self._cases @ counts
        rows = np.cumsum(bands, axis=0)
        room = alerts_within(budget, rows[-1]) - rows[:-1:2]
        return np.sum(cases * np.clip(room / np.maximum(bands[1::2], 1), 0, 1), axis=0)


def alerts_within(budget: float, rows: Values | int) -> Values:
    return np.clip(np.rint(budget * rows), np.minimum(rows, 1), rows)


@dataclass(frozen=True)
class Resampled:
    """Entry 0 of each is for the rows as they are, and the rest for the resamples."""

    pr_auc: Values
    found: Values


def resample(tested: list[Tested], budget: float, resamples: int = RESAMPLES) -> list[Resampled]:
    """A row is drawn equally often for every detector, seed and site that it is tested at.

    That pairs the detectors, and keeps further seeds from passing for further rows.
    """
    population = np.unique(np.concatenate([each.keys for each in tested]))
    rankings = [_rankings(each, population) for each in tested]
    parts: list[list[tuple[Values, Values]]] = [[] for _ in tested]
    for counts in _draws(len(population), resamples):
        for part, (by_label, queue) in zip(parts, rankings, strict=True):
            pr_auc = defined_mean([ranking.pr_auc(counts) for ranking in by_label])
            part.append((pr_auc, queue.found(counts, budget)))
    return [Resampled(*map(np.concatenate, zip(*part, strict=True))) for part in parts]


def defined_mean(values: list[Values]) -> Values:
    """Over the list, leaving out NaN."""
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)


def estimate(values: Values) -> dict[str, float | None]:
    """The value on the rows as they are, and the resamples' 95% percentile interval."""
    if np.isnan(values[0]):
        return dict.fromkeys(("value", "low", "high"))
    values = values.round(12) + 0.0  # so that rounding error cannot make a tie a loss, or -0
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return {"value": float(values[0]), "low": float(low), "high": float(high)}


def _rankings(tested: Tested, population: NDArray[np.uint64]) -> tuple[list[Ranking], Ranking]:
    """One for each label, and the alert queue's, where a row ranks by its highest score."""
    where = np.searchsorted(population, tested.keys), len(population)
    by_label = zip(tested.labels.T, tested.logits.T, strict=True)
    is_case = (tested.labels == 1).any(axis=1).astype(float)
    queue = Ranking(is_case, tested.logits.max(axis=1), *where)
    return [Ranking(labels, scores, *where) for labels, scores in by_label], queue


def _draws(size: int, resamples: int) -> Iterator[Values]:
    yield np.ones((size, 1))
    rng, at_once = np.random.default_rng(0), max(ENTRIES_AT_ONCE // max(size, 1), 1)
    for start in range(0, resamples, at_once):
        draws = range(min(at_once, resamples - start))
        counts = [np.bincount(rng.integers(size or 1, size=size), minlength=size) for _ in draws]
        yield np.ascontiguousarray(np.transpose(counts), float)
