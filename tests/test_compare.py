"""`fedgat compare`: its grid, its statistics, and whole comparisons of small ledgers."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from books import SMALL
from filelock import FileLock
from scipy.stats import ttest_rel
from sklearn.metrics import average_precision_score

from fedgat_app import api, cli
from fedgat_app.comparison import bootstrap, cell
from fedgat_app.comparison.comparison_folder import LOCK_FILE
from fedgat_app.comparison.detectors import pooled_rows
from fedgat_app.comparison.grid import NETWORK_KEYS, make_grid
from fedgat_app.comparison.over_time import f1_over_time
from fedgat_app.comparison.run import compare
from fedgat_app.comparison.setting_runs import SettingRuns
from fedgat_app.config import Config
from fedgat_app.data.generate import generate_sites
from fedgat_app.data.spec import find_sites
from fedgat_app.detector.trees import CANDIDATES, Examples, fit_trees, search_trees, tree_logits
from fedgat_app.engines.inline import inline_federation
from fedgat_app.errors import FedGATError
from fedgat_app.federation.training import run_federation
from fedgat_app.metrics import FIGURES, figures
from fedgat_app.progress import Listener
from fedgat_app.storage.packing import to_bytes

QUICK = SMALL | {"trees": True, "rounds": 1, "batch-size": 0}
GRID = {key: [value] for key, value in QUICK.items()} | {"strategy": ["local", "fedgat"]}
OPTIONS = {"seeds": 2, "budget": 0.1, "jobs": 1}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger") / "sites"
    generate_sites(folder, banks=2, accounts=800, transfers=2000, label="transfers")
    return folder


@pytest.fixture(scope="module")
def finished(sites):
    out = sites.parent / "comparison"
    return out, compare(sites, out, GRID, **OPTIONS)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def scored(labels, logits, keys=None):
    labels, logits = (np.reshape(a, (len(a), -1)).astype(float) for a in (labels, logits))
    keys = np.arange(len(labels), dtype=np.uint64) if keys is None else keys
    return cell.Tested(keys, np.zeros(len(keys)), labels, logits, logits > 0, None)


def test_the_ablation_grid_skips_the_network_with_neither_part():
    both = ["true", "false"]
    grid = make_grid({"preset": ["paper"], "attention": both, "gru": both, "seed": ["4"]}, 2)
    assert [setting.label for setting in grid.settings] == [
        "attention=true gru=true",
        "attention=true gru=false",
        "attention=false gru=true",
    ]
    assert len(grid.skipped) == 1 and "attention=false gru=false: " in grid.skipped[0]
    assert grid.seeds == [4, 5]
    assert len({setting.alone(4) for setting in grid.settings}) == 1


def test_baselines_follow_the_data_settings_and_never_exchange():
    grid = make_grid({"label-delay": [0, 7, "7.0"], "exchange": ["sketch", "full"]}, 1)
    alone = {setting.alone(0) for setting in grid.settings}
    assert len(grid.settings) == 4
    assert sorted((c.label_delay, c.exchange) for c in alone) == [(0, "none"), (7, "none")]
    assert set(Config().settings()) > NETWORK_KEYS


@pytest.mark.parametrize(
    ("values", "seeds", "message"),
    [
        ({"strategy": ["local", "maen"]}, 1, "not 'maen'"),
        ({"rounds": ["1", ""]}, 1, "whole number"),
        ({"ronuds": [1, 2]}, 1, "Did you mean 'rounds'"),
        ({"attention": [False], "gru": [False]}, 1, "both off"),
        ({"seed": [1, 2]}, 1, "--seeds"),
        ({"from": ["run"]}, 1, "trains afresh"),
        ({}, 0, "1 or more"),
        ({"rounds": range(10**6)}, 10**6, "limit"),
    ],
)
def test_a_mistaken_grid_is_refused(values, seeds, message):
    with pytest.raises(FedGATError, match=message):
        make_grid(values, seeds)


def test_a_resample_gives_what_its_repeated_rows_would():
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(80) < 0.1, np.nan, rng.random(80) < 0.3)
    scores, counts = rng.normal(size=80).round(1), rng.integers(3, size=(80, 20))
    ranking = bootstrap.Ranking(labels, scores, np.arange(80), 80)
    for column, pr_auc in zip(counts.T, ranking.tally(counts).pr_auc(), strict=True):
        rows = np.repeat(np.arange(80), column * ~np.isnan(labels))
        assert pr_auc == pytest.approx(average_precision_score(labels[rows], scores[rows]))


@pytest.mark.parametrize(("budget", "found"), [(0.01, 1), (0.2, 1), (0.4, 1.25), (0.7, 2), (1, 3)])
def test_rows_that_tie_share_the_last_alerts(budget, found):
    rows = scored([1, 0, 0, 1, 0, 0, 0, 0, 1, 0], [9, 8, 7, 5, 5, 5, 5, 2, 1, 0])
    assert bootstrap.resample([rows], budget, 0)[0].found == pytest.approx([found])
    assert bootstrap.found_within(rows, budget) == pytest.approx(found)


def test_several_labels_are_averaged_and_share_one_queue():
    rows = scored([[1, 0], [0, np.nan], [0, 1], [0, 0]], [[5, 0], [6, 0], [0, 4], [1, 1]])
    (drawn,) = bootstrap.resample([rows], 0.75, 0)
    assert (drawn.pr_auc[0], drawn.found[0]) == (0.75, 2)


def test_f1_through_time_pools_the_sites_in_each_slice():
    rng = np.random.default_rng(0)
    labels = np.where(rng.random((400, 2)) < 0.1, np.nan, rng.random((400, 2)) < 0.3)
    logits, time = rng.normal(size=(400, 2)), rng.choice([1, 2, 3, np.nan], 400)
    labels[time == 2, 0] = labels[time == 3] = 0
    halves = {"a": slice(150), "b": slice(150, None)}
    tested = {n: replace(scored(labels[s], logits[s]), time=time[s]) for n, s in halves.items()}
    run = cell.Cell({"federated": tested}, {"sites": {"a": {"boundary": 0}}})
    baselines = cell.Cell({"own-trees": tested, "pooled": tested}, {})
    setting = make_grid({"trees": [False]}, 1).settings[0]
    drawn = f1_over_time([SettingRuns(setting, [0], [run], [baselines])])
    expected = {
        end: figures(labels[time == end], logits[time == end], logits[time == end] > 0, [])["f1"]
        for end in (1, 2)
    }
    assert drawn["Federated"].to_dict() == pytest.approx(expected | {3: np.nan}, nan_ok=True)


def test_resamples_are_paired_by_row_whatever_the_order():
    rng = np.random.default_rng(0)
    labels, logits, order = rng.random(200) < 0.2, rng.normal(size=200), rng.permutation(200)
    again = scored(labels[order], 2 * logits[order], order.astype(np.uint64))
    one, other = bootstrap.resample([scored(labels, logits), again], 0.1, 50)
    assert one.pr_auc.std() > 0.01
    np.testing.assert_allclose(one.pr_auc, other.pr_auc)
    np.testing.assert_allclose(one.found, other.found)


def test_the_interval_is_as_wide_as_fresh_samples_vary():
    rng = np.random.default_rng(0)

    def gain(resamples):
        labels, shared = rng.random(1000) < 0.2, rng.normal(size=1000)
        pair = [scored(labels, shift * labels + shared + rng.normal(size=1000)) for shift in (2, 1)]
        better, worse = bootstrap.resample(pair, 0.1, resamples)
        return better.pr_auc - worse.pr_auc

    low, high = np.percentile([gain(0)[0] for _ in range(200)], [2.5, 97.5])
    interval = bootstrap.estimate(gain(500))
    assert interval["high"] - interval["low"] == pytest.approx(high - low, rel=0.25)


@pytest.mark.parametrize("labels", [[], [0, 0], [1, 1]])
def test_one_class_gives_no_interval(labels):
    rows = np.array(labels, float)[:, None]
    tested = cell.Tested(np.arange(len(rows), dtype=np.uint64), rows, rows, rows, rows > 0, None)
    drawn = bootstrap.resample([tested], 0.5, 5)[0]
    assert bootstrap.estimate(drawn.pr_auc) == {"value": None, "low": None, "high": None}


def test_the_search_keeps_the_best_candidate_on_validation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 4)).astype(np.float32)
    y = (x[:, 0] * x[:, 1] + rng.normal(size=400) > 0.5).astype(np.float32)
    halves = (Examples(x[half], y[half], np.ones(200)) for half in (slice(200), slice(200, None)))
    data, options = (*halves, [False] * 4), {"seed": 0, "threads": 1}

    def merit(trees):
        return average_precision_score(y[200:], tree_logits(trees, x[200:]))

    each = [merit(fit_trees(*data, **options, **candidate)) for candidate in CANDIDATES]
    assert {} in CANDIDATES and len(set(each)) > 1
    assert merit(search_trees(*data, **options)[0]) == max(each)


def test_pooling_takes_each_transfer_once(sites, tmp_path):
    config = make_grid(GRID, 1).settings[0].alone(0)
    with inline_federation(find_sites(sites), tmp_path, threads=1) as (roster, host):
        run_federation(roster, config, tmp_path, Listener(print))
        contexts = {name: site.context for name, site in host.sites.items()}
        pooled = sum(len(pooled_rows(contexts, split)[1]) for split in range(3))
    books = pd.concat(map(pd.read_csv, sites.glob("*/transfers.csv")))
    labelled = books.ref[books.is_laundering.notna()]
    assert pooled == labelled.nunique() < len(labelled)


def test_every_detector_is_measured_on_the_same_rows(finished):
    out, answer = finished
    rows = pd.read_csv(out / "results.csv")
    keys = ["setting", "seed", "site", "detector"]
    assert len(rows) == len(rows.drop_duplicates(keys)) == 2 * 2 * 2 * 4
    assert (rows.groupby(["seed", "site"])[["rows", "positives"]].nunique() == 1).all(axis=None)
    assert sum(name.startswith("baselines") for name in answer["cells"]) == 2
    assert json.loads((out / "comparison.json").read_bytes()) == answer


def test_loaded_cells_hold_the_test_rows_once(finished):
    arrays = {}
    loaded = [cell.Cell.load(path, arrays) for path in finished[0].glob("cells/*.msgpack")]
    tested = [sites["bank-01"] for cell in loaded for sites in cell.tested.values()]
    assert len({(id(each.keys), id(each.time), id(each.labels)) for each in tested}) == 1
    assert len({each.logits.tobytes() for each in tested}) > 4


@pytest.mark.parametrize(
    ("document", "message"),
    [({"format": cell.FORMAT + 1}, "later release"), ({}, "damaged"), ([], "damaged")],
)
def test_a_cell_that_cannot_be_read_is_refused(tmp_path, document, message):
    (tmp_path / "cell").write_bytes(to_bytes(document))
    with pytest.raises(FedGATError, match=message):
        cell.Cell.load(tmp_path / "cell", {})


def test_the_detectors_are_those_that_train_gives(sites, finished, tmp_path):
    rows = pd.read_csv(finished[0] / "results.csv").set_index(["setting", "seed", "site"])
    rows = rows.sort_index().loc["strategy=fedgat", 1].set_index("detector", append=True)
    joined = api.train(sites, tmp_path / "joined", QUICK | {"seed": 1})
    alone = api.train(sites, tmp_path / "alone", QUICK | {"seed": 1, "exchange": "none"})
    for name, site in joined["sites"].items():
        trained = np.array([site["test"][figure] for figure in FIGURES], float)
        np.testing.assert_allclose(rows.loc[name, "federated"][list(FIGURES)], trained)
        assert rows.pr_auc[name, "network"] == pytest.approx(site["test"]["network_pr_auc"])
        untuned = alone["sites"][name]["validation"]["trees_pr_auc"]
        assert rows.validation_pr_auc[name, "own-trees"] >= untuned - 1e-9


def test_the_answer_follows_from_the_results(finished):
    out, answer = finished
    rows = pd.read_csv(out / "results.csv").query("setting == 'strategy=fedgat'")
    table = rows.pivot(index=["site", "seed"], columns="detector")
    gain = table.xs("federated", axis=1, level=1)[["pr_auc", "budget_found"]]
    gain = (gain - table.xs("own-trees", axis=1, level=1)[gain.columns]).groupby("site").mean()
    best = answer["settings"][answer["best"]]
    assert answer["best"] == "strategy=fedgat"
    for name, site in best["sites"].items():
        assert site["pr_auc_gain"]["value"] == pytest.approx(gain.pr_auc[name])
        assert site["pr_auc_gain"]["low"] < gain.pr_auc[name] < site["pr_auc_gain"]["high"]
    assert best["overall"]["found_gain"]["value"] == pytest.approx(gain.budget_found.sum())

    by_seed = table.pr_auc.groupby("seed").mean()
    assert answer["over_seeds"]["Own trees"]["pr_auc"] == pytest.approx(
        {
            "mean": by_seed["own-trees"].mean(),
            "deviation": by_seed["own-trees"].std(ddof=1),
            "p": ttest_rel(by_seed["federated"], by_seed["own-trees"]).pvalue,
        }
    )
    page = (out / "report.html").read_text(encoding="utf-8")
    more = round(gain.budget_found.sum())
    finds = f"{abs(more)} {'fewer' if more < 0 else 'more'} of {best['overall']['frauds']:.0f}"
    assert f"<body>\n<h1>At your alert budget, joining finds {finds} frauds." in page
    drawn = re.findall(r'<img alt="Figures? ([^"]+)" src="data:image/', page)
    assert drawn == ["3 to 5", "6", "7", "8", "9", "10", "11"]
    assert "http" not in re.sub(r'"data:[^"]+"', "", page).replace("http-equiv", "")


def test_resuming_trains_only_what_is_missing(sites, finished, tmp_path, capsys):
    out = shutil.copytree(finished[0], tmp_path / "out")
    before = contents(out)
    for name in (*before, f"cells/{finished[1]['cells'][-1]}"):
        (out / name).unlink()
    compare(sites, out, GRID, **OPTIONS, verbose=True)
    assert "1 of 6 runs to do" in capsys.readouterr().out
    assert contents(out) == before


def test_no_finished_work_is_overwritten(sites, finished, tmp_path):
    out, before = finished[0], contents(finished[0])
    with pytest.raises(FedGATError, match="settings or seeds that this command leaves out"):
        compare(sites, out, GRID | {"rounds": [2]}, **OPTIONS)
    edited = shutil.copytree(sites, tmp_path / "sites")
    transfers = edited / "bank-02" / "transfers.csv"
    transfers.write_text("".join(transfers.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(FedGATError, match=r"other data \(bank-02 changed\)"):
        compare(edited, out, GRID, **OPTIONS)
    with FileLock(out / "cells" / LOCK_FILE), pytest.raises(FedGATError, match="Another command"):
        compare(sites, out, GRID, **OPTIONS)
    with pytest.raises(FedGATError, match="already exists"):
        compare(sites, edited, GRID, **OPTIONS)
    assert contents(out) == before


def test_a_failure_leaves_no_folder(sites, tmp_path):
    dates = {"train-until": ["2025-03-01"], "validate-until": ["2025-02-01"]}
    with pytest.raises(FedGATError, match="must be later"):
        compare(sites, tmp_path / "out", GRID | dates, **OPTIONS)
    assert not list(tmp_path.iterdir())


def test_the_command_runs_an_ablation_of_one_site_in_workers(sites, tmp_path, capsys):
    pairs = [f"{key}={value}" for key, value in (QUICK | {"trees": False}).items()]
    settings = [f"--set={pair}" for pair in (*pairs, "attention=true,false", "gru=false")]
    command = ["compare", str(sites / "bank-01"), "--out", str(tmp_path), "--seeds=1", "--jobs=2"]
    for budget, message in (("lots", "not 'lots'"), ("5", "share of the rows")):
        with pytest.raises(SystemExit, match=message):
            cli.main([*command, f"--budget={budget}"])
    cli.main([*command, *settings, "--budget=5%"])
    printed = capsys.readouterr().out
    answer = json.loads((tmp_path / "comparison.json").read_bytes())
    gain = answer["settings"]["attention=true"]["sites"]["bank-01"]["pr_auc_gain"]
    assert "Skipped attention=false: " in printed
    assert f"{gain['low']:+.3f} to {gain['high']:+.3f}" in printed
    assert "FedGAT alone finds" in printed and "riskiest 5%" in printed
    assert list(answer["over_seeds"]) == ["Own trees", "FedGAT alone"]
