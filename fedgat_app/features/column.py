"""A column as a typed value, and a table of columns before encoding."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fedgat_app.arrays import Floats, Index
from fedgat_app.data.ledger import Category, Ledger
from fedgat_app.features.wording import Finding, Unit, Vocabulary


@dataclass(frozen=True)
class Column:
    """What a column means. Its class is its family: see `features/family.py`.

    Attributes:
        template: Its name in words. `{row}` and `{rows}` become "transfer" and "transfers" where
            those are scored, and `{key}` and `{subject}` are given in the bank's own spelling.
        unit: How its values are shown.
        key: The link that it groups rows by, in lower case.
        subject: The bank's column or label that it is derived from, in lower case.
    """

    template: str
    unit: Unit = Unit.NUMBER
    key: str = ""
    subject: str = ""

    @property
    def name(self) -> str:
        """What sites match it by, and models store. So changing a template breaks stored models."""
        words = self.template.format(row="row", rows="rows", key=self.key, subject=self.subject)
        return f"[{words}]"

    def title(self, words: Vocabulary) -> str:
        """What an analyst reads."""
        key, subject = words.spelt(self.key), words.spelt(self.subject)
        return self.template.format(row=words.row, rows=words.rows, key=key, subject=subject)

    @property
    def reason(self) -> "Column":
        """The column that stands for this one in an alert. Those that share one are one reason."""
        return self

    def finding(self, row: "RowValues") -> Finding | None:
        """What to say of a row, where the column's bare value would tell a reader little."""
        return None


Derived = Mapping[Column, Floats]


@dataclass
class Features:
    """Columns before encoding, by their stored names."""

    rows: int
    numbers: dict[str, Floats] = field(default_factory=dict)
    categories: dict[str, Category] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)  # what each of those names means

    def add(self, numbers: Derived) -> "Features":
        for column, values in numbers.items():
            name = column.name
            self.numbers[name], self.columns[name] = values, column
        return self

    def values(self, column: Column) -> Floats:
        return self.numbers[column.name]

    def __getitem__(self, rows: Index) -> "Features":
        return replace(
            self,
            rows=len(rows),
            numbers={name: values[rows] for name, values in self.numbers.items()},
            categories={n: Category(c.codes[rows], c.values) for n, c in self.categories.items()},
        )


@dataclass(frozen=True)
class RowValues:
    """One row as a finding reads it."""

    row: int
    features: Features  # the table that has the column in question
    own: Features  # the scored rows' own columns
    ledger: Ledger

    def of(self, column: Column) -> float:
        return float(self.features.values(column)[self.row])
