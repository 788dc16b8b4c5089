"""Small site folders for tests, and ways to look at what a run made of them."""

import json

import numpy as np
import pandas as pd
import tomli_w
from safetensors.numpy import load_file

from fedgat_app.config import Config
from fedgat_app.data.spec import find_sites
from fedgat_app.engines.inline import inline_federation
from fedgat_app.federation.training import run_federation
from fedgat_app.progress import Listener

SMALL = {
    "rounds": 2,
    "hidden-size": 8,
    "embedding-size": 8,
    "gru-size": 8,
    "fusion-size": 8,
    "skip-size": 8,
    "heads": 2,
    "head-size": 4,
    "bins": 4,
    "sketch-size": 64,
    "trees": False,
    "threads": 1,
}


def write_site(folder, nodes=None, edges=None, **description):
    """`nodes` and `edges` are (table, its keys in site.toml)."""
    folder.mkdir(parents=True)
    for kind, given in (("nodes", nodes), ("edges", edges)):
        if given:
            given[0].to_csv(folder / f"{kind}.csv", index=False)
            description[kind] = {"file": f"{kind}.csv", **given[1]}
    (folder / "site.toml").write_text(tomli_w.dumps(description))


def random_books(seed, accounts=60, transfers=260, banks=4):
    """A multigraph with self-transfers, cash and tied times.

    The last bank deals only with itself, and the one before it has no labels, even on its
    transfers with others.
    """
    rng = np.random.default_rng(seed)
    bank = rng.permutation(np.arange(accounts) % banks)
    nodes = pd.DataFrame(
        {
            "id": [f"a{i}" for i in range(accounts)],
            "bank": [f"bank-{b}" for b in bank],
            "balance": np.where(rng.random(accounts) < 0.1, np.nan, rng.normal(size=accounts)),
            "kind": rng.choice(["person", "shop", ""], accounts),
            "fraud": np.where(bank == banks - 2, np.nan, rng.random(accounts) < 0.4),
        }
    )
    source = rng.integers(accounts, size=transfers)
    target = np.array(
        [rng.choice(np.flatnonzero((bank == banks - 1) == (bank[s] == banks - 1))) for s in source]
    )
    source[:12], target[:12] = source[12:24], target[12:24]
    target[24:28] = source[24:28]
    unlabelled = (bank[source] == banks - 2) | (bank[target] == banks - 2)
    edges = pd.DataFrame(
        {
            "ref": [f"t{i}" for i in range(transfers)],
            "payer": nodes.id[source].to_numpy(),
            "payee": nodes.id[target].to_numpy(),
            "payer_bank": nodes.bank[source].to_numpy(),
            "payee_bank": nodes.bank[target].to_numpy(),
            "day": rng.integers(40, size=transfers),
            "amount": rng.integers(1, 50, transfers) * 10.0,
            "channel": rng.choice(["card", "wire"], transfers),
            "fraud": np.where(unlabelled, np.nan, rng.random(transfers) < 0.3),
        }
    )
    edges.loc[28:32, ["payee", "payee_bank"]] = ""
    return nodes, edges


def write_banks(folder, nodes, edges, labelled="nodes", pooled=False, exchange=True, timed=True):
    """One folder for each bank, or all the same rows as one site."""
    node_keys = {"id": "id", "features": ["balance"], "categories": ["kind"]}
    edge_keys = {"id": "ref", "source": "payer", "target": "payee", "amount": "amount"}
    edge_keys |= {"categories": ["channel"]} | ({"time": "day"} if timed else {})
    (node_keys if labelled == "nodes" else edge_keys)["label"] = "fraud"
    unit = {"time-unit": "1d"} if timed else {}
    if "opened" in nodes:
        node_keys["time"] = "opened"
    if pooled:
        write_site(folder / "all", (nodes, node_keys), (edges, edge_keys), **unit)
        return folder
    edge_keys |= {"source-site": "payer_bank", "target-site": "payee_bank"}
    for bank, own in nodes.groupby("bank"):
        held = edges[(edges.payer_bank == bank) | (edges.payee_bank == bank)]
        policy = {"exchange": exchange.get(bank, True) if isinstance(exchange, dict) else exchange}
        write_site(folder / bank, (own, node_keys), (held, edge_keys), policy=policy, **unit)
    return folder


def run_inline(sites, run, settings, prepare=None):
    """Train, and return the metrics, each site's context, and what was said.

    `prepare(roster, host)` may first change how messages are carried.
    """
    config, said = Config.from_settings(SMALL | settings), []
    run.mkdir(exist_ok=True)
    with inline_federation(find_sites(sites), run, threads=1) as (roster, host):
        if prepare:
            prepare(roster, host)
        metrics = run_federation(roster, config, run, Listener(said.append))
    return metrics, {name: site.context for name, site in host.sites.items()}, said


def weights_in(folder):
    tensors = load_file(folder / "model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def strict_json(path):
    """Refuses NaN and Infinity, which Python's reader would take."""

    def refuse(constant):
        raise AssertionError(f"{constant} in {path}")

    return json.loads(path.read_text(), parse_constant=refuse)
