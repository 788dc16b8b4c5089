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
from fedgat_app.models.graph import Graph, Lists

ROWS_IN_STEPS_OF = 32  # so that the widest product meets shapes whose kernels are compiled already


class Reach(NamedTuple):
    """How far a network reads.

    Attributes:
        hops: The layers of message passing. A batch has a `Hop` for each.
        history: How many of each target's latest events it reads. 0 for none.
        by_event: Whether a hop has a message for every event. Otherwise it has one from each
            distinct neighbour, and one from the node itself.
    """

    hops: int
    history: int
    by_event: bool


@dataclass(frozen=True)
class Placement:
    """Where tensors live, and the type that features are computed in."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    def index(self, array: NDArray[Any]) -> Tensor:
        """An array of positions, on the device."""
        return torch.from_numpy(array).to(self.device)

    def values(self, array: NDArray[Any]) -> Tensor:
        """An array of features, on the device and in `dtype`."""
        return torch.from_numpy(array).to(self.device, self.dtype)

    def rows(self, matrix: Matrix, rows: Index) -> Tensor:
        """These rows of an encoded matrix, on the device and in float32 at least.

        Encoded columns hold bin positions and category codes, which bfloat16 would round.
        """
        exact = torch.promote_types(self.dtype, torch.float32)
        return torch.from_numpy(matrix.take(rows, axis=0)).to(self.device, exact)


@dataclass(frozen=True)
class Events:
    """Sides of transfers and links. `Network.event_vectors` makes a vector of each."""

    x: Tensor  # [events, EVENT_COLUMNS]
    edge_x: Tensor  # [events, columns]


@dataclass(frozen=True)
class Hop:
    """One layer's messages, sorted by the row that receives them.

    Attributes:
        size: How many rows the layer computes. They are the first rows of the stage before.
        node: The row that each message goes to, [messages]. `Placement.index` makes it a tensor.
        other: The row of the stage before that each comes from, [messages].
        events: Each message's event under `Reach.by_event`, and otherwise None.
        layouts: Where a layer may keep the index tensors that it derives from these, for when
            the batch is used again.
    """

    size: int
    node: Index
    other: Index
    events: Events | None
    layouts: dict[object, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    """Targets' events, packed: every first event, then every second, longest histories first."""

    sizes: list[int]  # how many histories have a first, second, ... event
    ranked: Tensor  # the targets that have a history, longest first
    node: Tensor  # [events]: the target that each belongs to
    other: Tensor  # [events]: its counterparty's row of stage 0
    span: int  # the rows of stage 0 that `other` reaches
    events: Events


@dataclass(frozen=True)
class Batch:
    """Some rows to score, and the part of the graph that their scores depend on.

    Each stage computes the first rows of the stage before it, and the targets come first of all.

    Attributes:
        nodes: The graph's index of each row of stage 0.
        targets: How many nodes the last stage computes.
        x: The columns of `nodes`, then a few rows of padding that nothing reads.
        hops: The messages of each layer, from stage 1 on.
        history: The targets' latest events, or None if `Reach.history` is 0.
        ends: Each scored row's targets, [1 or 2, scored rows]: the node, or a transfer's payer
            and payee.
        row_x: The scored rows' own columns, [scored rows, columns].
        placement: The device and number type to compute with.
    """

    nodes: Index
    targets: int
    x: Tensor
    hops: list[Hop]
    history: History | None
    ends: Tensor
    row_x: Tensor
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
    """Gather the batch that scores some rows.

    Args:
        graph: The site's graph.
        ends: The rows' nodes in it, [1 or 2, scored rows].
        row_x: The rows' own columns, [scored rows, columns].
        reach: The network's.
        placement: Where the tensors go.
        cap: The most entries of a node's list to follow, or 0 for all.
        seed: With the node's key, chooses those entries. So a row's score does not depend on
            its batch.
        also: Further nodes of which every stage is wanted.
        given: Marks the nodes that are not expanded, because another site supplies their values.
    """
    wanted = ends.ravel() if also is None else np.concatenate([ends.ravel(), also])
    local_ends, targets = pd.factorize(wanted)
    hops, nodes = _hops(graph, targets, reach, placement, cap, seed, given)
    history = None
    if reach.history:
        history, nodes = _history(graph, targets, nodes, reach.history, placement, given)
    padding = nodes[: -len(nodes) % ROWS_IN_STEPS_OF]
    return Batch(
        nodes=nodes,
        targets=len(targets),
        x=placement.rows(graph.x, np.append(nodes, padding)),
        hops=hops,
        history=history,
        ends=placement.index(local_ends[: ends.size].reshape(ends.shape)),
        row_x=placement.rows(row_x, np.arange(len(row_x))),
        placement=placement,
    )


def _hops(
    graph: Graph,
    targets: Index,
    reach: Reach,
    placement: Placement,
    cap: int,
    seed: int,
    given: NDArray[np.bool_] | None,
) -> tuple[list[Hop], Index]:
    """Each layer's hop, and all the nodes reached, targets first.

    It works outwards from the last layer. Each hop has the messages of the one after it, and
    those into the frontier: the nodes which that one reached first.
    """
    lists = graph.events if reach.by_event else graph.neighbours
    hops: list[Hop] = []
    nodes, expanded = targets, 0
    node = other = entries = np.empty(0, np.int64)
    for _ in range(reach.hops):
        size, frontier = len(nodes), nodes[expanded:]
        lengths = _lengths_to_follow(lists, frontier, given)
        kept = np.minimum(lengths, cap) if cap else lengths
        owner, place = runs(kept)
        if cap:  # a window at a random offset costs `cap` steps, however large the hub
            offset = (scramble(graph.keys[frontier], seed) >> np.uint64(1)).astype(np.int64)
            place = (place + np.where(lengths > cap, offset, 0)[owner]) % lengths[owner]
        found = lists.start[frontier][owner] + place
        senders, nodes = _number(nodes, lists.other[found])
        if not reach.by_event:  # each node hears from itself first, then from its neighbours
            neighbours = senders
            owner, place = runs(kept + 1)
            senders = owner + expanded
            senders[place > 0] = neighbours
        node = np.concatenate([node, owner + expanded])
        other = np.concatenate([other, senders])
        entries = np.concatenate([entries, found])
        events = _events(graph, entries, placement) if reach.by_event else None
        hops.insert(0, Hop(size, node, other, events))
        expanded = size
    return hops, nodes


def _history(
    graph: Graph,
    targets: Index,
    nodes: Index,
    most: int,
    placement: Placement,
    given: NDArray[np.bool_] | None,
) -> tuple[History, Index]:
    """Each target's latest `most` events, and `nodes` with their new counterparties added."""
    lengths = np.minimum(_lengths_to_follow(graph.events, targets, given), most)
    ranked = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    sizes = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
    step, rank = runs(sizes)
    owner = ranked[rank]
    first_event = graph.events.start[targets + 1] - lengths
    found = first_event[owner] + step
    others, nodes = _number(nodes, graph.events.other[found])
    history = History(
        sizes=sizes.tolist(),
        ranked=placement.index(ranked),
        node=placement.index(owner),
        other=placement.index(others),
        span=int(others.max(initial=-1)) + 1,
        events=_events(graph, found, placement),
    )
    return history, nodes


def _lengths_to_follow(lists: Lists, nodes: Index, given: NDArray[np.bool_] | None) -> Index:
    """The length of each node's list, or 0 where it is `given`.

    A node past the end of `given` counts as its last entry.
    """
    lengths = lists.lengths(nodes)
    if given is None:
        return lengths
    return np.where(given.take(nodes, mode="clip"), 0, lengths)


def _number(known: Index, found: Index) -> tuple[Index, Index]:
    """The row of each node in `found`, and `known` with the new ones added at its end."""
    rows, nodes = pd.factorize(np.concatenate([known, found]))
    return rows[len(known) :], nodes


def _events(graph: Graph, entries: Index, placement: Placement) -> Events:
    return Events(
        placement.values(graph.event_x[entries]),
        placement.rows(graph.edge_x, graph.event_edge[entries]),
    )
