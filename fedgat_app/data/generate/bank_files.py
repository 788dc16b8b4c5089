"""What a generated bank's folder holds: accounts.csv, transfers.csv and site.toml."""

from typing import Any

import numpy as np
import pyarrow as pa

from fedgat_app.arrays import NO_ONE, Index
from fedgat_app.data.generate.payments import CHANNELS, Transfers
from fedgat_app.data.generate.population import Population

START = np.datetime64("2025-01-01T00:00:00")
LABEL = "is_laundering"


def account_table(rng: np.random.Generator, ids: pa.Array, population: Population) -> pa.Table:
    """The rows of accounts.csv, for all banks together.

    Mules' accounts are on average newer, emptier, and more often opened online.
    """
    count = len(ids)
    mule = np.isin(np.arange(count), population.mules)
    business = ~np.isin(np.arange(count), population.people)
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


def transfer_table(book: Transfers, rows: Index, ids: pa.Array, holders: pa.Array) -> pa.Table:
    """These rows of `book` as those of transfers.csv. `ids` and `holders` are by account."""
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
            "channel": pa.array(CHANNELS).take(book.channel[rows]),
        }
    )


def site_toml(name: str, label: str) -> dict[str, Any]:
    """A generated bank's site.toml."""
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
    labelled = {"accounts": nodes, "transfers": edges}[label]
    labelled["label"] = LABEL
    return {"name": name, "nodes": nodes, "edges": edges, "policy": {"exchange": True}}
