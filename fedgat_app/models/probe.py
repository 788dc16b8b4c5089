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

NODES = 96  # in the made-up graph
FEW = 3  # rows, scored once by themselves and once among all


@torch.no_grad()
def check_scores_rows_alone(network: Network) -> None:
    """Refuse a network in which a row's score depends on its batch, on chance or on earlier calls.

    It would score otherwise than training reported, and its sites would not add up to one graph.
    """
    network = copy.deepcopy(network)
    rng = np.random.default_rng(0)
    for weights in network.parameters():  # or a layer that starts at zero would hide the fault
        weights.add_(torch.tensor(rng.normal(0, 0.05, tuple(weights.shape))).to(weights))
    placement = Placement(torch.device("cpu"), next(network.parameters()).dtype)
    graph = _ring(network, rng)
    ends = np.stack([np.arange(NODES), np.roll(np.arange(NODES), 1)])[: network.shape.ends]
    matrices = [_values(layout, NODES, rng) for layout in network.shape.rows]
    row_x = np.hstack([np.empty((NODES, 0)), *matrices])

    def logits(rows: int) -> torch.Tensor:
        batch = receptive_field(
            graph, ends[:, :rows], row_x[:rows], reach=network.reach, placement=placement
        )
        return network(batch)[:FEW]

    buffers = [buffer.clone() for buffer in network.buffers()]
    among_many, among_few = logits(NODES), logits(FEW)
    keeps_state = not all(map(torch.equal, buffers, network.buffers()))
    if keeps_state or not torch.allclose(among_many, among_few, rtol=1e-4, atol=1e-5):
        raise Refusal(
            f"{network.config.model} scores a row differently in another batch. It must mix rows "
            "only along edges (LayerNorm, not BatchNorm), and use the `drop` that it is given."
        )


def _ring(network: Network, rng: np.random.Generator) -> Graph:
    """A graph in which each node deals with the one before it and the one after."""
    nodes, shape = np.arange(NODES), network.shape
    others = np.stack([np.roll(nodes, 1), np.roll(nodes, -1)], axis=1).ravel()
    lists = Lists.of(nodes.repeat(2), others, NODES + 1)
    event_x = rng.random((len(others), len(EVENT_COLUMNS)), np.float32)
    event_x[:, EVENT_COLUMNS.index("direction")] = np.tile([-1, 1], NODES)
    return Graph(
        x=_values(shape.nodes, NODES + 1, rng),
        keys=np.arange(NODES + 1, dtype=np.uint64),
        neighbours=lists,
        events=lists,
        event_x=event_x,
        event_edge=others,
        edge_x=_values(shape.edges, NODES + 1, rng),
    )


def _values(layout: Layout, rows: int, rng: np.random.Generator) -> Matrix:
    """Random rows of an encoded matrix."""
    numbers = rng.random((rows, layout.numbers)) * (layout.bins or 1)
    codes = rng.random((rows, len(layout.categories))) * layout.categories
    return np.hstack([numbers, np.floor(codes)]).astype(np.float32)
