"""The SuperLink's Control API, as the coordinator's operator uses it. Only loopback reaches it."""

import hashlib
import time
import tomllib
from contextlib import suppress
from tempfile import TemporaryDirectory

import httpx
import tomli_w
from flwr.common.constant import Status
from flwr.proto import control_pb2 as pb
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.constant import NodeStatus
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.primitives.asymmetric import public_key_to_bytes

from fedgat_app.config import Scalar
from fedgat_app.deployment import WATCH_KEY
from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.homes import CA_FILE, Coordinator
from fedgat_app.engines.flower.watch import Watch
from fedgat_app.errors import FedGATError
from fedgat_app.progress import Listener, Say

CONNECTION_FILE = "flower/config.toml"  # Flower's own, so that `flwr` works with this FLWR_HOME
POLL_SECONDS = 0.25


def write_connection(home: Coordinator, address: str) -> None:
    """Record where the SuperLink listens, for `Control` and for `flwr`."""
    own = {"address": address, "root-certificates": str(home.folder / CA_FILE)}
    text = tomli_w.dumps({"superlink": {"default": "own", "own": own}})
    (home.folder / CONNECTION_FILE).parent.mkdir(exist_ok=True)
    (home.folder / CONNECTION_FILE).write_text(text, encoding="utf-8")


class Control:
    """A client of this home's SuperLink. Making one raises FedGATError unless that answers."""

    def __init__(self, home: Coordinator) -> None:
        self.home = home
        try:
            connections = tomllib.loads((home.folder / CONNECTION_FILE).read_text("utf-8"))
            address = connections["superlink"]["own"]["address"]
            ca = home.federation.ca
            self.client = ControlHttpClient.from_server_address(address, False, ca.encode(), [])
            self.nodes()
        except (FileNotFoundError, httpx.TransportError):
            raise FedGATError(
                f"The coordinator is not running. Run: fedgat coordinator start {home.folder}"
            ) from None

    def nodes(self) -> list[NodeInfo]:
        """The registered nodes, online or not."""
        nodes = self.client.ListNodes(pb.ListNodesRequest()).nodes_info
        return [node for node in nodes if node.status != NodeStatus.UNREGISTERED]

    def register_members(self, say: Say) -> None:
        """Make the SuperLink's nodes those of the federation file, each under its bank's name."""
        cards = self.home.federation.banks
        wanted = {(card.name, public_key_to_bytes(card.node_key)) for card in cards}
        known = {(node.name, node.public_key): node.node_id for node in self.nodes()}
        for gone in known.keys() - wanted:
            self.client.UnregisterNode(pb.UnregisterNodeRequest(node_id=known[gone]))
        for name, key in wanted - known.keys():
            try:
                self.client.RegisterNode(pb.RegisterNodeRequest(public_key=key, name=name))
            except httpx.HTTPStatusError:  # the SuperLink remembers a key that it has dropped
                say(f"{name} was removed earlier. To take its key back, restart the coordinator.")

    def run(self, files: builds.Files, run_config: dict[str, Scalar], say: Say) -> None:
        """Submit the app and follow it to its end. Interrupting this stops the run."""
        with TemporaryDirectory(prefix="watch-", dir=self.home.logs) as folder:
            content = builds.bundle(files, run_config | {WATCH_KEY: folder})
            fab = Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
            watch = Watch(folder)
            run_id = self.client.StartRun(pb.StartRunRequest(fab=fab)).run_id
            try:
                self._follow(run_id, watch, say)
            except httpx.TransportError:
                raise FedGATError("The coordinator stopped during the run.") from None
            finally:
                if not watch.ended:
                    with suppress(httpx.HTTPError):
                        self.client.StopRun(pb.StopRunRequest(run_id=run_id))

    def _follow(self, run_id: int, watch: Watch, say: Say) -> None:
        while True:
            # Asked first, so that an app that has just ended is heard before Flower's verdict.
            status = self.client.ListRuns(pb.ListRunsRequest(run_id=run_id)).run_dict[run_id].status
            watch.relay(Listener(say))
            if watch.ended:
                watch.raise_if_failed()
                return
            if status.status == Status.FINISHED:
                cause = (status.details or status.sub_status).rstrip(".")
                raise FedGATError(f"Flower ended the run: {cause}.")
            time.sleep(POLL_SECONDS)
