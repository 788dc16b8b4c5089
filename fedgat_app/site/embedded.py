"""The network's logits for many rows, with each account's last stage computed only once.

A busy account is at one end of thousands of transfers, which batches would each embed afresh.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedgat_app.data.ledger import TEST
from fedgat_app.models.batch import Batch
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.graph import Graph, Index, Matrix
from fedgat_app.site.learner import ROWS_AT_ONCE, Learner
from fedgat_app.site.lockstep import Stale


class Embedded:
    """The accounts at the `ends` of one or more rows."""

    def __init__(self, learner: Learner, graph: Graph, ends: Index, stale: Stale | None) -> None:
        self.learner, self.graph, self.stale = learner, graph, stale
        places, nodes = pd.factorize(ends.ravel())
        self.ends = places.reshape(ends.shape)
        self.last = torch.cat([self._last_stage(nodes[part]) for part in _parts(len(nodes))])
        self._template = self._batch(nodes[:1])

    @torch.no_grad()
    def logits(self, row_x: Matrix, first: int = 0) -> Matrix:
        """[rows, labels], for the rows from `first` on whose own columns these are."""
        placement, ends, logits = self.learner.exact, self.ends[:, first:][:, : len(row_x)], []
        for part in _parts(len(row_x)):
            rows = replace(
                self._template,
                ends=placement.index(ends[:, part]),
                row_x=placement.values(row_x[part]),
            )
            logits.append(self.learner.network.read_out(self.last, rows, Dropout()))
        return torch.cat(logits).cpu().numpy()

    @torch.no_grad()
    def _last_stage(self, nodes: Index) -> Tensor:
        network, batch = self.learner.network, self._batch(nodes)
        states: list[Tensor] = []
        for stage in network.stages:
            state = network.stage(states, batch, Dropout())
            states.append(self.stale.replace(batch, stage, state) if self.stale else state)
        return states[-1]

    def _batch(self, nodes: Index) -> Batch:
        no_columns = np.empty((len(nodes), 0), np.float32)
        return self.learner.field(TEST, self.graph, nodes[None], no_columns, self.learner.exact)


def _parts(count: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE)]
