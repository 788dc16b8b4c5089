"""A deployed run at the coordinator: the simulation's own loop, over the live link."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from flwr.serverapp import Grid

from fedgat_app.config import Config, Scalar
from fedgat_app.deployment import HOME_VARIABLE, SOCKET_VARIABLE
from fedgat_app.deployment.coordinator.invitations import invited_banks
from fedgat_app.deployment.coordinator.run_options import RunOptions
from fedgat_app.deployment.identity.homes import Coordinator
from fedgat_app.deployment.link.live_grid import LiveGrid
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.scoring import run_scoring
from fedgat_app.federation.training import run_federation
from fedgat_app.metrics import NO_FIGURES
from fedgat_app.progress import Listener
from fedgat_app.protocol.invitation import RunTask
from fedgat_app.protocol.requests import Publish
from fedgat_app.storage.documents import METRICS_FILE, write_json
from fedgat_app.storage.lock import hold
from fedgat_app.storage.run_folder import can_resume, run_folder
from fedgat_app.storage.staged import staged

# Calls these banks to a run, and gives a grid with all of them on it.
Invite = Callable[[RunTask, list[str]], AbstractContextManager[LiveGrid]]


def serve_deployment(
    flower: Grid, run_config: Mapping[str, Scalar], run_id: int, listener: Listener
) -> None:
    """Do one run, as the ServerApp of a SuperLink that `fedgat coordinator start` started."""
    home, socket = (Path(os.environ[name]) for name in (HOME_VARIABLE, SOCKET_VARIABLE))
    options, config = RunOptions.split(run_config)
    config = replace(config, out=config.out or str(run_id))
    with hold(home / "run.lock", "Another run is in progress. Banks serve one at a time."):
        invite = partial(invited_banks, flower, socket, wait=options.wait, say=listener.say)
        run_with_banks(Coordinator.open(home), options, config, invite, listener)


def run_with_banks(
    home: Coordinator, options: RunOptions, config: Config, invite: Invite, listener: Listener
) -> None:
    """Train and then score, or only score. No bank's results count until everyone's are whole."""
    out = home.run(config.out)
    sites = options.check(home, config)
    if config.from_:
        config = replace(config, from_=str(home.run(config.from_)))

    with ExitStack() as until_published:
        writing = staged(out) if options.score else run_folder(out, resume=config.resume)
        with writing as folder:
            task = RunTask(config.out, options.score, can_resume(out), may_return=config.quorum > 0)
            grid = until_published.enter_context(invite(task, sites))
            roster = Roster(grid)
            roster.timeout = config.timeout
            if not options.score:
                from fedgat_app.report.results import write_results

                write_results(run_federation(roster, config, folder, listener), folder)
            listener.say("The banks are writing their alerts.")
            run_scoring(roster, since=options.since, top=options.top, say=listener.say)
            if options.score:
                _record_who_scored(folder, roster.sites, options.since)
        try:
            roster.ask(Publish())
        except FedGATError as error:
            raise FedGATError(
                f"{error} The run is finished all the same: that bank renames its folder "
                f"runs/{config.out}.partial to runs/{config.out}."
            ) from None


def _record_who_scored(folder: Path, sites: list[str], since: str | None) -> None:
    """Write a metrics.json whose counts and figures are all null, since the banks keep theirs."""
    test = NO_FIGURES | {"rows": None, "positives": None}
    withheld = {"rows": None, "alerts": None, "test": test}
    write_json(folder / METRICS_FILE, {"since": since, "sites": dict.fromkeys(sites, withheld)})
