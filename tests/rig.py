"""A deployment over the real proxy and live link, with threads in place of Flower's processes."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from cluster import wait_until

from fedgat_app.config import Config
from fedgat_app.deployment.bank.session import serve_run
from fedgat_app.deployment.coordinator.deployed_run import run_with_banks
from fedgat_app.deployment.coordinator.proxy import proxy_command
from fedgat_app.deployment.coordinator.run_options import RunOptions
from fedgat_app.deployment.identity.homes import Bank, Coordinator
from fedgat_app.deployment.link.live_grid import LiveGrid
from fedgat_app.engines.direct import stand_in_for_flower
from fedgat_app.federation.roster import checked_reply
from fedgat_app.progress import Listener
from fedgat_app.protocol.invitation import Invitation
from fedgat_app.site.sketch_key import simulated_sketch_key

SMALL = {
    "rounds": 2,
    "sketch-size": 64,
    "threads": 1,
    "trees": False,
    "patience": 0,
    "timeout": 120,
}


def enrol(folder, relay):
    """Make a home beside `folder/sites` for the coordinator, and one for each site."""
    address, listen = f"127.0.0.1:{relay.port}", f"127.0.0.1:{relay.target}"
    home = Coordinator.create(folder / "coordinator", address, listen)
    sites = sorted((folder / "sites").iterdir())
    banks = [Bank.create(folder / site.name, site, threads=1) for site in sites]
    home.add([bank.card for bank in banks])
    for bank in banks:
        bank.join(home.federation)
        bank.key("sketch").write_bytes(simulated_sketch_key(0, bank.card.name))


class Rig:
    """The federation that is enrolled in `folder`, and its proxy."""

    def __init__(self, janitor, relay, folder):
        stand_in_for_flower()
        self.folder, private, self.relay = folder, janitor.folder("/tmp"), relay
        self.sites, self.socket = folder / "sites", private / "link"
        self.home = Coordinator.open(folder / "coordinator")
        self.address = self.home.federation.address
        self.banks = {name: Bank.open(folder / name) for name in self.home.members([])}
        with socket.socket() as no_superlink:
            no_superlink.bind(("127.0.0.1", 0))
            proxy = proxy_command(self.home, private, "{}:{}".format(*no_superlink.getsockname()))
        nginx = janitor.start(proxy, environment=os.environ, cwd=private, log=private / "log")
        wait_until(lambda: (private / "nginx.pid").exists() or nginx.poll() is not None)
        assert nginx.poll() is None, (private / "log").read_text()

    def invite(self, name):
        invitation = Invitation(self.task, name, self.grid.tokens[name])
        visit = self.pool.submit(serve_run, self.banks[name], invitation)
        wait_until(lambda: name in self.grid.connected() or visit.done())
        if visit.done():
            checked_reply(name, visit.result())

    @contextmanager
    def meet(self, task, names):
        self.task = task
        with ThreadPoolExecutor(8) as self.pool, LiveGrid(names, self.socket) as self.grid:
            for name in names:
                self.invite(name)
            yield self.grid

    def run(self, out, settings=None, say=print, **order):
        config = Config.from_settings(SMALL | {"out": out} | (settings or {}))
        run_with_banks(self.home, RunOptions(**order), config, self.meet, Listener(say))
        return json.loads((self.home.run(out) / "metrics.json").read_bytes())

    def cut(self, name):
        self.grid._loop.call_soon_threadsafe(self.grid._connections[name].transport.abort)
        wait_until(lambda: name not in self.grid.connected())
