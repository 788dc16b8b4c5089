"""What a family of derived columns is. A family is a class, and its columns are its instances."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from fedgat_app.arrays import Flags, Index
from fedgat_app.data.ledger import Ledger
from fedgat_app.data.plan import RunPlan
from fedgat_app.features.column import Column, Derived
from fedgat_app.features.events import EventLog
from fedgat_app.features.timeline import GroupHistory, Timeline

ANY = "\0"  # in a catalogue, it stands for any of a bank's names


class DerivedColumn(Column, ABC):
    """The base of all families."""

    @classmethod
    @abstractmethod
    def catalogue(cls, keys: list[str]) -> list[Column]:
        """Every column that the family can make, with these keys and with ANY for a subject.

        A stored model that reads any other is refused, since it would get blanks.
        """


@dataclass(frozen=True)
class AccountSource:
    """What accounts' columns are derived from: the books at the end of one period."""

    ledger: Ledger
    plan: RunPlan
    events: EventLog
    count: int  # of the nodes that `events` numbers
    sketches: Derived  # of the site's own accounts; empty if the run has none

    @property
    def derives_from_transfers(self) -> bool:
        return self.plan.derive and len(self.ledger.edges) > 0


class AccountColumn(DerivedColumn):
    """A family of the graph's nodes. Neighbours read these columns, so they hold no labels."""

    # True if an account's values need only its own events. A reason such as "3 transfers from X"
    # is then tested by deriving them again without those transfers.
    FROM_OWN_EVENTS: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def compute(cls, source: AccountSource) -> Derived:
        """Each column's values for `source.count` nodes. Empty if the books allow none."""


@dataclass(frozen=True)
class RowSource:
    """What scored rows' context is derived from."""

    ledger: Ledger
    plan: RunPlan
    groups: dict[str, Index]  # by key, such as "payer" or a link: each row's group, or NO_ONE
    usable: Flags  # the rows whose labels may be read
    compared: list[str]  # the features of a node table that are set against linked rows'

    @cached_property
    def histories(self) -> dict[str, GroupHistory]:
        """By key, for searches among each row's earlier rows. Empty where rows have no times."""
        if self.ledger.rows.time is None:
            return {}
        timeline = Timeline(self.ledger.rows.time)
        return {key: GroupHistory(timeline, group) for key, group in self.groups.items()}


class RowColumn(DerivedColumn):
    """A family of the scored rows. Only its own row reads such a column, so it may hold labels."""

    @classmethod
    @abstractmethod
    def compute(cls, source: RowSource) -> Derived:
        """Each column's values for every row of `source.ledger.rows`. Empty if there are none."""
