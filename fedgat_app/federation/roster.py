"""The coordinator's line to the sites, over any Flower Grid: ask, relay their mail, add up."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from numpy.typing import NDArray

from fedgat_app.errors import FedGATError
from fedgat_app.protocol import carrier, sums
from fedgat_app.protocol.messages import Job, Reply, Request
from fedgat_app.protocol.wire import pack, unpack

ROLL_CALL_SECONDS = 300
MESSAGE_SECONDS = 7 * 86400.0  # Flower would drop a request after 12 hours


@dataclass(frozen=True)
class Answers:
    sum: dict[str, NDArray[Any]]
    clear: dict[str, Any]  # by site


@dataclass
class Traffic:
    """Bytes in both directions; and by site, the mail that it sent and how long it then waited."""

    bytes: int = 0
    exchange: dict[str, dict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: {"bytes": 0, "seconds": 0.0})
    )


class Roster:
    def __init__(self, grid: Grid, roll_call: RecordDict | None = None) -> None:
        self.grid = grid
        self.node_of = self._call_roll(roll_call or RecordDict())
        self.sites = sorted(self.node_of)
        self._traffic = Traffic()
        self._serial = 0
        self._sent_at = 0.0

    def ask(self, job: Job | Mapping[str, Job]) -> Answers:
        """One job for all sites, or one for each."""
        return self.collect(self.grid.send_and_receive(self.messages(job)))

    def messages(self, job: Job | Mapping[str, Job]) -> list[Message]:
        self._serial += 1
        jobs = job if isinstance(job, Mapping) else dict.fromkeys(self.sites, job)
        return self._address({site: Request(self._serial, job) for site, job in jobs.items()})

    def collect(self, messages: Iterable[Message]) -> Answers:
        """From the first replies to a job, relay mail until every site has finished."""
        finished: dict[str, Reply] = {}
        while True:
            replies = self._open(messages)
            waiting = [site for site, reply in replies.items() if reply.waiting]
            finished |= {site: reply for site, reply in replies.items() if not reply.waiting}
            if not waiting:
                break
            requests = {
                site: Request(
                    self._serial, mail={s: r.to[site] for s, r in replies.items() if site in r.to}
                )
                for site in waiting
            }
            messages = self.grid.send_and_receive(self._address(requests))
        total = sums.add(reply.sum for reply in finished.values())
        return Answers(sums.decode(total), {s: finished[s].clear for s in sorted(finished)})

    def take_traffic(self) -> dict[str, Any]:
        """What has crossed since this was last called."""
        traffic, self._traffic = self._traffic, Traffic()
        return {"bytes": traffic.bytes, "exchange": dict(sorted(traffic.exchange.items()))}

    def _address(self, requests: dict[str, Request]) -> list[Message]:
        by_node: dict[int, dict[str, bytes]] = defaultdict(dict)
        for site, request in requests.items():
            by_node[self.node_of[site]][site] = data = pack(request)
            self._traffic.bytes += len(data)
        self._asked, self._sent_at = set(requests), time.perf_counter()
        return [
            Message(carrier.wrap(by_site), node, carrier.MESSAGE_TYPE, ttl=MESSAGE_SECONDS)
            for node, by_site in by_node.items()
        ]

    def _open(self, messages: Iterable[Message]) -> dict[str, Reply]:
        packed: dict[str, bytes] = {}
        for message in messages:
            packed |= carrier.unwrap(_content(message))
        if silent := sorted(self._asked - set(packed)):
            raise FedGATError(f"No reply from {', '.join(silent)}.")
        elapsed = time.perf_counter() - self._sent_at
        replies: dict[str, Reply] = {site: unpack(packed[site]) for site in sorted(packed)}
        for site, reply in replies.items():
            if reply.error:
                raise FedGATError(f"Site {site}: {reply.error}")
            self._traffic.bytes += len(packed[site])
            if reply.waiting:
                self._traffic.exchange[site]["bytes"] += sum(map(len, reply.to.values()))
                self._traffic.exchange[site]["seconds"] += max(elapsed - reply.seconds, 0)
        return replies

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
            for message in self.grid.send_and_receive(calls) if calls else ():
                hosted, expected = carrier.read_roll(_content(message))
                node_of |= dict.fromkeys(hosted, message.metadata.src_node_id)
            if not calls:
                time.sleep(0.05)
        if len(node_of) > sums.MOST_SITES:
            raise FedGATError(f"A federation can have {sums.MOST_SITES} sites, not {len(node_of)}.")
        return node_of


def _content(message: Message) -> RecordDict:
    if message.has_error():
        raise FedGATError(f"A node failed: {message.error.reason}")
    return message.content
