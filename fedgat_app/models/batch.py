"""A batch's receptive field: the rows that each stage must compute, and no others."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedgat_app.arrays import Index, Matrix, runs
from fedgat_app.hashing import scramble
from fedgat_app.models.graph import Graph

ROWS_IN_STEPS_OF = 32  # so that the widest product meets shapes whose kernels are compiled already


class Reach(NamedTuple):
    """How far a network reads."""

    hops: int
    history: int  # the latest events of each target; 0 for none
    by_event: bool  # a hop follows every event, rather than each neighbour and the node itself


@dataclass(frozen=True)
class Placement:
    """Where tensors live, and the type that features are computed in."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    def index(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def values(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device, self.dtype)

    def rows(self, matrix: Matrix, rows: Index) -> Tensor:
        # Encoded columns hold bin positions and category codes, which bfloat16 would round.
        exact = torch.promote_types(self.dtype, torch.float32)
        return torch.from_numpy(matrix.take(rows, axis=0)).to(self.device, exact)


@dataclass(frozen=True)
class Events:
    x: Tensor  # [events, EVENT_COLUMNS]
    edge_x: Tensor  # [events, columns]


@dataclass(frozen=True)
class Hop:
    """One layer's messages, from row `other` of the stage before to row `node`, by `node`."""

    size: int  # rows that the layer computes
    node: Index
    other: Index
    events: Events | None
    # Index tensors that a layer derives from the above, kept for when the batch is used again.
    layouts: dict[object, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    """Targets' events, packed: every first event, then every second, longest histories first."""

    sizes: list[int]  # how many histories have a first, second, ... event
    ranked: Tensor  # the targets that have a history, longest first
    node: Tensor
    other: Tensor
    span: int  # the rows of stage 0 that `other` reaches
    events: Events


@dataclass(frozen=True)
class Batch:
    """Each stage computes the first rows of the stage before it; the targets come first of all."""

    nodes: Index  # the graph's index of each row of stage 0
    targets: int
    x: Tensor  # their columns, then a few rows that nothing reads
    hops: list[Hop]
    history: History | None
    ends: Tensor  # [1 or 2, scored rows]: the node, or a transfer's payer and payee
    row_x: Tensor  # [scored rows, columns]
    placement: Placement


def receptive_field(
    graph: Graph,
    ends: Index,
    row_x: Matrix,
    *,
    reach: Reach,
    placement: Placement,
    cap: int = 0,
    seed: int = 0,
    also: Index | None = None,
    given: NDArray[np.bool_] | None = None,
) -> Batch:
    """What scoring the rows with these `ends` needs, and every stage of the nodes in `also`.

    At most `cap` entries of a node's list are followed, chosen by `seed` and the node's key, so
    a row's score does not depend on its batch. Nodes marked `given` are not expanded, because
    another site supplies their values.
    """
    wanted = ends.ravel() if also is None else np.concatenate([ends.ravel(), also])
    local_ends, nodes = pd.factorize(wanted)
    targets = len(nodes)
    lists = graph.events if reach.by_event else graph.neighbours

    hops: list[Hop] = []
    node = other = entries = np.empty(0, np.int64)
    expanded = 0
    for _ in range(reach.hops):
        size, frontier = len(nodes), nodes[expanded:]
        lengths = _unless(given, frontier, lists.lengths(frontier))
        kept = np.minimum(lengths, cap) if cap else lengths
        run, place = runs(kept)
        if cap:  # a window at a random offset costs `cap` steps, however large the hub
            offset = (scramble(graph.keys[frontier], seed) >> np.uint64(1)).astype(np.int64)
            place = (place + np.where(lengths > cap, offset, 0)[run]) % lengths[run]
        found = lists.start[frontier][run] + place
        local, nodes = _number(nodes, lists.other[found])
        if not reach.by_event:
            run, place = runs(kept + 1)  # each node first, then its neighbours
            neighbours, local = local, run + expanded
            local[place > 0] = neighbours
        node, other = np.concatenate([node, run + expanded]), np.concatenate([other, local])
        entries = np.concatenate([entries, found])
        events = _events(graph, entries, placement) if reach.by_event else None
        hops.insert(0, Hop(size, node, other, events))
        expanded = size

    history = None
    if reach.history:
        owners = nodes[:targets]
        lengths = np.minimum(_unless(given, owners, graph.events.lengths(owners)), reach.history)
        ranked = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        sizes = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
        step, rank = runs(sizes)
        found = (graph.events.start[owners + 1] - lengths)[ranked[rank]] + step
        local, nodes = _number(nodes, graph.events.other[found])
        history = History(
            sizes.tolist(),
            placement.index(ranked),
            placement.index(ranked[rank]),
            placement.index(local),
            int(local.max(initial=-1)) + 1,
            _events(graph, found, placement),
        )

    return Batch(
        nodes,
        targets,
        placement.rows(graph.x, np.append(nodes, nodes[: -len(nodes) % ROWS_IN_STEPS_OF])),
        hops,
        history,
        placement.index(local_ends[: ends.size].reshape(ends.shape)),
        placement.rows(row_x, np.arange(len(row_x))),
        placement,
    )


def _unless(given: NDArray[np.bool_] | None, nodes: Index, lengths: Index) -> Index:
    return lengths if given is None else np.where(given.take(nodes, mode="clip"), 0, lengths)


def _number(known: Index, found: Index) -> tuple[Index, Index]:
    """The row of each node in `found`, and `known` with the new ones added at its end."""
    rows, nodes = pd.factorize(np.concatenate([known, found]))
    return rows[len(known) :], nodes


def _events(graph: Graph, entries: Index, placement: Placement) -> Events:
    return Events(
        placement.values(graph.event_x[entries]),
        placement.rows(graph.edge_x, graph.event_edge[entries]),
    )
