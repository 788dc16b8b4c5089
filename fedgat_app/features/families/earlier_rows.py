"""What came before a row, among the rows that share its card, payer or other key."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Floats
from fedgat_app.features.column import Column, Derived, RowValues
from fedgat_app.features.family import ANY, RowColumn, RowSource
from fedgat_app.features.named import AMOUNT
from fedgat_app.features.wording import Finding, Unit, Vocabulary, rounded

WINDOWS = {"hour": 3600.0, "day": 86400.0, "week": 7 * 86400.0}
SAME_KEY = " with the same {key}"
COUNT = "earlier {rows}" + SAME_KEY
SINCE_LAST = "time since the last {row}" + SAME_KEY
SINCE_FIRST = "time since the first {row}" + SAME_KEY
IN_WINDOW = {"{rows} in the past " + name + SAME_KEY: span for name, span in WINDOWS.items()}
CHANGE = "change in {subject} since the last {row}" + SAME_KEY
AGAINST_MEAN = "{subject} against its earlier mean" + SAME_KEY


class EarlierRows(RowColumn):
    @classmethod
    def compute(cls, source: RowSource) -> Derived:
        ledger = source.ledger
        if ledger.rows.time is None:
            return {}
        columns: dict[Column, Floats] = {}
        for key, history in source.histories.items():
            time = ledger.rows.time[history.rows]
            found: dict[Column, NDArray[Any]] = {
                cls(COUNT, key=key): history.count(),
                cls(SINCE_LAST, Unit.DURATION, key): history.change_since_last(time),
                cls(SINCE_FIRST, Unit.DURATION, key): history.change_since_first(time),
            }
            if ledger.clock != "order":
                for template, span in IN_WINDOW.items():
                    found[cls(template, key=key)] = history.count_within(span)
            for subject, values in _compared_values(source).items():
                values = values[history.rows]
                found[cls(CHANGE, key=key, subject=subject)] = history.change_since_last(values)
                logs = np.arcsinh(values)
                column = AgainstMean(AGAINST_MEAN, key=key, subject=subject)
                found[column] = logs - history.earlier_mean(logs)
            columns |= {column: history.by_row(values) for column, values in found.items()}
        return columns

    @classmethod
    def catalogue(cls, keys: list[str]) -> list[Column]:
        templates = (COUNT, SINCE_LAST, SINCE_FIRST, *IN_WINDOW, CHANGE, AGAINST_MEAN)
        return [cls(template, key=key, subject=ANY) for key in keys for template in templates]

    def finding(self, row: RowValues) -> Finding | None:
        return no_history(self.key, row)


class AgainstMean(EarlierRows):
    """A value less the mean of its earlier ones, on a log scale."""

    def finding(self, row: RowValues) -> Finding | None:
        above = row.of(self)
        if (missing := no_history(self.key, row)) or math.isnan(above):
            return missing
        name = AMOUNT.name if row.ledger.labelled == "edges" else self.subject
        now = float(row.own.numbers[name][row.row])
        return UnlikeEarlier(self.key, name, now, math.sinh(math.asinh(now) - above))


def _compared_values(source: RowSource) -> dict[str, Floats]:
    """The columns that are set against earlier rows': a transfer's amount, or some features."""
    ledger = source.ledger
    if ledger.labelled == "edges":
        return {} if ledger.amount is None else {"amount": ledger.amount}
    numbers = {name.casefold(): values for name, values in ledger.nodes.numbers.items()}
    return {name: values for name, values in numbers.items() if name in source.compared}


def no_history(key: str, row: RowValues) -> Finding | None:
    """Why the row has no earlier ones under this key. None if it has some."""
    count = row.of(EarlierRows(COUNT, key=key))
    if math.isnan(count):
        return NoKey(key)
    if count == 0:
        return FirstWithKey(key)
    return None


@dataclass(frozen=True)
class NoKey(Finding):
    key: str

    def text(self, words: Vocabulary) -> str:
        return f"no {words.spelt(self.key)} to compare with earlier {words.rows}"


@dataclass(frozen=True)
class FirstWithKey(Finding):
    key: str

    def text(self, words: Vocabulary) -> str:
        return f"no earlier {words.rows} with the same {words.spelt(self.key)}"


@dataclass(frozen=True)
class UnlikeEarlier(Finding):
    key: str
    column: str
    value: float
    earlier_mean: float

    def text(self, words: Vocabulary) -> str:
        return (
            f"{words.spelt(self.column)} = {words.number(self.value, Unit.AS_WRITTEN)}, "
            f"against about {rounded(round(self.earlier_mean, 4))} "
            f"in earlier {words.rows} with the same {words.spelt(self.key)}"
        )
