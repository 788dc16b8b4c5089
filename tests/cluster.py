"""A real deployment on loopback, from the entry scripts that the containers run."""

import os
import shutil
import subprocess
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from fedgat_app.data.spec import find_sites
from fedgat_app.deployment.launcher import switches
from fedgat_app.engines.flower.environment import free_port
from fedgat_app.site.sketch_key import simulated_sketch_key

ROOT = Path(__file__).resolve().parents[1]
PATIENCE = 240  # seconds, for anything at all


def needs(program):
    """Skips where a program is missing, except in CI, which installs it."""
    missing = not (shutil.which(program) or shutil.which(program, path="/usr/sbin"))
    return pytest.mark.skipif(missing and "CI" not in os.environ, reason=f"needs {program}")


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} seconds"
        time.sleep(0.05)
    return found


class Cluster:
    """A coordinator and a bank for each site folder. `janitor` ends them all afterwards.

    Banks dial `port`. With `listen`, the proxy is on that port, and the caller joins the two.
    """

    def __init__(self, janitor, sites, *, port=None, listen=None):
        self.janitor, self.folder = janitor, janitor.folder()
        self.sites = find_sites(sites)
        self.address = f"127.0.0.1:{port or free_port()}"
        self.listen = f"127.0.0.1:{listen}" if listen else self.address
        self.processes = {}
        (self.folder / "post").mkdir()
        path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        self.environment = os.environ | switches() | {"PATH": path, "OMP_NUM_THREADS": "1"}
        for party in ("coordinator", *self.sites):
            self.start(party)
        self.await_line("coordinator", "Listening on")
        for name in self.sites:  # the keys of a simulation with seed 0, so that results compare
            (self.home(name) / "sketch.key").write_bytes(simulated_sketch_key(0, name))

    def home(self, party):
        return self.folder / party

    def start(self, party):
        variables = {"FEDGAT_HOME": self.home(party), "FEDGAT_POST": self.folder / "post"}
        if party == "coordinator":
            script = ROOT / "server" / "entry.sh"
            variables |= {"FEDGAT_ADDRESS": self.address, "FEDGAT_LISTEN": self.listen}
            variables |= {"FEDGAT_BANKS": len(self.sites)}
        else:
            script = ROOT / "clients" / "entry.sh"
            variables |= {"FEDGAT_SITE": self.sites[party], "FEDGAT_THREADS": 1}
        self.spawn(party, script, **variables)

    def spawn(self, label, *command, **variables):
        log = self.folder / f"{label}.log"
        log.unlink(missing_ok=True)
        self.processes[label] = self.janitor.start(
            list(map(str, command)),
            environment=self.environment | {key: str(value) for key, value in variables.items()},
            cwd=self.folder,
            log=log,
        )
        return self.processes[label]

    def output(self, label):
        return (self.folder / f"{label}.log").read_text()

    def await_line(self, label, text):
        def seen():
            running = self.processes[label].poll() is None
            output = self.output(label)
            assert text in output or running, output
            return text in output

        wait_until(seen)

    def begin(self, action, *arguments, settings=None):
        """Start `fedgat coordinator ACTION`, under the label "command"."""
        pairs = [f"--set={key}={value}" for key, value in (settings or {}).items()]
        home = self.home("coordinator")
        self.spawn("command", "fedgat", "coordinator", action, home, *arguments, *pairs)

    def end(self, label="command", *, fails=False):
        with suppress(subprocess.TimeoutExpired):
            self.processes[label].wait(PATIENCE)
        code = self.processes[label].poll()
        assert code is not None and bool(code) == fails, self.output(label)
        return self.output(label)

    def command(self, action, *arguments, settings=None, fails=False):
        self.begin(action, *arguments, settings=settings)
        return self.end(fails=fails)

    def family(self, party):
        service = psutil.Process(self.processes[party].pid)
        return [service, *service.children(recursive=True)]

    def kill(self, party):
        """kill -9 of the service and all that it started, except the janitor of its folders."""
        for process in self.family(party):
            with suppress(psutil.NoSuchProcess):
                if not any(word.endswith("janitor.py") for word in process.cmdline()):
                    process.kill()
        self.processes[party].wait()
