"""A run's files belong together, and a stored model reads the columns that it was trained on."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from books import SMALL, strict_json
from small_sites import PAYMENT_KEYS, altered, make_sites, payments, write_site

from fedgat_app import api
from fedgat_app.errors import FedGATError

SETTINGS = SMALL | {"trees": True, "rounds": 4}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two runs on the same sites, beside those of format 1."""
    folder = tmp_path_factory.mktemp("runs")
    with tarfile.open(Path(__file__).with_name("stored") / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for name, seed in {"new": 0, "other": 1}.items():
        api.train(folder / "sites/payments", folder / "runs" / name, SETTINGS | {"seed": seed})
    return folder


def half_zeroed(path):
    data = path.read_bytes()
    path.write_bytes(data[: -len(data) // 4] + bytes(-(-len(data) // 4)))


DAMAGE = {
    "another run's weights": lambda home, other: shutil.copy(other / "model.safetensors", home),
    "half-zeroed weights": lambda home, _: half_zeroed(home / "model.safetensors"),
    "another site's head": lambda home, _: shutil.copy(home.parent / "bank-02/head.json", home),
    "another run's head": lambda home, other: shutil.copy(other / "head.json", home),
    "another run's model": lambda home, other: shutil.copy(other / "model.json", home),
    "another run's folder": lambda home, other: shutil.copytree(other, home, dirs_exist_ok=True),
    "another site's folder": lambda home, _: shutil.copytree(
        home.parent / "bank-02", home, dirs_exist_ok=True
    ),
}


@pytest.mark.parametrize("name", ["new", "payments"], ids=["current", "format-1"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_files_that_do_not_belong_together_are_refused(folder, tmp_path, name, damage):
    run = shutil.copytree(folder / "runs" / name, tmp_path / "run")
    DAMAGE[damage](run / "sites/bank-01", folder / "runs/other/sites/bank-01")
    with pytest.raises(FedGATError, match=r"bank-01.* belongs to another run or site"):
        api.score(folder / "sites/payments", run)


def test_an_edited_model_is_refused(folder, tmp_path):
    run = shutil.copytree(folder / "runs/new", tmp_path / "run")
    model = strict_json(path := run / "sites/bank-01/model.json")
    model["encoding"]["nodes"]["numbers"]["amount"][1] += 1
    path.write_text(json.dumps(model))
    with pytest.raises(FedGATError, match=r"model\.json .* changed since it was written"):
        api.score(folder / "sites/payments", run)


def test_a_run_does_not_start_from_damaged_weights(folder, tmp_path):
    half_zeroed(shutil.copytree(folder / "runs/new", tmp_path / "run") / "model.safetensors")
    with pytest.raises(FedGATError, match=r"model\.safetensors is damaged"):
        api.train(folder / "sites/payments", tmp_path / "next", {"from": str(tmp_path / "run")})


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("accounts", "[distinct payers]", "[distinct senders]"),
        ("accounts", "[cycles of 3 transfers]", "[cycles of 9 transfers]"),
        ("transfers", "[earlier rows with the same payee]", "[earlier rows with the same shop]"),
        ("payments", "[rows in the past day with", "[rows in the past month with"),
    ],
)
def test_a_stored_column_that_is_no_longer_made_is_an_error(folder, tmp_path, name, old, new):
    run, sites = shutil.copytree(folder / "runs" / name, tmp_path / "run"), folder / "sites" / name
    for path in run.rglob("model.json"):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FedGATError, match="does not make") as scoring:
        api.score(sites, run)
    with pytest.raises(FedGATError, match="does not make") as training:
        api.train(sites, tmp_path / "next", {"from": str(run), "rounds": 0})
    assert new in str(scoring.value) and new in str(training.value)


def test_further_features_do_not_push_out_the_compared_ones(tmp_path):
    rows = payments().assign(**{name: np.arange(500) % 7 for name in "abcd"})
    site = write_site(tmp_path / "then/bank", nodes=(rows, PAYMENT_KEYS))
    api.train(site, tmp_path / "run", SETTINGS)
    keys = PAYMENT_KEYS | {"features": [*"abcd", *PAYMENT_KEYS["features"]]}
    later = write_site(tmp_path / "now/bank", nodes=(rows, keys))
    then, now = (api.score(each, tmp_path / "run", top=0)["bank"] for each in (site, later))
    pd.testing.assert_frame_equal(now, then)


def test_a_model_stored_with_decomposed_accents_still_knows_them(folder, tmp_path):
    composed, decomposed = 4763, 34528  # the buckets of Zürich from pyarrow 26 on, and before
    run, sites = (
        shutil.copytree(folder / "runs/payments", tmp_path / "run"),
        folder / "sites/payments",
    )
    expected = api.score(sites, run, top=0)["bank-01"]
    model = strict_json(path := run / "sites/bank-01/model.json")
    shops = model["encoding"]["nodes"]["categories"]["shop"]
    shops[shops.index(composed)] = decomposed
    path.write_text(json.dumps(model))
    pd.testing.assert_frame_equal(api.score(sites, run, top=0)["bank-01"], expected)


def interrupted(sites, out, settings):
    def interrupt(line):
        if line.startswith("Round 2/"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.train(sites, out, settings, say=interrupt)
    return out.with_suffix(".partial")


@pytest.mark.parametrize("then", ["other", ""])
def test_resume_notices_another_from(folder, tmp_path, then):
    sites, first = folder / "sites/payments", tmp_path / "first"
    shutil.copytree(folder / "runs/new", first)
    api.train(sites, tmp_path / "other", SETTINGS | {"rounds": 1})
    interrupted(sites, tmp_path / "run", SETTINGS | {"from": str(first)})
    again = SETTINGS | {"resume": True}
    with pytest.raises(FedGATError, match="the setting from changed"):
        api.train(sites, tmp_path / "run", again | {"from": then and str(tmp_path / then)})
    api.train(sites, tmp_path / "run", again | {"from": str(first.rename(tmp_path / "moved"))})


@pytest.mark.parametrize("strategy", ["fedgat", "local"])
def test_a_site_whose_checkpoint_is_gone_does_not_start_afresh(tmp_path, strategy):
    sites, settings = make_sites(tmp_path / "sites", "payments"), SETTINGS | {"strategy": strategy}
    partial = interrupted(sites, tmp_path / "run", settings)
    shutil.rmtree(partial / "sites/bank-02/checkpoints")
    with pytest.raises(FedGATError, match="bank-02 refused: its checkpoint of round 2 is gone"):
        api.train(sites, tmp_path / "run", settings | {"resume": True})


def test_a_damaged_checkpoint_is_named_and_the_one_before_resumes(folder, tmp_path):
    sites = folder / "sites/payments"
    newest = interrupted(sites, tmp_path / "run", SETTINGS) / "checkpoints/2.msgpack"
    data = newest.read_bytes()
    newest.write_bytes(data[:-3000] + bytes(400) + data[-2600:])
    with pytest.raises(FedGATError, match=r"2\.msgpack is damaged"):
        api.train(sites, tmp_path / "run", SETTINGS | {"resume": True})
    newest.unlink()
    api.train(sites, tmp_path / "run", SETTINGS | {"resume": True})
    weights = (run / "model.safetensors" for run in (tmp_path / "run", folder / "runs/new"))
    assert len({path.read_bytes() for path in weights}) == 1


def test_another_local_runs_folder_is_refused(folder, tmp_path):
    sites = folder / "sites/payments"
    for rounds in (1, 2):
        api.train(sites, tmp_path / str(rounds), SMALL | {"strategy": "local", "rounds": rounds})
    shutil.copytree(tmp_path / "1/sites/bank-01", tmp_path / "2/sites/bank-01", dirs_exist_ok=True)
    with pytest.raises(FedGATError, match="belongs to another run"):
        api.score(sites, tmp_path / "2")


def test_a_format_1_model_on_late_cases_says_to_train_again(folder, tmp_path):
    def late(cells, site):
        return cells.assign(known=cells["known"].mask(cells["known"] != "", "2025-12-01"))

    sites, said = altered(folder / "sites/payments", tmp_path / "sites", "*/nodes.csv", late), []
    api.write_scores(sites, folder / "runs/new", tmp_path / "new", say=said.append)
    assert not said
    api.write_scores(sites, folder / "runs/payments", tmp_path / "old", say=said.append)
    assert "Train again" in said[0]
