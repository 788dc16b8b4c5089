"""A Flower Grid whose one node is this process: a round trip is a function call."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID

from fedgat_app.engines.direct import DirectGrid, stand_in_for_flower
from fedgat_app.engines.host import Host, causes_shown
from fedgat_app.federation.roster import Roster
from fedgat_app.protocol import carrier
from fedgat_app.site.handler import SiteState

NODE = SUPERLINK_NODE_ID + 1


@contextmanager
def inline_federation(
    folders: dict[str, Path], run: Path, *, threads: int = 0, out: Path | None = None
) -> Iterator[tuple[Roster, Host]]:
    """Host these sites in this process. Yields the coordinator's Roster of them, and their Host."""
    with closing(Host(folders, run, threads=threads, out=out)) as host, causes_shown(out or run):
        yield Roster(InlineGrid(host)), host


class InlineGrid(DirectGrid):
    def __init__(self, host: Host) -> None:
        super().__init__()
        self.host = host
        self.states: dict[str, SiteState] = {}
        stand_in_for_flower()

    def get_node_ids(self) -> Iterable[int]:
        return [NODE]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return [Message(self._answer(message), reply_to=message) for message in messages]

    def _answer(self, message: Message) -> RecordDict:
        if message.metadata.message_type == carrier.ROLL_CALL:
            return carrier.roll(list(self.host.sites), len(self.host.sites))
        results = self.host.handle(carrier.unwrap(message.content), self.states)
        self.states |= {site: state for site, (_, state) in results.items()}
        return carrier.wrap({site: reply for site, (reply, _) in results.items()})
