"""The coordinator's line to the sites, over any Flower Grid: ask, relay their mail, add up."""

import textwrap
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedgat_app.errors import FedGATError, SiteFailed
from fedgat_app.protocol import carrier, masking, sums, wire
from fedgat_app.protocol.envelope import SITE_ERROR, Job, Reply, Request
from fedgat_app.protocol.requests import Greet, Join, Reveal
from fedgat_app.protocol.sums import Sum
from fedgat_app.protocol.validation import Malformed, checked

ROLL_CALL_SECONDS = 300


class SitesLost(FedGATError):
    def __init__(self, sites: list[str], reason: str) -> None:
        super().__init__(f"No reply from {', '.join(sites)}: {reason.rstrip('.')}.")
        self.sites = sites


@dataclass(frozen=True)
class Answers:
    """What the sites gave for one job."""

    sum: Sum  # over all of them, by the part's name
    clear: dict[str, Any]  # by site
    each: dict[str, Sum]  # by site; empty where sums are masked


@dataclass
class Traffic:
    """Bytes in both directions; and by site, the mail that it sent and how long it then waited."""

    bytes: int = 0
    exchange: dict[str, dict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: {"bytes": 0, "seconds": 0.0})
    )


class Roster:
    """`sites` is the group that is being asked: everyone, less those that have dropped out."""

    def __init__(self, grid: Grid, roll_call: RecordDict | None = None) -> None:
        self.grid = grid
        self.node_of = self._call_roll(roll_call or RecordDict())
        self.sites = sorted(self.node_of)
        self.sums = True  # whether the group has agreed to sums
        self.timeout = 3600.0  # seconds for one reply
        self.reveals = 0  # how many have been asked for. No sum may be tried again after one
        self._failure: FedGATError | None = None  # met in a reveal, and raised at the next job
        self._traffic = Traffic()
        self._trip = 0
        self._serial = 0  # the trip that began the job in hand
        self._kind: type[Job] = Job  # of that job
        self._asked: set[str] = set()
        self._sent_at = 0.0

    def form_group(self, sites: list[str], *, masked: bool, sums: bool = True) -> None:
        """Have these sites agree fresh keys, and so fresh masks."""
        self.sites, self.sums = sorted(sites), sums
        self.ask(Join(self.ask(Greet()).clear, masked, sums))

    def connected(self) -> list[str]:
        nodes = set(self.grid.get_node_ids())
        return sorted(site for site, node in self.node_of.items() if node in nodes)

    def ask(self, job: Job | Mapping[str, Job]) -> Answers:
        """One job for all sites, or one for each."""
        return self.collect(self.send(self.messages(job)))

    def messages(self, job: Job | Mapping[str, Job]) -> list[Message]:
        """The first half of `ask`, as Flower's strategies take it. The jobs must be of one kind."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        self._trip = self._serial = self._trip + 1
        jobs = job if isinstance(job, Mapping) else dict.fromkeys(self.sites, job)
        self._kind = type(next(iter(jobs.values())))
        return self._address({site: Request(self._trip, job) for site, job in jobs.items()})

    def send(self, messages: Iterable[Message]) -> Iterable[Message]:
        return self.grid.send_and_receive(messages, timeout=self.timeout)

    def collect(self, messages: Iterable[Message]) -> Answers:
        """From the first replies to a job, relay mail until every site has finished."""
        replies = self._open(messages)
        finished: dict[str, Reply] = {}
        while waiting := [site for site, reply in replies.items() if reply.waiting]:
            finished |= {site: reply for site, reply in replies.items() if not reply.waiting}
            self._trip += 1
            senders = {site: replies[site] for site in waiting}
            requests = {s: Request(self._trip, mail=_mail_for(s, senders)) for s in waiting}
            replies = self._open(self.send(self._address(requests)))
        finished = dict(sorted((finished | replies).items()))

        declared = self._kind.SUMS
        uploads = {site: reply.sum for site, reply in finished.items()}
        total, clear = sums.add(uploads), {site: reply.clear for site, reply in finished.items()}
        if not any(reply.masked for reply in finished.values()):
            each = {site: sums.decode(upload, declared, 1) for site, upload in uploads.items()}
            return Answers(sums.decode(total, declared, len(uploads)), clear, each)
        total = masking.unmask(total, self._reveal(finished))
        return Answers(sums.decode(total, declared, len(uploads)), clear, {})

    def take_traffic(self) -> dict[str, Any]:
        """What has crossed since this was last called."""
        traffic, self._traffic = self._traffic, Traffic()
        return {"bytes": traffic.bytes, "exchange": dict(sorted(traffic.exchange.items()))}

    def _reveal(self, uploads: dict[str, Reply]) -> Iterable[bytes]:
        """Every upload is in, so any one site can give all the seeds.

        This never raises SitesLost: the same sum over fewer sites, taken from this one, would
        leave the others' share. A site's failure waits, so that the sum is used and saved first.
        """
        jobs = {site: Reveal(self._serial, _mail_for(site, uploads)) for site in uploads}
        self.reveals += 1
        replies, reason = self._receive(self.send(self.messages(jobs)))
        failure = _first_failure(replies)
        answers = [reply.clear for reply in replies.values() if not reply.error]
        if not answers:
            raise failure or FedGATError(f"No site revealed the masks of a sum: {reason}.")
        seeds = answers[0]
        if any(answer != seeds for answer in answers) or set(seeds) != set(uploads):
            raise FedGATError("The masks that the sites revealed do not belong to one sum.")
        self._failure = failure
        return seeds.values()

    def _address(self, requests: dict[str, Request]) -> list[Message]:
        by_node: dict[int, dict[str, bytes]] = defaultdict(dict)
        for site, request in requests.items():
            by_node[self.node_of[site]][site] = data = wire.pack(request)
            self._traffic.bytes += len(data)
        self._asked, self._sent_at = set(requests), time.perf_counter()
        return [
            Message(carrier.wrap(by_site), node, carrier.MESSAGE_TYPE, ttl=self.timeout + 60)
            for node, by_site in by_node.items()
        ]

    def _open(self, messages: Iterable[Message]) -> dict[str, Reply]:
        """A good reply from every site that was asked, or an error."""
        replies, reason = self._receive(messages)
        if failure := _first_failure(replies):
            raise failure
        if silent := sorted(self._asked - set(replies)):
            raise SitesLost(silent, reason)
        return replies

    def _receive(self, messages: Iterable[Message]) -> tuple[dict[str, Reply], str]:
        """The replies to the last request, and why any are missing."""
        replies: dict[str, Reply] = {}
        reason = f"none came in {self.timeout:g} seconds"
        for message in messages:
            if message.has_error():
                reason = _last_line(message.error.reason or "") or "the node failed"
                continue
            for site, data in carrier.unwrap(message.content).items():
                # A node speaks only for its own sites, and a late reply answers nothing.
                if site in self._asked and self.node_of[site] == message.metadata.src_node_id:
                    self._traffic.bytes += len(data)
                    reply = _read_reply(site, data)
                    # A site that could not read the request does not know its trip.
                    if reply.trip == self._trip or (reply.error and not reply.trip):
                        replies[site] = _as_declared(site, reply, self._kind)
        elapsed = time.perf_counter() - self._sent_at
        for site, reply in replies.items():
            if reply.waiting:
                self._traffic.exchange[site]["bytes"] += sum(map(len, reply.to.values()))
                self._traffic.exchange[site]["seconds"] += max(elapsed - reply.seconds, 0)
        return dict(sorted(replies.items())), reason.rstrip(".")

    def _call_roll(self, content: RecordDict) -> dict[str, int]:
        """Nodes join one by one, so ask each as it appears until all the sites have a host."""
        node_of: dict[str, int] = {}
        asked: set[int] = set()
        expected, deadline = 1, time.monotonic() + ROLL_CALL_SECONDS
        while len(node_of) < expected:
            if time.monotonic() > deadline:
                raise FedGATError(f"Only {len(node_of)} of {expected} sites joined in time.")
            new = set(self.grid.get_node_ids()) - asked
            asked |= new
            calls = [Message(content, node, carrier.ROLL_CALL) for node in new]
            for message in self.grid.send_and_receive(calls, timeout=ROLL_CALL_SECONDS):
                if message.has_error():
                    raise FedGATError(f"A node failed: {message.error.reason}")
                hosted, expected = carrier.read_roll(message.content)
                node_of |= dict.fromkeys(hosted, message.metadata.src_node_id)
            if not calls:
                time.sleep(0.05)
        if len(node_of) > sums.MOST_SITES:
            raise FedGATError(f"A federation can have {sums.MOST_SITES} sites, not {len(node_of)}.")
        return node_of


def _mail_for(site: str, replies: dict[str, Reply]) -> dict[str, bytes]:
    return {sender: reply.to[site] for sender, reply in replies.items() if site in reply.to}


def checked_reply(site: str, data: bytes) -> Reply:
    """For the reply to an invitation. Raises what the site reports."""
    reply = _read_reply(site, data)
    if failure := _first_failure({site: reply}):
        raise failure
    return reply


def _first_failure(replies: dict[str, Reply]) -> FedGATError | None:
    for site, reply in replies.items():
        if reply.error == SITE_ERROR:
            return SiteFailed(site)
        if reply.error:
            return FedGATError(f"Site {site} refused: {reply.error}")
    return None


def _last_line(text: str) -> str:
    lines = text.strip().splitlines()
    return textwrap.shorten(lines[-1], 300) if lines else ""  # Ray can write pages on one line


def _read_reply(site: str, data: bytes) -> Reply:
    try:
        return wire.read(Reply, data)
    except Malformed as error:
        raise FedGATError(f"Site {site} sent a reply that this release cannot read.") from error


def _as_declared(site: str, reply: Reply, kind: type[Job]) -> Reply:
    """The reply, if it holds only what this kind of job declares."""
    if reply.error or reply.waiting:  # then nothing else of it is read
        return reply
    try:
        checked(kind.CLEAR, reply.clear)
        if not reply.sum.keys() <= {part.name for part in kind.SUMS}:
            raise Malformed("an unknown sum")
    except Malformed as error:
        raise FedGATError(f"Site {site} sent a reply that does not fit {kind.__name__}.") from error
    return reply
