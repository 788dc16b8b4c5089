"""A site is `handle(request, state) → (reply, state)`. Every reply leaves through here."""

import pkgutil
import time
from collections.abc import Generator
from dataclasses import dataclass

from fedgat_app.errors import FedGATError
from fedgat_app.protocol import messages as m
from fedgat_app.protocol import sums
from fedgat_app.protocol.wire import pack, unpack
from fedgat_app.site.job import Exchanging, Kept, Mail, Outcome
from fedgat_app.site.workspace import Workspace

# By name, so that a process imports only what its request needs.
JOBS = {
    m.Describe: "survey:describe",
    m.CountTimes: "survey:count_times",
    m.Agree: "survey:agree",
    m.Sketch: "sketching:sketch",
    m.ListColumns: "survey:list_columns",
    m.CountValues: "survey:count_values",
    m.CountCategories: "survey:count_categories",
    m.SumMoments: "survey:sum_moments",
    m.Encode: "survey:encode",
    m.Round: "training:run_round",
    m.Step: "training:run_step",
    m.Finish: "finish:finish",
    m.Resume: "scoring:resume",
    m.Score: "scoring:score",
}

# "kept" is what finished jobs left. "0", "1", ... are the requests of an unfinished one.
State = dict[str, bytes]


@dataclass
class _Running:
    """A job in this process's memory. It is only a cache: the state can always replay it."""

    serial: int
    steps: Exchanging[Outcome]
    kept: Kept
    taken: int = 0


class Site:
    def __init__(self, work: Workspace) -> None:
        self.work = work
        self._running: _Running | None = None

    def handle(self, data: bytes, state: State) -> tuple[bytes, State]:
        started = time.perf_counter()
        request: m.Request = unpack(data)
        if request.job is not None:
            state = {"kept": state.get("kept", pack({}))}
        state = state | {str(len(state) - 1): data}
        try:
            result, kept = self._advance(request.serial, state)
            if isinstance(result, Outcome):
                reply = m.Reply(sum=sums.encode(result.sum), clear=result.clear)
                state = {"kept": pack(kept)}
            else:
                reply = m.Reply(
                    to={site: pack(mail) for site, mail in result.items()}, waiting=True
                )
        except FedGATError as error:
            reply = m.Reply(error=str(error))
        reply.seconds = time.perf_counter() - started
        return pack(reply), state

    def _advance(self, serial: int, state: State) -> tuple[Outcome | Mail, Kept]:
        running, requests = self._running, len(state) - 1
        if running is None or running.serial != serial or running.taken >= requests:
            kept = unpack(state["kept"])
            running = _Running(serial, self._start(unpack(state["0"]).job, kept), kept)
        self._running = None  # a job that ends or fails cannot be continued
        try:
            for index in range(running.taken, requests):
                mail = {site: unpack(m) for site, m in unpack(state[str(index)]).mail.items()}
                outgoing = running.steps.send(mail) if index else next(running.steps)
        except StopIteration as finished:
            return finished.value, running.kept
        running.taken, self._running = requests, running
        return outgoing, running.kept

    def _start(self, job: m.Job, kept: Kept) -> Exchanging[Outcome]:
        result = pkgutil.resolve_name(f"fedgat_app.site.{JOBS[type(job)]}")(self.work, job, kept)
        return (yield from result) if isinstance(result, Generator) else result
