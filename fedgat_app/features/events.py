"""Transfers and links as each node's history of events, and the graph that follows from them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import (
    NO_ONE,
    Floats,
    Index,
    Matrix,
    first_of_run,
    or_last_row,
    run_start,
    runs,
    stable_order,
)
from fedgat_app.models.graph import Graph, Lists

INCOMING, LINK, OUTGOING = -1, 0, 1
LINKS_PER_ROW = 5  # for each link, so that a popular value cannot make a quadratic graph


@dataclass(frozen=True)
class EventLog:
    """One side of a transfer, or a link. Sorted by node, then oldest first."""

    node: Index
    other: Index  # NO_ONE for an empty end
    edge: Index  # NO_ONE for a link
    direction: NDArray[np.int8]
    time: Floats  # NaN where unknown
    amount: Floats

    def __getitem__(self, which: Index | NDArray[np.bool_]) -> "EventLog":
        return EventLog(*(getattr(self, part.name)[which] for part in fields(self)))

    def __len__(self) -> int:
        return len(self.node)


def transfer_events(
    source: Index,
    target: Index,
    *,
    time: Floats | None,
    amount: Floats | None,
    node_time: Floats,
    by_depth: bool,
) -> EventLog:
    """Both sides of each transfer, which must come in time order.

    Transfers without times take their node's. Payers then come before payees, each by
    topological depth if `by_depth`: only a site that sees the whole graph can know that.
    """
    edge = np.arange(len(source)).repeat(2)
    node, other = np.stack([target, source], 1).ravel(), np.stack([source, target], 1).ravel()
    direction = np.tile(np.array([INCOMING, OUTGOING], np.int8), len(source))
    kept = np.flatnonzero(node != NO_ONE)
    if time is None:
        if by_depth:
            depth = topological_depth(source, target, len(node_time))
            kept = kept[stable_order(depth[other[kept]])]
        kept = kept[stable_order((direction[kept] == OUTGOING).astype(np.int64))]
    kept = kept[stable_order(node[kept])]
    node, edge = node[kept], edge[kept]
    return EventLog(
        node,
        other[kept],
        edge,
        direction[kept],
        node_time[node] if time is None else time[edge],
        np.ones(len(edge)) if amount is None else amount[edge],
    )


def topological_depth(source: Index, target: Index, count: int) -> Index:
    """The longest chain of payers behind each node. Nodes on or after a cycle come last."""
    real = np.flatnonzero((source != NO_ONE) & (target != NO_ONE) & (source != target))
    real = real[stable_order(source[real])]
    payees = Lists.of(source[real], target[real], count)
    unseen_payers = np.bincount(payees.other, minlength=count)
    depth = np.full(count, count)
    frontier, level = np.flatnonzero(unseen_payers == 0), 0
    while len(frontier):
        depth[frontier] = level
        reached = payees.other[payees.entries(frontier)[1]]
        np.subtract.at(unseen_payers, reached, 1)
        frontier, level = np.unique(reached[unseen_payers[reached] == 0]), level + 1
    return depth


def link_events(links: Iterable[Index], time: Floats, keys: NDArray[np.uint64]) -> list[EventLog]:
    """For each link: from each row to the latest strictly earlier rows of its group.

    Without any times, a group is a ring in key order.
    """
    timed = not np.isnan(time).all()
    when = np.nan_to_num(time, nan=-np.inf)
    events = []
    for group in links:
        rows = np.flatnonzero(group != NO_ONE)
        rows = rows[np.lexsort((keys[rows], when[rows], group[rows]))]
        start = run_start(first_of_run(group[rows]))
        if timed:
            same_time = run_start(first_of_run(group[rows], when[rows]))
            row, back = runs(np.minimum(same_time - start, LINKS_PER_ROW))
            other = same_time[row] - 1 - back
        else:
            size = np.bincount(start, minlength=len(rows))[start]
            row, back = runs(np.minimum(size - 1, LINKS_PER_ROW))
            other = start[row] + (row - start[row] - 1 - back) % size[row]
        no_edge, direction = np.full(len(row), NO_ONE), np.full(len(row), LINK, np.int8)
        node, other = rows[row], rows[other]
        events.append(EventLog(node, other, no_edge, direction, time[other], np.ones(len(row))))
    return events


def merged(transfers: EventLog, links: list[EventLog], keys: NDArray[np.uint64]) -> EventLog:
    """All events in time order. Two rows that share several links are linked once."""
    if not links:
        return transfers
    linked = _joined(links)
    linked = linked[np.lexsort((linked.other, linked.node))]
    linked = linked[first_of_run(linked.node, linked.other)]
    events = _joined([transfers, linked[np.argsort(keys[linked.other], kind="stable")]])
    return events[np.lexsort((np.nan_to_num(events.time, nan=-np.inf), events.node))]


def _joined(parts: list[EventLog]) -> EventLog:
    return EventLog(
        *(np.concatenate([getattr(e, f.name) for e in parts]) for f in fields(EventLog))
    )


def first_with_counterparty(events: EventLog) -> tuple[Index, Index]:
    """For each event, its node's first with that counterparty: in any direction, and in its own."""
    order = stable_order(events.direction + np.int64(1))
    order = order[stable_order(events.other[order] + 1)]
    order = order[stable_order(events.node[order])]
    new_pair = first_of_run(events.node[order], events.other[order])
    of_pair, of_side = np.empty((2, len(events)), np.int64)
    of_pair[order] = np.minimum.reduceat(order, np.flatnonzero(new_pair))[np.cumsum(new_pair) - 1]
    of_side[order] = order[run_start(new_pair | first_of_run(events.direction[order]))]
    return of_pair, of_side


def graph_of(
    events: EventLog,
    x: Matrix,
    edge_x: Matrix,
    keys: NDArray[np.uint64],
    *,
    end: float,
    window: float,
    decay: float,
) -> Graph:
    """The network's graph. `x`, `edge_x` and `keys` end with a blank row, for NO_ONE.

    Args:
        events: Those that exist at `end`.
        x: The nodes' encoded columns.
        edge_x: The transfers' encoded columns.
        keys: The nodes' hashes, by which neighbours are sampled.
        end: The time from which an event's age is counted.
        window: The length of time that ages are divided by.
        decay: How fast an event fades with its age.
    """
    count = len(x)
    of_pair, _ = first_with_counterparty(events)
    is_first = of_pair == np.arange(len(events))
    is_neighbour = is_first & (events.other != NO_ONE) & (events.other != events.node)
    new_node = first_of_run(events.node)

    event_x = np.empty((len(events), 4), np.float32)
    age = np.nan_to_num((end - events.time) / window, posinf=0).clip(min=0)
    # Amounts enter on a log scale that leaves 1 as 1: raw ones would saturate the GRU.
    size = np.nan_to_num(np.log2(1 + np.abs(events.amount)), nan=1)
    event_x[:, 0] = size * np.exp(-decay * age)  # Eq. 10
    event_x[:, 1] = events.direction
    met = np.cumsum(is_first)  # a port numbers a node's counterparties in order of first contact
    event_x[:, 2] = np.log1p(met[of_pair] - met[run_start(new_node)])
    gap = np.where(new_node, 0, np.nan_to_num(np.diff(events.time, prepend=0)).clip(min=0))
    event_x[:, 3] = np.log1p(gap / window * 1e6) / 10

    return Graph(
        x,
        keys,
        Lists.of(events.node[is_neighbour], events.other[is_neighbour], count),
        Lists.of(events.node, or_last_row(events.other, count), count),
        event_x,
        events.edge,
        edge_x,
    )
