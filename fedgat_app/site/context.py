"""One site's data during a run: its ledger, and each period's graph, prepared on first use."""

import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, Matrix
from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION, Ledger
from fedgat_app.data.overlap import held_out_elsewhere, used_earlier
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.data.sampling import Sample, sample_of
from fedgat_app.data.spec import SiteSpec, load_spec
from fedgat_app.data.splits import held_twice, split_rows
from fedgat_app.errors import FedGATError
from fedgat_app.features import events as ev
from fedgat_app.features.activity import activity
from fedgat_app.features.encoding import Encoding, Features
from fedgat_app.features.named import (
    HELD_HERE,
    compared_by_default,
    context_features,
    named_features,
)
from fedgat_app.hashing import seed_of
from fedgat_app.models.graph import Graph
from fedgat_app.protocol.requests import Agree, RunPlan
from fedgat_app.site.exchange.boundary import Boundary, PeriodBoundary, transfer_periods
from fedgat_app.storage.store import Store


def simulated_sketch_key(seed: int, site: str) -> bytes:
    """From the seed, so that simulations repeat. It is no secret."""
    return hashlib.sha256(f"{seed} {site}".encode()).digest()


class Workspace:
    """`folder` is only read. `home` holds the site's model, and `out` what a job writes."""

    def __init__(self, folder: Path, home: Path, out: Path, store: Store, threads: int) -> None:
        self.folder, self.home, self.out = folder, home, out
        self.store, self.threads = store, threads
        self.deployed = False
        self.sketch_key: bytes | None = None  # a deployed site's own

    @cached_property
    def spec(self) -> SiteSpec:
        return load_spec(self.folder)

    @property
    def ledger(self) -> Ledger:
        return self.store.get("ledger", lambda: read_ledger(self.folder, self.spec))

    @property
    def agreed(self) -> Agree:
        return self.store.get("agreed")

    @property
    def frame(self) -> RunPlan:
        return self.agreed.frame

    @property
    def config(self) -> Config:
        return self.frame.config

    @property
    def boundary(self) -> Boundary:
        return self.store.get("boundary")

    @property
    def encoding(self) -> Encoding:
        return self.store.get("encoding")

    def secret(self) -> bytes:
        """The key behind the site's sketch vectors."""
        if self.deployed and not self.sketch_key:
            raise FedGATError("A deployed site needs a sketch key of its own.")
        return self.sketch_key or simulated_sketch_key(self.config.seed, self.spec.name)

    @cached_property
    def split(self) -> NDArray[np.int8]:
        config = self.config
        return split_rows(self.ledger, self.frame.periods, config.validation_share, config.seed)

    @cached_property
    def labels(self) -> Matrix:
        """[rows, labels], in the federation's order of labels."""
        names, labels = [n.casefold() for n in self.ledger.label_names], self.ledger.rows.labels
        assert labels is not None
        if len(names) == 1:
            return np.asarray(labels)
        return labels[:, [names.index(name.casefold()) for name in self.frame.labels]]

    @cached_property
    def halved(self) -> NDArray[np.bool_]:
        """The scored rows that weigh a half, because another member trains on them too."""
        if self.ledger.labelled == "nodes":
            return np.zeros(len(self.ledger.nodes), bool)
        return held_twice(self.ledger, self.frame.members)

    @cached_property
    def held_out_elsewhere(self) -> NDArray[np.bool_]:
        """The transfers that the member at their other end may keep for a later split."""
        frame = self.frame
        return held_out_elsewhere(self.ledger, self.split, frame.periods, frame.other_periods)

    @cached_property
    def used_earlier(self) -> NDArray[np.bool_]:
        """The rows that cannot judge the model, because the run that it started from used them."""
        return used_earlier(self.ledger, self.split, self.frame.earlier, self.config.seed)

    @property
    def compared(self) -> list[str]:
        """The features that are set against linked rows'."""
        chosen = self.frame.compared
        return compared_by_default(self.ledger) if chosen is None else chosen

    def labelled(self, split: int) -> Index:
        """The labelled rows of a split, less those that another split has a claim to."""

        def find() -> Index:
            claimed = self.held_out_elsewhere | self.used_earlier
            is_free = ~(claimed | np.isnan(self.labels).all(axis=1))
            return np.flatnonzero((self.split == split) & is_free)

        return self.store.cached(f"labelled-{split}", find)

    def sample(self, split: int) -> Sample:
        """The labelled rows that stand for a split in every round, and for the trees."""
        size, seed = self.config.sample_size, seed_of(self.config.seed, "sample")
        return self.store.cached(
            f"sample-{split}", lambda: sample_of(self.labelled(split), self.labels, size, seed)
        )

    def label_weights(self, rows: Index) -> Matrix:
        """[rows, labels]: each label's weight in the loss, which sums to 1 for a full row."""
        weight = np.where(self.halved[rows], 0.5, 1.0)[:, None] / self.labels.shape[1]
        return ~np.isnan(self.labels[rows]) * weight

    def ends(self, rows: Index) -> Index:
        """[1 or 2, rows]: the nodes that a row is scored from."""
        ledger = self.ledger
        if ledger.labelled == "nodes":
            return rows[None]
        return np.stack([ledger.source[rows], ledger.target[rows]]) % (len(ledger.nodes) + 1)

    def border(self, period: int) -> PeriodBoundary:
        period = self.frame.periods.view(period)
        return self.store.cached(f"border-{period}", lambda: self.boundary.border(period))

    def transfers(self, period: int) -> NDArray[np.bool_]:
        """The transfers that exist at the end of a period."""
        return transfer_periods(self.ledger, self.frame.periods, self.boundary.born) <= period

    def all_events(self, config: Config) -> ev.EventLog:
        def build() -> ev.EventLog:
            ledger, nodes = self.ledger, self.ledger.nodes
            time = np.full(len(nodes), np.nan) if nodes.time is None else nodes.time
            transfers = ev.transfer_events(
                ledger.source,
                ledger.target,
                time=ledger.edges.time,
                amount=ledger.amount,
                node_time=time,
                by_depth=not config.shares_embeddings,
            )
            links = ev.link_events(ledger.links.values(), time, nodes.keys)
            return ev.merged(transfers, links, nodes.keys)

        return self.store.get("events", build)

    def events(self, period: int) -> ev.EventLog:
        events = self.all_events(self.config)
        if self.frame.periods.view(period) == TEST:
            return events
        exists = np.append(self.transfers(period), False)[events.edge]
        return events[
            exists | ((events.edge == NO_ONE) & (self.boundary.born[events.node] <= period))
        ]

    def activity(self, events: ev.EventLog, count: int) -> dict[str, ev.Floats]:
        ledger = self.ledger
        if not (self.frame.derive and len(ledger.edges)):
            return {}
        amounts, times = ledger.amount is not None, ledger.edges.time is not None
        return activity(events, count, amounts=amounts, times=times)

    def node_features(self, period: int) -> Features:
        period = self.frame.periods.view(period)
        ledger, count = self.ledger, len(self.ledger.nodes)

        def derive() -> dict[str, ev.Floats]:
            derived = self.activity(self.events(period), count)
            if derived:
                derived[HELD_HERE] = np.where(np.arange(count) < ledger.owned, 1, np.nan)
            sketches: dict[str, Matrix] = (
                self.store.get(f"sketch-{period}") if self.frame.sketch_blocks else {}
            )
            for name, values in sketches.items():
                derived[name] = np.pad(values, (0, count - ledger.owned), constant_values=np.nan)
            return derived

        features = named_features(ledger, ledger.nodes, self.config)
        features.numbers |= self.store.get(f"raw-derived-{period}", derive)
        return features

    def edge_features(self) -> Features:
        return named_features(self.ledger, self.ledger.edges, self.config)

    def context_features(self) -> Features:
        ledger, since, time = self.ledger, self.agreed.since, self.ledger.rows.time
        if not self.frame.derive:
            return Features(len(ledger.rows))
        usable = self.split == TRAIN
        if since is not None and time is not None:
            usable = time < since
        elif time is not None:  # a validation label counts only where no training row can see it
            usable |= (self.split == VALIDATION) & (time >= self.frame.periods.ends[TRAIN])
        return self.store.get(
            "raw-context", lambda: context_features(ledger, self.config, usable, self.compared)
        )

    def graph(self, period: int) -> Graph:
        period = self.frame.periods.view(period)
        return self.store.get(f"graph-{period}", lambda: self._build_graph(period))

    def _build_graph(self, period: int) -> Graph:
        periods, coding = self.frame.periods, self.encoding.nodes
        x = coding.encode(self.node_features(period))
        x[:-1][self.boundary.born > period] = coding.blank
        return ev.graph_of(
            self.events(period),
            x,
            self.store.get("edge-x", lambda: self.encoding.edges.encode(self.edge_features())),
            np.append(self.ledger.nodes.keys, np.uint64(0)),
            end=periods.ends[period],
            window=periods.window,
            decay=self.config.time_decay,
        )

    def row_x(self, period: int, rows: Index) -> Matrix:
        """The scored rows' own columns, then their context."""
        graph = self.graph(period)
        own = graph.x if self.ledger.labelled == "nodes" else graph.edge_x
        context = self.store.get(
            "context-x", lambda: self.encoding.context.encode(self.context_features())
        )
        return np.concatenate([own.take(rows, axis=0), context.take(rows, axis=0)], axis=1)
