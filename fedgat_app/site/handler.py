"""A site is `handle(request, state) → (reply, state)`. Every reply leaves through here."""

import pkgutil
import time
import traceback
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import numpy as np

from fedgat_app import __version__
from fedgat_app.errors import FedGATError, Refusal
from fedgat_app.protocol import requests as m
from fedgat_app.protocol.wire import pack, unpack
from fedgat_app.site import egress
from fedgat_app.site.context import Workspace
from fedgat_app.site.gate import Gate, Identity
from fedgat_app.site.job import Exchanging, Mail, Outcome, TrainingMemory

# By name, so that a process imports only what its request needs.
JOBS = {
    m.Describe: "jobs.describe:describe",
    m.CountTimes: "jobs.describe:count_times",
    m.TryCuts: "jobs.describe:try_cuts",
    m.MatchSplits: "jobs.describe:match_splits",
    m.Agree: "jobs.describe:agree",
    m.Sketch: "jobs.sketch:sketch",
    m.ListColumns: "jobs.describe:list_columns",
    m.CountValues: "jobs.describe:count_values",
    m.CountCategories: "jobs.describe:count_categories",
    m.SumMoments: "jobs.describe:sum_moments",
    m.Encode: "jobs.describe:encode",
    m.Round: "jobs.train:run_round",
    m.Step: "jobs.train:run_step",
    m.Finish: "jobs.finish:finish",
    m.Resume: "jobs.score:resume",
    m.Score: "jobs.score:score",
}
ERROR_FILE = "error.log"

# "gate" is the gate's memory and "kept" what finished jobs left. An unfinished job adds "job",
# the request that began it, and "mail 1", "mail 2", ... Each of those names an entry of the store:
# Flower copies the state both ways with every message, and mail can be large.
SiteState = dict[str, bytes]


@dataclass
class _Running:
    """A job in this process's memory. It is only a cache: the state can always replay it."""

    request: m.Request
    steps: Exchanging[Outcome]
    kept: TrainingMemory
    taken: int = 0


class Site:
    """`logs` is a private folder, for the record of what leaves and for the causes of errors."""

    def __init__(self, work: Workspace, logs: Path, identity: Identity | None = None) -> None:
        self.work, self.logs, self.identity = work, logs, identity
        work.deployed = identity is not None
        self._running: _Running | None = None

    def handle(self, data: bytes, state: SiteState) -> tuple[bytes, SiteState]:
        started, state = time.perf_counter(), {"gate": pack({}), "kept": pack({})} | state
        memory, gate, trip, kind = unpack(state["gate"]), None, 0, ""

        def packed(reply: m.Reply) -> tuple[m.Reply, bytes]:
            reply.trip, reply.seconds = trip, round(time.perf_counter() - started, 3)
            return reply, pack(reply)

        try:
            request = _readable(data)
            trip = request.trip
            kind = type(request.job).__name__ if request.job else state.get("kind", b"").decode()
            gate = Gate(self.work.spec.name, self.work.spec.policy, self.identity, memory)
            reply, sent = packed(self._reply(request, gate, state))
            self.work.store.make_room()
        except Exception as error:
            self.work.store.stop_if_abandoned()  # a log would bring back a folder just removed
            reply, sent = packed(failure_reply(self.logs, error))
        state["gate"] = pack(gate.memory if gate else memory)
        egress.record(self.logs, kind or "Request", reply, sent)
        return sent, state

    def _reply(self, request: m.Request, gate: Gate, state: SiteState) -> m.Reply:
        mail = gate.admit(request)
        if request.job is None:
            key = f"mail-{uuid4()}"
            self.work.store.put(key, {s: np.frombuffer(sent, np.uint8) for s, sent in mail.items()})
            state[f"mail {_mails(state) + 1}"] = key.encode()
        else:
            self._drop_job(state)
            state["kind"] = type(request.job).__name__.encode()
            if isinstance(request.job, m.Greet | m.Join | m.Reveal):
                return gate.handshake(request.job)
        begun, result, kept = self._advance(request, state)
        if not isinstance(result, Outcome):
            state["job"] = state.get("job") or pack(begun)
            state["trip"] = pack(begun.trip)
            return gate.send(result)
        self._drop_job(state)
        state["kept"] = pack(kept)
        return gate.answer(begun.trip, result)

    def _advance(
        self, request: m.Request, state: SiteState
    ) -> tuple[m.Request, Outcome | Mail, TrainingMemory]:
        running, self._running = self._running, None  # a job that ends or fails cannot go on
        if request.job or running is None or pack(running.request.trip) != state["trip"]:
            begun, kept = request if request.job else unpack(state["job"]), unpack(state["kept"])
            running = _Running(begun, self._start(begun, kept), kept)
        try:
            for index in range(running.taken, _mails(state) + 1):
                if index:
                    mail: Mail = self.work.store.get(state[f"mail {index}"].decode())
                    outgoing = running.steps.send({s: unpack(letter) for s, letter in mail.items()})
                else:
                    outgoing = next(running.steps)
        except StopIteration as finished:
            return running.request, finished.value, running.kept
        running.taken, self._running = _mails(state) + 1, running
        return running.request, outgoing, running.kept

    def _start(self, request: m.Request, kept: TrainingMemory) -> Exchanging[Outcome]:
        job = pkgutil.resolve_name(f"fedgat_app.site.{JOBS[type(request.job)]}")
        result = job(self.work, request.job, kept)
        return (yield from result) if isinstance(result, Generator) else result

    def _drop_job(self, state: SiteState) -> None:
        self.work.store.forget("mail-")
        for key in state.keys() - {"gate", "kept", "kind"}:
            del state[key]


def failure_reply(logs: Path, error: Exception) -> m.Reply:
    """An error's text may quote a row, so it goes only to the log unless written to be shared."""
    is_plain = isinstance(error, FedGATError | OSError)
    message = str(error) if is_plain else f"{type(error).__name__}: {error}"
    with suppress(OSError):  # the failure may be a full disk
        text = f"{message}\n\n{''.join(traceback.format_exception(error))}"
        logs.mkdir(parents=True, exist_ok=True)
        (logs / ERROR_FILE).write_text(text, "utf-8", "backslashreplace")
    return m.Reply(error=str(error) if isinstance(error, Refusal) else m.SITE_ERROR)


def _readable(data: bytes) -> m.Request:
    with suppress(ValueError, KeyError, TypeError):
        if isinstance(request := unpack(data), m.Request):
            return request
    raise Refusal(f"it cannot read the request. It runs fedgat {__version__}.")


def _mails(state: SiteState) -> int:
    return sum(key.startswith("mail ") for key in state)
