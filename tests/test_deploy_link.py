"""Deployed runs over the real proxy and live link, with threads in place of Flower's processes."""

import asyncio
import json
import os
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from cluster import needs, wait_until
from relay import Relay
from rig import SMALL, Rig, enrol
from small_sites import with_policy
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from fedgat_app import api
from fedgat_app.data.generate import generate_sites
from fedgat_app.deployment.bank.session import serve_run
from fedgat_app.deployment.identity.homes import Bank, Coordinator
from fedgat_app.deployment.link import websocket
from fedgat_app.deployment.link.live_grid import LiveGrid, Lost
from fedgat_app.engines.flower.environment import free_port
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import checked_reply
from fedgat_app.protocol.invitation import Invitation, RunTask
from fedgat_app.site.outputs.alerts import read_alerts
from fedgat_app.storage.janitor import Janitor

pytestmark = needs("nginx")


@pytest.fixture(scope="module")
def rig():
    with Janitor() as janitor, Relay(free_port()) as relay:
        folder = janitor.folder()
        generate_sites(folder / "sites", banks=4, accounts=400, transfers=1600)
        with_policy(folder / "sites", vectors=True)
        enrol(folder, relay)
        yield Rig(janitor, relay, folder)


@pytest.fixture(scope="module")
def trained(rig):
    """With exchange."""
    rig.run("first")
    return "first"


@contextmanager
def edited(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
    try:
        yield
    finally:
        path.write_text(text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_link_needs_this_site_s_token_and_this_federation_s_ca(rig, tmp_path):
    def dial(site, token, tls=None):
        headers = {"Authorization": f"Bearer {token}"} if token is not None else {}
        url = f"wss://{rig.address}/link/{site}"
        return connect(url, ssl=tls or rig.home.federation.tls(), additional_headers=headers)

    with LiveGrid(["a", "b"], rig.socket) as earlier:
        expired = earlier.tokens["a"]
    with LiveGrid(["a", "b"], rig.socket) as grid:
        own, other = grid.tokens.values()
        for site, token in [("a", None), ("a", ""), ("a", other), ("a", expired), ("c", own)]:
            with pytest.raises(InvalidStatus, match="401"), dial(site, token):
                pass
        wrong_ca = Coordinator.create(tmp_path / "other", rig.address).federation.tls()
        with pytest.raises(ssl.SSLCertVerificationError), dial("a", own, wrong_ca):
            pass
        assert not grid.connected()
        with dial("a", own) as connection:
            assert wait_until(grid.connected) == {"a"}
            assert "Sec-WebSocket-Extensions" not in connection.response.headers


@contextmanager
def linked(rig, answer):
    """One bank that answers each frame so. Yields the grid, and the bank's outcome."""
    with ThreadPoolExecutor(2) as pool, LiveGrid(["a"], rig.socket) as grid:
        invitation = Invitation(RunTask("x"), "a", grid.tokens["a"])
        tls = rig.home.federation.tls()
        bank = pool.submit(
            asyncio.run, websocket.serve_coordinator(rig.address, tls, invitation, answer, pool)
        )
        wait_until(grid.connected)
        yield grid, bank


def test_a_long_job_and_a_large_message_are_not_taken_for_silence(rig, monkeypatch):
    monkeypatch.setattr(websocket, "SILENCE_SECONDS", 2.0)
    large = os.urandom(5 * websocket.FRAGMENT_BYTES + 1)
    with linked(rig, lambda frame: time.sleep(3) or frame[::-1]) as (grid, bank):
        assert grid.exchange({"a": large}, 60) == {"a": large[::-1]}
    assert bank.result() is True


@pytest.mark.parametrize("size", [1, 2**26], ids=["in-a-job", "in-an-upload"])
def test_both_ends_notice_a_line_that_goes_silent(rig, monkeypatch, size):
    monkeypatch.setattr(websocket, "SILENCE_SECONDS", 1.0)
    released = threading.Event()

    def answer(frame):
        rig.relay.frozen = True
        released.wait(60 if size == 1 else 0)
        return bytes(size)

    with linked(rig, answer) as (grid, bank):
        try:
            [lost] = grid.exchange({"a": b"job"}, 60).values()
            assert str(lost) == "the link broke"
            assert bank.result(30) is False
        finally:
            rig.relay.frozen = False
            released.set()


def test_a_late_reply_answers_nothing(rig):
    with linked(rig, lambda frame: time.sleep(0.6) or frame) as (grid, _):
        assert str(grid.exchange({"a": b"one"}, 0.1)["a"]) == "none came in 0.1 seconds"
        assert isinstance(grid.exchange({"a": b"two"}, 60)["a"], Lost)


def test_layer_wise_training_equals_the_simulation_and_every_byte_is_on_record(
    rig, tmp_path, monkeypatch
):
    received, exchange = dict.fromkeys(rig.banks, 0), LiveGrid.exchange

    def counted(grid, frames, timeout):
        for name, reply in (replies := exchange(grid, frames, timeout)).items():
            received[name] += len(reply)
        return replies

    monkeypatch.setattr(LiveGrid, "exchange", counted)
    settings = {"strategy": "sync", "exchange": "full"}
    rig.run("sync", settings)
    api.train(rig.sites, tmp_path / "run", SMALL | settings)
    weights = "model.safetensors"
    assert (rig.home.run("sync") / weights).read_bytes() == (
        tmp_path / "run" / weights
    ).read_bytes()
    for name, bank in rig.banks.items():
        lines = (bank.logs / "runs" / "sync" / "egress.jsonl").read_text().splitlines()
        assert sum(json.loads(line)["bytes"] for line in lines) == received[name]


def test_a_model_without_exchange_scores_offline_and_one_with_refuses(rig, trained, tmp_path):
    bank = rig.banks["bank-01"]
    with pytest.raises(FedGATError, match=r"trained with exchange.*bank-02, bank-03, bank-04"):
        api.write_scores(bank.site, bank.run(trained), tmp_path / "refused")
    assert not list(tmp_path.iterdir())

    simulated = bank.key("sketch").read_bytes()
    bank.key("sketch").write_bytes(os.urandom(32))  # so that offline scoring must use the bank's
    rig.run("alone", {"exchange": "none"})
    bank.key("sketch").write_bytes(simulated)
    api.write_scores(bank.site, bank.run("alone"), tmp_path / "scores")
    offline = (tmp_path / "scores" / "bank-01.csv").read_bytes()
    assert offline == (bank.run("alone") / "bank-01.csv").read_bytes()


def test_scoring_leaves_the_model_alone_and_its_figures_at_the_bank(rig, trained):
    bank = rig.banks["bank-02"]
    before = contents(bank.run(trained))
    for site in rig.run("top", score=trained, top=3)["sites"].values():
        assert {site["rows"], site["alerts"], *site["test"].values()} == {None}
    alerts = read_alerts(bank.run("top") / "bank-02.csv")
    own = json.loads((bank.run("top") / "bank-02.json").read_bytes())
    assert alerts["alert"].sum() == own["alerts"] == 3 and own["test"]["rows"] > 0
    assert contents(bank.run(trained)) == before


def test_a_bank_never_replaces_a_finished_run_or_takes_a_path(rig, trained):
    bank = rig.banks["bank-01"]
    before = contents(bank.folder / "runs")
    for task, site, message in [
        (RunTask(trained), "bank-01", "already has a run named first"),
        (RunTask("../climbed"), "bank-01", "not a run's name"),
        (RunTask(str(rig.folder / "climbed")), "bank-01", "not a run's name"),
        (RunTask("x", model=f"../../bank-02/runs/{trained}"), "bank-01", "not a run's name"),
        (RunTask("x", model="other"), "bank-01", "no model from a run named other"),
        (RunTask("x"), "bank-02", "names it bank-01, unlike its registered key"),
    ]:
        with pytest.raises(FedGATError, match=message):
            checked_reply(site, serve_run(bank, Invitation(task, site, "token")))
    assert contents(bank.folder / "runs") == before
    assert not list(rig.folder.rglob("climbed*"))


def test_a_key_that_is_not_the_pinned_one_stops_the_run(rig, tmp_path):
    bank, pinned = rig.banks["bank-01"], rig.home.federation
    other = Bank.create(tmp_path / "other", Path(rig.banks["bank-04"].site)).card
    bank.join(replace(pinned, banks=[*pinned.banks[:3], other]), replace_pins=True)
    try:
        with pytest.raises(FedGATError, match=r"bank-01 refused.*bank-04 is not the one pinned"):
            rig.run("swapped")
    finally:
        bank.join(pinned, replace_pins=True)


def test_the_cause_of_a_failure_stays_at_the_bank(rig):
    bank = rig.banks["bank-03"]
    for old, new in [('"balance"', '"MARKER"'), ("[policy]", "[MARKER]")]:  # in a job, and before
        with edited(Path(bank.site, "site.toml"), old, new), pytest.raises(FedGATError) as caught:
            rig.run("broken")
        assert "bank-03 failed" in str(caught.value)
        assert "MARKER" not in str(caught.value)
        assert "MARKER" in (bank.logs / "runs" / "broken" / "error.log").read_text()
    wait_until(lambda: not list(rig.folder.glob("*/runs/broken*")), 30)


def test_a_quorum_goes_on_and_takes_a_bank_back(rig):
    def say(line):
        if line.startswith("Round 1/"):
            rig.cut("bank-02")
            rig.invite("bank-02")  # back before the run has missed it, but without the group's keys

    metrics = rig.run("quorum", {"rounds": 5, "quorum": 3}, say)
    assert [r.get("absent") for r in metrics["rounds"]] == [None, None, ["bank-02"], None, None]
    bank = rig.banks["bank-02"]
    assert (bank.run("quorum") / "bank-02.csv").exists()
    wait_until(lambda: not (bank.folder / "scratch").exists(), 30)


@pytest.mark.parametrize("moment", ["Round 1/", "The banks are writing"])
def test_a_lost_bank_stops_a_run_that_resumes_to_the_same_model(rig, trained, moment):
    def say(line):
        if line.startswith(moment):
            rig.cut("bank-03")

    name = f"cut at {moment[:5]}".strip()
    with pytest.raises(FedGATError, match=r"No reply from bank-03.*resume=true"):
        rig.run(name, say=say)
    assert not list(rig.folder.glob(f"*/runs/{name}"))
    bank = rig.banks["bank-03"]
    kept = contents(bank.folder / "runs")
    assert serve_run(bank, Invitation(RunTask(name), "bank-03", "of a run that has ended"))
    assert contents(bank.folder / "runs") == kept
    rig.run(name, {"resume": True})
    for bank, home in rig.banks.items():
        for file in (f"sites/{bank}/model.safetensors", f"{bank}.csv"):
            assert (home.run(name) / file).read_bytes() == (home.run(trained) / file).read_bytes()


def test_rounds_0_onboards_one_bank_onto_an_earlier_model(rig, trained):
    rig.run("onboard", {"from": trained, "rounds": 0}, banks=["bank-04"])
    weights = rig.banks["bank-04"].run("onboard") / "sites" / "bank-04" / "model.safetensors"
    assert weights.read_bytes() == (rig.home.run(trained) / weights.name).read_bytes()
    assert not rig.banks["bank-01"].run("onboard").exists()
