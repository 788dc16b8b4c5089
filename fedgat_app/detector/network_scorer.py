"""The network's logits for many rows, with each account's last stage computed only once.

A busy account is at one end of thousands of transfers, which batches would each embed afresh.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from fedgat_app.arrays import Index, Matrix
from fedgat_app.models.batch import Batch, Placement
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.network import Network
from fedgat_app.site.exchange.lockstep import RemoteEmbeddings

ROWS_AT_ONCE = 4096  # this bounds the activations, however large the graph


def parts_of(count: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE)]


@torch.no_grad()
def logits_of(
    network: Network,
    placement: Placement,
    ends: Index,
    *,
    batch_of: Callable[[Index], Batch],
    row_x_of: Callable[[slice], Matrix],
    stale: RemoteEmbeddings | None,
) -> Matrix:
    """[rows, labels], from the batch for some accounts and the own columns of some rows."""
    logits = np.empty((ends.shape[1], network.shape.labels), np.float32)
    if not len(logits):
        return logits
    places, nodes = pd.factorize(ends.ravel())
    batches = (batch_of(nodes[part]) for part in parts_of(len(nodes)))
    last = torch.cat(
        [network.last_stage(b, Dropout(), stale.of(b) if stale else None) for b in batches]
    )
    for part in parts_of(len(logits)):
        at, row_x = placement.index(places.reshape(ends.shape)[:, part]), row_x_of(part)
        logits[part] = network.read_out(last, at, placement.values(row_x), Dropout()).cpu()
    return logits
