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
        room, tied = alerts_within(budget, self.rows[-1]) - above, self.rows[1::2] - above
        return np.sum(self.cases * np.clip(room / np.maximum(tied, 1), 0, 1), axis=0)


class Ranking:
    """One order of some rows, which lie at `places` in a population of `size`."""

    def __init__(self, labels: Floats, scores: Floats, places: NDArray[np.intp], size: int) -> None:
        known = ~np.isnan(labels)
        is_case, ranks = labels[known] == 1, -scores[known]
        levels = np.unique(ranks[is_case])
        above = np.searchsorted(levels, ranks)
        bands = 2 * above + (np.append(levels, np.nan)[above] == ranks)
        at = np.array([bands, places[known]], np.int32)
        ones, on_level = np.ones(len(bands), np.int32), (above[is_case], at[1, is_case])
        # COO keeps the rows' order, so a product reads the counts from start to end.
        self._rows = coo_array((ones, tuple(at)), (2 * len(levels) + 1, size))
        self._cases = coo_array((ones[is_case], on_level), (len(levels), size))

    def tally(self, counts: Counts) -> RankedCounts:
        return RankedCounts(np.cumsum(self._rows @ counts, axis=0), self._cases @ counts)


def alerts_within(budget: float, rows: NDArray[np.integer] | int) -> Floats:
    return np.clip(np.rint(budget * rows), np.minimum(rows, 1), rows)


@dataclass(frozen=True)
class Resampled:
    """Entry 0 of each is for the rows as they are, and the rest for the resamples."""

    pr_auc: Floats
    found: Floats


def resample(tested: list[Tested], budget: float, resamples: int = RESAMPLES) -> list[Resampled]:
    """A row is drawn equally often for every detector, seed and site that it is tested at.

    That pairs the detectors, and keeps further seeds from passing for further rows.
    """
    places, keys = pd.factorize(np.concatenate([each.keys for each in tested]))
    starts = np.cumsum([len(each.keys) for each in tested[:-1]], dtype=int)
    placed = zip(tested, np.split(places, starts), strict=True)
    rankings = [_rankings(each, at, len(keys)) for each, at in placed]
    parts: list[list[tuple[Floats, Floats]]] = [[] for _ in tested]
    for counts in _draws(keys, resamples):
        for part, each, ranked in zip(parts, tested, rankings, strict=True):
            tallies = [ranking.tally(counts) for ranking in ranked]
            pr_auc = defined_mean([tally.pr_auc() for tally in tallies[: each.labels.shape[1]]])
            part.append((pr_auc, tallies[-1].found(budget)))
    return [Resampled(*map(np.concatenate, zip(*part, strict=True))) for part in parts]


def found_within(tested: Tested, budget: float) -> float:
    """On the rows as they are."""
    size = len(tested.keys)
    queue = _queue(tested, np.arange(size), size)
    return float(queue.tally(np.ones((size, 1), np.int32)).found(budget)[0])


def defined_mean(values: list[Floats]) -> Floats:
    """Over the list, leaving out NaN."""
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
    """One for each label. The last is the alert queue's, which a lone label's already is."""
    columns = zip(tested.labels.T, tested.logits.T, strict=True)
    by_label = [Ranking(labels, scores, places, size) for labels, scores in columns]
    return by_label if len(by_label) == 1 else [*by_label, _queue(tested, places, size)]


def _queue(tested: Tested, places: NDArray[np.intp], size: int) -> Ranking:
    """A row ranks by its highest score, and is a case if it has any of the labels."""
    is_case = (tested.labels == 1).any(axis=1).astype(float)
    return Ranking(is_case, tested.logits.max(axis=1), places, size)


def _draws(keys: NDArray[np.uint64], resamples: int) -> Iterator[Counts]:
    """Rows are drawn by the rank of their key, so their order in the files changes nothing."""
    size, ranks = len(keys), np.argsort(np.argsort(keys))
    yield np.ones((size, 1), np.int32)
    rng = np.random.default_rng(0)
    for start in range(0, resamples, AT_ONCE):
        counts = np.empty((min(AT_ONCE, resamples - start), size), np.uint8)  # none nears 255
        for draw in counts:
            draw[:] = np.bincount(rng.integers(size or 1, size=size), minlength=size)
        yield np.ascontiguousarray(counts.T).take(ranks, axis=0).astype(np.int32)
