"""A node of Flower's simulation, which hosts either one site or all of them."""

import sys
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from flwr.app import ConfigRecord, Context, RecordDict

from fedgat_app.data.spec import find_sites
from fedgat_app.engines.cores import divide_cores
from fedgat_app.errors import FedGATError
from fedgat_app.protocol import carrier

if TYPE_CHECKING:
    from fedgat_app.engines.host import Answered, Host
    from fedgat_app.site.handler import SiteState

SETUP_KEY = "setup"


@dataclass(frozen=True)
class NodeSetup:
    """What the roll call tells a simulated node. The node keeps it in its state."""

    sites: str  # the folder of site folders
    run: str  # the run's folder
    threads: int  # for each site; 0 divides the cores evenly
    use_actors: bool  # a node with several sites runs them in Ray actors, and not in threads

    def records(self) -> RecordDict:
        return RecordDict({SETUP_KEY: ConfigRecord(asdict(self))})

    @classmethod
    def read(cls, records: RecordDict) -> Self:
        values: Any = records[SETUP_KEY]
        return cls(**values)


def answer_roll_call(content: RecordDict, context: Context) -> RecordDict:
    """Choose this node's sites, and name them to the coordinator."""
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        raise FedGATError("Only a simulated node takes its folders from the coordinator.")
    setup = NodeSetup.read(content)
    folders = find_sites(Path(setup.sites))
    # Flower serves nodes in order, and a large site that came last would leave cores idle.
    largest_first = sorted(folders, key=lambda name: -_bytes_in(folders[name]))

    number = int(context.node_config["partition-id"])
    if _can_run_a_site_on_each_node(context, len(folders), setup.threads):
        own_sites = largest_first[number : number + 1]
    else:
        own_sites = largest_first if number == 0 else []

    if len(own_sites) < 2:
        setup = replace(setup, use_actors=False)
    context.state.update(setup.records())
    if own_sites:
        _host_for(setup)  # now, so that its imports go on beside the coordinator's
    return carrier.roll(own_sites, len(folders))


def answer(content: RecordDict, context: Context) -> RecordDict:
    """Have each site answer its request. Between messages, Flower keeps the sites' states."""
    requests = carrier.unwrap(content)
    records: Any = context.state.config_records
    states = {site: dict(records.get(f"site {site}", {})) for site in requests}
    results = _host_for(NodeSetup.read(context.state)).handle(requests, states)
    replies = {}
    for site, (reply, state) in results.items():
        replies[site] = reply
        context.state[f"site {site}"] = ConfigRecord(dict(state))
    return carrier.wrap(replies)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def _can_run_a_site_on_each_node(context: Context, sites: int, threads: int) -> bool:
    """Whether Flower has a node for each site, and actors enough to fill the cores.

    By default it has neither: it runs two nodes, one after another.
    """
    import ray

    workers, _ = divide_cores(sites, threads)
    cores_each = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
    actors = ray.cluster_resources()["CPU"] // cores_each
    return int(context.node_config["num-partitions"]) >= sites and actors >= workers


@lru_cache(maxsize=1)
def _host_for(setup: NodeSetup) -> "Host | _HostPool":
    """What answers requests in this process.

    It is ready for any site, because Ray moves nodes between actors.
    """
    workers, _ = divide_cores(len(find_sites(Path(setup.sites))), setup.threads)
    if setup.use_actors and workers > 1:
        return _HostPool(workers, setup)
    return _new_host(setup)


def _new_host(setup: NodeSetup) -> "Host":
    from fedgat_app.engines.host import Host  # a node that only hands work on needs no torch

    return Host(find_sites(Path(setup.sites)), Path(setup.run), threads=setup.threads, shared=True)


class _HostActor:
    """A Host in a Ray actor of its own."""

    def __init__(self, setup: NodeSetup) -> None:
        self.host = _new_host(setup)

    def handle(self, site: str, request: bytes, state: "SiteState") -> tuple["Answered", float]:
        """Returns the site's answer, and the seconds that it took."""
        started = time.perf_counter()
        answered = self.host.handle({site: request}, {site: state})
        return answered, time.perf_counter() - started


class _HostPool:
    """Ray actors that share one node's sites."""

    def __init__(self, count: int, setup: NodeSetup) -> None:
        import ray

        # They reserve no cores, because the node's own actor holds those.
        actor_class: Any = ray.remote(num_cpus=0)(_HostActor)
        # They have names, so that the node finds the same ones after Ray has moved it.
        self._actors = [
            actor_class.options(name=f"fedgat-{number}", get_if_exists=True).remote(setup)
            for number in range(count)
        ]
        self._seconds: dict[str, float] = defaultdict(float)  # each site's total so far

    def handle(self, requests: dict[str, bytes], states: dict[str, "SiteState"]) -> "Answered":
        from ray.util import ActorPool

        def submit(actor: Any, site: str) -> Any:
            return actor.handle.remote(site, requests[site], states[site])

        slowest_first = sorted(requests, key=lambda site: -self._seconds[site])
        results: Answered = {}
        for answered, seconds in ActorPool(self._actors).map_unordered(submit, slowest_first):
            (site,) = answered
            self._seconds[site] += seconds
            results |= answered
        return results
