"""Which period each row falls in: training, validation or test.

A cut is a time that ends one period. Two cuts make the three.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Flags, Floats, spread
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION, Ledger, SplitCodes
from fedgat_app.data.quantiles import Counter, Counts, Tally, narrow
from fedgat_app.data.round_times import round_down, round_up
from fedgat_app.data.times import format_time
from fedgat_app.hashing import scramble, seed_of, uniform

PeriodOf = NDArray[np.int8]  # the first period in which each of some things exists
TEST_SHARE = 0.2
LEAST_SHARE = 0.02  # of rows in each period, and of transfers in the first, for times to be of use
FAIR_PART = 0.25  # of the rows that a period should get: with less, a site is starved by the cuts
SEARCH_PARTS = 4096  # into which each step of the search for a cut divides its interval
SCORED_ROWS, TRANSFERS = 0, 1  # the two rows of counts that a `time_counter` gives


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
        """Whether a row's time decides its period."""
        return self.kind in ("shared", "per-site")

    def of(self, time: Floats) -> SplitCodes:
        """The first period that includes each time. A blank time is in all of them."""
        period = np.full(time.shape, TRAIN, np.int8)
        period += time > self.ends[TRAIN]
        period += time > self.ends[VALIDATION]
        return period

    def described(self, clock: str | None, time_unit: float) -> dict[str, str]:
        """The split as metrics.json gives it."""
        description = {"kind": self.kind}
        if self.ends[0] != self.ends[-1]:
            names = ("train_until", "validate_until", "test_until")
            for name, end in zip(names, self.ends, strict=True):
                description[name] = format_time(end, clock, time_unit)
        return description


def transfer_periods(ledger: Ledger, periods: Periods, born: PeriodOf) -> PeriodOf:
    """Each transfer's first period. One without a time exists once both of its ends do."""
    born = np.append(born, np.int8(0))  # for an empty end
    by_ends = np.maximum(born[ledger.source], born[ledger.target])
    if ledger.edges.time is None:
        return by_ends
    return np.where(np.isnan(ledger.edges.time), by_ends, periods.of(ledger.edges.time))


def period_of(*times: Floats | None) -> list[float] | None:
    """The first and last of these times, or None if all are blank or absent."""
    known = [column[~np.isnan(column)] for column in times if column is not None]
    together = np.concatenate([np.empty(0), *known])
    if not len(together):
        return None
    return [float(together.min()), float(together.max())]


def scored_rows(ledger: Ledger) -> Flags:
    """Which rows of the labelled table get a score: every transfer, or every listed account."""
    if ledger.labelled == "nodes":
        return ledger.listed
    return np.ones(len(ledger.edges), bool)


def held_twice(ledger: Ledger, members: list[str]) -> Flags:
    """Which transfers another of these members has in its books too."""
    is_theirs = ledger.held_by(members)
    return is_theirs[ledger.source] | is_theirs[ledger.target]


def split_rows(ledger: Ledger, periods: Periods, validation_share: float, seed: int) -> SplitCodes:
    """Each row's split, or NO_ONE for a row that is in none."""
    rows = ledger.rows
    if periods.kind == "column" and rows.split is not None:
        split = rows.split
    elif periods.by_time and rows.time is not None:
        split = periods.of(rows.time)
    else:
        split = random_split(ledger, periods, validation_share, seed)
    return np.where(scored_rows(ledger), split, np.int8(NO_ONE))


def random_split(
    ledger: Ledger, periods: Periods, validation_share: float, seed: int
) -> SplitCodes:
    """Each row's split by a hash of it, which every site that holds the row draws alike."""
    keys = ledger.rows.keys
    if periods.by_pair:  # the banks' times or amounts differ, and so do their keys
        payer = spread(ledger.nodes.keys, ledger.source, 0)
        payee = spread(ledger.nodes.keys, ledger.target, 0)
        pair_keys = scramble(payer, seed_of("payer")) ^ payee
        keys = np.where(ledger.cross_site(), pair_keys, keys)
    draws = uniform(keys, seed_of(seed, "split"))
    return np.searchsorted(_shares_until_cuts(validation_share), draws).astype(np.int8)


def is_starved(time: Floats | None, cuts: list[float], validation_share: float) -> bool:
    """Whether these cuts leave one of the periods far too few of these rows."""
    if time is None:
        return False
    known = time[~np.isnan(time)]
    if len(known) * LEAST_SHARE < 1:  # no cuts could give so few rows their shares
        return False
    until_cuts = [np.count_nonzero(known <= cut) for cut in cuts]
    sizes = np.diff([0, *until_cuts, len(known)])
    wanted = np.diff([0, *_shares_until_cuts(validation_share), 1]) * len(known)
    return bool((sizes < FAIR_PART * wanted).any())


def time_counter(ledger: Ledger, members: list[str]) -> Counter:
    """A function that counts the site's SCORED_ROWS, and its TRANSFERS, up to given times.

    The counts of all `members` can be summed, and a transfer that two hold then counts as one.
    """
    edge_time = ledger.edges.time_or_blank()
    transfers = Tally(edge_time, halved=held_twice(ledger, members))
    if ledger.labelled == "edges":
        scored = transfers
    else:
        node_time = ledger.nodes.time_or_blank()
        scored = Tally(node_time, halved=np.zeros(len(node_time), bool))

    def count(times: Floats) -> Counts:
        return np.stack([scored.at_or_below(times[0]), transfers.at_or_below(times[0])])

    return count


def find_cuts(
    count: Counter, period: list[float], validation_share: float, tick: float = 0
) -> list[float] | None:
    """The two times that best give the wanted shares, or None where the times are of no use.

    Args:
        count: A site's `time_counter`, or the sum of several.
        period: The first and last time of the scored rows.
        validation_share: The share of those rows that should lie between the cuts.
        tick: Unless it is 0, the cuts are multiples of it.
    """

    def rows_until(times: Floats) -> Counts:
        return count(times)[[SCORED_ROWS]]

    first, last = period
    if not first < last:
        return None
    total = rows_until(np.array([[last]]))[0, 0]
    wanted = total * _shares_until_cuts(validation_share)
    low, high = _bracket_cuts(rows_until, first, last, wanted)
    candidates = _candidate_cuts(low, high, tick)
    counts = rows_until(candidates.reshape(1, -1)).reshape(candidates.shape)
    cuts = _best_cuts(candidates, counts, wanted, total)
    if cuts is None or not leaves_transfers(count, cuts[TRAIN]):
        return None
    return cuts


def leaves_transfers(count: Counter, train_end: float) -> bool:
    """Whether training that ends then would see enough of the transfers.

    It would not where the labelled accounts were opened long before the transfers begin.
    """
    early, every = count(np.array([[train_end, np.inf]]))[TRANSFERS]
    return bool(early >= LEAST_SHARE * every)


def _shares_until_cuts(validation_share: float) -> Floats:
    """The share of all rows that lies at or before each of the two cuts."""
    return np.array([1 - TEST_SHARE - validation_share, 1 - TEST_SHARE])


def _bracket_cuts(
    rows_until: Counter, first: float, last: float, wanted: Floats
) -> tuple[Floats, Floats]:
    """For each cut, a short interval (low, high] in which the count of rows reaches `wanted`."""
    # A power of two that starts at a whole number, so that dividing it meets whole numbers.
    span = 2.0 ** math.ceil(math.log2(last - first + 2))
    low: Floats = np.full((1, 2), math.floor(first) - 1.0)
    high: Floats = low + span
    steps = max(2, math.ceil(math.log(span, SEARCH_PARTS)))
    for _ in range(steps):
        low, high = narrow(rows_until, low, high, wanted[None], SEARCH_PARTS)
    return low[0], high[0]


def _candidate_cuts(low: Floats, high: Floats, tick: float) -> Floats:
    """[2, candidates]: times on either side of each cut's interval, the preferred one first.

    The rows of one timestamp stay together, so a cut falls just before them or just after.
    """
    if tick:
        before = [round_down(time, tick) for time in low]
        after = [round_up(time, tick) for time in high]
        return np.stack([before, after], axis=1)
    # A whole number goes first, to win where it divides the rows in the same way.
    return np.stack([np.floor(low), low, high], axis=1)


def _best_cuts(
    candidates: Floats, counts: NDArray[np.int64], wanted: Floats, total: int
) -> list[float] | None:
    """The pair of candidates whose `counts` of rows come nearest to `wanted`; the first of equals.

    None if every pair leaves some period less than LEAST_SHARE of the rows.
    """
    best, least_error = None, math.inf
    for i, j in product(range(candidates.shape[1]), repeat=2):
        until_cuts = np.array([counts[TRAIN, i], counts[VALIDATION, j]])
        sizes = np.diff([0, *until_cuts, total])
        error = np.abs(until_cuts - wanted).sum()
        if sizes.min() >= LEAST_SHARE * total and error < least_error:
            best = [float(candidates[TRAIN, i]), float(candidates[VALIDATION, j])]
            least_error = error
    return best
