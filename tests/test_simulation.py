"""The launcher and flower-env.sh, on real Flower and Ray with a toy app."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from fedgat_app.engines.flower.environment import SWITCHES
from fedgat_app.engines.flower.simulation import _SimulationProcess, simulate
from fedgat_app.engines.flower.watch import Watch
from fedgat_app.errors import FedGATError
from fedgat_app.progress import Listener, RoundDone

ROOT = Path(__file__).parents[1]
TOY = ROOT / "tests" / "toy_app"


def processes_in(folder):
    everyone = psutil.process_iter(["cwd"])
    return [process for process in everyone if (process.info["cwd"] or "").startswith(str(folder))]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def temp(tmp_path, monkeypatch):
    """A TMPDIR too long for Ray's sockets. No file or process may be left in it."""
    folder = tmp_path / ("a long folder's name " * 5).strip()
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    assert list(folder.iterdir()) == []
    assert processes_in(folder) == []


def failure(config, package=TOY):
    with pytest.raises(FedGATError) as caught:
        simulate(config, nodes=1, workers=1, listener=Listener(print), package=package)
    return str(caught.value)


def test_a_run_is_private_whatever_the_shell_holds(temp, tmp_path, monkeypatch):
    decoy = tmp_path / "here" / TOY.name
    decoy.mkdir(parents=True)
    (decoy / "__init__.py").write_text("raise RuntimeError('stale code')")
    monkeypatch.chdir(decoy.parent)
    monkeypatch.setenv("PYTHONPATH", str(decoy.parent), prepend=os.pathsep)
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    go = tmp_path / "go"
    config = {"do": "work", "go": str(go), "nodes": 3, "a-b": "C:\\é \"x\" 'y'=\n", "f": 1e-5}
    config |= {"model": "own:Net", "model.depth": 3}
    lines, rounds = [], []

    def on_line(line):
        lines.append(line)
        go.touch()

    with socket.create_server(("127.0.0.1", 0)) as outsider:
        address = f"127.0.0.1:{outsider.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", f"http://{address}")
        monkeypatch.setenv("RAY_ADDRESS", address)
        simulate(config, nodes=3, workers=2, listener=Listener(on_line, rounds.append), package=TOY)
        outsider.setblocking(False)
        with pytest.raises(BlockingIOError):
            outsider.accept()

    received, replies, replies_of_dying_workers = map(json.loads, lines)
    assert received == config
    assert rounds == [RoundDone(1, 2, 0.5, None)]
    assert len(replies) == 3
    assert len({reply["pid"] for reply in replies}) == 2
    assert replies_of_dying_workers == [None] * 3
    for reply in replies:
        environment = json.loads(reply["environment"])
        assert (reply["cpus"], reply["address"], reply["skips-metadata"]) == (2, "127.0.0.1", True)
        assert environment["CUDA_VISIBLE_DEVICES"] == "0"
        assert environment["FLWR_TELEMETRY_ENABLED"] == "0"
        assert not Path(environment["RAY_TMPDIR"]).exists()


def test_a_watch_keeps_rounds_and_lines_apart_and_in_order(tmp_path):
    done = RoundDone(2, 30, 0.25, 0.5)

    def serve(listener):
        listener.say("Round 1/30: only text")
        listener.round_done(done)
        print("unfinished", end="")

    Watch(tmp_path).record(serve)
    lines, rounds = [], []
    Watch(tmp_path).relay(Listener(lines.append, rounds.append))
    assert (lines, rounds) == (["Round 1/30: only text", "unfinished"], [done])
    lines.clear()
    Watch(tmp_path).relay(Listener(lines.append))
    assert lines[1] == "Round 2/30: loss 0.2500, validation PR-AUC 0.500"


def test_two_runs_at_once_each_report_their_own_failure(temp):
    message = "ERROR: bank-é has no [edges].\n\n  Add a table."
    with ThreadPoolExecutor() as pool:
        refusal, bug = pool.map(failure, [{"do": "refuse", "message": message}, {"do": "divide"}])
    assert refusal == message
    assert re.search(r"server_app\.py:\d+ with ZeroDivisionError", bug)


def test_a_killed_simulation_is_reported(temp):
    assert "was killed" in failure({"do": "die"})


def test_the_end_of_another_child_is_not_taken_for_the_simulations():
    code = "import os; child = os.fork(); child and os.read(0, 1)"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as parent:
        children = psutil.Process(parent.pid).children
        wait_until(lambda: [child.status() for child in children()] == [psutil.STATUS_ZOMBIE])
        simulation = _SimulationProcess(parent)
        assert [simulation.died(), simulation.died()] == [False, False]


def test_a_failed_import_is_named_without_a_traceback(temp, tmp_path):
    broken = shutil.copytree(TOY, tmp_path / TOY.name)
    (broken / "client_app.py").write_text("from not_installed_anywhere import x\napp = x")
    message = failure({"do": "work", "go": "never"}, broken)
    assert "No module named 'not_installed_anywhere'" in message
    assert "Traceback" not in message
    assert "INFO" not in message


OWNER = """
import os, signal, time
from fedgat_app.storage.janitor import Janitor

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it would be ignored
with Janitor() as janitor:
    folder = janitor.folder()
    orphan = ["sh", "-c", "trap '' TERM INT; sleep 600 &"]
    janitor.start(orphan, environment=os.environ, cwd=folder, log=folder / "log").wait()
    print(flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_nothing_outlives_an_owner_that_is_signalled(temp, ending):
    command = [sys.executable, "-c", OWNER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as owner:
        owner.stdout.readline()
        assert len(processes_in(temp)) == 1
        os.killpg(owner.pid, ending)
    assert owner.returncode != 0
    if ending in (signal.SIGHUP, signal.SIGKILL):  # the others clean up before they exit
        wait_until(lambda: not any(temp.iterdir()))


def test_the_script_and_the_manual_list_the_launchers_switches():
    script = (ROOT / "flower-env.sh").read_text()
    assert dict(re.findall(r"^export (\w+)=(\w*)$", script, re.MULTILINE)) == SWITCHES
    manual = (ROOT / "docs" / "flower.md").read_text()
    assert dict(re.findall(r"^\| `([A-Z_]+)=(\w*)`", manual, re.MULTILINE)) == SWITCHES


def test_the_script_prepares_a_bare_run_and_stops_its_superlink(tmp_path):
    checkout = tmp_path / "my checkout"
    shutil.copytree(TOY, checkout / TOY.name)
    shutil.copy(ROOT / "flower-env.sh", checkout)
    (checkout / "pyproject.toml").write_text("""
        project = {name = "toy", version = "1.0.0"}
        [tool.flwr.app]
        publisher = "toy"
        components = {serverapp = "toy_app.server_app:app", clientapp = "toy_app.client_app:app"}
        config = {do = "show-home"}
    """)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
    script = ". ./flower-env.sh && flwr run . --stream; flower_stop"
    with tempfile.TemporaryDirectory(dir="/tmp") as ray_folder:
        environment = {"PATH": path, "HOME": str(tmp_path), "RAY_TMPDIR": ray_folder}
        output = subprocess.check_output(["sh", "-c", script], cwd=checkout, env=environment)
        wait_until(lambda: not processes_in(checkout))
    home = re.search(r"HOME is (.*)", output.decode())[1]
    assert Path(home) == checkout / ".flwr"
    assert Path(home, "ray_bootstrap_config.yaml").exists()
