"""Which period each row falls in: training, validation or test."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Floats, spread
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION, Ledger
from fedgat_app.data.quantiles import Counter, Tally, narrow
from fedgat_app.data.round_times import round_down, round_up
from fedgat_app.data.times import format_time
from fedgat_app.hashing import scramble, seed_of, uniform

TEST_SHARE = 0.2
LEAST_SHARE = 0.02  # of rows in each period, and of transfers in the first, for times to be of use
FAIR_PART = 0.25  # of the rows that a period should get: with less, a site is starved by the cuts
PARTS = 4096


@dataclass(frozen=True)
class Periods:
    """How one site divides its rows, and when each period's graph ends."""

    kind: str  # "column", "shared", "per-site" or "random"
    ends: list[float]  # of training, validation and test, inclusive
    window: float  # the length of time that Eq. 10 divides by
    one_graph: bool = False  # no site's graph differs between periods
    rounded: bool = False  # the books' end is a round time, as it is from format 2 on
    by_pair: bool = False  # a random split keeps together two banks' transfers between two accounts

    def view(self, period: int) -> int:
        """The period whose graph serves this one."""
        return TEST if self.one_graph else period

    @property
    def by_time(self) -> bool:
        return self.kind in ("shared", "per-site")

    def of(self, time: Floats) -> NDArray[np.int8]:
        """The first period that includes each time. A blank time is in all of them."""
        return (time > self.ends[TRAIN]).astype(np.int8) + (time > self.ends[VALIDATION])

    def described(self, clock: str | None, time_unit: float) -> dict[str, str]:
        """The split as metrics.json gives it."""
        if self.ends[0] == self.ends[-1]:
            return {"kind": self.kind}
        names = ("train_until", "validate_until", "test_until")
        dates = (format_time(end, clock, time_unit) for end in self.ends)
        return {"kind": self.kind, **dict(zip(names, dates, strict=True))}


def period_of(*times: Floats | None) -> list[float] | None:
    """The first and last of these times, if there are any."""
    known = np.concatenate([np.empty(0), *(t[~np.isnan(t)] for t in times if t is not None)])
    return [float(known.min()), float(known.max())] if len(known) else None


def shares(validation_share: float) -> Floats:
    """The share of all rows that lies at or before each of the two cuts."""
    return np.array([1 - TEST_SHARE - validation_share, 1 - TEST_SHARE])


def split_rows(
    ledger: Ledger, periods: Periods, validation_share: float, seed: int
) -> NDArray[np.int8]:
    """Each row's split, or NO_ONE for a row that is in none."""
    rows = ledger.rows
    if periods.kind == "column" and rows.split is not None:
        split = rows.split
    elif periods.by_time and rows.time is not None:
        split = periods.of(rows.time)
    else:
        split = drawn_split(ledger, periods, validation_share, seed)
    return np.where(scored_rows(ledger), split, np.int8(NO_ONE))


def drawn_split(
    ledger: Ledger, periods: Periods, validation_share: float, seed: int
) -> NDArray[np.int8]:
    """Each row's split by a hash of it, which every site that holds the row draws alike."""
    keys = ledger.rows.keys
    if periods.by_pair:  # the banks' times or amounts differ, and so do their keys
        crosses = np.maximum(ledger.source, ledger.target) >= ledger.owned
        payer, payee = (spread(ledger.nodes.keys, end, 0) for end in (ledger.source, ledger.target))
        keys = np.where(crosses, scramble(payer, seed_of("payer")) ^ payee, keys)
    draws = uniform(keys, seed_of(seed, "split"))
    return np.searchsorted(shares(validation_share), draws).astype(np.int8)


def is_starved(time: Floats | None, cuts: list[float], validation_share: float) -> bool:
    """Whether these cuts leave one of the periods far too few of these rows."""
    if time is None:
        return False
    known = time[~np.isnan(time)]
    if len(known) * LEAST_SHARE < 1:  # no cuts could give so few rows their shares
        return False
    got = np.diff([0, *(np.count_nonzero(known <= cut) for cut in cuts), len(known)])
    wanted = np.diff([0, *shares(validation_share), 1]) * len(known)
    return bool((got < FAIR_PART * wanted).any())


def scored_rows(ledger: Ledger) -> NDArray[np.bool_]:
    """Every transfer, or every account of the node table."""
    return ledger.listed if ledger.labelled == "nodes" else np.ones(len(ledger.edges), bool)


def held_twice(ledger: Ledger, members: list[str]) -> NDArray[np.bool_]:
    """The transfers that another member has in its books too."""
    remote = ledger.held_by(members)
    return remote[ledger.source] | remote[ledger.target]


def time_counter(ledger: Ledger, members: list[str]) -> Counter:
    """Counts the site's times: row 0 for the scored rows, row 1 for the transfers."""
    untimed = np.full(len(ledger.edges), np.nan)
    time = untimed if ledger.edges.time is None else ledger.edges.time
    rows = transfers = Tally(time, held_twice(ledger, members))
    if ledger.labelled == "nodes":
        time = np.empty(0) if ledger.nodes.time is None else ledger.nodes.time
        rows = Tally(time, np.zeros(len(time), bool))
    return lambda edges: np.stack([tally.at_or_below(edges[0]) for tally in (rows, transfers)])


def find_cuts(
    count: Counter, period: list[float], validation_share: float, tick: float = 0
) -> list[float] | None:
    """The two times that best give the wanted shares, or None where the times are of no use.

    With a `tick`, they are multiples of it.
    """

    def rows_until(edges: Floats) -> NDArray[np.int64]:
        return count(edges)[:1]

    first, last = period
    if not first < last:
        return None
    total = rows_until(np.array([[last]]))[0, 0]
    wanted = total * shares(validation_share)[None]
    span = 2.0 ** math.ceil(math.log2(last - first + 2))
    low = np.full((1, 2), math.floor(first) - 1.0)
    high = low + span
    for _ in range(max(2, math.ceil(math.log(span, PARTS)))):
        low, high = narrow(rows_until, low, high, wanted, PARTS)
    # The rows of one timestamp stay together, on whichever side comes nearer the share.
    # A whole number goes first, to win where it divides the rows in the same way.
    sides = np.stack([np.floor(low[0]), low[0], high[0]], 1)
    if tick:
        brackets = zip(low[0], high[0], strict=True)
        sides = np.array([[round_down(a, tick), round_up(b, tick)] for a, b in brackets])
    below = rows_until(sides.reshape(1, -1)).reshape(sides.shape)
    choices = [
        (abs(below[0, i] - wanted[0, 0]) + abs(below[1, j] - wanted[0, 1]), i, j)
        for i in range(sides.shape[1])
        for j in range(sides.shape[1])
        if np.diff([0, below[0, i], below[1, j], total]).min() >= LEAST_SHARE * total
    ]
    if not choices:
        return None
    _, i, j = min(choices)
    cuts = [float(sides[0, i]), float(sides[1, j])]
    return cuts if leaves_transfers(count, cuts[0]) else None


def leaves_transfers(count: Counter, train_end: float) -> bool:
    """False where accounts were opened long before the transfers: training would see none."""
    early, every = count(np.array([[train_end, np.inf]]))[1]
    return bool(early >= LEAST_SHARE * every)
