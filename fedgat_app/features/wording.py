"""How columns and their values are put to a bank's analysts, in the bank's own names."""

from abc import ABC, abstractmethod
from enum import Enum, auto

import numpy as np

from fedgat_app.data.ledger import Ledger
from fedgat_app.data.times import format_time

SECONDS_IN = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
# The stored names of the two columns that site.toml gives a role.
AMOUNT_NAME, TIME_NAME = "[amount]", "[time]"


class Unit(Enum):
    """What a column's values are, and so how they are shown."""

    NUMBER = auto()  # to three digits
    AS_WRITTEN = auto()  # with every digit, as in the books
    DURATION = auto()
    MOMENT = auto()
    ESTIMATED_COUNT = auto()  # from a sketch, so its fraction is noise


class Vocabulary:
    """One bank's words: how it spells its columns, and what it calls a row and an account."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.row = "transfer" if ledger.labelled == "edges" else "row"
        self.rows = f"{self.row}s"
        names = [*ledger.nodes.numbers, *ledger.nodes.categories]
        names += [*ledger.edges.numbers, *ledger.edges.categories, *ledger.links]
        self._spellings = {name.casefold(): name for name in names}
        self._spellings[AMOUNT_NAME] = ledger.columns.get("edges.amount", "amount")
        self._spellings[TIME_NAME] = ledger.columns.get(f"{ledger.labelled}.time", "time")

    def spelt(self, name: str) -> str:
        """A column's or a link's stored name as the bank writes it. Other words are unchanged."""
        return self._spellings.get(name, name)

    def account(self, node: int) -> str:
        """An account's id, and its holder if that is another institution."""
        ledger = self._ledger
        account, holder = ledger.nodes.ids[node].as_py(), ledger.holder.codes[node]
        if ledger.holder.values[holder] == ledger.name:
            return account
        return f"{account} at {ledger.holder.values[holder]}"

    def number(self, value: float, unit: Unit) -> str:
        ledger = self._ledger
        if unit is Unit.MOMENT:
            return format_time(value, ledger.clock, ledger.time_unit)
        if unit is Unit.AS_WRITTEN:
            return f"{value:.15g}"
        if unit is Unit.ESTIMATED_COUNT:
            return str(max(round(value), 0))
        if unit is Unit.DURATION and ledger.clock != "order":
            fitting = (name for name, seconds in SECONDS_IN.items() if value >= 2 * seconds)
            name = next(fitting, "seconds")
            return f"{rounded(value / SECONDS_IN[name])} {name}"
        return rounded(value)


class Finding(ABC):
    """Something true of a row, which may be a reason for its alert. It is data until printed."""

    @abstractmethod
    def text(self, words: Vocabulary) -> str:
        """The finding as a phrase."""


def rounded(value: float) -> str:
    """Three digits, or the nearest whole number, and never an exponent."""
    digits = max(3, len(f"{abs(value):.0f}"))
    return np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")


def counted(count: float, noun: str) -> str:
    """Such as "1 case" or "3 cases"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:.0f} {noun}s"
