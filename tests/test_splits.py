"""Every member gets its three periods, and no test row has been learnt from, anywhere."""

import numpy as np
import pandas as pd
import pytest
from books import SMALL, random_books, run_inline, write_banks, write_site
from small_sites import altered

from fedgat_app import api
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.errors import FedGATError

KEYS = {"id": "id", "label": "fraud", "time": "time", "features": ["x"]}
PERIODS = (TRAIN, VALIDATION, TEST)


def days(first, last, rows=1000):
    rng = np.random.default_rng(first + rows)
    seconds = np.sort(rng.integers(first * 86400, last * 86400, rows))
    time = pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, "s")
    table = {"id": range(rows), "time": time, "x": rng.normal(size=rows)}
    return pd.DataFrame(table | {"fraud": rng.integers(2, size=rows)})


def ids_by_period(contexts):
    """Over all the sites."""
    return [
        {
            i
            for w in contexts.values()
            for i in w.ledger.rows.ids.take(w.data.labelled(p)).to_pylist()
        }
        for p in PERIODS
    ]


@pytest.mark.parametrize(
    "other",
    [(100, 200, 1000), (90, 190, 2000), (85, 100, 200), (-100, 10, 1000)],
    ids=["later", "later and larger", "joined late", "earlier"],
)
def test_a_member_with_another_period_starves_no_one(tmp_path, other):
    for name, rows in {"a": days(0, 100), "b": days(0, 100, 900), "c": days(*other)}.items():
        write_site(tmp_path / "sites" / name, (rows, KEYS))
    metrics, contexts, said = run_inline(tmp_path / "sites", tmp_path / "run", {"rounds": 0})
    for context in contexts.values():
        shares = [
            len(context.data.labelled(period)) / len(context.ledger.rows) for period in PERIODS
        ]
        assert shares == pytest.approx([0.6, 0.2, 0.2], abs=0.07)
    assert metrics["sites"]["a"]["split"] == metrics["sites"]["b"]["split"]
    assert any("different periods" in line for line in said)


@pytest.fixture
def banks(tmp_path):
    nodes, edges = random_books(3, 80, 1200)
    edges["fraud"] = np.arange(len(edges)) % 3 == 0
    edges["day"] = np.random.default_rng(0).integers(100, size=len(edges))
    return write_banks(tmp_path / "banks", nodes, edges, "edges")


def with_split_column(sites, pattern="*"):
    for path in sites.glob(f"{pattern}/site.toml"):
        path.write_text(path.read_text().replace("[edges]", '[edges]\nsplit = "part"'))
    return sites


def parts(numbers):
    return np.array(["train", "train", "train", "validation", "test"])[numbers % 5]


CHANGES = {
    "another period": (lambda cells: cells[cells["day"].astype(int) >= 75], {}),
    "own cuts": (lambda cells: cells[cells["day"].astype(int) < 70], {"split": "per-site"}),
    "other amounts": (
        lambda cells: cells.assign(amount="1" + cells["amount"]),
        {"split": "random"},
    ),
    "no times": (lambda cells: cells.assign(day=""), {}),
    "a split column": (lambda cells: cells.assign(part=parts(cells.index)), {}),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_transfer_between_two_banks_is_in_one_period_at_both(banks, tmp_path, case):
    change, settings = CHANGES[case]
    sites = altered(banks, tmp_path / "sites", "bank-0/edges.csv", lambda cells, _: change(cells))
    if case == "a split column":
        with_split_column(sites, "bank-0")
    contexts = run_inline(sites, tmp_path / "run", {"rounds": 0} | settings)[1]
    train, validation, test = ids_by_period(contexts)
    assert not (train & test or train & validation or validation & test)
    assert all(
        len(context.data.labelled(period)) for context in contexts.values() for period in PERIODS
    )


@pytest.mark.parametrize("books_differ", [False, True])
def test_split_columns_that_disagree_are_refused(banks, tmp_path, books_differ):
    def split(name, shifted):
        def change(cells, site):
            cells = cells.assign(part=parts(cells["ref"].str[1:].astype(int) + (site == shifted)))
            return cells.sample(frac=0.8, random_state=1) if books_differ else cells

        sites = with_split_column(altered(banks, tmp_path / name, "*/edges.csv", change))
        return run_inline(sites, tmp_path / f"{name}-run", {"rounds": 0, "exchange": "none"})

    assert split("alike", None)[0]["split"]["kind"] == "column"
    with pytest.raises(FedGATError, match="`split` columns disagree on about"):
        split("unlike", "bank-1")


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({}, {"train-until": 30, "validate-until": 50}),
        ({}, {"split": "random"}),
        ({"split": "random"}, {}),
        ({"validation-share": 0.05}, {"validation-share": 0.4, "split": "per-site"}),
    ],
)
def test_a_run_is_not_judged_on_what_its_earlier_runs_used(banks, tmp_path, first, then):
    trained, validated, _ = ids_by_period(run_inline(banks, tmp_path / "first", first)[1])
    for run, earlier in (("second", "first"), ("third", "second")):
        settings = then | {"from": str(tmp_path / earlier), "rounds": 1}
        metrics, contexts, _ = run_inline(banks, tmp_path / run, settings)
        _, validation, test = ids_by_period(contexts)
        assert test and not test & (trained | validated) and not validation & trained
    site = metrics["sites"]["bank-0"]
    assert "left out, because the earlier run" in site["notes"][-1]
    scored = api.write_scores(banks, tmp_path / "third", tmp_path / "scores", top=0)
    assert scored["bank-0"]["test"]["rows"] == site["test"]["rows"]


def test_a_newcomer_is_not_tested_on_what_its_counterparties_trained_on(banks, tmp_path):
    newcomer = (banks / "bank-0").rename(tmp_path / "bank-0")
    trained = ids_by_period(run_inline(banks, tmp_path / "first", {})[1])[TRAIN]
    settings = {"from": str(tmp_path / "first"), "rounds": 0, "split": "random"}
    test = ids_by_period(run_inline(newcomer, tmp_path / "second", settings)[1])[TEST]
    assert test and not test & trained


def test_retraining_on_grown_books_leaves_no_row_out(tmp_path):
    rows = days(0, 100)
    for name, books in {"first": rows[:700], "second": rows}.items():
        write_site(tmp_path / name / "bank", (books, KEYS))
        settings = SMALL | ({"from": str(tmp_path / "first/run")} if name == "second" else {})
        site = api.train(tmp_path / name / "bank", tmp_path / name / "run", settings)["sites"][
            "bank"
        ]
    assert (site["validation"]["rows"], site["test"]["rows"]) == (200, 200)


def test_a_stray_date_does_not_turn_cuts_by_time_into_chance(tmp_path):
    for name, rows in {"a": days(0, 2), "b": days(3, 5)}.items():
        if name == "a":
            rows.loc[0, "time"] -= pd.Timedelta(days=200)
        write_site(tmp_path / "sites" / name, (rows, KEYS))
    assert run_inline(tmp_path / "sites", tmp_path / "run", {})[0]["split"]["kind"] == "per-site"


def test_a_later_member_with_too_few_dates_to_cut_still_trains(tmp_path):
    later = days(101, 103, 400).assign(time=lambda rows: rows["time"].dt.floor("D"))
    for name, rows in {"a": days(0, 100), "b": days(0, 100, 900), "c": later}.items():
        write_site(tmp_path / "sites" / name, (rows, KEYS))
    for context in run_inline(tmp_path / "sites", tmp_path / "run", {"rounds": 0})[1].values():
        shares = [
            len(context.data.labelled(period)) / len(context.ledger.rows) for period in PERIODS
        ]
        assert shares == pytest.approx([0.6, 0.2, 0.2], abs=0.07)


def test_the_cuts_move_up_to_the_earlier_runs(banks, tmp_path):
    first = run_inline(banks, tmp_path / "first", {"train-until": 80, "validate-until": 90})[0]
    second = run_inline(banks, tmp_path / "second", {"from": str(tmp_path / "first")})[0]
    assert second["sites"]["bank-0"]["split"] == first["sites"]["bank-0"]["split"]


def test_a_split_column_is_trusted_only_while_it_is_unchanged(tmp_path):
    def tested(name, shift, **rules):
        rows = days(0, 100).assign(part=parts(np.arange(1000) + shift))
        keys = {"id": "id", "label": "fraud", "features": ["x"], "split": "part"}
        write_site(tmp_path / name / "bank", (rows, keys), policy=rules)
        settings = {} if name == "first" else {"from": str(tmp_path / "first/run")}
        metrics = run_inline(tmp_path / name / "bank", tmp_path / name / "run", settings)[0]
        return metrics["sites"]["bank"]["test"]["rows"]

    assert tested("first", 0) == tested("same", 0, exchange=True) == 200
    assert tested("moved", 1) == 0
