"""An inline Grid that records all it carries, and can lose, hold back or change any of it."""

from contextlib import closing
from dataclasses import dataclass

from flwr.app import Message

from fedgat_app.config import Config
from fedgat_app.data.spec import find_sites
from fedgat_app.engines.host import Host
from fedgat_app.engines.inline import InlineGrid
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.scoring import run_scoring
from fedgat_app.federation.training import run_federation
from fedgat_app.progress import Listener
from fedgat_app.protocol import carrier
from fedgat_app.protocol.envelope import Request
from fedgat_app.protocol.sealing import new_private_key, public_key
from fedgat_app.protocol.wire import pack, unpack
from fedgat_app.site.gate import Identity
from fedgat_app.site.handler import Site
from fedgat_app.site.sketch_key import simulated_sketch_key

SETTINGS = {
    "preset": "default",
    "strategy": "fedgat",
    "model": "stgat",
    "rounds": 2,
    "local-epochs": 1,
    "patience": 0,
    "quorum": 0,
    "exchange": "none",
    "sketch-size": 0,
    "derived-features": False,
    "bins": 4,
    "batch-size": 0,
    "layers": 1,
    "heads": 2,
    "head-size": 4,
    "hidden-size": 8,
    "embedding-size": 8,
    "gru-size": 8,
    "fusion-size": 8,
    "skip-size": 8,
    "trees": False,
    "device": "cpu",
    "precision": "float32",
}


@dataclass
class Trip:
    site: str
    request: Request
    data: bytes  # the reply, as the site sent it

    @property
    def reply(self):
        return unpack(self.data)


class Tap(InlineGrid):
    """`down(site, request)` gives the request to deliver, or None to lose it.

    `up(trip)` gives the replies to deliver, as bytes: none, its own, or older ones too.
    """

    def __init__(self, sites, run, *, down=None, up=None, out=None):
        super().__init__(Host(find_sites(sites), run, threads=1, out=out))
        self.folder, self.trips, self.said = run, [], []
        self.down = down or (lambda site, request: request)
        self.up = up or (lambda trip: [trip.data])

    def send_and_receive(self, messages, *, timeout=None):
        replies = []
        for message in messages:
            if message.metadata.message_type == carrier.ROLL_CALL:
                replies += super().send_and_receive([message])
                continue
            for site, data in carrier.unwrap(message.content).items():
                if (request := self.down(site, unpack(data))) is not None:
                    message.content = carrier.wrap({site: pack(request)})
                    [reply] = super().send_and_receive([message])
                    self.trips.append(
                        trip := Trip(site, request, carrier.unwrap(reply.content)[site])
                    )
                    replies += [
                        Message(carrier.wrap({site: sent}), reply_to=message)
                        for sent in self.up(trip)
                    ]
        return replies

    def train(self, settings=None):
        config = Config.from_settings(SETTINGS | (settings or {}))
        self.folder.mkdir(exist_ok=True)
        with closing(self.host):
            self.metrics = run_federation(
                Roster(self), config, self.folder, Listener(self.said.append)
            )
        return self

    def asked(self, kind):
        return [trip for trip in self.trips if isinstance(trip.request.job, kind)]

    def model(self):
        return (self.folder / "model.safetensors").read_bytes()


def enrolled(names):
    private = {name: new_private_key() for name in names}
    pinned = {name: public_key(key) for name, key in private.items()}
    return {name: Identity(key, pinned) for name, key in private.items()}


def deploy(tap):
    """Have the sites behave as they do at a bank."""
    for name, identity in enrolled(tap.host.sites).items():
        site = tap.host.sites[name]
        site.context.sketch_key = simulated_sketch_key(0, name)
        tap.host.sites[name] = Site(site.context, site.logs, identity)
    return tap


def score(sites, run, out, deployed=False, since=None):
    out.mkdir(exist_ok=True)
    tap = Tap(sites, run, out=out)
    if deployed:
        deploy(tap)
    with closing(tap.host):
        run_scoring(Roster(tap), since=since, top=3, say=tap.said.append)
    return tap
