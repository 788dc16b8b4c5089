"""Cycles, and paths that split and rejoin, as `features/walks.py` estimates them across banks."""

import numpy as np

from fedgat_app.features.column import Column, Derived
from fedgat_app.features.family import AccountColumn, AccountSource
from fedgat_app.features.wording import Unit, Vocabulary

CYCLE_LENGTHS = range(2, 7)
MOST_HOPS = 3  # that a sketch follows, in each direction
CHAIN_LENGTHS = (2, 3)


class WalkCount(AccountColumn):
    @classmethod
    def compute(cls, source: AccountSource) -> Derived:
        """The sketches take mail, so they are made beforehand, for the site's own accounts."""
        others = source.count - source.ledger.owned
        return {
            column: np.pad(values, (0, others), constant_values=np.nan)
            for column, values in source.sketches.items()
        }

    @classmethod
    def catalogue(cls, keys: list[str]) -> list[Column]:
        columns: list[Column] = [REJOIN_HERE, SPLIT_HERE, PAYERS_IN_COMMON, PAYEES_IN_COMMON]
        for length in CYCLE_LENGTHS:
            columns.append(cycles(length))
            if len(ways_to_count(length)) > 1:
                columns += [cycles_counted(length, hops_in) for hops_in in ways_to_count(length)]
        return columns + [chains(hops, way) for hops in CHAIN_LENGTHS for way in ("in", "out")]


class RoundTrips(WalkCount):
    """Cycles of two transfers: the account pays one that pays it.

    Walks never turn straight back, so only one of the three ways to count these sees them, and
    their mean is a third of the count. Alerts quote that one way.
    """

    @property
    def reason(self) -> Column:
        return ROUND_TRIPS

    def title(self, words: Vocabulary) -> str:
        return cycles(2).template


class LongCycles(WalkCount):
    """One cycle shows in the estimates for several lengths, so together they are one reason."""

    @property
    def reason(self) -> Column:
        return ANY_LONG_CYCLE


def ways_to_count(length: int) -> range:
    """How many of a cycle's transfers a sketch can follow into the account, and the rest out."""
    return range(max(length - MOST_HOPS, 0), min(length, MOST_HOPS) + 1)


def cycles(length: int) -> WalkCount:
    """The mean of all the ways to count them."""
    family = RoundTrips if length == 2 else LongCycles
    return family(f"cycles of {length} transfers", Unit.ESTIMATED_COUNT)


def cycles_counted(length: int, hops_in: int) -> WalkCount:
    """One of the ways to count them."""
    mean = cycles(length)
    return type(mean)(f"{mean.template}: {hops_in} in", mean.unit)


def chains(hops: int, way: str) -> WalkCount:
    """The exact number of walks "in" to the account, or "out" of it."""
    return WalkCount(f"chains of {hops} transfers {way}")


ROUND_TRIPS = cycles_counted(2, hops_in=1)
ANY_LONG_CYCLE = LongCycles("cycles")  # it has no values: `explain/cycles.py` finds the cycle
REJOIN_HERE = WalkCount("paths that split and rejoin here", Unit.ESTIMATED_COUNT)
SPLIT_HERE = WalkCount("paths that split here and rejoin", Unit.ESTIMATED_COUNT)
PAYERS_IN_COMMON = WalkCount("accounts with two payers in common", Unit.ESTIMATED_COUNT)
PAYEES_IN_COMMON = WalkCount("accounts with two payees in common", Unit.ESTIMATED_COUNT)
