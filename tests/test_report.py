"""A run's report: its curves, its notes, and what each side is shown."""

import copy
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from books import SMALL, write_site
from scipy.special import expit

from fedgat_app import api
from fedgat_app.report.run_page import write_run_page
from fedgat_app.site.outputs import curves
from fedgat_app.site.outputs.notes import looks_like_noise, notes_on


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Three sites with one pattern, of which one has shuffled labels and one shares nothing."""
    folder, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    for name in ("A & B", "private", "shuffled"):
        table = pd.DataFrame({"id": range(900), "day": range(900), "x": rng.normal(size=900)})
        fraud = (table.x + rng.normal(size=900) / 2 > 1).to_numpy()
        table["fraud"] = rng.permutation(fraud) if name == "shuffled" else fraud
        keys = {"id": "id", "time": "day", "features": ["x"], "label": "fraud"}
        policy = {"share-metrics": name != "private"}
        write_site(folder / "sites" / name, (table, keys), name=name, policy=policy)
    return folder / "run", api.train(folder / "sites", folder / "run", SMALL | {"trees": True})


def page_in(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_pr_curve_is_the_precision_on_reaching_each_recall():
    labels = np.array([1] * 5 + [np.nan] * 9 + [0] * 5 + [1] * 5 + [0] * 25)[:, None]
    curve = curves.pr_curve(labels, -np.arange(49.0)[:, None])
    precision = dict(zip(curve["recall"], curve["precision"], strict=True))
    assert [precision[r] for r in (0.05, 0.5, 0.55, 0.6, 1)] == [1, 1, 0.545, 0.545, 0.667]
    assert curve["chance"] == 0.25
    assert curves.pr_curve(labels[1:], -np.arange(48.0)[:, None]) is None


@pytest.mark.parametrize("rows", [0, 19, 20, 150, 50_000])
def test_no_calibration_bin_is_small(rows):
    rng = np.random.default_rng(0)
    logits = rng.normal(-3, 2, (rows, 1))
    bins = curves.calibration(1.0 * (rng.random((rows, 1)) < expit(logits)), logits)
    assert len(bins) <= 10 and all(each["count"] >= 20 for each in bins)
    assert sum(each["count"] for each in bins) == (rows if rows >= 20 else 0)
    for each in bins:
        assert each["rate"] == pytest.approx(each["score"], abs=2 / each["count"] ** 0.5)


def test_noise_is_told_from_a_weak_signal_and_from_too_few_cases():
    rng = np.random.default_rng(0)
    labels = 1.0 * (np.arange(2000) < 100)[:, None]
    noises = rng.normal(size=(50, 2000, 1))
    assert all(looks_like_noise(labels, noise) is True for noise in noises)
    assert all(looks_like_noise(labels, noise + 0.7 * labels) is False for noise in noises)
    assert looks_like_noise(labels[97:], noises[0, 97:]) is None


def test_a_site_that_leans_on_its_trees_is_told():
    report = {"validation": {"pr_auc": 0.61, "trees_pr_auc": 0.6}, "noisy_labels": False}
    report["network_backwards"] = False
    (note,) = notes_on(report | {"network_share": 0.1})
    assert "leans on its own trees" in note and "0.60 without it and 0.61 with it" in note
    assert notes_on(report | {"network_share": 0.5}) == []
    report["validation"]["pr_auc"] = 0.65
    assert notes_on(report | {"network_share": 0.1}) == []


def test_shuffled_labels_are_flagged(run):
    folder, metrics = run
    flagged = [name for name, site in metrics["sites"].items() if site.get("noisy_labels")]
    assert flagged == ["shuffled"]
    assert re.findall(r"<b>(.*)</b>: The labels look like noise", page_in(folder)) == flagged


def test_many_notes_are_folded_but_never_an_alarm(run, tmp_path):
    sites = run[1]["sites"]
    many = {f"mild-{n}": sites["A & B"] | {"notes": ["A mild note."]} for n in range(49)}
    write_run_page(run[1] | {"sites": many | {"shuffled": sites["shuffled"]}}, tmp_path)
    shown, folded, _ = re.split("</?details>", page_in(tmp_path))
    assert "look like noise" in shown and folded.count("A mild note.") == 49
    assert "<details>" not in page_in(run[0])


def test_the_report_holds_what_a_validator_asks_for(run):
    folder, metrics = run
    page, site = page_in(folder), metrics["sites"]["A & B"]
    assert site["fingerprint"] in page
    assert f"<td>{site['split']['validate_until']}\n" in page
    assert f"<td>{site['test']['pr_auc']:.3f}\n" in page
    assert "<dt>hidden-size<dd>8<" in page and f"torch {site['versions']['torch']}" in page
    assert page.count("<svg") == 4
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", page)


def test_withheld_figures_stay_at_the_site(run):
    folder, metrics = run
    assert metrics["sites"]["private"]["test"]["pr_auc"] is None
    assert not {"curves", "notes"} & set(metrics["sites"]["private"])
    assert page_in(folder).count("shared no curves") == 1
    own = json.loads((folder / "sites/private/metrics.json").read_bytes())["sites"]
    page = page_in(folder / "sites/private")
    assert list(own) == ["private"] and "shuffled" not in page
    assert f"<td>{own['private']['test']['pr_auc']:.3f}\n" in page and page.count("<svg") == 2


def test_a_site_keeps_what_the_coordinator_has_of_it(run):
    folder, metrics = run
    own = json.loads((folder / "sites/A & B/metrics.json").read_bytes())["sites"]["A & B"]
    assert {"split", "fingerprint", "test", "curves"} <= set(own)
    assert own == {key: metrics["sites"]["A & B"][key] for key in own}


def test_a_site_does_not_wait_for_matplotlib():
    code = "import sys, fedgat_app.report.run_page; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_text_from_sites_is_escaped(run, tmp_path):
    metrics, text = copy.deepcopy(run[1]), '"><img src=x>{{ 6 * 7 }}'
    site = metrics["sites"][text] = metrics["sites"].pop("A & B")
    site |= {"notes": [text], "fingerprint": text, "versions": {text: text}}
    site["curves"]["pr"]["recall"][0] = metrics["config"]["model"] = text
    write_run_page(metrics, tmp_path)
    page = page_in(tmp_path)
    assert "<img" not in page and "<h3>&#34;&gt;&lt;img src=x&gt;{{ 6 * 7 }}</h3>" in page
