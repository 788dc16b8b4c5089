"""Flower's part in a deployed run: one long message to each bank, which carries its token."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.link.live_grid import LiveGrid
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import checked_reply
from fedgat_app.progress import Say
from fedgat_app.protocol import carrier
from fedgat_app.protocol.invitation import Invitation, RunTask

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
    say: Say,
) -> Iterator[LiveGrid]:
    """A grid with all these banks on it. One that drops is invited again until the block ends."""
    with LiveGrid(sites, socket) as grid:
        inviter = _Inviter(flower, grid, task)
        say(f"Inviting {', '.join(sites)}.")
        inviter.await_banks(sites, wait)

        block_ended = threading.Event()

        def keep_inviting() -> None:
            while not block_ended.wait(POLL_SECONDS):
                inviter.poll()

        threading.Thread(target=keep_inviting, daemon=True).start()
        try:
            yield grid
        finally:
            block_ended.set()


class _Invited(NamedTuple):
    """Whom an invitation went to.

    It holds the node's start, because a node that restarts forgets its invitation, and Flower may
    never report that.
    """

    site: str
    node_started: str


class _Inviter:
    """Sends invitations through Flower, to banks that are not on the live link."""

    def __init__(self, flower: Grid, grid: LiveGrid, task: RunTask) -> None:
        self.flower = flower
        self.grid = grid
        self.task = task
        self.tokens = grid.tokens
        self.unanswered: dict[str, _Invited] = {}  # by message id

    def await_banks(self, sites: list[str], seconds: float) -> None:
        """Invite until all have joined. Raises FedGATError if one refuses, or time runs out."""
        deadline = time.monotonic() + seconds
        while missing := sorted(set(sites) - self.grid.connected()):
            if time.monotonic() > deadline:
                raise FedGATError(
                    f"{', '.join(missing)} did not join in {seconds:g} seconds. See `fedgat "
                    "coordinator status`, or name the banks that take part with --bank."
                )
            refusals = self.poll()
            if refusals:
                raise refusals[0]
            time.sleep(POLL_SECONDS / 4)

    def poll(self) -> list[FedGATError]:
        """Return the refusals that have come. If there are none, invite the missing banks."""
        if refusals := self._collect_refusals():
            return refusals
        return self._invite_missing()

    def _collect_refusals(self) -> list[FedGATError]:
        if not self.unanswered:
            return []
        refusals = []
        for reply in self.flower.pull_messages(list(self.unanswered)):
            invited = self.unanswered.pop(reply.metadata.reply_to_message_id)
            try:
                _raise_if_refused(invited.site, reply)
            except FedGATError as refusal:
                refusals.append(refusal)
        return refusals

    def _invite_missing(self) -> list[FedGATError]:
        """Invite each absent bank. Returns an error for each node that shares its name."""
        # The names are those given when the keys were registered, not what a node says.
        nodes = [node for node in self.flower.get_nodes() if node.name in self.tokens]
        names = [node.name for node in nodes]
        errors = []
        for node in nodes:
            invited = _Invited(node.name, node.last_activated_at)
            if names.count(node.name) > 1:
                errors.append(FedGATError(f"Two nodes are registered as {node.name}."))
            elif node.name not in self.grid.connected() and invited not in self.unanswered.values():
                self._invite(invited, node.node_id)
        return errors

    def _invite(self, invited: _Invited, node_id: int) -> None:
        content = Invitation(self.task, invited.site, self.tokens[invited.site]).content()
        message = Message(content, node_id, MESSAGE_TYPE, ttl=TTL_SECONDS)
        for message_id in self.flower.push_messages([message]):
            if message_id:  # a message that Flower did not accept has none
                self.unanswered[message_id] = invited


def _raise_if_refused(site: str, reply: Message) -> None:
    if not reply.has_error():
        for data in carrier.unwrap(reply.content).values():
            checked_reply(site, data)
    elif reply.error.code == ErrorCode.INVALID_FAB:
        raise FedGATError(
            f"{site} has not approved this build, {builds.installed_id()}. "
            "A bank runs only the release that it had installed when its node started."
        )
    elif reply.error.code != ErrorCode.NODE_UNAVAILABLE:  # a node that is away may come back
        raise FedGATError(f"The node of {site} failed. The cause is in its own flower.log.")
