"""A site's own trees are a fair baseline, and no other member can push it below them."""

import numpy as np
import pandas as pd
import pytest
from books import SMALL, write_site
from scipy.special import expit

from fedgat_app import api
from fedgat_app.comparison.run import compare
from fedgat_app.detector.head import Head, LabelledLogits

KEYS = {"id": "id", "label": "fraud", "time": "day", "features": ["x", "y"], "categories": ["shop"]}
TREES = SMALL | {"trees": True, "rounds": 0}


def payments(seed, rows, base=-4.6):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, rows))
    fraud = rng.random(rows) < expit(base + 1.8 * x + 0.7 * y)
    table = {"id": range(rows), "day": np.arange(rows) * 100 // rows, "x": x, "y": y}
    return pd.DataFrame(table | {"shop": "one", "fraud": fraud.astype(int)})


def federation(folder, **tables):
    for name, table in tables.items():
        write_site(folder / "sites" / name, (table, KEYS))
    return folder / "sites"


def test_a_noise_column_with_many_values_costs_the_trees_little(tmp_path):
    def trees(name, seed, values):
        rows = payments(seed, 15_000, base=-4)
        rows["shop"] = np.random.default_rng(seed).integers(values, size=len(rows)).astype(str)
        metrics = api.train(federation(tmp_path / name, a=rows), tmp_path / name / "run", TREES)
        return metrics["sites"]["a"]["test"]["trees_pr_auc"]

    costs = [trees(f"plain-{s}", s, 1) - trees(f"noisy-{s}", s, 400) for s in range(3)]
    assert np.mean(costs) < 0.025


def test_own_trees_know_the_categories_that_are_rare_in_the_federation(tmp_path):
    rng = np.random.default_rng(0)
    large, small = payments(0, 12_000), payments(1, 900)
    large["shop"] = [f"large-{n}" for n in rng.integers(300, size=len(large))]
    shop = rng.integers(60, size=len(small))
    small = small.assign(shop=[f"small-{n}" for n in shop], fraud=(shop < 8).astype(int))
    sites = federation(tmp_path, large=large, small=small)
    metrics = api.train(sites, tmp_path / "run", TREES)
    assert metrics["sites"]["small"]["test"]["trees_pr_auc"] > 0.9
    queue = api.score(sites, tmp_path / "run", top=20)["small"].head(20)
    assert queue["reason.1"].str.match(r"shop = small-[0-7] ").all()

    grid = {key: [value] for key, value in TREES.items()}
    answer = compare(sites, tmp_path / "comparison", grid, seeds=1, budget=0.1, jobs=1)
    [setting] = answer["settings"].values()
    assert setting["sites"]["small"]["pr_auc"]["own-trees"] > 0.9


@pytest.mark.parametrize("seed", range(2))
def test_a_large_member_with_flipped_labels_ruins_no_other(tmp_path, seed):
    large = payments(seed, 8000).assign(fraud=lambda rows: 1 - rows["fraud"])
    sites = federation(tmp_path, a=large, b=payments(seed + 10, 3000), c=payments(seed + 20, 3000))
    metrics = api.train(sites, tmp_path / "run", TREES | {"rounds": 4})
    for name in "bc":
        site = metrics["sites"][name]
        assert site["validation"]["positives"] < 30 and site["test"]["network_pr_auc"] < 0.1
        assert site["test"]["pr_auc"] > site["test"]["trees_pr_auc"] - 0.01 > 0.15
        assert site["noisy_labels"] is False and "Another member's labels" in site["notes"][0]


def test_a_small_site_still_gains_from_honest_members(tmp_path):
    tables = {f"small-{seed}": payments(seed, 700) for seed in range(1, 7)}
    sites = federation(tmp_path, large=payments(0, 12_000), **tables)
    metrics = api.train(sites, tmp_path / "run", TREES | {"rounds": 8})
    tests = [metrics["sites"][name]["test"] for name in tables]
    gains = [t["pr_auc"] - t["trees_pr_auc"] for t in tests if t["pr_auc"] is not None]
    assert np.mean(gains) > 0
    assert sum(metrics["sites"][name]["network_share"] > 0.2 for name in tables) > len(tables) / 2


def test_a_network_that_only_memorised_the_training_rows_gets_no_share():
    rng = np.random.default_rng(0)

    def rows(count, cases, network_skill):
        labels = 1.0 * (np.arange(count) < cases)
        network, trees = rng.normal(-4, 1, (2, count))
        return LabelledLogits(
            network + network_skill * labels, trees + 3 * labels, labels, np.ones(count)
        )

    head = Head()
    for cases in (0, 2, 4):
        head.blend(rows(600, cases, 0), rows(1800, 40, 8))
        assert head.network_weight == 0 < head.tree_weight
    head.blend(rows(600, 4, 3), rows(1800, 40, 8))
    assert head.network_weight > 0
