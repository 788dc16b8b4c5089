"""What can be said of an alert, as data. A column's family may add findings of its own.

Only accounts in the bank's own books are ever named.
"""

from dataclasses import dataclass, field

from fedgat_app.features.column import Column
from fedgat_app.features.wording import Finding, Vocabulary, counted

Value = float | str | None  # a number, a category as the bank spells it, or a blank


@dataclass(frozen=True)
class Reason:
    """A finding, and what shows it in the books."""

    finding: Finding
    transfers: list[int] = field(default_factory=list)
    linked: list[int] = field(default_factory=list)  # rows that share a link with the alert's


@dataclass(frozen=True)
class UnusualValue(Finding):
    column: Column
    value: Value
    typical: Value

    def looks_typical(self, words: Vocabulary) -> bool:
        """Whether the two are shown alike."""
        return self._shown(self.value, words) == self._shown(self.typical, words)

    def text(self, words: Vocabulary) -> str:
        title = self.column.title(words)
        value, typical = self._shown(self.value, words), self._shown(self.typical, words)
        text = f"{title} is blank" if value is None else f"{title} = {value}"
        if value == typical:
            return text
        if typical is None:
            return f"{text} (usually blank)"
        return f"{text} (typical: {typical})"

    def _shown(self, value: Value, words: Vocabulary) -> str | None:
        return words.number(value, self.column.unit) if isinstance(value, float) else value


@dataclass(frozen=True)
class AtOneEnd(Finding):
    """A finding about a transfer's payer or payee."""

    role: str
    account: int
    finding: Finding

    def text(self, words: Vocabulary) -> str:
        return f"{self.role} {words.account(self.account)}: {self.finding.text(words)}"


@dataclass(frozen=True)
class Dealings(Finding):
    """An account's transfers with one counterparty."""

    other: int
    received: int
    sent: int

    def text(self, words: Vocabulary) -> str:
        ways = []
        if self.received:
            ways.append(f"{counted(self.received, 'transfer')} from")
        if self.sent:
            ways.append(f"{counted(self.sent, 'transfer')} to")
        return f"{' and '.join(ways)} {words.account(self.other)}"


@dataclass(frozen=True)
class SharedLink(Finding):
    link: str  # as the bank spells it
    other: int

    def text(self, words: Vocabulary) -> str:
        return f"same {self.link} as {words.account(self.other)}"


@dataclass(frozen=True)
class OnCycle(Finding):
    length: int
    leaves_bank: bool
    is_estimate: bool  # where these books cannot show the whole cycle

    def text(self, words: Vocabulary) -> str:
        where = "that leaves" if self.leaves_bank else "within"
        text = f"on a {self.length}-cycle {where} this bank"
        return f"{text} (estimated)" if self.is_estimate else text
