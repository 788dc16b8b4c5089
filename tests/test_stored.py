"""What each released format stored still opens, scores and resumes: see stored/pin.py."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from books import strict_json, weights_in
from cluster import needs
from relay import Relay
from rig import Rig
from small_sites import with_policy

from fedgat_app import api
from fedgat_app.cli import main
from fedgat_app.comparison.run import compare
from fedgat_app.engines.flower.environment import free_port
from fedgat_app.errors import FedGATError
from fedgat_app.site.outputs.alerts import read_alerts
from fedgat_app.storage.janitor import Janitor

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))
RUNS = ["accounts", "transfers", "embeddings", "payments", "paper"]
CLOSE = {"rtol": 1e-4, "atol": 1e-6}  # another kind of processor changes the last bits


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.split(".")[0])
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def recipe(stored, run):
    """The sites that a run trained on, its settings, and the sites that it scored."""
    trained_on, settings, scored = strict_json(stored / "contents.json")["runs"][run]
    return stored / "sites" / trained_on, settings, stored / "sites" / scored


def assert_same_scores(path, expected):
    now, then = (read_alerts(p).set_index("id").sort_index() for p in (path, expected))
    assert len(then) and now.index.equals(then.index)
    np.testing.assert_allclose(now["score"], then["score"], **CLOSE)
    assert now["alert"].sum() == then["alert"].sum()


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_scores_as_it_did(stored, run):
    sites, since = recipe(stored, run)[2], strict_json(stored / "contents.json")["since"]
    for kind, options in {"scores": {}, "scores-since": {"since": since, "top": 5}}.items():
        out, expected = stored / f"new-{kind}", stored / kind / run
        results = api.write_scores(sites, stored / "runs" / run, out, **options)
        for site, then in strict_json(expected / "metrics.json")["sites"].items():
            assert_same_scores(out / f"{site}.csv", expected / f"{site}.csv")
            assert results[site]["test"] == pytest.approx(then["test"], abs=0.01)


@pytest.mark.parametrize("run", ["transfers", "payments"])
def test_an_interrupted_run_resumes_to_the_model_that_it_would_have_given(stored, run):
    (sites, settings, _), said = recipe(stored, run), []
    out = stored / "interrupted" / run
    api.train(sites, out, settings | {"resume": True}, say=said.append)
    assert "Resuming after round 2." in said
    np.testing.assert_allclose(weights_in(out), weights_in(stored / "runs" / run), atol=1e-3)
    assert len(api.score(sites, out, top=3)["bank-01"])


@pytest.mark.parametrize("run", RUNS)
def test_a_new_run_starts_from_a_stored_one(stored, run):
    earlier, sites = stored / "runs" / run, recipe(stored, run)[2]
    metrics = api.train(sites, stored / "next", {"from": str(earlier), "rounds": 0, "threads": 1})
    assert np.array_equal(weights_in(stored / "next"), weights_in(earlier))
    assert metrics["sites"]["bank-01"]["test"]["rows"] > 0


def test_a_stored_comparison_is_extended(stored):
    sites, settings, _ = recipe(stored, "payments")
    grid, out = {key: [value] for key, value in settings.items()}, stored / "comparison"
    before = [path.read_bytes() for path in out.rglob("*.msgpack")]
    assert compare(sites, out, grid, seeds=2, budget=0.1, jobs=1)["seeds"] == [0, 1]
    assert set(pd.read_csv(out / "results.csv")["seed"]) == {0, 1}
    assert set(before) <= {path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_stored_records_of_what_left_are_audited(stored, capsys):
    for folder in ("runs/accounts", "deployed/bank-01"):
        main(["audit", str(stored / folder)])
        printed = capsys.readouterr().out
        assert "Round.update" in printed and "could not be read" not in printed


def moved_here(folder, relay):
    """Point the stored homes at this folder, and at ports that are free."""
    address = json.dumps(f"127.0.0.1:{relay.port}")
    listen = json.dumps(f"127.0.0.1:{relay.target}")
    for path in folder.glob("*/*.toml"):
        lines = path.read_text().replace("FOLDER", str(folder)).splitlines()
        for key, value in (("address", address), ("listen", listen)):
            lines = [f"{key} = {value}" if line.startswith(f"{key} =") else line for line in lines]
        path.write_text("\n".join(lines))


@needs("nginx")
def test_stored_homes_score_and_resume(stored):
    folder, settings = stored / "deployed", recipe(stored, "accounts")[1]
    with Janitor() as janitor, Relay(free_port()) as relay:
        moved_here(folder, relay)
        rig = Rig(janitor, relay, folder)
        with pytest.raises(FedGATError, match=r"need `vectors = true` .* at bank-01, bank-02"):
            rig.run("refused", score="first")
        with_policy(folder / "sites", vectors=True)  # the changelog's step
        rig.run("again", score="first")
        rig.run("cut", settings | {"resume": True})
    np.testing.assert_allclose(*(weights_in(rig.home.run(r)) for r in ("cut", "first")), atol=1e-3)
    for name, bank in rig.banks.items():
        file = f"{name}.csv"
        assert_same_scores(bank.run("again") / file, bank.run("first") / file)
        api.write_scores(bank.site, bank.run("alone"), stored / name)
        assert_same_scores(stored / name / file, bank.run("alone") / file)
