"""`fedgat coordinator start`: Flower's SuperLink and SuperExec on loopback, behind the proxy."""

import subprocess
import time
from contextlib import suppress

from fedgat_app.deployment import HOME_VARIABLE, SOCKET_VARIABLE
from fedgat_app.deployment.coordinator.control import Control, write_connection
from fedgat_app.deployment.coordinator.proxy import proxy_command
from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.enrolment import FEDERATION_FILE
from fedgat_app.deployment.identity.homes import CA_FILE, Coordinator
from fedgat_app.deployment.launcher import FLOWER_LOG, Launcher, hold_service_lock
from fedgat_app.engines.flower.environment import free_port
from fedgat_app.errors import FedGATError
from fedgat_app.progress import Say
from fedgat_app.storage.janitor import Janitor

PROXY_LOG = "proxy.log"
POLL_SECONDS = 0.25


def run_coordinator(home: Coordinator, say: Say) -> None:
    """Run the coordinator's processes. Raises FedGATError when one of them stops.

    The SuperLink keeps nothing on disk: the federation file and the checkpoints are the state.
    """
    with hold_service_lock(home), Janitor() as janitor:
        private = janitor.folder("/tmp")  # a socket's path must be short
        port = free_port()
        address = f"127.0.0.1:{port}"
        variables = {HOME_VARIABLE: str(home.folder), SOCKET_VARIABLE: str(private / "link")}
        supervisor = _Supervisor(home, Launcher(janitor, home, variables))
        proxy = proxy_command(home, private, address)  # first, since nginx may be missing
        write_connection(home, address)

        supervisor.start("The SuperLink", _superlink_command(home, port))
        control = _await_superlink(home, supervisor)
        control.register_members(say)
        supervisor.start("The SuperExec", _superexec_command(home, address))
        supervisor.start("The proxy", proxy, PROXY_LOG)
        while not (private / "nginx.pid").exists():  # written once it has its port
            supervisor.sleep_and_check()
        say(f"Listening on {home.listen}, with build {builds.installed_id()}.")

        # Follow the federation file, so that adding or removing a bank needs no restart.
        registered = None
        while True:
            current = (home.folder / FEDERATION_FILE).read_bytes()
            if current != registered:
                control.register_members(say)
                registered = current
            supervisor.sleep_and_check()


class _Supervisor:
    """The processes that must all keep running."""

    def __init__(self, home: Coordinator, launcher: Launcher) -> None:
        self._home = home
        self._launcher = launcher
        self._started: list[tuple[str, subprocess.Popen[bytes], str]] = []

    def start(self, name: str, command: list[str], log: str = FLOWER_LOG) -> None:
        self._started.append((name, self._launcher.start(command, log), log))

    def sleep_and_check(self) -> None:
        time.sleep(POLL_SECONDS)
        for name, process, log in self._started:
            if process.poll() is not None:
                raise FedGATError(f"{name} stopped. The cause is in {self._home.logs / log}")


def _await_superlink(home: Coordinator, supervisor: _Supervisor) -> Control:
    while True:
        supervisor.sleep_and_check()
        with suppress(FedGATError):  # it does not answer yet
            return Control(home)


def _superlink_command(home: Coordinator, port: int) -> list[str]:
    return [
        "flower-superlink",
        "--enable-supernode-auth",
        "--isolation=process",
        "--host=127.0.0.1",
        f"--port={port}",
        f"--ssl-ca-certfile={home.folder / CA_FILE}",
        f"--ssl-certfile={home.folder / 'server.pem'}",
        f"--ssl-keyfile={home.folder / 'server.key'}",
    ]


def _superexec_command(home: Coordinator, superlink: str) -> list[str]:
    return [
        "flower-superexec",
        f"--runtime-api-address={superlink}",
        f"--root-certificates={home.folder / CA_FILE}",
    ]
