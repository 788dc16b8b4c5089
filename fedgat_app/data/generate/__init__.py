"""An invented ledger for several banks, with laundering rings among look-alike honest traffic.

A ring member's own statement looks like that of an honest pass-through account. Account columns
and cash use give a bank some hint; only following the money across banks shows which ones close.
"""

from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from fedgat_app.arrays import NO_ONE, spread
from fedgat_app.data.generate import payments
from fedgat_app.data.generate.bank_files import LABEL, account_table, site_toml, transfer_table
from fedgat_app.data.generate.payments import Transfers
from fedgat_app.data.generate.population import (
    CHAINS_PER_RING,
    OUTSIDE_BANKS,
    TRANSFERS_PER_RING,
    Population,
    draw_banks,
    draw_population,
)
from fedgat_app.data.site_writer import site_names, write_site
from fedgat_app.errors import FedGATError
from fedgat_app.storage.staged import staged

FEWEST_ACCOUNTS = 30
FIRST_ACCOUNT_NUMBER = 10**7  # so that ids are all of one length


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

    Args:
        out: The folder to create. It may exist if it is empty.
        banks: How many sites to write.
        accounts: The exact total over all banks, hubs included.
        transfers: The exact total over all banks, those of hubs included. A transfer between
            two banks counts once, and is in both banks' files.
        seed: The same seed and sizes give the same files.
        label: Which table gets the column `is_laundering`: the accounts in rings, or the
            transfers that go round them.
        hubs: How many accounts are payment processors.
        hub_size: How many counterparties each hub has.

    Raises:
        FedGATError: If the sizes are too small to hold a ring and its look-alikes, or if `out`
            is taken.
    """
    _check_sizes(banks, accounts, transfers, hubs, hub_size)
    rng = np.random.default_rng(seed)
    names = site_names("bank", banks)
    with staged(out) as folder:
        population = draw_population(rng, accounts, hubs, transfers - hubs * hub_size)
        bank = draw_banks(rng, banks, accounts, len(population.outsiders))
        numbers = FIRST_ACCOUNT_NUMBER + np.arange(len(bank))
        ids = pa.array(np.strings.add("A", numbers.astype(str)))
        holders = pa.array(names + site_names("outside", OUTSIDE_BANKS)).take(bank)
        nodes = account_table(rng, ids[:accounts], population)
        if label == "transfers":
            nodes = nodes.drop_columns(LABEL)

        rings = payments.pass_through(rng, population.mules, population.ring_sizes)
        honest = _honest_traffic(rng, population, transfers - len(rings), hub_size)
        book = payments.concatenate([rings, *honest])
        # A transfer's reference is its rank in time, ties at random, so it gives nothing away.
        shuffled = rng.permutation(transfers)
        order = shuffled[np.argsort(book.time[shuffled], kind="stable")]
        payer_bank = spread(bank, book.source, NO_ONE)[order]
        payee_bank = spread(bank, book.target, NO_ONE)[order]
        for index, name in enumerate(names):
            ranks = np.flatnonzero((payer_bank == index) | (payee_bank == index))
            rows = order[ranks]
            edges = transfer_table(book, rows, ids, holders).add_column(0, "ref", [ranks])
            if label == "transfers":
                in_ring = rows < len(rings)  # the rings come first in `book`
                edges = edges.append_column(LABEL, [in_ring.astype(np.int8)])
            own_nodes = nodes.filter(bank[:accounts] == index)
            write_site(folder, site_toml(name, label), {"nodes": own_nodes, "edges": edges})


def _check_sizes(banks: int, accounts: int, transfers: int, hubs: int, hub_size: int) -> None:
    """Refuse sizes that leave no room for a ring, its look-alikes and the hubs."""
    if banks < 1 or hubs < 0 or hub_size < 1:
        raise FedGATError("A generated ledger needs banks >= 1, hubs >= 0 and hub_size >= 1.")
    fewest_customers = max(FEWEST_ACCOUNTS, hub_size) if hubs else FEWEST_ACCOUNTS
    fewest_accounts = max(banks, hubs + fewest_customers)
    if accounts < fewest_accounts:
        raise FedGATError(f"This generated ledger needs at least {fewest_accounts:,} accounts.")
    fewest_transfers = TRANSFERS_PER_RING + hubs * hub_size
    if transfers < fewest_transfers:
        raise FedGATError(f"This generated ledger needs at least {fewest_transfers:,} transfers.")


def _honest_traffic(
    rng: np.random.Generator, population: Population, count: int, hub_size: int
) -> list[Transfers]:
    """`count` honest transfers: chains that look like rings, hubs, and everyday payments."""
    people = population.people
    sizes = rng.choice(payments.GROUP_SIZES, CHAINS_PER_RING * len(population.ring_sizes))
    cuts = np.cumsum([len(population.mules), sizes.sum(), len(sizes), len(sizes)])
    _mules, members, payers, payees, _rest = np.split(people, cuts)
    parts = [payments.pass_through(rng, members, sizes, open_ends=(payers, payees))]

    customers = np.concatenate([people, population.employers, population.shops])
    parts += [payments.through_hub(rng, hub_size, hub, customers) for hub in population.hubs]
    left = count - sum(map(len, parts))
    # The shares of the five everyday kinds, in the order below.
    paid, bought, lent, drawn, abroad = rng.multinomial(left, [0.22, 0.38, 0.14, 0.16, 0.10])
    return [
        *parts,
        payments.salaries(rng, paid, people, population.employers),
        payments.purchases(rng, bought, people, population.shops),
        payments.between_friends(rng, lent, people),
        payments.cash(rng, drawn, people, population.mules),
        payments.with_outsiders(rng, abroad, people, population.outsiders),
    ]
