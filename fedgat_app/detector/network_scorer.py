"""The network on its device, and its logits for many rows.

A busy account is at one end of thousands of transfers, which batches would each embed afresh. So
each account's last stage is computed once, and the rows are read out from those.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedgat_app.arrays import Flags, Index, Matrix
from fedgat_app.config import Config
from fedgat_app.detector.remote_embeddings import RemoteEmbeddings
from fedgat_app.hashing import seed_of
from fedgat_app.models.batch import Batch, Placement, receptive_field
from fedgat_app.models.build import build_network, flatten
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.graph import Graph
from fedgat_app.models.shape import Shape

ROWS_AT_ONCE = 4096  # this bounds the activations, however large the graph


def parts_of(count: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE)]


@dataclass(frozen=True)
class Embedded:
    """The last stage of the accounts that some rows are scored from."""

    states: Tensor  # [accounts, width]
    ends: Index  # [1 or 2, rows]: each row's places in `states`


class NetworkScorer:
    """`weights` is all the network's parameters, as one vector that they are views of."""

    def __init__(self, config: Config, shape: Shape, device: torch.device) -> None:
        self.network = build_network(config, shape).to(device)
        self.weights = flatten(self.network)
        self.placement = Placement(device, self.weights.dtype)
        self._neighbours, self._seed = config.neighbours, seed_of(config.seed, "evaluate")

    def batch_of(
        self, graph: Graph, nodes: Index, given: Flags | None = None, also: Index | None = None
    ) -> Batch:
        """What the last stage of these nodes needs. It samples the same neighbours every time.

        `given` marks the nodes whose embeddings come from their owners. Those in `also` are
        embedded too, but not scored.
        """
        return receptive_field(
            graph,
            nodes[None],
            np.empty((len(nodes), 0), np.float32),
            reach=self.network.reach,
            placement=self.placement,
            cap=self._neighbours,
            seed=self._seed,
            also=also,
            given=given,
        )

    @torch.no_grad()
    def embed(
        self, ends: Index, batch_of: Callable[[Index], Batch], remote: RemoteEmbeddings | None
    ) -> Embedded:
        """Embed the accounts at the `ends` of at least one row."""
        places, nodes = pd.factorize(ends.ravel())
        states = []
        for part in parts_of(len(nodes)):
            batch = batch_of(nodes[part])
            replace = remote.replacer(batch) if remote else None
            states.append(self.network.last_stage(batch, Dropout(), replace))
        return Embedded(torch.cat(states), places.reshape(ends.shape))

    @torch.no_grad()
    def read_out(self, embedded: Embedded, part: slice, row_x: Matrix) -> Matrix:
        """[rows, labels]: the logits of a part of the rows, whose own columns are `row_x`."""
        ends, columns = self.placement.index(embedded.ends[:, part]), self.placement.values(row_x)
        logits = self.network.read_out(embedded.states, ends, columns, Dropout())
        return logits.to("cpu", torch.float32).numpy()
