"""Searches among the earlier rows of a group. Rows with equal times do not see each other."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Floats, Index, Matrix, first_of_run, run_start, stable_order


class Timeline:
    """The rows that have a time, in its order, to be grouped by one key after another."""

    def __init__(self, time: Floats) -> None:
        self.time = time
        self.rows = np.argsort(time, kind="stable")[: np.count_nonzero(~np.isnan(time))]
        self._times = time[self.rows]
        self._ranks: dict[float, Index] = {}

    def rank(self, time: Floats, side: Literal["left", "right"] = "left") -> Index:
        """How many rows are earlier than each time; with "right", no later."""
        return np.searchsorted(self._times, time, side)

    def ranks_back(self, span: float) -> Index:
        """The rank of each row's time less `span`."""
        if span not in self._ranks:
            self._ranks[span] = self.rank(self.time - span)
        return self._ranks[span]


class GroupHistory:
    """The rows that have a group, by group and then time. Every array here is in that order."""

    def __init__(self, timeline: Timeline, group: Index) -> None:
        rows = timeline.rows[group[timeline.rows] != NO_ONE]
        self.rows = rows = rows[stable_order(group[rows])]
        self._timeline = timeline
        # (group, rank of time) as one number, so that one sorted search serves every group.
        self._group_key = group[rows] << 32
        self._row_key = self._group_key + timeline.ranks_back(0)[rows]
        self._first = run_start(first_of_run(self._group_key))  # the first row of the group
        self._first_now = run_start(first_of_run(self._row_key))  # its first row at this time

    def by_row(self, values: NDArray[Any]) -> Matrix:
        """The values in the ledger's order, and blank for a row with no group or time."""
        full = np.full(len(self._timeline.time), np.nan, np.float32)  # dozens are a site's bulk
        full[self.rows] = values
        return full

    def count(self) -> Index:
        """How many of its group are earlier than each row."""
        return self._first_now - self._first

    def count_within(self, span: float) -> Index:
        """How many of those are earlier by at most `span`."""
        oldest = self._group_key + self._timeline.ranks_back(span)[self.rows]
        return self._first_now - np.searchsorted(self._row_key, oldest)

    def count_entered(self, entered: Floats) -> Index:
        """How many of its group have an `entered` time strictly before each row's. NaN is never."""
        counted = ~np.isnan(entered)
        entries = np.sort(self._group_key[counted] + self._timeline.rank(entered[counted], "right"))
        return np.searchsorted(entries, self._row_key, "right") - np.searchsorted(
            entries, self._group_key
        )

    def change_since_last(self, values: Floats) -> Floats:
        return np.where(self._first_now > self._first, values - values[self._first_now - 1], np.nan)

    def change_since_first(self, values: Floats) -> Floats:
        return np.where(self._first_now > self._first, values - values[self._first], np.nan)

    def earlier_mean(self, values: Floats) -> Floats:
        # Whole numbers, so that one group's sum cannot carry rounding from the groups before it.
        whole = np.rint(np.nan_to_num(values) * 2**20).astype(np.int64)
        sums = np.concatenate([[0], np.cumsum(whole)])
        counts = np.concatenate([[0], np.cumsum(~np.isnan(values))])
        total, number = (
            sums[self._first_now] - sums[self._first],
            counts[self._first_now] - counts[self._first],
        )
        return total / 2**20 / np.where(number > 0, number, np.nan)
