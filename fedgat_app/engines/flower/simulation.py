"""Run the app through `flwr run` on Ray, in private: see docs/flower.md."""

import os
import re
import shutil
import site
import subprocess
import sysconfig
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import joblib
import psutil
import tomli_w

from fedgat_app import __version__
from fedgat_app.engines.flower.watch import Watch
from fedgat_app.errors import FedGATError
from fedgat_app.plugins import FOLDER_VARIABLE, user_folder
from fedgat_app.storage.janitor import Janitor, free_port

RunConfig = Mapping[str, str | int | float | bool]

PACKAGE = Path(__file__).resolve().parents[2]

# flower-env.sh sets the same ones, and docs/flower.md says what each is for.
SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_ADDRESS": "local",
    "TPU_VISIBLE_CHIPS": "",
}

POLL_SECONDS = 0.05
LOG_LAG_SECONDS = 1.5  # Flower uploads a run's log every 0.2 s and streams it every 0.5 s
LONGEST_RAY_FOLDER = 35  # Ray adds 68 bytes, and a Unix socket's path holds 103 on macOS
CHATTER = re.compile(r"\s|(\S+ )?INFO |Traceback |For more information|The above |During handling")


def simulate(
    run_config: RunConfig,
    *,
    nodes: int,
    workers: int,
    on_line: Callable[[str], None],
    package: Path = PACKAGE,
) -> None:
    """Run `package`'s ServerApp and ClientApp on `nodes` SuperNodes and `workers` Ray actors.

    `on_line` gets each line that the ServerApp prints. The app runs in a temporary folder, so
    paths in `run_config` must be absolute. Raises FedGATError if the run fails.
    """
    with Janitor() as janitor:
        home = janitor.folder()
        is_short = len(bytes(home)) <= LONGEST_RAY_FOLDER
        environment = _environment(home, home if is_short else janitor.folder("/tmp"), workers)
        log = home / "flower.log"

        def start(*command: str) -> subprocess.Popen[bytes]:
            # Ray's workers import from the working directory first, so it holds no package.
            return janitor.start(command, environment=environment, cwd=home, log=log)

        port = free_port()
        address = f"127.0.0.1:{port}"
        superlink = start(
            *["flower-superlink", "--insecure", "--simulation", "--isolation=process"],
            *["--host=127.0.0.1", f"--port={port}"],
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

        simulation = _Simulation(superexec)
        while all(p.poll() is None for p in (superlink, superexec, run)) and not simulation.died():
            ended = watch.ended()
            for line in watch.new_lines():
                on_line(line)
            if ended:
                break  # Flower's own shutdown would take seconds, and has nothing to save
            time.sleep(POLL_SECONDS)

        for line in watch.new_lines():
            on_line(line)
        if not watch.ended():
            with suppress(subprocess.TimeoutExpired):
                run.wait(LOG_LAG_SECONDS)
            raise _stopped_early(log)
        watch.raise_if_failed()


def _environment(home: Path, ray_folder: Path, workers: int) -> dict[str, str]:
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
        for name, value in os.environ.items()
        if not name.startswith("FLWR_") and not name.lower().endswith("_proxy")
    }
    private = {
        "HOME": str(home),
        "FLWR_HOME": str(home),
        "TMPDIR": str(home),
        "RAY_TMPDIR": str(ray_folder),
        # Flower starts its own commands by name.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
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
        f"app = Watch({str(watch_folder)!a}).wrap(server_app.app)\n"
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
    """Ask the process and not the port, which someone else may have taken meanwhile."""
    while superlink.poll() is None:
        with suppress(psutil.NoSuchProcess):
            connections = psutil.Process(superlink.pid).net_connections("tcp")
            if any(connection.status == psutil.CONN_LISTEN for connection in connections):
                return
        time.sleep(POLL_SECONDS)
    raise _stopped_early(log)


class _Simulation:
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
    """The log from its first error on, less the chatter and the frames of tracebacks."""
    lines = re.sub(r"\x1b\[[\d;]*m", "", log.read_text(errors="replace")).splitlines()
    useful = [line for line in lines if line and not CHATTER.match(line)]
    errors = list(dropwhile(lambda line: "error" not in line.lower(), useful))
    cause = "\n".join(errors[:8]) or "One of its processes was killed, perhaps for lack of memory."
    return FedGATError(f"Flower's simulation stopped early:\n{cause}")
