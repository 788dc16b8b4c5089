"""The long-running processes of each party: `fedgat coordinator start` and `fedgat bank start`."""

import grp
import os
import pwd
import shutil
import ssl
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from string import Template

import httpx
import tomli_w
from filelock import AcquireReturnProxy, FileLock, Timeout

from fedgat_app.deployment import HOME_VARIABLE, NODE_CONFIG_KEY, SOCKET_VARIABLE
from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.enrolment import FEDERATION_FILE, Federation, split_address
from fedgat_app.deployment.identity.homes import CA_FILE, Bank, Coordinator, Home
from fedgat_app.engines.flower.environment import SWITCHES, free_port
from fedgat_app.errors import FedGATError
from fedgat_app.progress import Say
from fedgat_app.storage.janitor import Janitor, remove

FLOWER_LOG, PROXY_LOG = "flower.log", "proxy.log"
POLL_SECONDS, RETRY_SECONDS, GOODBYE_SECONDS = 0.25, 3, 10
# What goes from a bank's scratch folder when its node ends. A run's own folder stays, empty, to
# show that the run has begun here. So does "returning", without which a bank that comes back to
# a run with a quorum would stop that run.
WORKING_COPIES = ("*/training", "*/scoring", "*/model")
ACTIVATION_REFUSED = b"Failed to initialize the connection to the SuperLink.\n[code: "
REFUSED = (
    "The coordinator refused this node's key. Either it is not enrolled, or a node with it was "
    "online less than a minute ago. Trying again."
)


def switches() -> dict[str, str]:
    """Flower contacts no outside host, and loopback traffic avoids an outbound proxy."""
    excepted = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    return SWITCHES | {"no_proxy": f"127.0.0.1,localhost,{excepted}".rstrip(",")}


def run_coordinator(home: Coordinator, say: Say) -> None:
    """Run the SuperLink on loopback and the proxy in front of it, until one of them stops.

    The SuperLink keeps nothing on disk: the federation file and the checkpoints are the state.
    """
    from fedgat_app.deployment.coordinator.control import Control, write_connection

    with _only_service(home), Janitor() as janitor:
        private, address = janitor.folder("/tmp"), f"127.0.0.1:{free_port()}"
        ours = {HOME_VARIABLE: str(home.folder), SOCKET_VARIABLE: str(private / "link")}
        start, ca = _starter(janitor, home, ours), home.folder / CA_FILE
        proxy = proxy_command(home, private, address)
        write_connection(home, address)
        superlink = [
            *["flower-superlink", "--enable-supernode-auth", "--isolation=process"],
            *["--host=127.0.0.1", f"--port={split_address(address)[1]}"],
            f"--ssl-ca-certfile={ca}",
            f"--ssl-certfile={home.folder / 'server.pem'}",
            f"--ssl-keyfile={home.folder / 'server.key'}",
        ]
        running = {"The SuperLink": (start(superlink), FLOWER_LOG)}

        def wait() -> None:
            time.sleep(POLL_SECONDS)
            for name, (process, log) in running.items():
                if process.poll() is not None:
                    raise FedGATError(f"{name} stopped. The cause is in {home.logs / log}")

        control = None
        while control is None:
            wait()
            with suppress(FedGATError):
                control = Control(home)
        control.register_members(say)
        superexec = ["flower-superexec", f"--runtime-api-address={address}"]
        running["The SuperExec"] = start([*superexec, f"--root-certificates={ca}"]), FLOWER_LOG
        running["The proxy"] = start(proxy, log=home.logs / PROXY_LOG), PROXY_LOG
        while not (private / "nginx.pid").exists():  # written once it has its port
            wait()
        say(f"Listening on {home.listen}, with build {builds.build_id(builds.installed_files())}.")

        registered = None
        while True:
            if (text := (home.folder / FEDERATION_FILE).read_bytes()) != registered:
                control.register_members(say)
                registered = text
            wait()


def proxy_command(home: Coordinator, private: Path, superlink: str) -> list[str]:
    """nginx with server/nginx.conf. It finds the live link at the socket `private`/link."""
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if nginx is None:
        raise FedGATError("The coordinator needs nginx. On Debian: apt-get install nginx")
    template = Path(__file__).with_name("nginx.conf")  # in a wheel
    if not template.exists():
        template = builds.PACKAGE.parent / "server" / "nginx.conf"
    split_address(home.listen)
    for name in ("server.pem", "server.key"):
        (private / name).symlink_to(home.folder / name)  # so that no path needs quoting
    values = {"LISTEN": home.listen, "SUPERLINK": superlink, "PRIVATE": private}
    (private / "nginx.conf").write_text(Template(template.read_text()).safe_substitute(values))
    command = [nginx, "-e", "stderr", "-p", str(private), "-c", str(private / "nginx.conf")]
    if os.geteuid() == 0:  # nginx's workers then give up root, and must still reach the socket
        private.chmod(0o711)
        group = grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name  # not the same everywhere
        command += ["-g", f"user nobody {group};"]
    return command


def run_bank(home: Bank, say: Say) -> None:
    """Keep the bank's SuperNode running. It exits whenever the coordinator does not know it."""
    if not (home.folder / FEDERATION_FILE).exists():
        raise FedGATError("This bank has joined no federation. See `fedgat bank join`.")
    with _only_service(home):
        for copies in WORKING_COPIES:  # what a power cut left
            remove(home.folder / "scratch", home.folder / "run.lock", only=copies)
        say(f"{home.card.name} runs only build {builds.build_id(builds.installed_files())}.")
        while True:
            _await_coordinator(home.federation, say)
            log = home.logs / FLOWER_LOG
            before = log.stat().st_size if log.exists() else 0
            _run_supernode(home, say)
            with log.open("rb") as file:
                file.seek(before)
                refused = ACTIVATION_REFUSED in file.read()
            say(REFUSED if refused else f"The node stopped, and starts again. See {log}")
            time.sleep(RETRY_SECONDS)


def _await_coordinator(federation: Federation, say: Say) -> None:
    said = False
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
            if not said:
                say(f"Waiting for the coordinator at {federation.address}: {error}")
            said = True
        time.sleep(1)


def _run_supernode(home: Bank, say: Say) -> None:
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
        node = _starter(janitor, home, {})(
            [
                *[sys.executable, "-P", "-m", "fedgat_app.deployment.bank.supernode"],
                *[f"--superlink={federation.address}", f"--root-certificates={private / CA_FILE}"],
                f"--auth-supernode-private-key={home.key('node')}",
                *["--host=127.0.0.1", f"--port={free_port()}"],
                f"--node-config={private / 'node.toml'}",
            ]
        )
        try:
            node.wait()
        finally:  # a node that does not sign off is refused for a minute
            node.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.wait(GOODBYE_SECONDS)


def _only_service(home: Home) -> AcquireReturnProxy:
    home.logs.mkdir(exist_ok=True)
    try:
        return FileLock(home.folder / "service.lock", timeout=0).acquire()
    except Timeout:
        raise FedGATError(f"The service for {home.folder} is already running.") from None


def _starter(
    janitor: Janitor, home: Home, extra: dict[str, str]
) -> Callable[..., subprocess.Popen[bytes]]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}
    own = {
        "FLWR_HOME": str(janitor.folder()),  # new, for Flower trusts what it unpacked before
        "FLWR_LOG_LEVEL": "WARNING",
        # Flower starts its own commands by name.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
    }
    environment = inherited | switches() | own | extra
    log = home.logs / FLOWER_LOG
    return partial(janitor.start, environment=environment, cwd=home.folder, log=log)


def _caused_by(error: BaseException | None, kind: type[BaseException]) -> bool:
    return error is not None and (
        isinstance(error, kind) or _caused_by(error.__cause__ or error.__context__, kind)
    )
