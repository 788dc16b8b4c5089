"""A trial of a user's own network on a made-up graph, before anything depends on it."""

import copy

import numpy as np
import torch

from fedgat_app.arrays import Matrix
from fedgat_app.errors import Refusal
from fedgat_app.models.batch import Placement, receptive_field
from fedgat_app.models.graph import EVENT_COLUMNS, Graph, Lists
from fedgat_app.models.network import Network
from fedgat_app.models.shape import Layout

NODES, FEW = 96, 3


@torch.no_grad()
def check_scores_rows_alone(network: Network) -> None:
    """Refuse a network in which a row's score depends on its batch, on chance or on earlier calls.

    It would score otherwise than training reported, and its sites would not add up to one graph.
    """
    network, rng = copy.deepcopy(network), np.random.default_rng(0)
    for weights in network.parameters():  # or a layer that starts at zero would hide the fault
        weights.add_(torch.tensor(rng.normal(0, 0.05, tuple(weights.shape))).to(weights))
    placement = Placement(torch.device("cpu"), next(network.parameters()).dtype)
    graph = _ring(network, rng)
    ends = np.stack([np.arange(NODES), np.roll(np.arange(NODES), 1)])[: network.shape.ends]
    row_x = np.hstack([np.empty((NODES, 0)), *(_values(r, NODES, rng) for r in network.shape.rows)])

    def logits(rows: int) -> torch.Tensor:
        scored = graph, ends[:, :rows], row_x[:rows]
        return network(receptive_field(*scored, reach=network.reach, placement=placement))[:FEW]

    buffers = [buffer.clone() for buffer in network.buffers()]
    among_many, among_few = logits(NODES), logits(FEW)
    keeps_state = not all(map(torch.equal, buffers, network.buffers()))
    if keeps_state or not torch.allclose(among_many, among_few, rtol=1e-4, atol=1e-5):
        raise Refusal(
            f"{network.config.model} scores a row differently in another batch. It must mix rows "
            "only along edges (LayerNorm, not BatchNorm), and use the `drop` that it is given."
        )


def _ring(network: Network, rng: np.random.Generator) -> Graph:
    """Each node deals with the one before it and the one after."""
    nodes, shape = np.arange(NODES), network.shape
    others = np.stack([np.roll(nodes, 1), np.roll(nodes, -1)], axis=1).ravel()
    lists = Lists.of(nodes.repeat(2), others, NODES + 1)
    event_x = rng.random((len(others), len(EVENT_COLUMNS)), np.float32)
    event_x[:, EVENT_COLUMNS.index("direction")] = np.tile([-1, 1], NODES)
    x, edge_x = (_values(layout, NODES + 1, rng) for layout in (shape.nodes, shape.edges))
    return Graph(x, np.arange(NODES + 1, dtype=np.uint64), lists, lists, event_x, others, edge_x)


def _values(layout: Layout, rows: int, rng: np.random.Generator) -> Matrix:
    numbers = rng.random((rows, layout.numbers)) * (layout.bins or 1)
    codes = rng.random((rows, len(layout.categories))) * layout.categories
    return np.hstack([numbers, np.floor(codes)]).astype(np.float32)
