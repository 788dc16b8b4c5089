"""A deployed run at the coordinator: the simulation's own loop, over the live link."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from flwr.serverapp import Grid

from fedgat_app.config import Config, Scalar
from fedgat_app.deployment import HOME_VARIABLE, SOCKET_VARIABLE
from fedgat_app.deployment.coordinator.invitations import invited_banks
from fedgat_app.deployment.coordinator.run_options import RunOptions
from fedgat_app.deployment.identity.homes import Coordinator
from fedgat_app.deployment.link import websocket
from fedgat_app.deployment.link.live_grid import LiveGrid, Lost
from fedgat_app.deployment.link.websocket import RunTask
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster, SitesLost, checked_reply
from fedgat_app.federation.scoring import run_scoring
from fedgat_app.federation.training import Say, run_federation
from fedgat_app.metrics import NO_FIGURES
from fedgat_app.progress import Listener
from fedgat_app.storage.documents import METRICS_FILE, write_json
from fedgat_app.storage.run_folder import can_resume, run_folder
from fedgat_app.storage.staged import staged

Meet = Callable[[RunTask, list[str]], AbstractContextManager[LiveGrid]]


def serve_deployment(flower: Grid, run_config: Mapping[str, Scalar], run_id: int, say: Say) -> None:
    """The ServerApp, on a SuperLink that `fedgat coordinator start` started."""
    home, socket = (Path(os.environ[name]) for name in (HOME_VARIABLE, SOCKET_VARIABLE))
    order, config = RunOptions.split(run_config)
    config = replace(config, out=config.out or str(run_id))
    try:
        lock = FileLock(home / "run.lock", timeout=0).acquire()
    except Timeout:
        raise FedGATError("Another run is in progress. Banks serve one at a time.") from None
    with lock:
        meet = partial(invited_banks, flower, socket, wait=order.wait, say=say)
        run_with_banks(Coordinator.open(home), order, config, meet, say)


def run_with_banks(
    home: Coordinator, order: RunOptions, config: Config, meet: Meet, say: Say
) -> None:
    """Train and then score, or only score. No bank's results count until everyone's are whole."""
    out, sites = home.run(config.out), order.check(home, config)
    if config.from_:
        config = replace(config, from_=str(home.run(config.from_)))

    with ExitStack() as until_published:
        with staged(out) if order.score else run_folder(out, resume=config.resume) as folder:
            task = RunTask(config.out, order.score, can_resume(out), may_return=config.quorum > 0)
            grid = until_published.enter_context(meet(task, sites))
            roster = Roster(grid)
            roster.timeout = config.timeout
            if not order.score:
                from fedgat_app.report.results import write_results

                write_results(run_federation(roster, config, folder, Listener(say)), folder)
            say("The banks are writing their alerts.")
            models = {name: tuple(m) for name, m in _tell(grid, roster, websocket.SCORE).items()}
            run_scoring(roster, models, since=order.since, top=order.top, say=say)
            if order.score:
                # The banks keep their figures, so this only records who scored.
                test = NO_FIGURES | {"rows": None, "positives": None}
                withheld = {"rows": None, "alerts": None, "test": test}
                scores = {"since": order.since, "sites": dict.fromkeys(models, withheld)}
                write_json(folder / METRICS_FILE, scores)
        try:
            _tell(grid, roster, websocket.PUBLISH)
        except FedGATError as error:
            raise FedGATError(
                f"{error} The run is finished all the same: that bank renames its folder "
                f"runs/{config.out}.partial to runs/{config.out}."
            ) from None


def _tell(grid: LiveGrid, roster: Roster, order: str) -> dict[str, Any]:
    answers = grid.exchange(dict.fromkeys(roster.sites, order), roster.timeout)
    results = {}
    for site, answer in answers.items():
        if isinstance(answer, Lost):
            raise SitesLost([s for s in answers if isinstance(answers[s], Lost)], str(answer))
        results[site] = checked_reply(site, answer).clear
    return results
