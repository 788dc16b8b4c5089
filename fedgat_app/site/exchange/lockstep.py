"""Layer-wise exchange: embeddings go to counterparties after each stage, and adjoints return.

The autograd graph is cut at every stage. Going back, a stage's gradient is what the site's own
later stages ask of it, plus what its partners' stages ask of the rows that it sent them.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedgat_app.arrays import Index
from fedgat_app.detector.remote_embeddings import ByStage
from fedgat_app.models.batch import Batch
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.network import Network
from fedgat_app.protocol.mail import Adjoints, Embeddings
from fedgat_app.site.exchange.boundary import PeriodBoundary
from fedgat_app.site.job import Exchanging, Mail


class Lockstep:
    """One pass over a batch whose targets include every node of the boundary."""

    def __init__(self, network: Network, batch: Batch, boundary: PeriodBoundary) -> None:
        self.network, self.batch = network, batch
        row_of = pd.Index(batch.nodes[: batch.targets]).get_indexer

        def rows(nodes: Index) -> Tensor:
            return batch.placement.index(row_of(nodes))

        self.exports = {site: rows(nodes) for site, nodes in boundary.exports.items()}
        self.imports = {site: rows(nodes) for site, nodes in boundary.imports.items()}
        self.imported = rows(boundary.imported)
        # An account is scored from its own last stage; only a transfer needs a remote one.
        self.shared = network.stages if network.shape.ends == 2 else network.stages[:-1]
        self.computed: list[Tensor] = []
        self.states: list[Tensor] = []  # the same, with remote rows from their owners
        self.received: ByStage = []  # the rows of `PeriodBoundary.imported`

    def forward(self, dropout: Dropout, *, train: bool) -> Exchanging[None]:
        """Compute every stage, and swap the boundary's rows of each with the partners."""
        for stage in self.network.stages:
            with torch.set_grad_enabled(train):  # never across a yield: other sites run then
                computed = self.network.stage(self.states, self.batch, dropout)
            state = computed.detach()
            if stage in self.shared:
                mail = yield _outgoing(Embeddings, state, self.exports)
                self.received.append(np.concatenate([mail[site].rows for site in self.imports]))
                received = torch.from_numpy(self.received[-1]).to(state)
                state = state.index_copy(0, self.imported, received)
            self.computed.append(computed)
            self.states.append(state.requires_grad_(train))

    def backward(self, *, adjoints: bool) -> Exchanging[None]:
        """Continue from the last stage, once the loss has left its gradient there."""
        for stage in reversed(self.network.stages):
            state = self.states[stage]
            grad = torch.zeros_like(state) if state.grad is None else state.grad
            if stage in self.shared:
                mail: Mail = {}
                if adjoints:
                    mail = yield _outgoing(Adjoints, grad, self.imports)
                grad.index_fill_(0, self.imported, 0)
                for site in sorted(mail):
                    grad.index_add_(0, self.exports[site], torch.tensor(mail[site].rows).to(grad))
            if self.computed[stage].requires_grad:
                self.computed[stage].backward(grad)


def _outgoing(kind: type[Embeddings | Adjoints], values: Tensor, rows: dict[str, Tensor]) -> Mail:
    dtype = torch.promote_types(values.dtype, torch.float32)
    return {site: kind(values[index].to("cpu", dtype).numpy()) for site, index in rows.items()}
