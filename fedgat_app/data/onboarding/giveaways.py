"""Columns that give the label away: a rule on that one column is almost always right."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedgat_app.arrays import Flags, Floats
from fedgat_app.data.ledger import Ledger

GIVEAWAY = 0.9  # the correlation with the label of a rule on one column


def giveaway_columns(ledger: Ledger, used: Flags, is_case: Flags) -> list[str]:
    """The labelled table's columns that tell its cases. `is_case` is of the `used` rows."""
    numbers = dict(ledger.rows.numbers)
    if ledger.labelled == "edges" and ledger.amount is not None:
        numbers[ledger.columns["edges.amount"]] = ledger.amount
    found = []
    for name, values in numbers.items():
        if _best_threshold_correlation(values[used], is_case) > GIVEAWAY:
            found.append(name)
    for name, category in ledger.rows.categories.items():
        if _majority_correlation(category.codes[used], is_case) > GIVEAWAY:
            found.append(name)
    return found


def _best_threshold_correlation(values: Floats, is_case: Flags) -> float:
    """How well the best rule of the form `value >= x` does, with blanks on either side."""
    cases, others = np.sort(values[is_case]), np.sort(values[~is_case])
    cuts = np.append(cases, np.nan)
    hits, misses = _counts_below(cases, cuts), _counts_below(others, cuts)
    return float(np.abs(_correlation(hits, misses, is_case)).max())


def _counts_below(ordered: Floats, cuts: Floats) -> NDArray[np.int64]:
    """How many sorted values are below each cut, then at or below; then both with the blanks."""
    blanks = np.isnan(ordered).sum()  # they are sorted last
    below = np.searchsorted(ordered, cuts, side="left")
    at_or_below = np.searchsorted(ordered, cuts, side="right")
    counts = np.minimum(np.concatenate([below, at_or_below]), len(ordered) - blanks)
    return np.concatenate([counts, counts + blanks])


def _majority_correlation(codes: NDArray[np.int32], is_case: Flags) -> float:
    """How well a row is told by the other rows with its value, so that an id tells nothing."""
    value = codes + 1  # a blank, NO_ONE, is a value too
    other_rows = np.bincount(value)[value] - 1
    other_cases = np.bincount(value, weights=is_case)[value] - is_case
    picked = 2 * other_cases > other_rows
    return float(_correlation(np.sum(picked & is_case), np.sum(picked & ~is_case), is_case))


def _correlation(hits: ArrayLike, misses: ArrayLike, is_case: Flags) -> Floats:
    """Matthews' correlation with the label, of a rule that picks these cases and other rows."""
    cases, total = float(is_case.sum()), len(is_case)
    picked = np.add(hits, misses, dtype=float)
    scale = np.sqrt(cases * (total - cases) * picked * (total - picked))
    return (np.multiply(hits, total) - picked * cases) / np.maximum(scale, 1)
