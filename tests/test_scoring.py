"""`fedgat score`: its queue, its reasons, and the awkward ledgers and runs that it is given."""

import json
import re
import shutil
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from small_sites import (
    PAYMENT_KEYS,
    altered,
    make_sites,
    payments,
    read_cells,
    without_keys,
    write_site,
)

from fedgat_app import api
from fedgat_app.errors import FedGATError
from fedgat_app.site.outputs.alerts import NO_REASON

QUICK = {"rounds": 2, "threads": 1}
REASONS = ["reason.1", "reason.2", "reason.3"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @cache
    def train(kind):
        sites = make_sites(tmp_path_factory.mktemp(kind) / "sites", kind)
        api.train(sites, sites.parent / "run", QUICK)
        return sites, sites.parent / "run"

    return train


def assert_sound(queue):
    """Ranked, with alerts first, and reasons for alerts alone."""
    assert queue["score"].between(0, 1).all()
    assert queue["score"].is_monotonic_decreasing and queue["id"].is_unique
    assert (queue["reason.1"].notna() == (queue["alert"] == 1)).all()
    assert not any(re.search(r"\b(nan|inf|None)\b|\[|\de[+-]\d", r) for r in reasons_in(queue))


def reasons_in(queue):
    return [reason for column in REASONS for reason in queue[column].dropna()]


@pytest.mark.parametrize("top", [0, 7, 10**6])
def test_top_gives_exactly_that_many_alerts(trained, top):
    sites, run = trained("payments")
    queue = api.score(sites / "bank-01", run, top=top)["bank-01"]
    assert [*queue] == ["id", "score", "alert", *REASONS, "evidence"]
    assert queue["alert"].tolist() == [row < top for row in range(500)]
    assert_sound(queue)


def test_the_planted_column_is_the_first_reason_with_its_value(trained):
    sites, run = trained("payments")
    queue = api.score(sites, run)["bank-01"].merge(payments(), on="id")
    large = queue[(queue["alert"] == 1) & (queue["Amount"] > 250) & (queue["card"].str[-1] != "0")]
    named = [r.startswith(f"Amount = {a:g}") for r, a in large[["reason.1", "Amount"]].to_numpy()]
    assert len(named) > 10 and np.mean(named) > 0.9


def test_evidence_for_a_linked_row_is_earlier_rows_with_its_card(trained):
    rows = payments().set_index("id")
    for alert in api.score(*trained("payments"), top=30)["bank-01"].head(30).itertuples():
        own = rows.loc[alert.id]
        earlier = rows.index[(rows["card"] == own["card"]) & (rows["time"] < own["time"])]
        evidence = set() if pd.isna(alert.evidence) else set(alert.evidence.split("; "))
        assert evidence <= set(earlier) and bool(evidence) == bool(len(earlier))


def test_a_reason_counts_only_the_earlier_cases_that_were_known(trained):
    queue = api.score(*trained("payments"), since="2025-03-01", top=60)["bank-01"].set_index("id")
    rows = payments().set_index("id").astype({"time": "datetime64[s]"})
    cases = rows[rows["time"] < "2025-03-01"].query("fraud == 1")
    said = queue[REASONS].stack().dropna().str.extract(r"^(\d+) known cases? .* same card")[0]
    assert said.count() > 3
    for (row, _), count in said.dropna().items():
        card, time = rows.loc[row, ["card", "time"]]
        assert int(count) == ((cases["card"] == card) & (cases["known"] < time)).sum()


def test_a_column_is_a_reason_only_if_its_typical_value_scores_lower(tmp_path):
    rows, keys = payments(), {"id": "id", "label": "fraud", "features": ["Amount", "noise"]}
    site = write_site(tmp_path / "a" / "bank", nodes=(rows, keys))
    api.train(site, tmp_path / "run", QUICK)
    queue = api.score(site, tmp_path / "run", top=500)["bank"].set_index("id")
    assert (queue["reason.1"] == NO_REASON).any()
    for column in keys["features"]:
        texts = queue[REASONS].stack().dropna()
        typical = texts.str.extract(rf"^{column} = .* \(typical: (.*)\)")[0].dropna()
        assert float(typical.iloc[0]) == pytest.approx(rows[column].median(), abs=0.5)
        plain = rows.assign(**{column: typical.iloc[0]})
        plain = write_site(tmp_path / column / "bank", nodes=(plain, keys))
        lowered = queue["score"] / api.score(plain, tmp_path / "run")["bank"].set_index("id").score
        named = lowered.index.isin(typical.index.get_level_values(0))
        assert lowered[named].min() > 1 and lowered[~named].max() < 1.001


@pytest.mark.parametrize("kind", ["accounts", "transfers"])
def test_cycle_reasons_are_true_and_only_the_sites_own_books_are_quoted(trained, kind):
    sites, run = trained(kind)
    books = {site.name: read_cells(site / "transfers.csv") for site in sites.iterdir()}
    everything = pd.concat(books.values()).query("payer != '' and payee != ''")
    bank = {a: b for end in ("payer", "payee") for a, b in everything[[end, f"{end}_bank"]].values}
    graph = nx.DiGraph(everything[["payer", "payee"]].to_numpy().tolist())
    cycles = [*nx.simple_cycles(graph, length_bound=6)]
    seen = []
    for name, queue in api.score(sites, run, top=25).items():
        assert_sound(queue)
        own = books[name]
        for row in queue.head(25).to_dict("records"):
            texts = [row[column] for column in REASONS if pd.notna(row[column])]
            assert set(re.findall(r"A\d{8}", " ".join(texts))) <= {*own["payer"], *own["payee"]}
            assert pd.isna(row["evidence"]) or set(row["evidence"].split("; ")) <= set(own["ref"])
            for text in texts:
                if said := re.fullmatch(r"(?:pay.. (\w+).*: )?on a (\d)-cycle (.*)", text):
                    seen.append(said[3])
                    assert any(
                        (said[1] or row["id"]) in cycle
                        and len(cycle) == int(said[2])
                        and ({bank[a] for a in cycle} == {name}) == ("within" in text)
                        for cycle in cycles
                    ), text
    assert {"that leaves this bank", "that leaves this bank (estimated)"} <= set(seen)


def test_a_counterparty_reason_counts_its_transfers_and_gives_them_as_evidence(trained):
    sites, run = trained("accounts")
    books = read_cells(sites / "bank-01" / "transfers.csv")
    queue = api.score(sites, run, top=100)["bank-01"]
    said = queue["reason.1"].str.extract(r"^(\d+) transfers? (from|to) (A\d+)").dropna()
    assert len(said) > 5
    for row, (count, way, other) in said.iterrows():
        payer, payee = (other, queue["id"][row])[:: 1 if way == "from" else -1]
        refs = books["ref"][(books["payer"] == payer) & (books["payee"] == payee)]
        assert queue["evidence"][row].split("; ")[: int(count)] == refs[::-1].tolist()


def test_transfers_carry_their_ends_time_and_amount(trained):
    sites, run = trained("transfers")
    queue = api.score(sites, run, since="2025-06-01")["bank-01"].set_index("id")
    books = read_cells(sites / "bank-01" / "transfers.csv").set_index("ref")
    assert set(queue.index) == set(books.index[books["booked"] >= "2025-06-01"])
    books = books.loc[queue.index]
    assert (books["payer"] == "").any()
    assert (queue["source"].fillna("") == books["payer"]).all()
    assert (queue["target-site"].fillna("") == books["payee_bank"]).all()
    assert (queue["time"] == pd.to_datetime(books["booked"])).all()
    assert (queue["amount"] == books["amount"].astype(float)).all()


def test_since_takes_the_accounts_with_a_transfer_from_then_on(trained):
    sites, run = trained("accounts")
    june = read_cells(sites / "bank-01" / "transfers.csv").query("booked >= '2025-06-01'")
    own = set(read_cells(sites / "bank-01" / "accounts.csv")["account"])
    queue = api.score(sites, run, since="2025-06-01")["bank-01"]
    assert set(queue["id"]) == own & {*june["payer"], *june["payee"]} != own


def test_since_past_the_end_gives_an_empty_queue_and_says_so(trained, tmp_path):
    said = []
    sites = api.write_scores(*trained("transfers"), tmp_path, since="2030-01-01", say=said.append)
    assert sites["bank-01"]["rows"] == len(read_cells(tmp_path / "bank-01.csv")) == 0
    assert "books end at 2025-" in said[0]


@pytest.mark.parametrize("labelled", [True, False])
def test_next_month_with_a_new_category_is_measured_if_it_has_labels(tmp_path, labelled):
    keys = PAYMENT_KEYS | {"file": "nodes*.csv"}
    site = write_site(tmp_path / "bank", nodes=(payments(), keys))
    api.train(site, tmp_path / "run", QUICK | {"split": "random"})
    month = payments(1, 100).assign(time="2025-05-01", known="", shop="Boats")
    month["id"] += "-may"
    month.drop(columns=[] if labelled else "fraud").to_csv(site / "nodes2.csv", index=False)
    result = api.write_scores(site, tmp_path / "run", tmp_path / "may", since="2025-05-01")["bank"]
    assert result["rows"] == 100 and result["alerts"] > 0
    assert result["test"]["rows"] == 100 * labelled
    assert (result["test"]["pr_auc"] is not None) == labelled


def test_scoring_without_its_partners_warns(trained, tmp_path):
    (sites, run), said = trained("accounts"), []
    api.write_scores(sites / "bank-01", run, tmp_path, top=50, say=said.append)
    assert "bank-02, bank-03 did not take part" in said[0]
    assert "(estimated)" not in (tmp_path / "bank-01.csv").read_text()


def test_ids_stay_text_in_a_spreadsheet_and_in_python(trained, tmp_path):
    ids = ["=1+1", "@x", "-2+3", "'=x", "-5", "007", "NA", 'a,"b"', "1E5"]

    def renamed(cells, site):
        cells.loc[: len(ids) - 1, "id"] = ids
        return cells

    sites, run = trained("payments")
    site = altered(sites / "bank-01", tmp_path / "bank-01", "nodes.csv", renamed)
    api.write_scores(site, run, tmp_path / "out", top=500)
    cells = read_cells(tmp_path / "out" / "bank-01.csv")
    assert {"'=1+1", "'@x", "'-2+3", "''=x", *ids[4:]} <= set(cells["id"])
    assert {cell for cell in cells.to_numpy().ravel() if cell[:1] in [*"=+-@"]} == {"-5"}
    assert set(ids) <= set(api.score(site, run, top=0)["bank-01"]["id"])


def test_whole_numeric_times_are_written_as_in_the_books(tmp_path):
    rows = payments(rows=60).assign(to="x", time=1_700_000_000_001 + 37 * np.arange(60))
    keys = {"id": "id", "source": "card", "target": "to", "time": "time", "label": "fraud"}
    site = write_site(tmp_path / "bank", edges=(rows, keys))
    (site / "site.toml").write_text('time-unit = "1ms"\n' + (site / "site.toml").read_text())
    api.train(site, tmp_path / "run", QUICK)
    api.write_scores(site, tmp_path / "run", tmp_path / "out")
    assert set(read_cells(tmp_path / "out" / "bank.csv")["time"]) == set(rows["time"].astype(str))


def relabelled(labels):
    return lambda cells, site: cells.assign(fraud=labels(cells["fraud"], site))


AWKWARD_FILES = {
    "five labels": relabelled(lambda y, site: y.where(y.index % 100 == 1, "")),
    "one positive": relabelled(lambda y, site: (y.index == 3).astype(int)),
    "no negatives": relabelled(lambda y, site: y.replace("0", "")),
    "no positives": relabelled(lambda y, site: "0"),
    "a site without labels": relabelled(lambda y, site: "" if site == "bank-02" else y),
    "blank cells": lambda cells, site: cells.mask(
        (np.random.default_rng(0).random(cells.shape) < 0.3) & (cells.columns != "id"), ""
    ),
    "a site of one row": lambda cells, site: cells.head(1 if site == "bank-02" else 500),
}
# The kind of ledger, the sites to change, and the table and keys to take out of their site.toml.
AWKWARD_KEYS = {
    "no node table": ("transfers", "*", "nodes"),
    "no edge table": ("accounts", "*", "edges"),
    "no features": ("payments", "*", "nodes", "features", "categories", "links"),
    "no times": ("payments", "*", "nodes", "time", "label-time"),
    "bare transfers": ("transfers", "*", "edges", "time", "amount", "categories"),
    "a site lacks columns": ("payments", "bank-02", "nodes", "features", "links"),
    "a site lacks transfers": ("accounts", "bank-02", "edges"),
}


def assert_trains_and_scores(sites, **settings):
    api.train(sites, sites.parent / "run", QUICK | {"rounds": 1, "sketch-size": 128} | settings)
    queues = api.score(sites, sites.parent / "run", top=20)
    for queue in queues.values():
        assert_sound(queue)
        assert queue["alert"].sum() == min(20, len(queue)) > 0
    return queues


@pytest.mark.parametrize("case", AWKWARD_FILES)
def test_awkward_files_train_and_score(trained, tmp_path, case):
    sites = trained("payments")[0]
    assert_trains_and_scores(altered(sites, tmp_path / "sites", "*/nodes.csv", AWKWARD_FILES[case]))


@pytest.mark.parametrize("case", AWKWARD_KEYS)
def test_sparse_descriptions_train_and_score(trained, tmp_path, case):
    kind, pattern, *keys = AWKWARD_KEYS[case]
    sites = shutil.copytree(trained(kind)[0], tmp_path / "sites")
    for site in sites.glob(pattern):
        without_keys(site, *keys)
    assert_trains_and_scores(sites)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("accounts", {"preset": "paper", "local-epochs": 1}),
        ("transfers", {"exchange": "stale"}),
        ("accounts", {"exchange": "stale", "model": "pna"}),
    ],
)
def test_other_models_have_reasons_too(trained, tmp_path, kind, settings):
    sites = shutil.copytree(trained(kind)[0], tmp_path / "sites")
    queue = assert_trains_and_scores(sites, **settings)["bank-01"]
    assert (queue["reason.1"].head(20) != NO_REASON).mean() > 0.5


def test_several_labels_each_get_a_score(tmp_path):
    rows = payments().assign(toys=lambda rows: (rows["shop"] == "Toys").astype(int))
    site = write_site(tmp_path / "bank", nodes=(rows, PAYMENT_KEYS | {"label": ["fraud", "toys"]}))
    queue = assert_trains_and_scores(site)["bank"]
    assert (queue["score"] == queue[["score.fraud", "score.toys"]].max(axis=1)).all()
    of_toys = queue.head(20).query("`score.toys` > `score.fraud`")
    assert len(of_toys) and of_toys["reason.1"].str.startswith("shop = Toys").all()


def in_json(change):
    def damage(path):
        document = json.loads(path.read_text())
        change(document)
        path.write_text(json.dumps(document))

    return damage


def cut_short(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model.json", cut_short),
        ("model.json", in_json(lambda model: model.pop("encoding"))),
        ("model.json", in_json(lambda model: model.pop("books"))),
        ("model.safetensors", cut_short),
        ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-4] + b"\xff" * 4)),
        ("head.json", lambda path: path.unlink()),
        ("head.json", in_json(lambda head: head["heads"].clear())),
        ("head.json", in_json(lambda head: head["heads"][0]["trees"].clear())),
        ("head.json", in_json(lambda head: head["heads"][0].update(threshold=None))),
    ],
)
def test_a_damaged_run_is_named_and_leaves_no_output(trained, tmp_path, file, damage):
    sites, run = trained("payments")
    run = shutil.copytree(run, tmp_path / "run")
    damage(run / "sites" / "bank-01" / file)
    with pytest.raises(FedGATError, match=r"bank-01.* damaged"):
        api.write_scores(sites, run, tmp_path / "out")
    assert [*tmp_path.iterdir()] == [run]


def test_the_wrong_run_or_books_are_refused(trained, tmp_path):
    sites, run = trained("accounts")
    with pytest.raises(FedGATError, match="not a finished run"):
        api.score(sites, sites)
    with pytest.raises(FedGATError, match="no model for the site bank-03"):
        api.score(sites, trained("payments")[1])
    with pytest.raises(FedGATError, match="trained with labels on edges"):
        api.score(sites, trained("transfers")[1])
    sites = shutil.copytree(sites, tmp_path / "sites")
    without_keys(sites / "bank-02", "nodes", "features")
    with pytest.raises(FedGATError, match=r"bank-02.*the features age_days, balance"):
        api.score(sites, run)
