"""Federations whose sites begin at different times, or count in very large units."""

import numpy as np
import pytest
from books import random_books, run_inline, write_banks

from fedgat_app.data.ledger import TRAIN
from fedgat_app.errors import FedGATError

EXACT = {"strategy": "sync", "exchange": "full", "precision": "float32"} | dict.fromkeys(
    ("dropout", "batch-size", "neighbours", "sketch-size"), 0
)


def losses(sites, run):
    return [entry["loss"] for entry in run_inline(sites, run, EXACT)[0]["rounds"]]


def test_sites_whose_books_span_different_days_follow_the_loss_of_one(tmp_path):
    nodes, edges = random_books(3)
    edges.loc[edges.payer_bank == "bank-3", "day"] += 40
    apart = write_banks(tmp_path / "apart", nodes, edges)
    pooled = write_banks(tmp_path / "pooled", nodes, edges, pooled=True)
    assert losses(apart, tmp_path / "a") == pytest.approx(losses(pooled, tmp_path / "b"), abs=1e-6)


def test_a_site_that_begins_after_a_split_columns_training_rows_keeps_to_their_cut(tmp_path):
    nodes, edges = random_books(3)
    day = np.arange(len(nodes)) % 40
    nodes["opened"] = np.where(nodes.bank == "bank-0", 24 + day % 16, day)
    nodes["part"] = np.array(["train", "validation", "test"])[
        np.searchsorted([23, 31], nodes.opened)
    ]
    sites = write_banks(tmp_path / "sites", nodes, edges)
    for path in sites.glob("*/site.toml"):
        path.write_text(path.read_text().replace("[nodes]", '[nodes]\nsplit = "part"'))
    late = run_inline(sites, tmp_path / "run", {"rounds": 1})[1]["bank-0"]
    assert late.plan.periods.kind == "column"
    assert late.ledger.edges.time[late.features.transfers(TRAIN)].max() <= 23 * 86400


@pytest.mark.parametrize("bins", [0, 4])
def test_amounts_beyond_64_bits_are_told_apart(tmp_path, bins):
    nodes, edges = random_books(3)
    edges["amount"] *= 1e21  # as a blockchain's ledger counts them
    sites = write_banks(tmp_path / "sites", nodes, edges, "edges", pooled=True)
    context = run_inline(sites, tmp_path / "run", {"rounds": 1, "bins": bins})[1]["all"]
    encoded = context.inputs.graph(TRAIN).edge_x[
        :-1, context.inputs.encoding.edges.names.index("[amount]")
    ]
    assert len(np.unique(encoded)) == edges.amount.nunique()


def test_an_amount_past_the_limit_is_refused_with_that_limit(tmp_path):
    nodes, edges = random_books(3)
    edges.loc[0, "amount"] = 1e40
    sites = write_banks(tmp_path / "sites", nodes, edges, pooled=True)
    with pytest.raises(FedGATError, match=r"column 'amount'.* within ±1e\+30"):
        run_inline(sites, tmp_path / "run", {})


def test_a_split_column_in_time_order_gives_the_history_that_its_dates_give(tmp_path):
    nodes, edges = random_books(3)
    edges["part"] = np.array(["train", "validation", "test"])[np.searchsorted([15, 25], edges.day)]
    sites, known = write_banks(tmp_path / "sites", nodes, edges, "edges", pooled=True), []
    path = sites / "all/site.toml"
    path.write_text(path.read_text().replace("[edges]", '[edges]\nsplit = "part"'))
    for run, cuts in {"column": {}, "dates": {"train-until": 15, "validate-until": 25}}.items():
        context = run_inline(sites, tmp_path / run, {"rounds": 0} | cuts)[1]["all"]
        known.append(
            context.features.context().numbers["[earlier known labels with the same payer]"]
        )
    np.testing.assert_array_equal(*known)
