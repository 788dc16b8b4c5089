"""The site's copy of the network while it trains: its batches, gradients and logits."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedgat_app.arrays import Floats, Index, Matrix
from fedgat_app.data.ledger import TRAIN
from fedgat_app.detector.network_scorer import NetworkScorer, parts_of
from fedgat_app.detector.remote_embeddings import RemoteEmbeddings
from fedgat_app.models.batch import Batch, receptive_field
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.machine import pick_device, training_placement
from fedgat_app.models.step import GradientStep
from fedgat_app.protocol.array_types import Weights
from fedgat_app.site.context import SiteContext
from fedgat_app.site.exchange.embeddings import exchanges_embeddings, imported_nodes
from fedgat_app.site.exchange.lockstep import Lockstep
from fedgat_app.site.job import Exchanging
from fedgat_app.storage.store import Key, Lifetime

KEEP_BATCHES_UP_TO = 2**15  # rows: preparing them again each round would cost a third more
_LEARNER = Key["Learner"]("learner")
_FULL_STEP = Key[GradientStep]("full-step", Lifetime.TRAINING)
_SAMPLE_BATCH = Key[Batch]("sample-batch", Lifetime.TRAINING)  # by split and first node


class Learner:
    def __init__(self, site: SiteContext) -> None:
        self.site, self.config = site, site.config
        device = pick_device(self.config)
        shape = site.inputs.encoding.shape(self.config, site.ledger.labelled, len(site.plan.labels))
        self.scorer = NetworkScorer(self.config, shape, device)
        self.network, self.weights = self.scorer.network, self.scorer.weights
        self._placement = training_placement(self.config, self.network, device)

    @classmethod
    def of(cls, site: SiteContext, weights: Weights | None = None) -> "Learner":
        """The site's one learner in this process, set to these weights."""
        learner = site.store.cached(_LEARNER, lambda: cls(site))
        if weights is not None:
            learner.weights.copy_(torch.tensor(weights))
        return learner

    @property
    def gradient(self) -> Tensor:
        assert self.weights.grad is not None
        return self.weights.grad

    def sample_logits(self, split: int, remote: RemoteEmbeddings | None) -> Matrix:
        """[rows, labels], for the rows that stand for a split in every round."""
        site, scorer = self.site, self.scorer
        rows, graph = site.data.sample(split).rows, site.inputs.graph(split)

        def batch_of(nodes: Index) -> Batch:
            build = partial(scorer.batch_of, graph, nodes, imported_nodes(site, split))
            if len(rows) > KEEP_BATCHES_UP_TO:
                return build()
            return site.store.cached(_SAMPLE_BATCH.of(split, nodes[0]), build)

        logits = np.empty((len(rows), len(site.plan.labels)), np.float32)
        if len(rows):
            embedded = scorer.embed(site.data.ends(rows), batch_of, remote)
            for part in parts_of(len(rows)):
                logits[part] = scorer.read_out(embedded, part, self._row_x(split, rows[part]))
        return logits

    def compute_gradient(
        self, rows: Index, weights: Floats, seed: int, remote: RemoteEmbeddings | None
    ) -> Exchanging[None]:
        """Leave in `self.gradient` that of the loss over these rows, with each label's weight."""
        site, config = self.site, self.config
        in_lockstep = exchanges_embeddings(site) and config.exchange != "stale"
        self.gradient.zero_()
        if not (len(rows) or in_lockstep):  # with no rows, partners still need the site's part
            return

        build = partial(self._step, rows, weights, seed, in_lockstep)
        same_every_step = not (config.batch_size or config.neighbours)
        step = site.store.cached(_FULL_STEP, build) if same_every_step else build()
        batch, dropout = step.batch, Dropout(config.dropout, seed)
        if not in_lockstep:
            step(seed, remote.replacer(batch) if remote else None)
            return
        lockstep = Lockstep(self.network, batch, site.boundary_in(TRAIN))
        yield from lockstep.forward(dropout, train=True)
        logits = self.network.read_out(lockstep.states[-1], batch.ends, batch.row_x, dropout)
        step.loss(logits).backward()
        yield from lockstep.backward(adjoints=config.exchange == "full")

    def _step(self, rows: Index, weights: Floats, seed: int, with_boundary: bool) -> GradientStep:
        site, exact = self.site, self.scorer.placement
        batch = receptive_field(
            site.inputs.graph(TRAIN),
            site.data.ends(rows),
            self._row_x(TRAIN, rows),
            reach=self.network.reach,
            placement=self._placement,
            cap=self.config.neighbours,
            seed=seed,
            also=site.boundary_in(TRAIN).nodes if with_boundary else None,
            given=imported_nodes(site, TRAIN),
        )
        labels = exact.values(site.data.labels[rows]).nan_to_num_()
        return GradientStep(self.network, batch, labels, exact.values(weights))

    def _row_x(self, period: int, rows: Index) -> Matrix:
        if self.network.skip is None:  # nothing reads them
            return np.empty((len(rows), 0), np.float32)
        return self.site.inputs.row_x(period, rows)
