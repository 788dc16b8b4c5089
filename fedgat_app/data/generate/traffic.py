"""Kinds of invented payment traffic: laundering rings, their look-alikes, and everyday payments.

Accounts are indices. Times are seconds into the period.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE

Accounts = NDArray[np.int64]

HOUR = 3600
DAY = 24 * HOUR
PERIOD = 180 * DAY
CHANNELS = ("wire", "card", "payroll", "cash")
WIRE, CARD, PAYROLL, CASH = range(len(CHANNELS))
GROUP_SIZES = (3, 4, 5)
MOST_LAPS = 3
LONGEST_HOP = 8 * HOUR


@dataclass(frozen=True)
class Transfers:
    """Parallel columns. An empty end is NO_ONE."""

    source: Accounts
    target: Accounts
    time: NDArray[np.int64]
    amount: NDArray[np.float64]
    channel: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.source)


def joined(parts: list[Transfers]) -> Transfers:
    return Transfers(
        *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Transfers))
    )


def pass_through(
    rng: np.random.Generator,
    members: Accounts,
    sizes: NDArray[np.int64],
    open_ends: tuple[Accounts, Accounts] | None = None,
) -> Transfers:
    """Large sums handed quickly round each group of consecutive `members`, less a small cut.

    With `open_ends`, a payer and a payee for each group, the last hop is cut in two: the last
    member pays the payee, and the payer refunds the first. Each member's own statement is then
    just what it would be in a ring, but the money never comes back.
    """
    laps = rng.integers(1, MOST_LAPS + 1, len(sizes))
    hops = laps * sizes
    group = np.repeat(np.arange(len(sizes)), hops)
    first_hop = (np.cumsum(hops) - hops)[group]
    hop = np.arange(len(group)) - first_hop
    first_member, size = (np.cumsum(sizes) - sizes)[group], sizes[group]
    source = members[first_member + hop % size]
    target = members[first_member + (hop + 1) % size]

    waited = np.cumsum(rng.integers(HOUR // 6, LONGEST_HOP, len(group)))
    start = rng.integers(0, PERIOD - MOST_LAPS * max(GROUP_SIZES) * LONGEST_HOP, len(sizes))
    time = start[group] + waited - waited[first_hop]
    kept = rng.uniform(0.97, 0.998, len(sizes))
    amount = rng.lognormal(np.log(7000), 0.4, len(sizes))[group] * kept[group] ** hop
    channel = np.full(len(group), WIRE, np.int8)
    if open_ends is None:
        return Transfers(source, target, time, amount, channel)

    payer, payee = (end[group] for end in open_ends)
    last = (hop + 1) % size == 0
    return joined(
        [
            Transfers(source, np.where(last, payee, target), time, amount, channel),
            Transfers(payer[last], target[last], time[last], amount[last], channel[last]),
        ]
    )


def salaries(
    rng: np.random.Generator, count: int, people: Accounts, employers: Accounts
) -> Transfers:
    """Each person has one employer and one wage, paid at the end of a month."""
    employer = _popular(rng, employers, len(people))
    wage = rng.lognormal(np.log(2400), 0.45, len(people))
    paid = rng.integers(0, len(people), count)
    month = rng.integers(0, PERIOD // (30 * DAY), count)
    time = (30 * month + 25) * DAY + rng.integers(0, 4 * DAY, count)
    return Transfers(
        employer[paid], people[paid], time, wage[paid], np.full(count, PAYROLL, np.int8)
    )


def purchases(rng: np.random.Generator, count: int, people: Accounts, shops: Accounts) -> Transfers:
    return _at_any_time(rng, rng.choice(people, count), _popular(rng, shops, count), 45, CARD)


def between_friends(rng: np.random.Generator, count: int, people: Accounts) -> Transfers:
    """Each person has a regular payee, who sometimes pays back: honest cycles of two."""
    friend = (np.arange(len(people)) + rng.integers(1, len(people), len(people))) % len(people)
    person = rng.integers(0, len(people), count)
    return _at_any_time(rng, *_either_way(rng, people[person], people[friend[person]], 0.2), 150)


def cash(rng: np.random.Generator, count: int, people: Accounts, mules: Accounts) -> Transfers:
    """Withdrawals and deposits. Mules make twice as many as others: a weak, local sign."""
    holder = rng.choice(np.concatenate([people, mules]), count)
    return _at_any_time(rng, *_either_way(rng, holder, np.full(count, NO_ONE), 0.35), 200, CASH)


def with_outsiders(
    rng: np.random.Generator, count: int, people: Accounts, outsiders: Accounts
) -> Transfers:
    ends = _either_way(rng, rng.choice(people, count), rng.choice(outsiders, count), 0.5)
    return _at_any_time(rng, *ends, 500)


def through_hub(rng: np.random.Generator, count: int, hub: int, others: Accounts) -> Transfers:
    """A payment processor, with `count` distinct counterparties."""
    customers = rng.choice(others, count, replace=False)
    return _at_any_time(rng, *_either_way(rng, customers, np.full(count, hub), 0.3), 60, CARD)


def _popular(rng: np.random.Generator, accounts: Accounts, count: int) -> Accounts:
    """Draws in which a few businesses are much busier than the rest."""
    popularity = rng.lognormal(0, 1, len(accounts))
    return rng.choice(accounts, count, p=popularity / popularity.sum())


def _either_way(
    rng: np.random.Generator, source: Accounts, target: Accounts, share_reversed: float
) -> tuple[Accounts, Accounts]:
    back = rng.random(len(source)) < share_reversed
    return np.where(back, target, source), np.where(back, source, target)


def _at_any_time(
    rng: np.random.Generator,
    source: Accounts,
    target: Accounts,
    median_amount: float,
    channel: int = WIRE,
) -> Transfers:
    count = len(source)
    time = rng.integers(0, PERIOD, count)
    amount = rng.lognormal(np.log(median_amount), 1.1, count)
    return Transfers(source, target, time, amount, np.full(count, channel, np.int8))
