"""What came before a row, among the rows that share its card, payer or other key.

Everything here looks strictly backwards: rows with equal times do not see each other, and a
label counts only once it is known.
"""

from typing import Literal, NamedTuple

import numpy as np

from fedgat_app.arrays import NO_ONE, Floats, Index, first_of_run, run_start, stable_order

HOUR, DAY = 3600.0, 86400.0
WINDOWS = {"hour": HOUR, "day": DAY, "week": 7 * DAY}


class LabelTimes(NamedTuple):
    """When each row enters the history of one label. NaN is never."""

    judged: Floats  # from then on it is one of the known labels
    case: Floats  # and from then on, one of the cases


class Timeline:
    """The rows in time order, to be grouped by one key after another."""

    def __init__(self, time: Floats, has_unit: bool) -> None:
        self.time = time
        self._rows = np.argsort(time, kind="stable")[: np.count_nonzero(~np.isnan(time))]
        self._times = time[self._rows]
        self._rank = self.rank(time)
        self._windows = {n: self.rank(time - w) for n, w in WINDOWS.items()} if has_unit else {}

    def rank(self, time: Floats, side: Literal["left", "right"] = "left") -> Index:
        return np.searchsorted(self._times, time, side)

    def columns(
        self,
        key: str,
        group: Index,
        values: dict[str, Floats],
        labels: dict[str, LabelTimes],
    ) -> dict[str, Floats]:
        """`values` are compared with the group's earlier ones."""
        rows = self._rows[group[self._rows] != NO_ONE]
        rows = rows[stable_order(group[rows])]
        base = group[rows] << 32  # (group, time) as one sorted number
        place = base + self._rank[rows]
        start, now = run_start(first_of_run(base)), run_start(first_of_run(place))
        seen = np.where(now > start, 1, np.nan)
        time = self.time[rows]

        found = {
            "earlier rows": now - start,
            "time since the last row": (time - time[now - 1]) * seen,
            "time since the first row": (time - time[start]) * seen,
        }
        for window, rank in self._windows.items():
            found[f"rows in the past {window}"] = now - np.searchsorted(place, base + rank[rows])
        for name, column in values.items():
            value = column[rows]
            found[f"change in {name} since the last row"] = (value - value[now - 1]) * seen
            found[f"{name} against its earlier mean"] = np.arcsinh(value) - _earlier_mean(
                np.arcsinh(value), start, now
            )

        def count_before(entered: Floats) -> Index:
            """For each row, how many of its group had entered strictly before it."""
            counted = ~np.isnan(entered)
            entries = np.sort(base[counted] + self.rank(entered[counted], "right"))
            return np.searchsorted(entries, place, "right") - np.searchsorted(entries, base)

        for name, label in labels.items():
            cases, known = count_before(label.case[rows]), count_before(label.judged[rows])
            found[f"earlier cases{name}"] = cases
            found[f"rate of earlier cases{name}"] = cases / np.where(known > 0, known, np.nan)
            found[f"earlier known labels{name}"] = known

        columns: dict[str, Floats] = {}
        for name, column in found.items():
            full = np.full(len(group), np.nan, np.float32)  # dozens of these are the site's bulk
            columns[f"[{name} with the same {key}]"] = full
            full[rows] = column
        return columns


def _earlier_mean(value: Floats, start: Index, now: Index) -> Floats:
    # Whole numbers, so that one group's sum cannot carry rounding from the groups before it.
    sums = np.concatenate([[0], np.cumsum(np.rint(np.nan_to_num(value) * 2**20).astype(np.int64))])
    counts = np.concatenate([[0], np.cumsum(~np.isnan(value))])
    number = counts[now] - counts[start]
    return (sums[now] - sums[start]) / 2**20 / np.where(number > 0, number, np.nan)
