"""`fedgat bank start`: keeps the bank's SuperNode connected to the coordinator."""

import ssl
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import tomli_w

from fedgat_app.deployment import NODE_CONFIG_KEY
from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.enrolment import FEDERATION_FILE, Federation
from fedgat_app.deployment.identity.homes import CA_FILE, Bank
from fedgat_app.deployment.launcher import FLOWER_LOG, Launcher, hold_service_lock
from fedgat_app.engines.flower.environment import free_port
from fedgat_app.errors import FedGATError
from fedgat_app.progress import Say
from fedgat_app.storage.file_names import check_file_names
from fedgat_app.storage.janitor import Janitor, remove

RESTART_SECONDS = 3
SIGN_OFF_SECONDS = 10
# What goes from a bank's scratch folder when its node ends. A run's own folder stays, empty, to
# show that the run has begun here. So does "returning", without which a bank that comes back to
# a run with a quorum would stop that run.
WORKING_COPIES = ("*/training", "*/scoring", "*/model")
KEY_REFUSED_IN_LOG = b"Failed to initialize the connection to the SuperLink.\n[code: "
KEY_REFUSED_MESSAGE = (
    "The coordinator refused this node's key. Either it is not enrolled, or a node with it was "
    "online less than a minute ago. Trying again."
)


def run_bank(home: Bank, say: Say) -> None:
    """Run the bank's SuperNode, and start it again each time that it exits.

    It exits whenever the coordinator does not know it.
    """
    if not (home.folder / FEDERATION_FILE).exists():
        raise FedGATError("This bank has joined no federation. See `fedgat bank join`.")
    check_file_names([home.card.name])
    with hold_service_lock(home):
        for copies in WORKING_COPIES:  # what a power cut left
            remove(home.folder / "scratch", home.folder / "run.lock", only=copies)
        say(f"{home.card.name} runs only build {builds.installed_id()}.")
        log = home.logs / FLOWER_LOG
        while True:
            _await_coordinator(home.federation, say)
            log_start = log.stat().st_size if log.exists() else 0
            _run_supernode(home, say)
            if _key_was_refused(log, log_start):
                say(KEY_REFUSED_MESSAGE)
            else:
                say(f"The node stopped, and starts again. See {log}")
            time.sleep(RESTART_SECONDS)


def _await_coordinator(federation: Federation, say: Say) -> None:
    """Wait until the coordinator answers. Raises FedGATError if its certificate is wrong."""
    has_said_waiting = False
    while True:
        try:
            httpx.head(f"https://{federation.address}/", verify=federation.tls())
            return
        except httpx.TransportError as error:
            if _caused_by(error, ssl.SSLCertVerificationError):
                raise FedGATError(
                    f"The certificate at {federation.address} is not the one that this "
                    f"federation's CA issued for it: {error}"
                ) from None
            if not has_said_waiting:
                say(f"Waiting for the coordinator at {federation.address}: {error}")
                has_said_waiting = True
        time.sleep(1)


def _run_supernode(home: Bank, say: Say) -> None:
    """Run the SuperNode once, until it exits."""
    federation = home.federation
    with Janitor() as janitor:
        for copies in WORKING_COPIES:
            janitor.remove_at_end(
                home.folder / "scratch", lock=home.folder / "run.lock", only=copies
            )
        private = janitor.folder()
        (private / CA_FILE).write_text(federation.ca)
        node_config = tomli_w.dumps({NODE_CONFIG_KEY: str(home.folder)})
        (private / "node.toml").write_text(node_config, encoding="utf-8")
        say(f"Connecting to {federation.address}.")
        program = [sys.executable, "-P", "-m", "fedgat_app.deployment.bank.supernode"]
        options = [
            f"--superlink={federation.address}",
            f"--root-certificates={private / CA_FILE}",
            f"--auth-supernode-private-key={home.key('node')}",
            "--host=127.0.0.1",
            f"--port={free_port()}",
            f"--node-config={private / 'node.toml'}",
        ]
        node = Launcher(janitor, home).start(program + options)
        try:
            node.wait()
        finally:  # a node that does not sign off is refused for a minute
            node.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.wait(SIGN_OFF_SECONDS)


def _key_was_refused(log: Path, start: int) -> bool:
    """Whether Flower's log says so, from the byte `start` on."""
    with log.open("rb") as file:
        file.seek(start)
        return KEY_REFUSED_IN_LOG in file.read()


def _caused_by(error: BaseException | None, kind: type[BaseException]) -> bool:
    while error is not None:
        if isinstance(error, kind):
            return True
        error = error.__cause__ or error.__context__
    return False
