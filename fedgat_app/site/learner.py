"""The site's copy of the network: its batches, gradients and logits."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedgat_app.arrays import Floats, Index, Matrix
from fedgat_app.data.ledger import TRAIN
from fedgat_app.detector.network_scorer import logits_of
from fedgat_app.hashing import seed_of
from fedgat_app.models.batch import Batch, Placement, receptive_field
from fedgat_app.models.build import build_network, flatten
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.graph import Graph
from fedgat_app.models.machine import pick_device, training_placement
from fedgat_app.models.step import GradientStep
from fedgat_app.protocol.requests import Weights
from fedgat_app.site.context import Workspace
from fedgat_app.site.exchange.lockstep import Lockstep, RemoteEmbeddings
from fedgat_app.site.job import Exchanging

KEEP_BATCHES_UP_TO = 2**15  # rows: preparing them again each round would cost a third more
NO_ROWS = np.empty(0, np.int64)


class Learner:
    def __init__(self, work: Workspace) -> None:
        self.work, self.config = work, work.config
        device = pick_device(self.config)
        shape = work.encoding.shape(self.config, work.ledger.labelled, len(work.frame.labels))
        self.network = build_network(self.config, shape).to(device)
        self.weights = flatten(self.network)
        self.exact = Placement(device, self.weights.dtype)
        self.training = training_placement(self.config, self.network, device)
        self.exchanges = self.config.shares_embeddings and bool(work.boundary.exports)

    @classmethod
    def of(cls, work: Workspace, weights: Weights) -> "Learner":
        learner = work.store.cached("learner", lambda: cls(work))
        learner.weights.copy_(torch.tensor(weights))
        return learner

    @property
    def gradient(self) -> Tensor:
        assert self.weights.grad is not None
        return self.weights.grad

    def refresh(self, period: int) -> Exchanging[RemoteEmbeddings | None]:
        """The partners' current embeddings, if the run exchanges them."""
        if not self.exchanges:
            return None
        border = self.work.border(period)
        batch = self.work.store.cached(
            f"batch-border-{period}", lambda: self._batch(period, NO_ROWS, self.exact, None, True)
        )
        lockstep = Lockstep(self.network, batch, border)
        yield from lockstep.forward(Dropout(), train=False)
        return RemoteEmbeddings(border, lockstep.given, len(self.work.graph(period).x))

    def logits(
        self, period: int, rows: Index, stale: RemoteEmbeddings | None, keep: str = ""
    ) -> Matrix:
        """[rows, labels]. `keep` names rows that will be scored again."""
        work, graph = self.work, self.work.graph(period)

        def batch_of(nodes: Index) -> Batch:
            build = partial(self.accounts, period, graph, nodes)
            kept = keep and len(rows) <= KEEP_BATCHES_UP_TO
            return work.store.cached(f"batch-{keep}-{nodes[0]}", build) if kept else build()

        return logits_of(
            self.network,
            self.exact,
            work.ends(rows),
            batch_of=batch_of,
            row_x_of=lambda part: self._row_x(period, rows[part]),
            stale=stale,
        )

    def compute_gradient(
        self, rows: Index, weights: Floats, seed: int, stale: RemoteEmbeddings | None
    ) -> Exchanging[None]:
        """Leave in `self.gradient` that of the loss over these rows, with each label's weight."""
        config = self.config
        fresh = self.exchanges and config.exchange != "stale"
        self.gradient.zero_()
        if not (len(rows) or fresh):
            return

        def build() -> GradientStep:
            batch = self._batch(TRAIN, rows, self.training, seed, fresh)
            labels = self.exact.values(self.work.labels[rows]).nan_to_num_()
            return GradientStep(self.network, batch, labels, self.exact.values(weights))

        same_every_step = not (config.batch_size or config.neighbours)
        step = self.work.store.cached("batch-full", build) if same_every_step else build()
        batch, dropout = step.batch, Dropout(config.dropout, seed)
        if not fresh:
            step(seed, stale.of(batch) if stale else None)
            return
        lockstep = Lockstep(self.network, batch, self.work.border(TRAIN))
        yield from lockstep.forward(dropout, train=True)
        logits = self.network.read_out(lockstep.states[-1], batch.ends, batch.row_x, dropout)
        step.loss(logits).backward()
        yield from lockstep.backward(adjoints=config.exchange == "full")

    def accounts(self, period: int, graph: Graph, nodes: Index) -> Batch:
        """What the last stage of these nodes needs, for evaluation."""
        no_columns = np.empty((len(nodes), 0), np.float32)
        return self._field(period, graph, nodes[None], no_columns, self.exact)

    def _row_x(self, period: int, rows: Index) -> Matrix:
        if self.network.skip is None:
            return np.empty((len(rows), 0), np.float32)
        return self.work.row_x(period, rows)

    def _batch(
        self, period: int, rows: Index, placement: Placement, seed: int | None, border: bool
    ) -> Batch:
        work, row_x = self.work, self._row_x(period, rows)
        also = work.border(period).nodes if border else None
        return self._field(
            period, work.graph(period), work.ends(rows), row_x, placement, seed, also
        )

    def _field(
        self,
        period: int,
        graph: Graph,
        ends: Index,
        row_x: Matrix,
        placement: Placement,
        seed: int | None = None,
        also: Index | None = None,
    ) -> Batch:
        """Without a seed, neighbours are sampled the same way every time."""
        given = None
        if self.exchanges:
            given = self.work.store.cached(
                f"imported-{period}", lambda: _marked(self.work.border(period).imported)
            )
        return receptive_field(
            graph,
            ends,
            row_x,
            reach=self.network.reach,
            placement=placement,
            cap=self.config.neighbours,
            seed=seed_of(self.config.seed, "evaluate") if seed is None else seed,
            also=also,
            given=given,
        )


def _marked(nodes: Index) -> NDArray[np.bool_]:
    """Ends in False, which stands for every later node."""
    return np.bincount(nodes, minlength=nodes.max(initial=-1) + 2) > 0
