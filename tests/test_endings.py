"""However a command ends, no process and no rows stay, and the same command works again.

Each command is a real process on a terminal of its own. It is held at a known point, with rows on
disk, until the signal comes.
"""

import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM

import psutil
import pytest
import tomli_w
from books import SMALL
from cluster import Cluster, needs, wait_until
from small_sites import PAYMENT_KEYS, make_sites

import fedgat_app
from fedgat_app import api, cli
from fedgat_app.comparison.run import compare
from fedgat_app.errors import FedGATError
from fedgat_app.site.jobs import score
from fedgat_app.storage.janitor import Janitor

SETTINGS = SMALL | {"patience": 0}
OPTIONS = [f"--set={key}={value}" for key, value in SETTINGS.items()]
SECONDS = 30  # for a clean-up, which takes well under one

# Python imports this at the start of every process, workers included. Small sites then go to disk
# as large ones do, and a process that touches a path like HOLD waits while `hold` exists.
SITECUSTOMIZE = """
import os, pathlib, sys, time

FOLDER = pathlib.Path(__file__).parent

def audit(event, arguments):
    if event == "import" and hasattr(store := sys.modules.get("fedgat_app.storage.store"), "Store"):
        store.ROOM, store.Store.__init__.__defaults__ = 0, (0, False)
        if hasattr(host := sys.modules.get("fedgat_app.engines.host"), "ROOM"):
            host.ROOM = 0
    elif event in ("open", "os.mkdir") and not isinstance(arguments[0], int):
        if pathlib.PurePath(os.fsdecode(arguments[0])).match(os.environ["HOLD"]):
            hold()
    elif event == "os.rename" and pathlib.PurePath(arguments[1]).match(os.environ["HOLD"]):
        hold()

def hold():
    (FOLDER / "held").touch()
    while (FOLDER / "hold").exists():
        time.sleep(0.05)

sys.addaudithook(audit)
"""

# Takes the terminal as its own, as a login does, and becomes the command.
ON_TERMINAL = """
import os, resource, signal, sys
os.login_tty(0)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for number in (signal.SIGHUP, signal.SIGQUIT):  # the tests themselves may be ignoring them
    signal.signal(number, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""
FEDGAT = [sys.executable, "-m", "fedgat_app.cli"]


class Terminal:
    """Runs a command, and finds all that it started by a variable that they inherit."""

    def __init__(self, folder):
        self.hooks, self.temp = folder / "hooks", folder / "temp"
        for made in (self.hooks, self.temp):
            made.mkdir()
        (self.hooks / "sitecustomize.py").write_text(SITECUSTOMIZE)
        paths = f"{self.hooks}{os.pathsep}{Path(fedgat_app.__file__).parents[1]}"
        self.variables = {"PYTHONPATH": paths, "TMPDIR": str(self.temp), "OWNER": str(folder)}

    def start(self, *command, hold):
        """Returns when the command is about to open or create a path that matches `hold`."""
        (self.hooks / "hold").touch()
        self.screen, device = pty.openpty()
        os.set_blocking(self.screen, False)
        self.process = subprocess.Popen(
            [sys.executable, "-c", ON_TERMINAL, *map(str, command)],
            stdin=device,
            cwd=self.hooks,
            env=os.environ | self.variables | {"HOLD": hold, "TERM": "xterm"},
        )
        os.close(device)
        self.shown = b""
        wait_until(lambda: self.has_exited() or (self.hooks / "held").exists())
        assert not self.has_exited(), self.shown.decode()

    def has_exited(self):
        with suppress(OSError, TypeError):  # nothing to read, or closed
            self.shown += os.read(self.screen, 2**16)
        return self.process.poll() is not None

    def close(self):
        """The kernel sends SIGHUP, and every write to the terminal fails from now on."""
        os.close(self.screen)
        self.screen = None

    def release(self):
        (self.hooks / "hold").unlink()

    def end(self, ending):
        if ending == SIGHUP:
            self.close()
        else:
            self.process.send_signal(ending)
        wait_until(self.has_exited, SECONDS)
        wait_until(lambda: not self.survivors(), SECONDS)
        assert not list(self.temp.glob("fedgat-*")) + list(self.temp.glob("tmp*"))

    def survivors(self):
        everyone = psutil.process_iter(["environ"])
        ours = self.variables["OWNER"]
        return [p for p in everyone if (p.info["environ"] or {}).get("OWNER") == ours]

    def kill_all(self):
        """As a power cut does: they are stopped first, so that none can tidy up."""
        for ending in (signal.SIGSTOP, SIGKILL):
            for process in self.survivors():
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(ending)
        wait_until(lambda: not self.survivors())


@pytest.fixture
def terminal(tmp_path_factory):
    terminal = Terminal(tmp_path_factory.mktemp("terminal"))
    yield terminal
    terminal.kill_all()


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return make_sites(tmp_path_factory.mktemp("endings") / "sites", "payments")


@pytest.fixture(scope="module")
def run(sites):
    api.train(sites, sites.parent / "run", SETTINGS)
    return sites.parent / "run"


def rows_in(folder):
    return list(folder.rglob("ledger"))


def endings(*numbers):
    return pytest.mark.parametrize("ending", numbers, ids=lambda number: number.name)


def partition_command(sites, out):
    spec = sites.parent / "spec.toml"
    nodes = {"file": "nodes.csv", **PAYMENT_KEYS}
    spec.write_text(tomli_w.dumps({"nodes": nodes, "partition": {"by": "random", "sites": 2}}))
    return ["partition", str(spec), f"--data={sites / 'bank-01'}", f"--out={out}"]


@endings(SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGKILL)
def test_partition(terminal, sites, tmp_path, ending):
    command = partition_command(sites, tmp_path / "out")
    terminal.start(*FEDGAT, *command, hold="out.partial/site-02")
    assert list(tmp_path.rglob("site.toml"))
    terminal.end(ending)
    assert not list(tmp_path.iterdir())
    assert terminal.process.returncode == (-SIGKILL if ending == SIGKILL else 128 + ending)
    cli.main(command)


def test_nohup_keeps_a_command_running_and_a_second_is_refused(terminal, sites, tmp_path):
    command = partition_command(sites, tmp_path / "out")
    terminal.start("nohup", *FEDGAT, *command, hold="out.partial/site-02")
    terminal.close()
    terminal.process.send_signal(SIGHUP)
    with pytest.raises(SystemExit, match="Another command is writing"):
        cli.main(command)
    terminal.release()
    assert terminal.process.wait(SECONDS) == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["site-01", "site-02"]


def test_what_a_power_cut_left_is_replaced(terminal, sites, tmp_path):
    command = partition_command(sites, tmp_path / "out")
    terminal.start(*FEDGAT, *command, "--sites=4", hold="out.partial/site-04")
    terminal.kill_all()
    terminal.process.wait()  # only now is its lock certain to be free
    assert (tmp_path / "out.partial" / "site-03").exists()
    cli.main(command)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["site-01", "site-02"]


@endings(SIGHUP, SIGKILL)
def test_score(terminal, sites, run, tmp_path, ending):
    command = ["score", str(sites), f"--run={run}", f"--out={tmp_path / 'out'}", "--top=1"]
    terminal.start(*FEDGAT, *command, hold="*.partial/bank-01.json")
    assert rows_in(tmp_path)
    terminal.end(ending)
    assert not list(tmp_path.iterdir())
    cli.main(command)


@endings(SIGHUP)  # with no handler, it is as sudden as SIGQUIT and SIGKILL
def test_score_from_python(terminal, sites, run, ending):
    script = "import sys; from fedgat_app import api; api.score(*sys.argv[1:])"
    terminal.start(sys.executable, "-c", script, sites, run, hold="*.partial/bank-01.json")
    assert rows_in(terminal.temp)
    terminal.end(ending)
    assert not rows_in(terminal.temp)


def test_a_site_that_outlasts_an_interrupt_brings_no_folder_back(sites, run, tmp_path, monkeypatch):
    tidied, late = threading.Event(), []

    def write_late(context, *_):
        late.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, SIGINT)
        tidied.wait(SECONDS)
        (context.out / "alerts.csv").touch()

    monkeypatch.setattr(score, "write_alerts", write_late)
    previous = signal.signal(SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        api.write_scores(sites / "bank-01", run, tmp_path / "out", top=1)
    signal.signal(SIGINT, previous)
    tidied.set()
    late[0].join()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("engine", "ending"), [("inline", SIGHUP), ("inline", SIGKILL), ("flower", SIGKILL)]
)
def test_train_keeps_its_rounds(terminal, sites, tmp_path, engine, ending):
    out, said = tmp_path / "out", []
    command = ["train", sites, "--out", out, "--engine", engine, *OPTIONS]
    terminal.start(*FEDGAT, *command, hold="out.partial/checkpoints/2.msgpack")
    assert rows_in(tmp_path)
    with pytest.raises(FedGATError, match="is writing"):
        api.train(sites, out, SETTINGS | {"resume": True})
    assert rows_in(tmp_path)
    terminal.end(ending)
    assert not (tmp_path / "out.partial" / "scratch").exists()
    api.train(sites, out, SETTINGS | {"resume": True}, say=said.append)
    assert "Resuming after round 1." in said


@pytest.mark.parametrize(("engine", "ending"), [("inline", SIGQUIT), ("flower", SIGKILL)])
def test_demo(terminal, tmp_path, engine, ending):
    command = ["demo", "--out", tmp_path / "out", "--engine", engine, *OPTIONS]
    terminal.start(*FEDGAT, *command, hold="run.partial/sites/*/egress.jsonl")
    assert list(tmp_path.rglob("transfers.csv"))
    terminal.end(ending)
    assert not list(tmp_path.iterdir())


@endings(SIGHUP, SIGKILL)
def test_compare_keeps_its_cells(terminal, sites, tmp_path, capsys, ending):
    site, out = sites / "bank-01", tmp_path / "out"
    command = ["compare", site, "--out", out, "--seeds=1", "--jobs=2", *OPTIONS]
    # With no shell on the terminal, the kernel would end the workers of a killed command.
    program = ["nohup", *FEDGAT] if ending == SIGKILL else FEDGAT
    terminal.start(*program, *command, hold="none/scratch/*/encoding")  # the baselines only
    wait_until(lambda: list(out.glob("cells/*.msgpack")))
    assert rows_in(out)
    terminal.end(ending)
    assert not list(out.glob("cells/unfinished/*"))
    grid = {key: [value] for key, value in SETTINGS.items()}
    compare(site, out, grid, seeds=1, budget=0.02, jobs=1, verbose=True)
    assert "1 of 2 runs to do" in capsys.readouterr().out


@needs("nginx")
def test_a_banks_service(terminal, tmp_path, monkeypatch):
    sites = make_sites(tmp_path / "sites", "transfers")
    hold = "coordinator/runs/run.partial/checkpoints/1.msgpack"  # the banks have saved theirs
    for name, value in (terminal.variables | {"HOLD": hold}).items():
        monkeypatch.setenv(name, value)
    (terminal.hooks / "hold").touch()
    with Janitor() as janitor:
        previous = signal.signal(SIGHUP, signal.SIG_DFL)  # or the banks would inherit a nohup
        cluster = Cluster(janitor, sites)
        signal.signal(SIGHUP, previous)
        cluster.begin("train", "--out=run", settings=SETTINGS)
        command = cluster.processes["command"]
        wait_until(lambda: (terminal.hooks / "held").exists() or command.poll() is not None)
        assert command.poll() is None, cluster.output("command")
        for name, ending in zip(cluster.sites, (SIGHUP, SIGTERM, SIGKILL), strict=True):
            home, family = cluster.home(name), cluster.family(name)
            assert rows_in(home)
            cluster.processes[name].send_signal(ending)
            wait_until(lambda family=family: not set(family) & set(terminal.survivors()), SECONDS)
            assert not list(home.glob("scratch/*/*"))
            assert list(home.glob("runs/run.partial/sites/*/checkpoints/1.msgpack"))
