"""Names for the kinds of array that pass between modules, and small operations on them."""

import numpy as np
from numpy.typing import NDArray

Index = NDArray[np.int64]  # positions in another array
Matrix = NDArray[np.float32]  # [rows, columns]
Floats = NDArray[np.floating]  # a blank is NaN
Flags = NDArray[np.bool_]
NO_ONE = -1  # as an index: the empty end of a transfer, a blank category, a blank link


def starts_of(lengths: Index) -> Index:
    """Where each run begins, and the last one ends, when runs of these lengths lie end to end."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def stable_order(groups: Index) -> Index:
    """A stable argsort of values below 2³¹, five times faster than numpy's own."""
    return np.sort((groups << 32) | np.arange(len(groups))) & 0xFFFFFFFF


def runs(lengths: Index) -> tuple[Index, Index]:
    """For runs laid end to end: each element's run, and its place within that run."""
    run = np.arange(len(lengths)).repeat(lengths)
    return run, np.arange(len(run)) - starts_of(lengths)[run]


def first_of_run(*columns: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Where any of these sorted columns differs from the row before."""
    first = np.zeros(len(columns[0]), bool)
    first[:1] = True
    for column in columns:
        first[1:] |= column[1:] != column[:-1]
    return first


def run_start(first: NDArray[np.bool_]) -> Index:
    """For each row, the row that begins its run."""
    return np.maximum.accumulate(np.where(first, np.arange(len(first)), 0))


def spread(values: NDArray, index: NDArray, blank: float) -> NDArray:
    """`values[index]`, with `blank` where the index is NO_ONE."""
    padding = np.full((1, *values.shape[1:]), blank, values.dtype)
    return np.concatenate([values, padding])[index]


def or_last_row(index: Index, rows: int) -> Index:
    """`index` with NO_ONE replaced by the last of `rows` rows, which is kept blank for it."""
    return np.where(index == NO_ONE, rows - 1, index)
