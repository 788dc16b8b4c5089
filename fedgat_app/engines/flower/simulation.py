"""Launch the app with `flwr run` on Ray, under a private SuperLink. See docs/flower.md."""

import re
import shutil
import site
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import joblib
import psutil
import tomli_w

from fedgat_app import __version__
from fedgat_app.engines.flower.environment import (
    SWITCHES,
    free_port,
    inherited_variables,
    search_path,
)
from fedgat_app.engines.flower.watch import Watch
from fedgat_app.errors import FedGATError
from fedgat_app.plugins import FOLDER_VARIABLE, user_folder
from fedgat_app.progress import Listener
from fedgat_app.storage.janitor import Janitor

RunConfig = Mapping[str, str | int | float | bool]

PACKAGE = Path(__file__).resolve().parents[2]

POLL_SECONDS = 0.05
LOG_LAG_SECONDS = 1.5  # Flower uploads a run's log every 0.2 s and streams it every 0.5 s
LONGEST_RAY_FOLDER = 35  # Ray adds 68 bytes, and a Unix socket's path holds 103 on macOS
# Lines of Flower's log that say nothing about the cause of a failure.
CHATTER = re.compile(r"\s|(\S+ )?INFO |Traceback |For more information|The above |During handling")
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def simulate(
    run_config: RunConfig,
    *,
    nodes: int,
    workers: int,
    listener: Listener,
    package: Path = PACKAGE,
) -> None:
    """Run a Flower app to its end. Raises FedGATError if it fails.

    Args:
        run_config: The app's settings. It runs in a temporary folder, so paths must be absolute.
        nodes: How many SuperNodes to simulate.
        workers: How many Ray actors serve them.
        listener: Gets each line that the ServerApp prints, and each finished round.
        package: The app's code, with `server_app.run_simulation` and `client_app.app`.
    """
    with Janitor() as janitor:
        home = janitor.folder()
        ray_folder = home if len(bytes(home)) <= LONGEST_RAY_FOLDER else janitor.folder("/tmp")
        environment = _environment(home, ray_folder, workers)
        log = home / "flower.log"

        def start(*command: str) -> subprocess.Popen[bytes]:
            # Ray's workers import from the working directory first, so it holds no package.
            return janitor.start(command, environment=environment, cwd=home, log=log)

        port = free_port()
        address = f"127.0.0.1:{port}"
        superlink = start(
            "flower-superlink",
            "--insecure",
            "--simulation",
            "--isolation=process",
            "--host=127.0.0.1",
            f"--port={port}",
        )
        watch = Watch(home)
        _write_app(home / "app", package, run_config, watch_folder=home)
        connections = {"default": "own", "own": {"address": address, "insecure": True}}
        (home / "config.toml").write_text(tomli_w.dumps({"superlink": connections}))
        _await_listening(superlink, log)

        superexec = start("flower-superexec", "--insecure", f"--runtime-api-address={address}")
        federation = (
            f"num-supernodes={nodes} init-args-num-cpus={workers} client-resources-num-cpus=1 "
            "init-args-log-to-driver=false"
        )
        run = start("flwr", "run", "app", "--stream", f"--federation-config={federation}")

        _follow(watch, listener, [superlink, superexec, run], _SimulationProcess(superexec))
        if not watch.ended:
            with suppress(subprocess.TimeoutExpired):
                run.wait(LOG_LAG_SECONDS)
            raise _stopped_early(log)
        watch.raise_if_failed()


def _follow(
    watch: Watch,
    listener: Listener,
    processes: list[subprocess.Popen[bytes]],
    simulation: "_SimulationProcess",
) -> None:
    """Relay the app's events until it ends, or one of Flower's processes does.

    It does not wait for Flower's own shutdown, which would take seconds and has nothing to save.
    """
    while True:
        # Asked first, so that all that a process recorded before it stopped is relayed.
        stopped = any(process.poll() is not None for process in processes) or simulation.died()
        watch.relay(listener)
        if stopped or watch.ended:
            return
        time.sleep(POLL_SECONDS)


def _environment(home: Path, ray_folder: Path, workers: int) -> dict[str, str]:
    """The variables of Flower's processes, which keep all that they write in these folders."""
    # Where this file exists, Ray does not ask the clouds' metadata services where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    defaults = {
        "OMP_NUM_THREADS": str(max(1, joblib.cpu_count() // workers)),
        # These two would otherwise move with HOME, hiding `pip --user` packages and font caches.
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
    }
    inherited = {
        name: value
        for name, value in inherited_variables().items()
        if not name.lower().endswith("_proxy")
    }
    private = {
        "HOME": str(home),
        "FLWR_HOME": str(home),
        "TMPDIR": str(home),
        "RAY_TMPDIR": str(ray_folder),
        "PATH": search_path(),
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",
        "PYTHONUNBUFFERED": "1",
        FOLDER_VARIABLE: user_folder(),
    }
    return defaults | inherited | SWITCHES | private


def _write_app(folder: Path, package: Path, run_config: RunConfig, watch_folder: Path) -> None:
    """Write a Flower app: a copy of the package, with `run_config` as its default settings."""
    shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "watched.py").write_text(
        f"from {Watch.__module__} import Watch\n"
        f"from {package.name} import server_app\n"
        f"app = Watch({str(watch_folder)!a}).server_app(server_app.run_simulation)\n"
    )
    project = {"name": "fedgat", "version": __version__, "description": "", "license": ""}
    app = {
        "publisher": "fedgat",
        "components": {"serverapp": "watched:app", "clientapp": f"{package.name}.client_app:app"},
        "config": run_config,
    }
    with (folder / "pyproject.toml").open("wb") as file:
        tomli_w.dump({"project": project, "tool": {"flwr": {"app": app}}}, file)


def _await_listening(superlink: subprocess.Popen[bytes], log: Path) -> None:
    """Wait until the SuperLink listens.

    This asks the process and not the port, which someone else may have taken meanwhile.
    """
    while superlink.poll() is None:
        with suppress(psutil.NoSuchProcess):
            connections = psutil.Process(superlink.pid).net_connections("tcp")
            if any(connection.status == psutil.CONN_LISTEN for connection in connections):
                return
        time.sleep(POLL_SECONDS)
    raise _stopped_early(log)


class _SimulationProcess:
    """The process that a SuperExec starts for a run. Flower takes a minute to notice its death."""

    def __init__(self, superexec: subprocess.Popen[bytes]) -> None:
        self._superexec = psutil.Process(superexec.pid)
        self._process: psutil.Process | None = None

    def died(self) -> bool:
        if self._process is None:
            with suppress(psutil.Error):
                for child in self._superexec.children():  # it also runs `uname` and the like
                    if any(word.endswith("flwr-simulation") for word in child.cmdline()):
                        self._process = child
            return False
        try:
            return self._process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


def _stopped_early(log: Path) -> FedGATError:
    """An error that quotes the log from its first error on, less chatter and tracebacks."""
    lines = COLOUR_CODE.sub("", log.read_text(errors="replace")).splitlines()
    useful = [line for line in lines if line and not CHATTER.match(line)]
    errors = list(dropwhile(lambda line: "error" not in line.lower(), useful))
    cause = "\n".join(errors[:8]) or "One of its processes was killed, perhaps for lack of memory."
    return FedGATError(f"Flower's simulation stopped early:\n{cause}")
