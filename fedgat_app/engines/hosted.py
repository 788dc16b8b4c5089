"""Both ends of a run in Flower's simulation, where any number of nodes host the sites."""

import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context, RecordDict
from flwr.serverapp import Grid

from fedgat_app.config import Config
from fedgat_app.data.spec import find_sites
from fedgat_app.engines.host import Host, causes_shown
from fedgat_app.errors import FedGATError
from fedgat_app.federation.folder import run_folder
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.run import run_federation
from fedgat_app.protocol import carrier
from fedgat_app.report.progress import CLOSING

PATHS = "paths"


def serve_simulation(grid: Grid, config: Config, out: Path, say: Callable[[str], None]) -> None:
    from fedgat_app.report.console import print_summary
    from fedgat_app.report.results import write_results

    for key, path in (("sites", config.sites), ("out", config.out), ("from", config.from_)):
        if path and not Path(path).is_absolute():
            raise FedGATError(
                f"{key} must be an absolute path: Flower does not run in your folder."
            )
    with run_folder(out, resume=config.resume) as run, causes_shown(run):
        sites = Path(config.sites)
        if not config.sites:
            from fedgat_app.data.generate import generate_sites

            say("No `sites` setting, so this run trains on a generated ledger of five banks.")
            if not (sites := run / "ledger").exists():  # a resumed run has one
                generate_sites(sites, seed=config.seed)
        find_sites(sites)  # so that a mistake is reported once, and in plain words
        paths = ConfigRecord({"sites": str(sites), "run": str(run), "threads": config.threads})
        metrics = run_federation(Roster(grid, RecordDict({PATHS: paths})), config, run, say)
        write_results(metrics, run)
    say(CLOSING)
    print_summary(metrics)
    say(f"Results are in {out.resolve()}")


def answer_roll_call(content: RecordDict, context: Context) -> RecordDict:
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        raise FedGATError("Only a simulated node takes its folders from the coordinator.")
    context.state[PATHS] = content[PATHS]
    names = list(_host_of(context).sites)
    node, nodes = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    return carrier.roll(names[node::nodes], len(names))


def answer(content: RecordDict, context: Context) -> RecordDict:
    requests = carrier.unwrap(content)
    records: Any = context.state.config_records
    states = {site: dict(records.get(f"site {site}", {})) for site in requests}
    results = _host_of(context).handle(requests, states)
    for site, (_, state) in results.items():
        context.state[f"site {site}"] = ConfigRecord(dict(state))
    return carrier.wrap({site: reply for site, (reply, _) in results.items()})


def _host_of(context: Context) -> Host:
    paths: Any = context.state[PATHS]
    return _host(**paths)


@lru_cache(maxsize=1)  # Ray moves nodes between actors, so an actor is ready for any site
def _host(sites: str, run: str, threads: int) -> Host:
    return Host(find_sites(Path(sites)), Path(run), threads=threads, shared=True)
