"""A node of Flower's simulation, which hosts either one site or all of them."""

import sys
import time
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.app import ConfigRecord, Context, RecordDict

from fedgat_app.data.spec import find_sites
from fedgat_app.engines.cores import divide_cores
from fedgat_app.errors import FedGATError
from fedgat_app.protocol import carrier

if TYPE_CHECKING:
    from fedgat_app.engines.host import Answered, Host
    from fedgat_app.site.handler import SiteState

PATHS = "paths"


def answer_roll_call(content: RecordDict, context: Context) -> RecordDict:
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        raise FedGATError("Only a simulated node takes its folders from the coordinator.")
    paths: Any = content[PATHS]
    context.state[PATHS] = paths
    folders = find_sites(Path(paths["sites"]))
    # Flower serves nodes in order, and a large site that came last would leave cores idle.
    names = sorted(folders, key=lambda name: -_size(folders[name]))
    share = 1 if _has_a_node_for_each(context) else len(names)
    paths["spread"] &= share > 1
    mine = names[int(context.node_config["partition-id"]) * share :][:share]
    if mine:
        _answerer(context)  # its imports go on beside the coordinator's
    return carrier.roll(mine, len(names))


def answer(content: RecordDict, context: Context) -> RecordDict:
    requests = carrier.unwrap(content)
    records: Any = context.state.config_records
    states = {site: dict(records.get(f"site {site}", {})) for site in requests}
    results = _answerer(context).handle(requests, states)
    for site, (_, state) in results.items():
        context.state[f"site {site}"] = ConfigRecord(dict(state))
    return carrier.wrap({site: reply for site, (reply, _) in results.items()})


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def _has_a_node_for_each(context: Context) -> bool:
    """And actors enough to fill the cores. By default Flower runs two nodes, one after another."""
    import ray

    paths: Any = context.state[PATHS]
    sites, workers = _counts(paths["sites"], paths["threads"])
    cores_each = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
    actors = ray.cluster_resources()["CPU"] // cores_each
    return int(context.node_config["num-partitions"]) >= sites and actors >= workers


def _counts(sites: str, threads: int) -> tuple[int, int]:
    count = len(find_sites(Path(sites)))
    return count, divide_cores(count, threads)[0]


def _answerer(context: Context) -> "Host | _Workers":
    paths: Any = context.state[PATHS]
    return _answerer_for(**paths)


@lru_cache(maxsize=1)  # Ray moves nodes between actors, so an actor is ready for any site
def _answerer_for(sites: str, run: str, threads: int, spread: bool) -> "Host | _Workers":
    _, workers = _counts(sites, threads)
    if spread and workers > 1:
        return _Workers(workers, (sites, run, threads))
    return _host(sites, run, threads)


def _host(sites: str, run: str, threads: int) -> "Host":
    from fedgat_app.engines.host import Host  # a node that only hands work on needs no torch

    return Host(find_sites(Path(sites)), Path(run), threads=threads, shared=True)


class _Worker:
    def __init__(self, *paths: Any) -> None:
        self.host = _host(*paths)

    def handle(self, site: str, request: bytes, state: "SiteState") -> tuple["Answered", float]:
        started = time.perf_counter()
        return self.host.handle({site: request}, {site: state}), time.perf_counter() - started


class _Workers:
    """Ray actors that share one node's sites."""

    def __init__(self, count: int, paths: tuple[str, str, int]) -> None:
        import ray

        # The node's own actor holds the cores, and by their names any other finds the same workers.
        worker: Any = ray.remote(num_cpus=0)(_Worker)
        self._actors = [
            worker.options(name=f"fedgat-{number}", get_if_exists=True).remote(*paths)
            for number in range(count)
        ]
        self._seconds: dict[str, float] = defaultdict(float)

    def handle(self, requests: dict[str, bytes], states: dict[str, "SiteState"]) -> "Answered":
        from ray.util import ActorPool

        slowest_first = sorted(requests, key=lambda site: -self._seconds[site])
        results: Answered = {}
        for answered, seconds in ActorPool(self._actors).map_unordered(
            lambda actor, site: actor.handle.remote(site, requests[site], states[site]),
            slowest_first,
        ):
            (site,) = answered
            self._seconds[site] += seconds
            results |= answered
        return results
