"""A site is `handle(request, state) → (reply, state)`. Every reply leaves through here."""

import pkgutil
import time
import traceback
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import numpy as np

from fedgat_app import __version__
from fedgat_app.errors import FedGATError, Refusal
from fedgat_app.protocol import requests, wire
from fedgat_app.protocol.envelope import SITE_ERROR, Job, Reply, Request
from fedgat_app.protocol.validation import Malformed
from fedgat_app.site import egress
from fedgat_app.site.context import SiteContext
from fedgat_app.site.gate import Gate, Identity, read_mail
from fedgat_app.site.job import Exchanging, Mail, Outcome, TrainingMemory
from fedgat_app.storage.packing import from_bytes, to_bytes
from fedgat_app.storage.store import Key, Lifetime

# The function in `jobs/` for each request. By name, so that a process imports only what it needs.
JOBS: dict[type[Job], str] = {
    requests.Describe: "describe:describe",
    requests.CountTimes: "cut_times:count_times",
    requests.TryCuts: "cut_times:try_cuts",
    requests.MatchSplits: "cut_times:match_splits",
    requests.Agree: "agree:agree",
    requests.Sketch: "sketch:sketch",
    requests.ListColumns: "fit_encoding:list_columns",
    requests.CountValues: "fit_encoding:count_values",
    requests.CountCategories: "fit_encoding:count_categories",
    requests.SumMoments: "fit_encoding:sum_moments",
    requests.Encode: "fit_encoding:encode",
    requests.Round: "train:run_round",
    requests.Step: "train:run_step",
    requests.Finish: "finish:finish",
    requests.OpenModel: "score:open_model",
    requests.Score: "score:score",
}
ERROR_FILE = "error.log"
NOT_NOW = "it expects no such request now."
_MAIL = Key[dict[str, Any]]("mail", Lifetime.JOB)  # by delivery: each sender's opened bytes

SiteState = dict[str, bytes]  # a `_State`, in the form that Flower can keep between messages


@dataclass
class _State:
    """All that a site remembers. Flower copies it with every message, so mail is only named."""

    gate: dict[str, Any] = field(default_factory=dict)
    memory: bytes = to_bytes({})  # a TrainingMemory, as the last finished job left it
    kind: str = "Request"  # of the latest job, for the record of what leaves
    begun: bytes = b""  # the request that began a job which now waits for mail
    deliveries: list[str] = field(default_factory=list)  # of that job's mail, in the store

    @classmethod
    def unpack(cls, state: SiteState) -> Self:
        return cls(**from_bytes(state["rest"]), memory=state["memory"]) if state else cls()

    def pack(self) -> SiteState:
        """The memory is large and already packed, so it is not copied again."""
        rest = {name: value for name, value in vars(self).items() if name != "memory"}
        return {"memory": self.memory, "rest": to_bytes(rest)}


@dataclass
class _RunningJob:
    """A job in this process's memory. It is only a cache: the state can always replay it."""

    begun: bytes
    trip: int
    job: Job
    memory: TrainingMemory
    steps: Exchanging[Outcome]
    sent: Mail | None = None  # its latest mail, once it has started
    delivered: list[str] = field(default_factory=list)


class Site:
    """Answers the coordinator's requests for one institution.

    Args:
        context: Where its jobs find things.
        logs: A private folder, for the record of what leaves and for the causes of errors.
        identity: Its keys, if it is deployed.
    """

    def __init__(self, context: SiteContext, logs: Path, identity: Identity | None = None) -> None:
        self.context, self.logs, self.identity = context, logs, identity
        context.deployed = identity is not None
        self._running: _RunningJob | None = None

    def handle(self, data: bytes, stored: SiteState) -> tuple[bytes, SiteState]:
        """Answer one request. A failure becomes a reply too, and every reply is put on record."""
        started, state = time.perf_counter(), _State.unpack(stored)
        trip, kind = 0, "Request"

        def packed(reply: Reply) -> tuple[Reply, bytes]:
            reply.trip, reply.seconds = trip, round(time.perf_counter() - started, 3)
            return reply, wire.pack(reply)

        try:
            request = _read_request(data)
            trip, kind = request.trip, type(request.job).__name__ if request.job else state.kind
            self.context.store.catch_up()
            reply, sent = packed(self._reply(request, data, state))
            self.context.store.make_room()
        except Exception as error:
            self.context.store.stop_if_abandoned()  # a log would bring back a folder just removed
            reply, sent = packed(failure_reply(self.logs, error))
        egress.record(self.logs, kind, reply, sent)
        return sent, state.pack()

    def do(self, job: Job, memory: TrainingMemory) -> Outcome | Exchanging[Outcome]:
        """Call the function for a job that the gate has admitted."""
        if type(job) not in JOBS:
            raise Refusal(NOT_NOW)
        function = pkgutil.resolve_name(f"fedgat_app.site.jobs.{JOBS[type(job)]}")
        return function(self.context, job, memory)

    def _reply(self, request: Request, data: bytes, state: _State) -> Reply:
        spec = self.context.spec
        gate = Gate(spec.name, spec.policy, self.identity, state.gate)
        letters = gate.admit(request)
        if request.job is None:
            state.deliveries.append(delivery := str(uuid4()))
            arrays = {sender: np.frombuffer(data, np.uint8) for sender, data in letters.items()}
            self.context.store.put(_MAIL.of(delivery), arrays)
        else:
            self._drop_job(state)
            state.kind = type(request.job).__name__
            if isinstance(request.job, requests.Greet | requests.Join | requests.Reveal):
                return gate.handshake(request.job)

        running = self._resume(state) or self._start(state, request, data)
        outcome = self._advance(running, state.deliveries)
        if outcome is None:
            assert running.sent is not None
            state.begun, self._running = running.begun, running
            return gate.send(running.job, running.sent)
        self._drop_job(state)
        state.memory = to_bytes(running.memory)
        return gate.answer(running.job, running.trip, outcome)

    def _resume(self, state: _State) -> _RunningJob | None:
        """The waiting job, if this process has followed it so far."""
        running, self._running = self._running, None  # a job that ends or fails cannot go on
        if running is None or running.begun != state.begun:
            return None
        return running if running.delivered == state.deliveries[: len(running.delivered)] else None

    def _start(self, state: _State, request: Request, data: bytes) -> _RunningJob:
        """A new job; or from its beginning, the one that another process began."""
        if request.job is None:
            request, data = wire.unpack(state.begun), state.begun
        job, memory = request.job, from_bytes(state.memory)
        assert job is not None

        def steps() -> Exchanging[Outcome]:
            result = self.do(job, memory)
            return (yield from result) if isinstance(result, Generator) else result

        return _RunningJob(bytes(data), request.trip, job, memory, steps())

    def _advance(self, running: _RunningJob, deliveries: list[str]) -> Outcome | None:
        """Run the job as far as its mail allows. None if it then waits for more."""
        try:
            if running.sent is None:
                running.sent = next(running.steps)
            for delivery in deliveries[len(running.delivered) :]:
                letters = self.context.store.get(_MAIL.of(delivery))
                running.sent = running.steps.send(read_mail(letters, running.sent))
                running.delivered.append(delivery)
        except StopIteration as finished:
            return finished.value
        return None

    def _drop_job(self, state: _State) -> None:
        self.context.store.forget(Lifetime.JOB)
        state.begun, state.deliveries = b"", []


def failure_reply(logs: Path, error: Exception) -> Reply:
    """An error's text may quote a row, so it goes only to the log unless written to be shared."""
    is_plain = isinstance(error, FedGATError | OSError)
    message = str(error) if is_plain else f"{type(error).__name__}: {error}"
    with suppress(OSError):  # the failure may be a full disk
        text = f"{message}\n\n{''.join(traceback.format_exception(error))}"
        logs.mkdir(parents=True, exist_ok=True)
        (logs / ERROR_FILE).write_text(text, "utf-8", "backslashreplace")
    return Reply(error=str(error) if isinstance(error, Refusal) else SITE_ERROR)


def _read_request(data: bytes) -> Request:
    try:
        return wire.read(Request, data)
    except Malformed as error:
        raise Refusal(f"it cannot read the request. It runs fedgat {__version__}.") from error
