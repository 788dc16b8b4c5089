"""PR-AUC and frauds found within an alert budget, on many resamples of the test rows at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array

from fedgat_app.arrays import Floats
from fedgat_app.comparison.cell import Tested

RESAMPLES = 1000
AT_ONCE = 16  # resamples: a row's counts then fill one cache line
Counts = NDArray[np.int32]  # how often each row is drawn: [population, resamples]


@dataclass(frozen=True)
class RankedCounts:
    """Drawn rows, from the highest score down. A column is a resample.

    Both figures change only at a case's score, called a level, so rows are summed into bands:
    even bands lie between two levels, and odd bands on one.
    """

    rows: NDArray[np.integer]  # in each band or above it
    cases: NDArray[np.integer]  # on each level

    def pr_auc(self) -> Floats:
        """Average precision. NaN without a row of each class."""
        precision = np.cumsum(self.cases, axis=0) / np.maximum(self.rows[1::2], 1)
        total = self.cases.sum(axis=0)
        is_defined = (total > 0) & (total < self.rows[-1])
        return np.sum(self.cases * precision, axis=0) / np.where(is_defined, total, np.nan)

    def found(self, budget: float) -> Floats:
        """The cases among the highest rows. Rows that tie for the last places share them."""
        above = self.rows[:-1:2]
        tied = self.rows[1::2] - above
        alerts_left = alerts_within(budget, self.rows[-1]) - above
        return np.sum(self.cases * np.clip(alerts_left / np.maximum(tied, 1), 0, 1), axis=0)


class Ranking:
    """One order of some rows, which lie at `places` in a population of `size`.

    It is sorted once, into sparse matrices that sum any resample's rows by band.
    """

    def __init__(self, labels: Floats, scores: Floats, places: NDArray[np.intp], size: int) -> None:
        known = ~np.isnan(labels)
        is_case = labels[known] == 1
        ranks = -scores[known]  # ascending from the highest score
        levels = np.unique(ranks[is_case])
        levels_above = np.searchsorted(levels, ranks)
        is_on_level = np.append(levels, np.nan)[levels_above] == ranks
        band = (2 * levels_above + is_on_level).astype(np.int32)
        place = places[known].astype(np.int32)
        ones = np.ones(len(band), np.int32)
        # COO keeps the rows' order, so a product reads the counts from start to end.
        self._rows = coo_array((ones, (band, place)), shape=(2 * len(levels) + 1, size))
        self._cases = coo_array(
            (ones[is_case], (levels_above[is_case], place[is_case])), shape=(len(levels), size)
        )

    def tally(self, counts: Counts) -> RankedCounts:
        """Rank the rows that some resamples drew."""
        return RankedCounts(np.cumsum(self._rows @ counts, axis=0), self._cases @ counts)


def alerts_within(budget: float, rows: NDArray[np.integer] | int) -> Floats:
    """How many of so many rows can be alerts: at least one, if there is a row."""
    return np.clip(np.rint(budget * rows), np.minimum(rows, 1), rows)


@dataclass(frozen=True)
class Resampled:
    """One detector's figures. Entry 0 is for the rows as they are, and the rest for resamples."""

    pr_auc: Floats
    found: Floats


def resample(tested: list[Tested], budget: float, resamples: int = RESAMPLES) -> list[Resampled]:
    """Measure each of `tested` on the same resamples of the test rows.

    A row is drawn equally often for every detector, seed and site that it is tested at. That
    pairs the detectors, and keeps further seeds from passing for further rows.
    """
    all_places, keys = pd.factorize(np.concatenate([each.keys for each in tested]))
    starts = np.cumsum([len(each.keys) for each in tested[:-1]], dtype=int)
    rankings = [
        _rankings(each, places, len(keys))
        for each, places in zip(tested, np.split(all_places, starts), strict=True)
    ]
    pr_aucs: list[list[Floats]] = [[] for _ in tested]
    found: list[list[Floats]] = [[] for _ in tested]
    for counts in _draws(keys, resamples):
        for index, each in enumerate(tested):
            tallies = [ranking.tally(counts) for ranking in rankings[index]]
            by_label, queue = tallies[: each.labels.shape[1]], tallies[-1]
            pr_aucs[index].append(defined_mean([tally.pr_auc() for tally in by_label]))
            found[index].append(queue.found(budget))
    return [
        Resampled(np.concatenate(pr_aucs[index]), np.concatenate(found[index]))
        for index in range(len(tested))
    ]


def found_within(tested: Tested, budget: float) -> float:
    """How many cases the alert budget finds, among the rows as they are."""
    size = len(tested.keys)
    queue = _queue(tested, np.arange(size), size)
    return float(queue.tally(np.ones((size, 1), np.int32)).found(budget)[0])


def defined_mean(values: list[Floats]) -> Floats:
    """The mean of these arrays, entry by entry, leaving out NaN."""
    defined = np.sum(~np.isnan(values), axis=0)
    return np.nansum(values, axis=0) / np.where(defined, defined, np.nan)


def estimate(values: Floats) -> dict[str, float | None]:
    """The value on the rows as they are, and the resamples' 95% percentile interval."""
    if np.isnan(values[0]):
        return dict.fromkeys(("value", "low", "high"))
    values = values.round(12) + 0.0  # so that rounding error cannot make a tie a loss, or -0
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return {"value": float(values[0]), "low": float(low), "high": float(high)}


def _rankings(tested: Tested, places: NDArray[np.intp], size: int) -> list[Ranking]:
    """A ranking for each label. The last is the alert queue's, which a lone label's already is."""
    columns = zip(tested.labels.T, tested.logits.T, strict=True)
    by_label = [Ranking(labels, scores, places, size) for labels, scores in columns]
    if len(by_label) == 1:
        return by_label
    return [*by_label, _queue(tested, places, size)]


def _queue(tested: Tested, places: NDArray[np.intp], size: int) -> Ranking:
    """The alert queue: a row ranks by its highest score, and is a case if it has any label."""
    is_case = (tested.labels == 1).any(axis=1).astype(float)
    return Ranking(is_case, tested.logits.max(axis=1), places, size)


def _draws(keys: NDArray[np.uint64], resamples: int) -> Iterator[Counts]:
    """Yield the counts of the rows as they are, then those of the resamples, a few at a time.

    Rows are drawn by the rank of their key, so their order in the files changes nothing.
    """
    size = len(keys)
    ranks = np.argsort(np.argsort(keys))
    yield np.ones((size, 1), np.int32)
    rng = np.random.default_rng(0)
    for start in range(0, resamples, AT_ONCE):
        counts = np.empty((min(AT_ONCE, resamples - start), size), np.uint8)  # none nears 255
        for draw in counts:
            draw[:] = np.bincount(rng.integers(size or 1, size=size), minlength=size)
        yield np.ascontiguousarray(counts.T).take(ranks, axis=0).astype(np.int32)
