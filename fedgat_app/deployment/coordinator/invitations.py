"""Flower's part in a deployed run: one long message to each bank, which carries its token."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.link.live_grid import LiveGrid
from fedgat_app.deployment.link.websocket import Invitation, RunTask
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import checked_reply
from fedgat_app.protocol import carrier

MESSAGE_TYPE = "train.live"
TTL_SECONDS = 365 * 86400  # the reply comes only when the run ends
POLL_SECONDS = 1.0


@contextmanager
def invited_banks(
    flower: Grid,
    socket: Path,
    task: RunTask,
    sites: list[str],
    *,
    wait: float,
    say: Callable[[str], None],
) -> Iterator[LiveGrid]:
    """A grid with all these banks on it. One that drops is invited again until the block ends."""
    with LiveGrid(sites, socket) as grid:
        inviter, deadline = _Inviter(flower, grid, task), time.monotonic() + wait
        say(f"Inviting {', '.join(sites)}.")
        while missing := sorted(set(sites) - grid.connected()):
            if time.monotonic() > deadline:
                raise FedGATError(
                    f"{', '.join(missing)} did not join in {wait:g} seconds. See `fedgat "
                    "coordinator status`, or name the banks that take part with --bank."
                )
            for refusal in inviter.poll():
                raise refusal
            time.sleep(POLL_SECONDS / 4)

        over = threading.Event()

        def keep_inviting() -> None:
            while not over.wait(POLL_SECONDS):
                inviter.poll()

        threading.Thread(target=keep_inviting, daemon=True).start()
        try:
            yield grid
        finally:
            over.set()


class _Inviter:
    def __init__(self, flower: Grid, grid: LiveGrid, task: RunTask) -> None:
        self.flower, self.grid, self.task = flower, grid, task
        self.tokens = grid.tokens
        self.unanswered: dict[str, tuple[str, str]] = {}  # message id → site, its node's start

    def poll(self) -> list[FedGATError]:
        """Invite the banks that are missing, and return the refusals that have come."""
        refusals = []
        for reply in self.flower.pull_messages(list(self.unanswered)) if self.unanswered else ():
            site, _ = self.unanswered.pop(reply.metadata.reply_to_message_id)
            try:
                _check(site, reply)
            except FedGATError as refusal:
                refusals.append(refusal)
        if refusals:
            return refusals
        # The names are those given when the keys were registered, not what a node says.
        nodes = [node for node in self.flower.get_nodes() if node.name in self.tokens]
        for node in nodes:
            # A node that restarts forgets its invitation, and Flower may never report that.
            life = (node.name, node.last_activated_at)
            if sum(other.name == node.name for other in nodes) > 1:
                refusals.append(FedGATError(f"Two nodes are registered as {node.name}."))
            elif node.name not in self.grid.connected() and life not in self.unanswered.values():
                self.unanswered |= dict.fromkeys(self._invite(node.name, node.node_id), life)
        return refusals

    def _invite(self, site: str, node: int) -> list[str]:
        content = Invitation(self.task, site, self.tokens[site]).content()
        message = Message(content, node, MESSAGE_TYPE, ttl=TTL_SECONDS)
        return list(filter(None, self.flower.push_messages([message])))


def _check(site: str, reply: Message) -> None:
    if not reply.has_error():
        for data in carrier.unwrap(reply.content).values():
            checked_reply(site, data)
    elif reply.error.code == ErrorCode.INVALID_FAB:
        raise FedGATError(
            f"{site} has not approved this build, {builds.build_id(builds.installed_files())}. "
            "A bank runs only the release that it had installed when its node started."
        )
    elif reply.error.code != ErrorCode.NODE_UNAVAILABLE:  # a node that is away may come back
        raise FedGATError(f"The node of {site} failed. The cause is in its own flower.log.")
