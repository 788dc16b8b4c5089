import tomllib

import networkx as nx
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fedgat_app.data.generate import generate_sites
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.errors import FedGATError


def books(out, file):
    return {site.name: pd.read_csv(site / file) for site in sorted(out.iterdir())}


def pooled(out):
    accounts = pd.concat(books(out, "accounts.csv").values())
    transfers = pd.concat(books(out, "transfers.csv").values()).drop_duplicates()
    return accounts, transfers.sort_values("ref")


def contents(out):
    return {path.relative_to(out): path.read_bytes() for path in out.glob("*/*")}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    generate_sites(out)
    return out


@pytest.mark.parametrize(
    ("banks", "accounts", "transfers"), [(1, 30, 69), (3, 30, 500), (12, 2000, 100), (5, 300, 1200)]
)
def test_totals_are_exact_and_both_banks_hold_a_crossing_transfer(
    tmp_path, banks, accounts, transfers
):
    generate_sites(tmp_path, banks=banks, accounts=accounts, transfers=transfers)
    all_accounts, all_transfers = pooled(tmp_path)
    assert len(all_accounts) == all_accounts.account.nunique() == accounts
    assert all_accounts.is_laundering.sum() >= 3
    assert all_transfers.ref.tolist() == list(range(transfers))
    held = books(tmp_path, "accounts.csv")
    assert list(held) == [f"bank-{number:02}" for number in range(1, banks + 1)]
    for bank, book in books(tmp_path, "transfers.csv").items():
        pays, is_paid = (all_transfers[end].isin(held[bank].account) for end in ("payer", "payee"))
        assert book.ref.tolist() == all_transfers.ref[pays | is_paid].tolist()
        assert pays.equals(all_transfers.payer_bank == bank)
        assert is_paid.equals(all_transfers.payee_bank == bank)


@pytest.mark.parametrize(("label", "kind"), [("accounts", "nodes"), ("transfers", "edges")])
def test_the_reader_finds_nothing_to_remark_on(tmp_path, label, kind):
    generate_sites(tmp_path, banks=2, accounts=60, transfers=300, label=label)
    for bank, accounts in books(tmp_path, "accounts.csv").items():
        ledger = read_ledger(tmp_path / bank)
        assert (ledger.labelled, ledger.clock, ledger.notes) == (kind, "date", [])
        assert ledger.owned == len(accounts) < len(ledger.nodes)
        assert ledger.policy.exchange


def test_the_seed_decides_every_byte(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        generate_sites(tmp_path / name, accounts=100, transfers=400, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_rings_close_and_look_alikes_do_not(demo):
    accounts, transfers = pooled(demo)
    mules = set(accounts.account[accounts.is_laundering == 1])
    assert len(mules) == pytest.approx(0.04 * len(accounts), rel=0.1)
    large = transfers[(transfers.channel == "wire") & (transfers.amount > 1500)]
    graph = nx.from_pandas_edgelist(large, "payer", "payee", create_using=nx.DiGraph)
    cycles = [cycle for cycle in nx.simple_cycles(graph, length_bound=5) if len(cycle) > 2]
    assert {account for cycle in cycles for account in cycle} == mules
    bank = dict(zip(large.payer, large.payer_bank, strict=True))
    assert sum(len({bank[account] for account in cycle}) > 1 for cycle in cycles) > 0.9 * len(
        cycles
    )
    passing_through = set(large.payer) & set(large.payee)
    assert len(passing_through - mules) > 2.5 * len(mules)


def test_columns_hint_at_labels_but_ids_and_order_do_not(demo):
    accounts, _ = pooled(demo)
    assert 0.6 < roc_auc_score(accounts.is_laundering, -accounts.age_days) < 0.75
    for position in (accounts.index, accounts.account.rank()):
        assert roc_auc_score(accounts.is_laundering, position) == pytest.approx(0.5, abs=0.05)
    assert "time" not in tomllib.loads((demo / "bank-01" / "site.toml").read_text())["nodes"]


def test_labelled_transfers_are_rings_spread_over_the_period(tmp_path):
    generate_sites(tmp_path, label="transfers")
    accounts, transfers = pooled(tmp_path)
    assert "is_laundering" not in accounts
    assert transfers.booked.is_monotonic_increasing
    by_fifth = transfers.groupby(transfers.ref * 5 // len(transfers)).is_laundering.mean()
    assert by_fifth.min() > 0.4 * by_fifth.mean()
    flagged = transfers[transfers.is_laundering == 1]
    graph = nx.from_pandas_edgelist(flagged, "payer", "payee", create_using=nx.DiGraph)
    assert {len(ring) for ring in nx.strongly_connected_components(graph)} == {3, 4, 5}


def test_hubs_have_their_counterparties(tmp_path):
    generate_sites(tmp_path, accounts=1000, transfers=4000, hubs=2, hub_size=700)
    _, transfers = pooled(tmp_path)
    graph = nx.from_pandas_edgelist(transfers.dropna(), "payer", "payee")
    assert len(transfers) == 4000
    assert sorted(degree for _, degree in graph.degree)[-2:] == [700, 700]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"banks": 0}, "banks >= 1"),
        ({"accounts": 29}, "30 accounts"),
        ({"transfers": 68}, "69 transfers"),
        ({"accounts": 100, "hubs": 1, "hub_size": 100}, "101 accounts"),
    ],
)
def test_impossible_sizes_are_refused(tmp_path, sizes, message):
    with pytest.raises(FedGATError, match=message):
        generate_sites(tmp_path / "out", **sizes)
    assert list(tmp_path.iterdir()) == []
