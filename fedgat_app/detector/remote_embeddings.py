"""Other banks' accounts as their owners embedded them, ready to be put into any batch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedgat_app.arrays import NO_ONE, Index
from fedgat_app.models.batch import Batch
from fedgat_app.models.network import Replace

ByStage = list[NDArray[np.floating]]  # for each shared stage, [accounts, its width]


class RemoteEmbeddings:
    """The embeddings `by_stage` of the nodes `imported`, in a graph of `nodes` nodes."""

    def __init__(self, imported: Index, by_stage: ByStage, nodes: int) -> None:
        self.imported, self.by_stage = imported, by_stage
        self._slot = np.full(nodes, NO_ONE)
        self._slot[imported] = np.arange(len(imported))
        self.is_given = self._slot != NO_ONE

    def in_graph_of(self, nodes: int) -> "RemoteEmbeddings":
        """The same, for a graph that has grown to this many nodes."""
        return RemoteEmbeddings(self.imported, self.by_stage, nodes)

    def replacer(self, batch: Batch) -> Replace:
        """What the network calls after each stage, to overwrite the batch's remote rows."""

        def replace(stage: int, state: Tensor) -> Tensor:
            if stage >= len(self.by_stage):
                return state
            slots = self._slot[batch.nodes[: len(state)]]
            rows = np.flatnonzero(slots != NO_ONE)
            values = torch.from_numpy(self.by_stage[stage][slots[rows]]).to(state)
            return state.index_copy(0, batch.placement.index(rows), values)

        return replace
