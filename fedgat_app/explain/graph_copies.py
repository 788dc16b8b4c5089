"""A graph with altered copies of some nodes added, which shares the original's arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Index, Matrix, runs
from fedgat_app.models.graph import Graph, Lists

MOST_EVENTS = 200  # a copy of a busier account has only its latest ones


def with_copies(graph: Graph, nodes: Index, x: Matrix, without: Index) -> Graph:
    """The graph, and after it a copy of each of `nodes` that nothing else points to.

    The copies have the columns `x`, and no dealings with `without`, [copies, counterparties].
    """

    def extended(lists: Lists) -> tuple[Lists, Index]:
        lengths = np.minimum(lists.lengths(nodes), MOST_EVENTS)
        copy, place = runs(lengths)
        entries = (lists.start[nodes + 1] - lengths)[copy] + place
        kept = (lists.other[entries, None] != without[copy]).all(axis=1)
        copies = Lists.of(copy[kept], lists.other[entries[kept]], len(nodes))
        start = _joined(lists.start, lists.start[-1] + copies.start[1:])
        return Lists(start, _joined(lists.other, copies.other)), entries[kept]

    events, entries = extended(graph.events)
    return Graph(
        _joined(graph.x, x),
        _joined(graph.keys, graph.keys[nodes]),
        extended(graph.neighbours)[0],
        events,
        _joined(graph.event_x, graph.event_x[entries]),
        _joined(graph.event_edge, graph.event_edge[entries]),
        graph.edge_x,
    )


@dataclass(frozen=True)
class _Joined:
    """Two arrays end to end, for picking rows. A copy would cost more than the trials."""

    first: NDArray[Any]
    second: NDArray[Any]

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def take(self, rows: Index, axis: int = 0) -> NDArray[Any]:
        found, later = self.first.take(rows, axis, mode="clip"), rows >= len(self.first)
        found[later] = self.second[rows[later] - len(self.first)]
        return found

    __getitem__ = take


def _joined(first: NDArray[Any], second: NDArray[Any]) -> Any:
    return _Joined(first, second) if len(first) else second
