"""The deployment as separate processes: nginx, a SuperLink and SuperNodes, with TLS and keys.

`make test` rehearses with three banks. `make rehearsal` has five, and adds the crash drills.
"""

import json
import os
import re
import signal
import time
from contextlib import suppress
from dataclasses import replace

import httpx
import psutil
import pytest
from cluster import ROOT, Cluster, needs, wait_until
from flwr.proto import control_pb2 as pb
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from small_sites import with_policy

from fedgat_app import api
from fedgat_app.config import Config
from fedgat_app.data.generate import generate_sites
from fedgat_app.deployment.coordinator.control import Control
from fedgat_app.deployment.coordinator.run_options import RunOptions
from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.homes import Bank, Coordinator
from fedgat_app.deployment.link.websocket import SILENCE_SECONDS
from fedgat_app.errors import FedGATError
from fedgat_app.storage.janitor import Janitor

FULL = os.environ.get("REHEARSAL") == "full"
SETTINGS = {"rounds": 2, "sketch-size": 64, "patience": 0, "threads": 1}

pytestmark = needs("nginx")
full_only = pytest.mark.skipif(not FULL, reason="slow: `make rehearsal` runs it")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rehearsal") / "sites"
    generate_sites(folder, banks=5 if FULL else 3, accounts=1000, transfers=4000)
    return with_policy(folder, vectors=True)


@pytest.fixture(scope="module")
def cluster(sites):
    with Janitor() as janitor:
        yield Cluster(janitor, sites)


def assert_as_simulated(cluster, run, sites, settings, folder):
    """Byte for byte: the shared weights, and each bank's weights, head and alerts."""
    simulated = api.train(sites, folder / "run", settings)
    api.write_scores(sites, folder / "run", folder / "alerts")
    shared = cluster.home("coordinator") / "runs" / run
    pairs = {shared / "model.safetensors": folder / "run" / "model.safetensors"}
    for name in cluster.sites:
        own = cluster.home(name) / "runs" / run
        pairs[own / f"{name}.csv"] = folder / "alerts" / f"{name}.csv"
        for file in (f"sites/{name}/model.safetensors", f"sites/{name}/head.json"):
            pairs[own / file] = folder / "run" / file
        assert (own / "sites" / name / "report.html").exists()
        assert (cluster.home(name) / "logs" / "runs" / run / "egress.jsonl").exists()
    assert [ours for ours in pairs if ours.read_bytes() != pairs[ours].read_bytes()] == []
    deployed = json.loads((shared / "metrics.json").read_bytes())
    assert [r["loss"] for r in deployed["rounds"]] == [r["loss"] for r in simulated["rounds"]]
    assert (shared / "report.html").exists()
    assert not list(shared.rglob("*.csv"))


def test_training_and_scoring_equal_the_simulation(cluster, sites, tmp_path):
    print(cluster.command("train", "--out=model", settings=SETTINGS))
    print(cluster.command("score", "--run=model", "--out=scores", "--top=5"))
    assert_as_simulated(cluster, "model", sites, SETTINGS, tmp_path)
    api.write_scores(sites, tmp_path / "run", tmp_path / "top", top=5)
    for name in cluster.sites:
        alerts = cluster.home(name) / "runs" / "scores" / f"{name}.csv"
        assert alerts.read_bytes() == (tmp_path / "top" / alerts.name).read_bytes()


def test_the_public_port_serves_no_control_api(cluster):
    home = Coordinator.open(cluster.home("coordinator"))
    assert len(Control(home).nodes()) == len(cluster.sites)  # the same call works on loopback
    ca = home.federation.ca.encode()
    public = ControlHttpClient.from_server_address(cluster.address, False, ca, [])
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        public.ListNodes(pb.ListNodesRequest())
    with httpx.Client(
        base_url=f"https://{cluster.address}", verify=home.federation.tls()
    ) as client:
        for path in (
            "/docs",
            "/v1/runtime/get-nodes",
            "/v1/control/start-run",
            "/v1/fleet/%2e%2e/control/list-nodes",
            "/v1/fleet/..%2fcontrol%2flist-nodes",
            "/v1/fleet/%252e%252e/control/list-nodes",
            "/link/%2e%2e/v1/control/list-nodes",
        ):
            assert client.post(path).status_code == 403, path


def test_an_unknown_key_and_a_wrong_ca_are_refused(cluster, sites, tmp_path):
    federation = Coordinator.open(cluster.home("coordinator")).federation
    stranger = Bank.create(tmp_path / "stranger", sites / "bank-01")  # a known name, another key
    stranger.join(federation := replace(federation, banks=[stranger.card]))
    node = cluster.spawn("stranger", "fedgat", "bank", "start", stranger.folder)
    cluster.await_line("stranger", "The coordinator refused this node's key")
    node.terminate()
    node.wait()

    other_ca = Coordinator.create(tmp_path / "other", cluster.address).federation.ca
    stranger.join(replace(federation, ca=other_ca), replace_pins=True)
    cluster.spawn("stranger", "fedgat", "bank", "start", stranger.folder)
    assert "is not the one that this federation's CA issued" in cluster.end("stranger", fails=True)


def test_a_bank_refuses_an_app_that_it_did_not_approve(cluster, tmp_path):
    files, ran = builds.installed_files(), tmp_path / "ran"
    files["fedgat_app/client_app.py"] += f"open({str(ran)!r}, 'w')\n".encode()
    run_config = RunOptions(banks=["bank-01"]).run_config(Config(out="changed"))
    with pytest.raises(FedGATError, match="bank-01 has not approved this build"):
        Control(Coordinator.open(cluster.home("coordinator"))).run(files, run_config, print)
    assert not ran.exists()


@full_only
def test_a_plain_flwr_run_trains_too(cluster):
    home = cluster.home("coordinator")
    command = ["flwr", "run", ROOT, "--stream", "--run-config", 'out="plain" rounds=1 trees=false']
    cluster.spawn("flwr", *command, FLWR_HOME=home / "flower")
    cluster.end("flwr")
    assert all((cluster.home(party) / "runs" / "plain").exists() for party in cluster.sites)


@full_only
def test_the_compose_demonstration_ends_with_a_report(cluster):
    home = cluster.home("coordinator")
    cluster.spawn("demo", ROOT / "server" / "demo-train.sh", FEDGAT_HOME=home)
    report = home / "runs" / "demo" / "report.html"
    assert str(report) in cluster.end("demo")
    assert report.exists()


@full_only
def test_two_nodes_under_one_name_are_refused(cluster, sites, tmp_path):
    """`fedgat coordinator add` allows no such thing, so this goes round it."""
    home = Coordinator.open(cluster.home("coordinator"))
    twin, control = Bank.create(tmp_path / "twin", sites / "bank-01"), Control(home)
    twin.join(replace(home.federation, banks=[twin.card]))
    key = public_key_to_bytes(twin.card.node_key)
    control.client.RegisterNode(pb.RegisterNodeRequest(public_key=key, name="bank-01"))
    node = cluster.spawn("twin", "fedgat", "bank", "start", twin.folder)
    wait_until(lambda: all(node.status == "online" for node in control.nodes()))
    output = cluster.command("train", "--out=twins", "--bank=bank-01", fails=True)
    assert "Two nodes are registered as bank-01." in output
    node.terminate()
    node.wait()
    control.register_members(print)


@full_only
def test_a_bank_is_added_and_removed_while_the_coordinator_runs(cluster, tmp_path):
    site, home = tmp_path / "site", Coordinator.open(cluster.home("coordinator"))
    site.mkdir()
    (site / "site.toml").write_text((ROOT / "clients" / "site.toml").read_text())
    bank = Bank.create(tmp_path / "home", site)
    cluster.command("add", bank.folder / "card.toml")
    bank.join(home.federation)
    node = cluster.spawn("new", "fedgat", "bank", "start", bank.folder)
    wait_until(lambda: "bank-a: online" in cluster.command("status"))
    cluster.command("remove", "bank-a")
    cluster.await_line("new", "The coordinator refused this node's key")
    node.terminate()
    node.wait()
    cluster.command("add", bank.folder / "card.toml")
    cluster.await_line("coordinator", "To take its key back, restart the coordinator.")
    cluster.command("remove", "bank-a")


def apps(cluster, *parties):
    """The ServerApp and ClientApp processes that these parties are running."""
    found = []
    for party in parties:
        with suppress(psutil.NoSuchProcess):
            for process in cluster.family(party):
                with suppress(psutil.NoSuchProcess):
                    if re.search("flwr-(client|server)app", " ".join(process.cmdline())):
                        found.append(process)
    return found


def fill_disk(folder):
    """The next checkpoint in `folder` is written to a device that has no space."""

    def placed():
        with suppress(FileExistsError):
            (folder / "checkpoints" / "draft").symlink_to("/dev/full")
            return True

    wait_until(placed)


@full_only
def test_after_each_crash_a_run_resumes_to_the_undisturbed_model(cluster, sites, tmp_path):
    settings = SETTINGS | {"rounds": 70, "local-epochs": 3}
    partial = {party: cluster.home(party) / "runs" / "drill.partial" for party in cluster.processes}
    drills = [
        ("kill -9 of a bank", lambda: cluster.kill("bank-02"), "No reply from bank-02"),
        ("kill -9 of the coordinator", lambda: cluster.kill("coordinator"), "coordinator stopped"),
        ("kill -9 of the ServerApp", lambda: apps(cluster, "coordinator")[0].kill(), "ended the"),
        ("a full disk at the coordinator", lambda: fill_disk(partial["coordinator"]), "No space"),
        (
            "a full disk at a bank",
            lambda: fill_disk(partial["bank-03"] / "sites" / "bank-03"),
            "bank-03 failed",
        ),
        ("Ctrl-C", lambda: cluster.processes["command"].send_signal(signal.SIGINT), "interrupted"),
    ]
    completed = 0

    def resume():
        cluster.begin("train", "--out=drill", settings=settings | {"resume": True})
        cluster.await_line("command", "Round ")
        first = int(re.findall(r"Round (\d+)/", cluster.output("command"))[0])
        cluster.await_line("command", f"Round {first + 1}/")
        if completed:
            [saved] = re.findall(r"Resuming after round (\d+)", cluster.output("command"))
            assert int(saved) >= completed

    for what, crash, message in drills:
        resume()
        crash()
        crashed = time.monotonic()
        output = cluster.end(fails=True)
        assert message in output
        assert "resume=true" in output or what == "Ctrl-C"
        completed = int(re.findall(r"Round (\d+)/", output)[-1])
        wait_until(lambda: not apps(cluster, "coordinator", *cluster.sites), SILENCE_SECONDS)
        print(f"After {what} in round {completed + 1}, every app ended within", end=" ")
        print(f"{time.monotonic() - crashed:.0f} s: {output.splitlines()[-1]}")
        for party in ("coordinator", *cluster.sites):
            if cluster.processes[party].poll() is not None:
                cluster.start(party)
        cluster.await_line("coordinator", "Listening on")
    resume()
    cluster.end()
    assert_as_simulated(cluster, "drill", sites, settings, tmp_path)


@full_only
def test_with_a_quorum_a_restarted_bank_is_invited_back(cluster):
    settings = SETTINGS | {"rounds": 100_000, "quorum": 3}
    cluster.begin("train", "--out=quorum", settings=settings)
    cluster.await_line("command", "Round 2/")
    cluster.kill("bank-04")
    killed = time.monotonic()
    cluster.start("bank-04")
    cluster.await_line("command", "Going on with 4 sites")
    cluster.await_line("command", "bank-04 returned")
    print(f"The killed bank was back in the run after {time.monotonic() - killed:.0f} s.")
    wait_until(lambda: cluster.output("command").split("returned")[1].count("Round") >= 3)
    assert cluster.output("command").count("No reply") == 1
    cluster.processes["command"].send_signal(signal.SIGINT)
    cluster.end(fails=True)


def test_stopping_the_services_leaves_no_process(cluster):
    """Last, because it ends the cluster."""
    for parties in (cluster.sites, ["coordinator"]):
        started = [process for party in parties for process in cluster.family(party)]
        for party in parties:
            cluster.processes[party].terminate()
        for party in parties:
            cluster.processes[party].wait(60)
        assert [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
        if parties is cluster.sites:
            assert cluster.command("status").count("offline") == len(cluster.sites)
