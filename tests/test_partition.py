import gzip
import tomllib
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest
import tomli_w

from fedgat_app.arrays import NO_ONE
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.datasets.partition import SiteSummary, partition
from fedgat_app.datasets.partition_spec import packaged_specs
from fedgat_app.errors import FedGATError

NODES = {"file": "accounts.csv", "id": "id", "features": ["balance"], "categories": ["branch"]}
EDGES = {"file": "transfers.csv", "source": "from", "target": "to", "time": "at", "amount": "sum"}
BANKS = {"source-site": "from_bank", "target-site": "to_bank"}
LABEL = {"label": "fraud"}


def write(path, rows):
    text = "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def write_spec(folder, **document):
    (folder / "spec.toml").write_text(tomli_w.dumps(document))
    return str(folder / "spec.toml")


def cut(spec, data, name="sites", **overrides):
    summaries = partition(spec, data, data / name, **overrides)
    return {site: read_ledger(data / name / site) for site in summaries}


def own(ledger):
    return ledger.nodes.ids[: ledger.owned].to_pylist()


def transfers(ledger):
    """id -> ((holder, payer), (holder, payee), time, amount), with None for what is absent."""
    holders = [ledger.holder.values[code] for code in ledger.holder.codes]
    accounts = [*zip(holders, ledger.nodes.ids.to_pylist(), strict=True), None]
    time, amount = (
        [None] * len(ledger.edges) if values is None else values
        for values in (ledger.edges.time, ledger.amount)
    )
    return {
        ref: (accounts[ledger.source[i]], accounts[ledger.target[i]], time[i], amount[i])
        for i, ref in enumerate(ledger.edges.ids.to_pylist())
    }


def without_holders(books):
    return {
        ref: (payer and payer[1], payee and payee[1], *rest)
        for ledger in books.values()
        for ref, (payer, payee, *rest) in transfers(ledger).items()
    }


@pytest.fixture
def data(tmp_path):
    """Six towns of ten accounts, which mostly pay within the town; cash; an unlisted payee."""
    rng = np.random.default_rng(0)
    accounts = [(f"{n:03}", f"town {n // 10 + 7}", n * 1.5, int(n % 7 == 0)) for n in range(60)]
    write(tmp_path / "accounts.csv", [("id", "branch", "balance", "fraud"), *accounts])
    payers = rng.integers(0, 60, 400)
    payees = np.where(
        np.arange(400) < 10, payers[::-1], payers // 10 * 10 + rng.integers(0, 10, 400)
    )
    pairs = [(f"{a:03}", f"{b:03}") for a, b in zip(payers, payees, strict=True)]
    pairs += [("007", ""), ("", "059"), ("042", "7")]
    rows = [(*pair, n // 4, n + 0.25, int(n % 9 == 0)) for n, pair in enumerate(pairs)]
    write(tmp_path / "transfers.csv", [("from", "to", "at", "sum", "fraud"), *rows])
    return tmp_path


@pytest.fixture
def spec(data):
    policy, how = {"exchange": True}, {"by": "branch", "sites": 3}
    return write_spec(data, nodes=NODES | LABEL, edges=EDGES, policy=policy, partition=how)


@pytest.mark.parametrize("by", ["branch", "time", "random", "louvain", "metis"])
def test_sites_together_are_the_data_set(data, spec, by):
    books, single = cut(spec, data, by=by), cut(spec, data, "single", by=by, sites=1)
    assert list(books) == ["site-01", "site-02", "site-03"]
    assert sorted(n for ledger in books.values() for n in own(ledger)) == own(single["site-01"])
    assert own(single["site-01"]) == [f"{n:03}" for n in range(60)] + ["7"]
    assert without_holders(books) == without_holders(single)
    assert without_holders(books)["403"] == ("042", "7", 100, 402.25)
    for name, ledger in books.items():
        assert ledger.policy.exchange
        assert 15 <= ledger.owned <= 25
        numbers = np.array(ledger.nodes.ids.filter(ledger.listed).to_pylist(), int)
        assert (ledger.nodes.numbers["balance"][ledger.listed] == numbers * 1.5).all()
        assert (ledger.nodes.labels[ledger.listed, 0] == (numbers % 7 == 0)).all()
        for ref, transfer in transfers(ledger).items():
            ends = [end for end in transfer[:2] if end]
            assert name in dict(ends)
            for holder, account in ends:
                assert account in own(books[holder])
                assert transfers(books[holder])[ref] == transfer


@pytest.mark.parametrize("by", ["branch", "time", "random", "louvain", "metis"])
def test_a_cut_repeats_whatever_the_order_of_rows(data, spec, by):
    first = cut(spec, data, "first", by=by)
    for name in ("accounts.csv", "transfers.csv"):
        header, *rows = (data / name).read_text().splitlines()
        (data / name).write_text("\n".join([header, *reversed(rows)]))
    again = cut(spec, data, "again", by=by)
    assert list(map(own, first.values())) == list(map(own, again.values()))


def test_the_seed_changes_a_random_cut(data, spec):
    one, other = (cut(spec, data, f"s{seed}", by="random", seed=seed) for seed in (0, 1))
    assert own(one["site-01"]) != own(other["site-01"])


def test_graph_methods_keep_communities_together(data, spec):
    crossing = {
        by: sum(site.crossing for site in partition(spec, data, data / by, by=by).values()) // 2
        for by in ("random", "louvain", "metis")
    }
    assert max(crossing["louvain"], crossing["metis"]) <= 10 < 200 < crossing["random"]


def test_a_column_gives_a_site_for_each_value_in_natural_order(data, caplog):
    spec = write_spec(data, nodes=NODES | LABEL, edges=EDGES, partition={"by": "Branch"})
    books = cut(spec, data)
    assert [own(ledger)[0] for ledger in books.values()] == [f"0{n}0" for n in range(6)]
    assert "7" in own(books["site-05"])  # unlisted, so it follows its payer, 042
    assert "1 account(s) have no value for 'Branch'" in caplog.text
    assert not books["site-01"].policy.exchange


def test_summaries_count_what_is_written(data, spec):
    for name, summary in partition(spec, data, data / "sites", by="random").items():
        ledger = read_ledger(data / "sites" / name)
        remote = np.maximum(ledger.source, ledger.target) >= ledger.owned
        labels = ledger.nodes.labels[ledger.listed]
        counts = ledger.owned, len(ledger.edges), remote.sum(), len(labels), labels.sum()
        assert summary == SiteSummary(*counts)


def test_labelled_transfers_are_cut_into_periods(data):
    spec = write_spec(data, nodes=NODES, edges=EDGES | LABEL, partition={"by": "time", "sites": 4})
    books = list(cut(spec, data).values())
    periods = [(ledger.edges.time[0], ledger.edges.time[-1]) for ledger in books]
    assert periods == [(0, 24), (25, 49), (50, 75), (76, 100)]
    assert sum(len(ledger.edges) for ledger in books) == 403
    for ledger in books:
        assert ledger.owned == len(ledger.nodes)
        assert set(ledger.nodes.ids.filter(~ledger.listed).to_pylist()) <= {"7"}


def test_each_site_reads_what_only_another_sites_rows_made_clear(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "id;bank;day;sum;fraud\n1E5;a;03/04/2026;1,234;N\nNA;b;25/04/2026;1.234,50;Y\n"
    )
    nodes = {"file": "rows.csv", "id": "id", "time": "day", "features": ["sum"]} | LABEL
    first, second = cut(write_spec(tmp_path, nodes=nodes), tmp_path, by="bank").values()
    assert (own(first), own(second)) == (["1E5"], ["NA"])
    assert first.nodes.time[0] == datetime(2026, 4, 3, tzinfo=UTC).timestamp()
    assert (first.nodes.numbers["sum"][0], second.nodes.numbers["sum"][0]) == (1.234, 1234.5)


def test_a_pooled_node_table_meets_transfers_that_name_banks(tmp_path):
    write(tmp_path / "accounts.csv", [("id", "fraud"), ("a", 1), ("b", 0)])
    rows = [("from_bank", "from", "to_bank", "to", "at", "sum"), ("X", "a", "Y", "b", 1, 5)]
    write(tmp_path / "transfers.csv", rows)
    nodes = {"file": "accounts.csv", "id": "id"} | LABEL
    spec = write_spec(tmp_path, nodes=nodes, edges=EDGES | BANKS, partition={"by": "from_bank"})
    books = cut(spec, tmp_path)
    assert transfers(books["site-02"]) == {"1": (("site-01", "a"), ("site-02", "b"), 1, 5)}
    assert books["site-01"].nodes.labels[0, 0] == 1

    write(tmp_path / "transfers.csv", [*rows, ("Y", "a", "Y", "b", 2, 5)])
    with pytest.raises(FedGATError, match="several banks have an account 'a'"):
        cut(spec, tmp_path, "again")


@pytest.mark.parametrize("by", ["time", "random", "louvain", "metis"])
def test_more_sites_than_accounts(data, spec, by, caplog):
    books = cut(spec, data, by=by, sites=70)
    assert sum(ledger.owned for ledger in books.values()) == 61
    assert f"fills {len(books)} of the 70 sites" in caplog.text


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({}, "needs `by`"),
        ({"by": "brnch"}, "Did you mean 'branch'"),
        ({"by": "sum"}, r"must be a column of \[nodes\]"),
        ({"by": "random", "site": 2}, "Did you mean 'sites'"),
        ({"by": "random", "sites": 0}, "`sites` must be a whole number"),
        ({"by": "random", "sites": "3"}, "`sites` must be a whole number"),
        ({"by": "random", "seed": -1}, "`seed` must be a whole number"),
    ],
)
def test_mistakes_are_named_and_nothing_is_left(data, how, message):
    spec = write_spec(data, nodes=NODES | LABEL, edges=EDGES, partition=how)
    with pytest.raises(FedGATError, match=message):
        partition(spec, data, data / "sites")
    assert not list(data.glob("sites*"))


def test_wrong_places_are_named(data, spec):
    with pytest.raises(FedGATError, match="Did you mean 'elliptic'"):
        partition("eliptic", data, data / "sites")
    with pytest.raises(FedGATError, match="is not a folder"):
        partition(spec, data / "missing", data / "sites")
    with pytest.raises(FedGATError, match="already exists"):
        partition(spec, data, data)


# The packaged specs, on invented rows in each publisher's layout.


def write_elliptic(folder, steps, suffix=""):
    ids = [(10 * step + n, step) for step in steps for n in range(3)]
    classes = [(id, ("1", "2", "unknown")[id % 10]) for id, _ in reversed(ids)]
    features = [(id, step, *np.arange(165) / 8 - id) for id, step in ids]
    payments = [(10 * step, 10 * step + 1) for step in steps]
    write(folder / f"elliptic_txs_features.csv{suffix}", features)
    write(folder / f"elliptic_txs_classes.csv{suffix}", [("txId", "class"), *classes])
    write(folder / f"elliptic_txs_edgelist.csv{suffix}", [("txId1", "txId2"), *payments])


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_elliptic(tmp_path, suffix):
    write_elliptic(tmp_path, range(1, 50), suffix)
    books = list(cut("elliptic", tmp_path).values())
    periods = [(ledger.nodes.time.min(), ledger.nodes.time.max()) for ledger in books]
    assert periods == [(1, 10), (11, 20), (21, 30), (31, 40), (41, 49)]
    assert [len(ledger.edges) for ledger in books] == [10, 10, 10, 10, 9]
    nodes = books[1].nodes
    assert nodes.ids[:3].to_pylist() == ["110", "111", "112"]
    np.testing.assert_array_equal(nodes.labels[:3, 0], [1, 0, np.nan])
    assert [values[0] for values in nodes.numbers.values()] == list(np.arange(165) / 8 - 110)


def test_elliptic_with_one_step_gives_one_site(tmp_path, caplog):
    write_elliptic(tmp_path, [30])
    assert list(cut("elliptic", tmp_path)) == ["site-01"]
    assert "others would be empty" in caplog.text


@pytest.mark.parametrize("extra", [{}, {"M4": "M2", "R_emaildomain": "b.org", "V310": 2.5}])
def test_ieee_cis(tmp_path, extra):
    header = ["TransactionID", "isFraud", "TransactionDT", "card1", "D1", "P_emaildomain"]
    same = {"TransactionAmt": 9.5, "ProductCD": "W", "card4": "visa", "card6": "debit"} | extra
    day = 86400
    rows = [(1, 0, day, 15, 0.0, "a.org"), (2, 1, 3 * day + 5, 15, 2.0, "a.org")]
    rows += [(3, 0, 4 * day, 15, 0.0, "a.org"), (4, 0, 4 * day, 15, "", "a.org")]
    rows += [(10 + card, 0, day, card, 0.0, "") for card in range(1, 5)]
    rows = [header + list(same), *((*row, *same.values()) for row in rows)]
    write(tmp_path / "train_transaction.csv", rows)
    identity = ["TransactionID", *(f"id_{n:02}" for n in range(1, 39)), "DeviceType", "DeviceInfo"]
    write(tmp_path / "train_identity.csv", [identity, (2, *range(38), "mobile", "Phone")])

    first, *others = cut("ieee-cis", tmp_path).values()
    assert [own(ledger) for ledger in others] == [["11"], ["12"], ["13"], ["14"]]
    assert [list(groups) for groups in first.links.values()] == [[0, 0, 0, 0], [0, 0, 1, NO_ONE]]
    numbers, categories = first.nodes.numbers, first.nodes.categories
    np.testing.assert_array_equal(numbers["id_02"], [np.nan, 1, np.nan, np.nan])
    assert next(iter(numbers)) == "TransactionAmt"
    inputs = {*rows[0], *identity} - {"TransactionID", "isFraud", "TransactionDT"}
    assert sorted([*numbers, *categories]) == sorted(inputs)
    assert first.clock == "seconds"


@pytest.mark.parametrize("second", ["Account", "Account.1"])
def test_amlworld_keeps_accounts_of_different_banks_apart(tmp_path, second):
    header = ["Timestamp", "From Bank", "Account", "To Bank", second, "Amount Received"]
    header += ["Receiving Currency", "Amount Paid", "Payment Currency", "Payment Format"]
    ends = [("1", "23", "12", "3"), ("01", "23", "1", "23")]
    ends += [(bank, "8E5", bank, "9") for bank in "2345"]
    rows = [("2022/09/01 00:20", *each, 4, "Euro", 5, "Yen", "ACH", 0) for each in ends]
    write(tmp_path / "HI-Small_Trans.csv", [[*header, "Is Laundering"], *rows])

    books, single = cut("amlworld", tmp_path), cut("amlworld", tmp_path, "single", sites=1)
    assert len(books) == 5
    assert single["site-01"].owned == 11
    assert without_holders(books) == without_holders(single)
    assert without_holders(books)["2"][:2] == ("01:23", "1:23")
    banks = [{account.split(":")[0] for account in own(ledger)} for ledger in books.values()]
    assert sum(map(len, banks)) == 7  # no bank is divided


def test_amlsim_leaves_out_the_step_of_the_fraud(tmp_path):
    accounts = [(n, n % 2, 100 + n, n % 2 * 9 - 1) for n in range(10)]
    write(tmp_path / "nodes.csv", [("nodeid", "isFraud", "init_balance", "fraudStep"), *accounts])
    header = ("sourceNodeId", "targetNodeId", "value", "time")
    write(tmp_path / "transactions.csv", [header, *((n, 9 - n, 5.5, 2) for n in range(10))])
    books = cut("amlsim", tmp_path)
    assert [ledger.owned for ledger in books.values()] == [2] * 5
    for ledger in books.values():
        assert list(ledger.nodes.numbers) == ["init_balance"]
        assert ledger.nodes.time is ledger.nodes.label_time is None
        assert ledger.edges.time[0] == 2 * 86400


@pytest.mark.parametrize("name", ["patterns", "patterns-metis", "patterns-random"])
def test_patterns_gives_every_site_a_share_of_each_split(tmp_path, name):
    specs = {key: tomllib.loads(path.read_text()) for key, path in packaged_specs().items()}
    assert specs[name] | {"partition": None} == specs["patterns"] | {"partition": None}
    labels = specs[name]["nodes"]["label"]
    nodes = [(n, ("train", "validation", "test")[n // 400], *[n % 2] * 11) for n in range(1200)]
    rings = [(n, n // 400 * 400 + (n + 1) % 400, 0) for n in range(1200)]
    write(tmp_path / "nodes.csv", [("node", "split", *labels), *nodes])
    write(tmp_path / "edges.csv", [("source", "target", "time"), *rings])
    books = cut(name, tmp_path)
    assert list(books) == sorted(books) == [f"site-{n:02}" for n in range(1, 11)]
    for ledger in books.values():
        shares = Counter(ledger.nodes.split[: ledger.owned])
        assert len(shares) == 3 and min(shares.values()) >= 20
        assert ledger.policy.exchange and not ledger.nodes.numbers


@pytest.mark.parametrize(
    ("top", "times", "written"),
    [
        (
            {},
            ["14.03.2026", "03.04.2026 00:00:00.25", "", "31.12.1969 23:59:59"],
            ["2026-03-14", "2026-04-03 00:00:00.250000", "", "1969-12-31 23:59:59"],
        ),
        ({"time-unit": "1ms"}, ["0.3", "7", ""], ["0.3", "7", ""]),
        ({"time-unit": "1ms"}, ["0.3", "1'700", "NA"], ["0.3", "1700", ""]),
    ],
)
def test_times_are_written_plainly(tmp_path, top, times, written):
    write(tmp_path / "rows.csv", [("at", "fraud"), *((time, 0) for time in times)])
    nodes = {"file": "rows.csv", "time": "at"} | LABEL
    spec = write_spec(tmp_path, **top, nodes=nodes, partition={"by": "random", "sites": 1})
    partition(spec, tmp_path, tmp_path / "sites")
    lines = (tmp_path / "sites/site-01/nodes.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ["at", *written]
