"""What must not change a score or a weight, under the default preset."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from small_sites import DAY, PAYMENT_KEYS, altered, make_sites, read_cells, write_site

from fedgat_app import api
from fedgat_app.data.ledger import TEST
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.data.splits import split_rows
from fedgat_app.detector.model_files import site_model

SETTINGS = {"rounds": 2, "threads": 1, "sketch-size": 128}
# The labelled file, and its id, label and time columns.
KINDS = {
    "payments": ("nodes.csv", "id", "fraud", "time"),
    "transfers": ("transfers.csv", "ref", "is_laundering", "booked"),
    "accounts": ("accounts.csv", "account", "is_laundering", None),
}
TIMED = ["payments", "transfers"]


@dataclass
class Trained:
    sites: Path
    run: Path
    metrics: dict
    scores: pd.Series
    test_ids: dict


def scores_of(sites, run, since=None):
    tables = api.score(sites, run, since=since, top=0)
    return pd.concat({name: t.set_index("id")["score"] for name, t in tables.items()}).sort_index()


def retrained(sites):
    api.train(sites, run := sites.parent / "run", SETTINGS)
    return run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @cache
    def train(kind, trees=True):
        sites = make_sites(tmp_path_factory.mktemp(kind) / "sites", kind)
        metrics = api.train(sites, run := sites.parent / "run", SETTINGS | {"trees": trees})
        test_ids = {}
        for name in metrics["sites"]:
            plan, ledger = site_model(run, name).plan, read_ledger(sites / name)
            config = plan.config
            split = split_rows(ledger, plan.periods, config.validation_share, config.seed)
            test_ids[name] = ledger.rows.ids.filter(split == TEST).to_pylist()
            assert len(test_ids[name]) == metrics["sites"][name]["test"]["rows"] > 30
        return Trained(sites, run, metrics, scores_of(sites, run), test_ids)

    return train


def with_test_rows_changed(first, kind, folder, change):
    file, key, *_ = KINDS[kind]

    def in_test_rows(cells, site):
        is_test = cells[key].isin(first.test_ids[site])
        cells[is_test] = change(cells[is_test])
        return cells

    return altered(first.sites, folder / "sites", f"*/{file}", in_test_rows)


@pytest.mark.parametrize("kind", KINDS)
def test_blanking_test_labels_changes_no_score(trained, tmp_path, kind):
    first, label = trained(kind), KINDS[kind][2]
    sites = with_test_rows_changed(first, kind, tmp_path, lambda rows: rows.assign(**{label: ""}))
    pd.testing.assert_series_equal(
        scores_of(sites, retrained(sites)), first.scores, check_exact=True
    )


@pytest.mark.parametrize("kind", TIMED)
def test_test_rows_features_change_no_trained_weight(trained, tmp_path, kind):
    first = trained(kind)
    new = {"Amount": "1e6", "shop": "new"}
    if kind == "transfers":
        new = {"amount": "1e6", "channel": "new"}
    sites = with_test_rows_changed(first, kind, tmp_path, lambda rows: rows.assign(**new))
    run = retrained(sites)
    for name in first.test_ids:
        for file in ("model.safetensors", "head.json"):
            path = Path("sites", name, file)
            assert (run / path).read_bytes() == (first.run / path).read_bytes()
    assert not np.allclose(scores_of(sites, run), first.scores)


@pytest.mark.parametrize("kind", KINDS)
def test_shuffling_rows_and_columns_changes_no_score(trained, tmp_path, kind):
    def shuffled(cells, site):
        return cells.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)

    first = trained(kind)
    sites = altered(first.sites, tmp_path / "sites", "*/*.csv", shuffled)
    pd.testing.assert_series_equal(scores_of(sites, retrained(sites)), first.scores, rtol=1e-5)


def test_a_new_process_reproduces_the_test_rows_scores(trained, tmp_path):
    runs = {kind: trained(kind) for kind in KINDS}
    script = "from fedgat_app.cli import main\n" + "\n".join(
        f"main({['score', str(t.sites), '--run', str(t.run), '--out', str(tmp_path / kind)]})"
        for kind, t in runs.items()
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    for kind, first in runs.items():
        file, key, label, _ = KINDS[kind]
        for name, ids in first.test_ids.items():
            rows = read_cells(tmp_path / kind / f"{name}.csv").set_index("id").loc[ids]
            scores = rows["score"].astype(float)
            np.testing.assert_allclose(scores, first.scores[name][ids], rtol=1e-5)
            # Training measured these rows by another route.
            is_case = read_cells(first.sites / name / file).set_index(key).loc[ids, label] == "1"
            measured = first.metrics["sites"][name]["test"]
            if is_case.any():
                assert average_precision_score(is_case, scores) == pytest.approx(measured["pr_auc"])
                assert (rows["alert"][is_case] == "1").mean() == pytest.approx(measured["recall"])


def reading_labels(trained, kind):
    """A model that earlier labels move. Trees find the generated rings without them."""
    return trained("transfers", trees=False) if kind == "transfers" else trained(kind)


def flipped(labels):
    return labels.map({"0": "1", "1": "0"})


@pytest.mark.parametrize("kind", TIMED)
def test_a_label_counts_only_once_it_is_known(trained, tmp_path, kind):
    first, (file, key, label, time) = reading_labels(trained, kind), KINDS[kind]
    now, delay = pd.Timestamp("2025-02-15"), first.metrics["config"]["label-delay"] * DAY

    def flip_those_unknown_now(cells, site):
        known = pd.to_datetime(cells[time]) + delay
        if "known" in cells:
            known = pd.to_datetime(cells["known"]).fillna(known)
        assert ((known >= now) & (pd.to_datetime(cells[time]) < now)).any()
        return cells.assign(**{label: cells[label].mask(known >= now, flipped)})

    sites = altered(first.sites, tmp_path / "sites", f"*/{file}", flip_those_unknown_now)
    changed = (scores_of(sites, first.run) != first.scores)["bank-01"]
    times = pd.to_datetime(read_cells(sites / "bank-01" / file).set_index(key)[time])
    assert now < times[changed[changed].index].min() < now + delay


def test_a_row_never_sees_its_own_label_even_if_that_is_dated_earlier(trained, tmp_path):
    first, day = trained("payments"), "2025-02-01"

    def backdated(flip):
        def change(cells, site):
            cells.loc[cells["time"] == day, "known"] = "2024-12-01"
            return cells.assign(fraud=cells["fraud"].mask(flip & (cells["time"] == day), flipped))

        sites = altered(first.sites, tmp_path / str(flip), "*/nodes.csv", change)
        return scores_of(sites, first.run)["bank-01"]

    changed = backdated(False) != backdated(True)
    times = read_cells(first.sites / "bank-01" / "nodes.csv").set_index("id")["time"]
    assert day < times[changed[changed].index].min() < "2025-02-15"


def test_since_reads_earlier_test_labels_but_none_of_the_rows_it_scores(trained, tmp_path):
    first, since = trained("payments"), "2025-04-05"

    def scores(name, flip):
        def change(cells, site):
            is_flipped = cells["id"].isin(first.test_ids[site]) & flip(cells["time"])
            return cells.assign(fraud=cells["fraud"].mask(is_flipped, flipped), known=cells["time"])

        sites = altered(first.sites, tmp_path / name, "*/nodes.csv", change)
        return scores_of(sites, first.run, since)

    plain = scores("plain", lambda time: False)
    assert scores("scored", lambda time: time >= since).equals(plain)
    assert not np.allclose(scores("earlier", lambda time: time < since), plain)


def late_cases(seed=0, rows=6000):
    """100 days of payments whose frauds are random, and confirmed 120 days late."""
    rng = np.random.default_rng(seed)
    time = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 2400, rows)), "h")
    card = rng.integers(0, rows // 10, rows)
    fraud = (card % 25 == 0) & (rng.random(rows) < 0.9)  # nothing but a confirmed case shows which
    table = {"id": range(rows), "time": time, "card": card, "Amount": rng.lognormal(4, 1, rows)}
    table |= {"noise": 0, "shop": "Food", "fraud": fraud.astype(int)}
    return pd.DataFrame(table).assign(known=lambda t: (t["time"] + 120 * DAY).where(fraud))


def test_cases_that_are_not_confirmed_yet_give_the_model_nothing(tmp_path):
    site = write_site(tmp_path / "bank", nodes=(late_cases(), PAYMENT_KEYS))
    test = api.train(site, tmp_path / "run", SETTINGS)["sites"]["bank"]["test"]
    assert test["positives"] > 30 and test["pr_auc"] < 0.2


@pytest.mark.parametrize("clean_dated", [False, True], ids=["frauds dated", "all dated"])
@pytest.mark.parametrize("instead", ["0", ""], ids=["clean", "unlabelled"])
@pytest.mark.parametrize("kind", TIMED)
def test_deleting_later_cases_changes_no_earlier_score(
    trained, tmp_path, kind, instead, clean_dated
):
    first, (file, key, label, time) = reading_labels(trained, kind), KINDS[kind]
    now = pd.Timestamp("2025-02-20" if kind == "payments" else "2025-04-01")

    def scores(name, until):
        def change(cells, site):
            days = np.random.default_rng(0).integers(1, 40, len(cells)) * DAY
            dated = (cells[label] == "1") | clean_dated
            known = (pd.to_datetime(cells[time]) + days).where(dated)
            deleted = (cells[label] == "1") & (known >= until)
            return cells.assign(
                known=known.mask(deleted), **{label: cells[label].mask(deleted, instead)}
            )

        sites = altered(first.sites, tmp_path / name, f"*/{file}", change)
        for path in sites.glob("*/site.toml") if kind == "transfers" else ():
            path.write_text(path.read_text().replace("[edges]", '[edges]\nlabel-time = "known"'))
        return scores_of(sites, first.run)["bank-01"]

    changed = scores("all", pd.Timestamp("2030-01-01")) != scores("so far", now)
    times = pd.to_datetime(read_cells(first.sites / "bank-01" / file).set_index(key)[time])
    assert times[changed[changed].index].min() > now
