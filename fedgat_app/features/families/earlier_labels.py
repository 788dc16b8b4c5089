"""The cases among a row's earlier rows with the same key. A label counts only once it is known."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgat_app.arrays import Flags, Floats
from fedgat_app.config import Config
from fedgat_app.data.ledger import Ledger, Table
from fedgat_app.features.column import Column, Derived, RowValues
from fedgat_app.features.families.earlier_rows import SAME_KEY, no_history
from fedgat_app.features.family import ANY, RowColumn, RowSource
from fedgat_app.features.row_groups import row_groups
from fedgat_app.features.wording import SECONDS_IN, Finding, Vocabulary, counted

CASES, RATE, KNOWN = "earlier cases", "rate of earlier cases", "earlier known labels"


class EarlierLabels(RowColumn):
    """The known cases, known labels and their ratio. With several labels, each is a subject."""

    @classmethod
    def of(cls, measure: str, key: str, label: str) -> "EarlierLabels":
        if label:
            measure += " of {subject}"
        return cls(measure + SAME_KEY, key=key, subject=label)

    @classmethod
    def compute(cls, source: RowSource) -> Derived:
        ledger, rows = source.ledger, source.ledger.rows
        if rows.time is None:
            return {}
        assert rows.labels is not None
        delay = _delay(ledger, source.plan.config)
        columns: dict[Column, Floats] = {}
        for name, labels in zip(ledger.label_names, rows.labels.T, strict=True):
            label = name.casefold() if len(ledger.label_names) > 1 else ""
            times = _label_times(rows, labels, source.usable, delay)
            for key, history in source.histories.items():
                cases = history.count_entered(times.case[history.rows])
                known = history.count_entered(times.judged[history.rows])
                rate = cases / np.where(known > 0, known, np.nan)
                for measure, values in ((CASES, cases), (RATE, rate), (KNOWN, known)):
                    columns[cls.of(measure, key, label)] = history.by_row(values)
        return columns

    @classmethod
    def catalogue(cls, keys: list[str]) -> list[Column]:
        measures = (CASES, RATE, KNOWN)
        return [cls.of(m, key, label) for m in measures for key in keys for label in ("", ANY)]

    def finding(self, row: RowValues) -> Finding | None:
        if missing := no_history(self.key, row):
            return missing
        cases = row.of(self.of(CASES, self.key, self.subject))
        known = row.of(self.of(KNOWN, self.key, self.subject))
        has_dates = row.ledger.rows.label_time is not None
        return KnownCases(self.key, self.subject, cases, known, judged_by_age=has_dates)


@dataclass(frozen=True)
class KnownCases(Finding):
    key: str
    label: str  # empty where there is only one
    cases: float
    known: float
    judged_by_age: bool  # as where labels have dates

    def text(self, words: Vocabulary) -> str:
        cases = counted(self.cases, "known case")
        if self.label:
            cases += f" of {self.label}"
        rows = f"earlier {words.rows} with the same {words.spelt(self.key)}"
        if self.judged_by_age:
            return f"{cases} among {self.known:.0f} {rows}, of an age to be known"
        return f"{cases} among {self.known:.0f} labelled {rows}"


class LabelTimes(NamedTuple):
    """When each row enters the history of one label. NaN is never."""

    judged: Floats  # from then on it is one of the known labels
    case: Floats  # and from then on, one of the cases


def _label_times(rows: Table, label: Floats, usable: Flags, delay: float) -> LabelTimes:
    """A label is known `delay` after its row, and a case from its own date if it has one.

    Until that date a case must look like any other row, or "old, but not known yet" would mean
    fraud. So where labels have dates, every row is judged after `delay`, whatever its label.
    """
    assert rows.time is not None
    due = np.where(usable, rows.time + delay, np.nan)
    if rows.label_time is None:
        return LabelTimes(np.where(np.isnan(label), np.nan, due), np.where(label == 1, due, np.nan))
    dated = np.maximum(rows.label_time, rows.time)  # a row never sees its own label
    case = np.where(usable & (label == 1), np.where(np.isnan(dated), due, dated), np.nan)
    return LabelTimes(np.fmin(due, case), case)


def _delay(ledger: Ledger, config: Config) -> float:
    """`label-delay` in seconds. Times that give only an order have none."""
    if ledger.clock == "order":
        return 0.0
    return config.label_delay * SECONDS_IN["days"]


def has_late_cases(ledger: Ledger, config: Config) -> bool:
    """Whether a label is dated later than `label-delay`, which format 1's columns gave away."""
    rows = ledger.rows
    if rows.time is None or rows.label_time is None or not row_groups(ledger, config):
        return False
    is_late = rows.label_time > rows.time + _delay(ledger, config)
    return config.derived_features and bool(is_late.any())
