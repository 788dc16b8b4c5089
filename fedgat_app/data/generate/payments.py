"""Kinds of invented payment traffic: laundering rings, their look-alikes, and everyday payments.

Accounts are indices. Times are seconds into the period.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, runs, starts_of

Accounts = Index

HOUR = 3600
DAY = 24 * HOUR
PERIOD = 180 * DAY
CHANNELS = ("wire", "card", "payroll", "cash")
WIRE, CARD, PAYROLL, CASH = range(len(CHANNELS))
GROUP_SIZES = (3, 4, 5)  # accounts in a ring, or in a chain that looks like one
MOST_LAPS = 3  # that the money makes round a group
LONGEST_HOP = 8 * HOUR


@dataclass(frozen=True)
class Transfers:
    """Some transfers, as parallel columns. An empty end is NO_ONE."""

    source: Accounts
    target: Accounts
    time: NDArray[np.int64]
    amount: NDArray[np.float64]
    channel: NDArray[np.int8]  # index into CHANNELS

    def __len__(self) -> int:
        return len(self.source)


def concatenate(parts: list[Transfers]) -> Transfers:
    """The transfers of all the parts, in this order."""
    columns = {
        column.name: np.concatenate([getattr(part, column.name) for part in parts])
        for column in fields(Transfers)
    }
    return Transfers(**columns)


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
    group, hop = runs(hops)  # of each transfer
    first_hop = starts_of(hops)[group]
    first_member, size = starts_of(sizes)[group], sizes[group]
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
    return concatenate(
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
    """Small card payments from people to shops."""
    buyer = rng.choice(people, count)
    shop = _popular(rng, shops, count)
    return _at_any_time(rng, buyer, shop, median_amount=45, channel=CARD)


def between_friends(rng: np.random.Generator, count: int, people: Accounts) -> Transfers:
    """Each person has a regular payee, who sometimes pays back: honest cycles of two."""
    friend = (np.arange(len(people)) + rng.integers(1, len(people), len(people))) % len(people)
    person = rng.integers(0, len(people), count)
    source, target = _either_way(rng, people[person], people[friend[person]], share_reversed=0.2)
    return _at_any_time(rng, source, target, median_amount=150)


def cash(rng: np.random.Generator, count: int, people: Accounts, mules: Accounts) -> Transfers:
    """Withdrawals and deposits. Mules make twice as many as others: a weak, local sign."""
    holder = rng.choice(np.concatenate([people, mules]), count)
    source, target = _either_way(rng, holder, np.full(count, NO_ONE), share_reversed=0.35)
    return _at_any_time(rng, source, target, median_amount=200, channel=CASH)


def with_outsiders(
    rng: np.random.Generator, count: int, people: Accounts, outsiders: Accounts
) -> Transfers:
    """Wires to and from accounts at banks outside the federation."""
    person = rng.choice(people, count)
    outsider = rng.choice(outsiders, count)
    source, target = _either_way(rng, person, outsider, share_reversed=0.5)
    return _at_any_time(rng, source, target, median_amount=500)


def through_hub(rng: np.random.Generator, count: int, hub: int, others: Accounts) -> Transfers:
    """A payment processor, with `count` distinct counterparties."""
    customers = rng.choice(others, count, replace=False)
    source, target = _either_way(rng, customers, np.full(count, hub), share_reversed=0.3)
    return _at_any_time(rng, source, target, median_amount=60, channel=CARD)


def _popular(rng: np.random.Generator, accounts: Accounts, count: int) -> Accounts:
    """Draws in which a few businesses are much busier than the rest."""
    popularity = rng.lognormal(0, 1, len(accounts))
    return rng.choice(accounts, count, p=popularity / popularity.sum())


def _either_way(
    rng: np.random.Generator, source: Accounts, target: Accounts, share_reversed: float
) -> tuple[Accounts, Accounts]:
    """The sources and targets, with a random share of the pairs swapped."""
    back = rng.random(len(source)) < share_reversed
    return np.where(back, target, source), np.where(back, source, target)


def _at_any_time(
    rng: np.random.Generator,
    source: Accounts,
    target: Accounts,
    median_amount: float,
    channel: int = WIRE,
) -> Transfers:
    """A transfer for each pair, at a uniform time and with a log-normal amount."""
    count = len(source)
    time = rng.integers(0, PERIOD, count)
    amount = rng.lognormal(np.log(median_amount), 1.1, count)
    return Transfers(source, target, time, amount, np.full(count, channel, np.int8))
