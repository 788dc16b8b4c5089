"""Who is who in the invented ledger: each account's role, and its bank."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Index
from fedgat_app.data.generate.payments import GROUP_SIZES, MOST_LAPS, Accounts

RING_SHARE = 0.04  # of accounts
CHAINS_PER_RING = 3  # honest look-alikes
BUSINESS_SHARE = 0.08
OUTSIDE_BANKS = 3
# The most that one ring and its look-alikes can need. A chain has two more accounts than a ring,
# and one more transfer in each lap.
_LARGEST = max(GROUP_SIZES)
ACCOUNTS_PER_RING = _LARGEST + CHAINS_PER_RING * (_LARGEST + 2)
TRANSFERS_PER_RING = MOST_LAPS * (_LARGEST + CHAINS_PER_RING * (_LARGEST + 1))


@dataclass(frozen=True)
class Population:
    """The accounts in each role. Roles are drawn at random, so an account's number says nothing."""

    hubs: Accounts
    employers: Accounts
    shops: Accounts
    people: Accounts
    mules: Accounts  # the people in rings, ring after ring
    ring_sizes: NDArray[np.int64]
    outsiders: Accounts  # numbered after the banks' own accounts


def draw_population(
    rng: np.random.Generator, accounts: int, hubs: int, transfers: int
) -> Population:
    """Give every account a role, with no more rings than the people and `transfers` allow."""
    businesses = max(2, round(BUSINESS_SHARE * (accounts - hubs)))
    cuts = np.cumsum([hubs, businesses // 2, businesses - businesses // 2])
    hub_accounts, employers, shops, people = np.split(rng.permutation(accounts), cuts)
    wanted = max(1, round(RING_SHARE * accounts / np.mean(GROUP_SIZES)))
    rings = min(wanted, len(people) // ACCOUNTS_PER_RING, transfers // TRANSFERS_PER_RING)
    sizes = rng.choice(GROUP_SIZES, rings)
    outsiders = np.arange(accounts, accounts + accounts // 4)
    return Population(
        hubs=hub_accounts,
        employers=employers,
        shops=shops,
        people=people,
        mules=people[: sizes.sum()],
        ring_sizes=sizes,
        outsiders=outsiders,
    )


def draw_banks(rng: np.random.Generator, banks: int, accounts: int, outsiders: int) -> Index:
    """Each account's bank, and then each outsider's, whose banks are numbered after the members.

    The members' sizes fall off slowly, and none is empty.
    """
    share = 1 / (np.arange(banks) + 2)
    others = rng.choice(banks, accounts - banks, p=share / share.sum())
    members = rng.permutation(np.concatenate([np.arange(banks), others]))
    return np.concatenate([members, banks + rng.integers(0, OUTSIDE_BANKS, outsiders)])
