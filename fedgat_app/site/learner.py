"""The site's copy of the network: its batches, gradients and logits."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedgat_app.data.ledger import TRAIN
from fedgat_app.hashing import seed_of
from fedgat_app.models.batch import Batch, Placement, receptive_field
from fedgat_app.models.build import build_network, flatten
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.graph import Graph, Index, Matrix
from fedgat_app.models.machine import pick_device, training_placement
from fedgat_app.models.optimiser import summed_loss
from fedgat_app.models.step import GradientStep
from fedgat_app.protocol.messages import Weights
from fedgat_app.site.job import Exchanging
from fedgat_app.site.lockstep import Lockstep, Stale
from fedgat_app.site.workspace import Workspace

ROWS_AT_ONCE = 4096  # in evaluation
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

    def refresh(self, period: int) -> Exchanging[Stale | None]:
        """The partners' current embeddings, if the run exchanges them."""
        if not self.exchanges:
            return None
        border = self.work.border(period)
        batch = self.work.store.cached(
            f"batch-border-{period}", lambda: self._batch(period, NO_ROWS, self.exact, None, True)
        )
        lockstep = Lockstep(self.network, batch, border)
        yield from lockstep.forward(Dropout(), train=False)
        return Stale(border, lockstep.given, len(self.work.graph(period).x))

    def logits(self, period: int, rows: Index, stale: Stale | None, keep: str = "") -> Matrix:
        """[rows, labels]. `keep` names rows that will be scored again."""
        parts = [np.empty((0, self.network.shape.labels), np.float32)]
        for start in range(0, len(rows), ROWS_AT_ONCE):
            build = partial(self._batch, period, rows[start:][:ROWS_AT_ONCE], self.exact, None)
            kept = keep and len(rows) <= KEEP_BATCHES_UP_TO
            batch = self.work.store.cached(f"batch-{keep}-{start}", build) if kept else build()
            parts.append(self.evaluate(batch, stale))
        return np.concatenate(parts)

    def evaluate(self, batch: Batch, stale: Stale | None) -> Matrix:
        with torch.no_grad():
            return (
                self.network(batch, None, partial(stale.replace, batch) if stale else None)
                .cpu()
                .numpy()
            )

    def loss(self, logits: Tensor, rows: Index) -> Tensor:
        """Summed over the rows, each by its weight."""
        labels, weights = self._targets(rows, 1)
        return summed_loss(logits, labels.to(logits), weights.to(logits), self.config)

    def _targets(self, rows: Index, divisor: float) -> tuple[Tensor, Tensor]:
        labels, weights = np.nan_to_num(self.work.labels[rows]), self.work.label_weights(rows)
        return self.exact.values(labels), self.exact.values(weights / divisor)

    def compute_gradient(
        self, rows: Index, divisor: float, seed: int, stale: Stale | None
    ) -> Exchanging[None]:
        """Leave the gradient of the loss over these training rows in `self.gradient`."""
        config = self.config
        fresh = self.exchanges and config.exchange != "stale"
        self.gradient.zero_()
        if not (len(rows) or fresh):
            return

        def build() -> GradientStep:
            batch = self._batch(TRAIN, rows, self.training, seed, fresh)
            return GradientStep(self.network, batch, *self._targets(rows, divisor))

        same_every_step = not (config.batch_size or config.neighbours)
        step = self.work.store.cached("batch-full", build) if same_every_step else build()
        batch, dropout = step.batch, Dropout(config.dropout, seed)
        if not fresh:
            step(seed, partial(stale.replace, batch) if stale else None)
            return
        lockstep = Lockstep(self.network, batch, self.work.border(TRAIN))
        yield from lockstep.forward(dropout, train=True)
        logits = self.network.read_out(lockstep.states[-1], batch, dropout)
        step.loss(logits).backward()
        yield from lockstep.backward(adjoints=config.exchange == "full")

    def _batch(
        self, period: int, rows: Index, placement: Placement, seed: int | None, border: bool = False
    ) -> Batch:
        work = self.work
        also = work.border(period).nodes if border else None
        row_x = (
            work.row_x(period, rows) if self.network.skip else np.empty((len(rows), 0), np.float32)
        )
        return self.field(period, work.graph(period), work.ends(rows), row_x, placement, seed, also)

    def field(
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
            given = np.zeros(len(graph.x), bool)
            given[self.work.border(period).imported] = True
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
