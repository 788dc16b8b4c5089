"""An invented ledger for several banks, with laundering rings among look-alike honest traffic.

A ring member's own statement looks like that of an honest pass-through account. Account columns
and cash use give a bank some hint; only following the money across banks shows which ones close.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE
from fedgat_app.data.generate import traffic
from fedgat_app.data.generate.traffic import Accounts, Transfers
from fedgat_app.data.site_writer import site_names, write_site
from fedgat_app.errors import FedGATError
from fedgat_app.storage.staged import staged

RING_SHARE = 0.04  # of accounts
CHAINS_PER_RING = 3
BUSINESS_SHARE = 0.08
OUTSIDE_BANKS = 3
START = np.datetime64("2025-01-01T00:00:00")
LABEL = "is_laundering"
# The most that one ring and its look-alikes can need. A chain has two more accounts than a ring,
# and one more transfer in each lap.
_LARGEST = max(traffic.GROUP_SIZES)
ACCOUNTS_PER_RING = _LARGEST + CHAINS_PER_RING * (_LARGEST + 2)
TRANSFERS_PER_RING = traffic.MOST_LAPS * (_LARGEST + CHAINS_PER_RING * (_LARGEST + 1))
FEWEST_ACCOUNTS = 30


@dataclass(frozen=True)
class _Roles:
    """Who is who. Roles are drawn at random, so an account's number says nothing."""

    hubs: Accounts
    employers: Accounts
    shops: Accounts
    people: Accounts
    mules: Accounts  # the people in rings, ring after ring
    ring_sizes: NDArray[np.int64]
    outsiders: Accounts  # numbered after the banks' own accounts


def generate_sites(
    out: Path,
    *,
    banks: int = 5,
    accounts: int = 10_000,
    transfers: int = 40_000,
    seed: int = 0,
    label: Literal["accounts", "transfers"] = "accounts",
    hubs: int = 0,
    hub_size: int = 2_000,
) -> None:
    """Write the site folders `out/bank-01`, `out/bank-02`, ...

    `accounts` and `transfers` are exact totals over all banks, hubs included; a transfer between
    two banks counts once and is in both banks' files. Each hub has `hub_size` counterparties.
    """
    _check_sizes(banks, accounts, transfers, hubs, hub_size)
    rng = np.random.default_rng(seed)
    names = site_names("bank", banks)
    with staged(out) as folder:
        roles = _draw_roles(rng, accounts, hubs, transfers - hubs * hub_size)
        bank = _draw_banks(rng, banks, accounts, len(roles.outsiders))
        ids = pa.array(np.strings.add("A", (np.arange(len(bank)) + 10**7).astype(str)))
        holders = pa.array(names + site_names("outside", OUTSIDE_BANKS)).take(bank)
        nodes = _account_table(rng, ids[:accounts], roles)
        if label == "transfers":
            nodes = nodes.drop_columns(LABEL)

        rings = traffic.pass_through(rng, roles.mules, roles.ring_sizes)
        honest = _honest_traffic(rng, roles, transfers - len(rings), hub_size)
        book = traffic.joined([rings, *honest])
        # A transfer's reference is its rank in time, ties at random, so it gives nothing away.
        shuffled = rng.permutation(transfers)
        order = shuffled[np.argsort(book.time[shuffled], kind="stable")]
        payer_bank, payee_bank = (
            np.where(end == NO_ONE, NO_ONE, bank[end])[order] for end in (book.source, book.target)
        )
        for index, name in enumerate(names):
            ranks = np.flatnonzero((payer_bank == index) | (payee_bank == index))
            edges = _transfer_table(book, order[ranks], ids, holders).add_column(0, "ref", [ranks])
            if label == "transfers":
                edges = edges.append_column(LABEL, [(order[ranks] < len(rings)).astype(np.int8)])
            tables = {"nodes": nodes.filter(bank[:accounts] == index), "edges": edges}
            write_site(folder, _description(name, label), tables)


def _check_sizes(banks: int, accounts: int, transfers: int, hubs: int, hub_size: int) -> None:
    if banks < 1 or hubs < 0 or hub_size < 1:
        raise FedGATError("A generated ledger needs banks >= 1, hubs >= 0 and hub_size >= 1.")
    fewest_accounts = max(banks, hubs + max(FEWEST_ACCOUNTS, hub_size if hubs else 0))
    if accounts < fewest_accounts:
        raise FedGATError(f"This generated ledger needs at least {fewest_accounts:,} accounts.")
    fewest_transfers = TRANSFERS_PER_RING + hubs * hub_size
    if transfers < fewest_transfers:
        raise FedGATError(f"This generated ledger needs at least {fewest_transfers:,} transfers.")


def _draw_roles(rng: np.random.Generator, accounts: int, hubs: int, transfers: int) -> _Roles:
    businesses = max(2, round(BUSINESS_SHARE * (accounts - hubs)))
    cuts = np.cumsum([hubs, businesses // 2, businesses - businesses // 2])
    hub_accounts, employers, shops, people = np.split(rng.permutation(accounts), cuts)
    wanted = max(1, round(RING_SHARE * accounts / np.mean(traffic.GROUP_SIZES)))
    rings = min(wanted, len(people) // ACCOUNTS_PER_RING, transfers // TRANSFERS_PER_RING)
    sizes = rng.choice(traffic.GROUP_SIZES, rings)
    outsiders = np.arange(accounts, accounts + accounts // 4)
    return _Roles(hub_accounts, employers, shops, people, people[: sizes.sum()], sizes, outsiders)


def _draw_banks(
    rng: np.random.Generator, banks: int, accounts: int, outsiders: int
) -> NDArray[np.int64]:
    """Each account's bank. Sizes fall off slowly, and no bank is empty."""
    share = 1 / (np.arange(banks) + 2)
    others = rng.choice(banks, accounts - banks, p=share / share.sum())
    members = rng.permutation(np.concatenate([np.arange(banks), others]))
    return np.concatenate([members, banks + rng.integers(0, OUTSIDE_BANKS, outsiders)])


def _honest_traffic(
    rng: np.random.Generator, roles: _Roles, count: int, hub_size: int
) -> list[Transfers]:
    people = roles.people
    sizes = rng.choice(traffic.GROUP_SIZES, CHAINS_PER_RING * len(roles.ring_sizes))
    cuts = np.cumsum([len(roles.mules), sizes.sum(), len(sizes), len(sizes)])
    _, members, payers, payees, _ = np.split(people, cuts)
    parts = [traffic.pass_through(rng, members, sizes, (payers, payees))]

    customers = np.concatenate([people, roles.employers, roles.shops])
    parts += [traffic.through_hub(rng, hub_size, hub, customers) for hub in roles.hubs]
    left = count - sum(map(len, parts))
    paid, bought, lent, drawn, abroad = rng.multinomial(left, [0.22, 0.38, 0.14, 0.16, 0.10])
    return [
        *parts,
        traffic.salaries(rng, paid, people, roles.employers),
        traffic.purchases(rng, bought, people, roles.shops),
        traffic.between_friends(rng, lent, people),
        traffic.cash(rng, drawn, people, roles.mules),
        traffic.with_outsiders(rng, abroad, people, roles.outsiders),
    ]


def _account_table(rng: np.random.Generator, ids: pa.Array, roles: _Roles) -> pa.Table:
    """Mules' accounts are on average newer, emptier, and more often opened online."""
    count = len(ids)
    mule = np.isin(np.arange(count), roles.mules)
    business = ~np.isin(np.arange(count), roles.people)
    online = rng.random(count) < np.where(mule, 0.6, 0.4)
    return pa.table(
        {
            "account": ids,
            "age_days": np.ceil(rng.lognormal(7 - 0.5 * mule, 0.8)).astype(np.int64),
            "balance": rng.lognormal(7.5 - 0.4 * mule + 2.5 * business, 1.2).round(2),
            "segment": pa.array(["personal", "business"]).take(business.astype(np.int8)),
            "opened_via": pa.array(["branch", "online"]).take(online.astype(np.int8)),
            LABEL: mule.astype(np.int8),
        }
    )


def _transfer_table(
    book: Transfers, rows: NDArray[np.int64], ids: pa.Array, holders: pa.Array
) -> pa.Table:
    payer, payee = (
        pa.array(end, mask=end == NO_ONE) for end in (book.source[rows], book.target[rows])
    )
    return pa.table(
        {
            "booked": START + book.time[rows],
            "payer": ids.take(payer),
            "payer_bank": holders.take(payer),
            "payee": ids.take(payee),
            "payee_bank": holders.take(payee),
            "amount": book.amount[rows].round(2),
            "channel": pa.array(traffic.CHANNELS).take(book.channel[rows]),
        }
    )


def _description(name: str, label: str) -> dict[str, Any]:
    nodes = {
        "file": "accounts.csv",
        "id": "account",
        "features": ["age_days", "balance"],
        "categories": ["segment", "opened_via"],
    }
    edges = {
        "file": "transfers.csv",
        "id": "ref",
        "source": "payer",
        "target": "payee",
        "time": "booked",
        "amount": "amount",
        "categories": ["channel"],
        "source-site": "payer_bank",
        "target-site": "payee_bank",
    }
    {"accounts": nodes, "transfers": edges}[label]["label"] = LABEL
    return {"name": name, "nodes": nodes, "edges": edges, "policy": {"exchange": True}}
