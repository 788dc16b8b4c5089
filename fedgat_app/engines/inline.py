"""A Flower Grid whose one node is this process: a round trip is a function call."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from uuid import uuid4

from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedgat_app.engines.host import Host, causes_shown
from fedgat_app.federation.roster import Roster
from fedgat_app.protocol import carrier
from fedgat_app.site.site import State

NODE = SUPERLINK_NODE_ID + 1


@contextmanager
def inline_federation(
    folders: dict[str, Path], run: Path, *, threads: int = 0, out: Path | None = None
) -> Iterator[tuple[Roster, Host]]:
    """These sites in this process, and the coordinator's line to them."""
    with closing(Host(folders, run, threads=threads, out=out)) as host, causes_shown(out or run):
        yield Roster(InlineGrid(host)), host


class InlineGrid(Grid):
    def __init__(self, host: Host) -> None:
        self.host = host
        self.states: dict[str, State] = {}
        self._replies: dict[str, Message] = {}
        self.set_run(Run.create_empty(run_id=1))

    def set_run(self, run: Run) -> None:
        self._run = run
        # Message() reads these, and outside Flower's runtime nothing else sets them.
        TaskIdentity.task_id, TaskIdentity.run_id = 1, run.run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return [NODE]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        replies = {str(uuid4()): Message(self._answer(m), reply_to=m) for m in messages}
        self._replies |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(message_id) for message_id in message_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _answer(self, message: Message) -> RecordDict:
        if message.metadata.message_type == carrier.ROLL_CALL:
            return carrier.roll(list(self.host.sites), len(self.host.sites))
        results = self.host.handle(carrier.unwrap(message.content), self.states)
        self.states |= {site: state for site, (_, state) in results.items()}
        return carrier.wrap({site: reply for site, (reply, _) in results.items()})
