"""The graph as the networks read it: for each node, lists of other nodes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Index, Matrix, runs, starts_of

# The columns of `Graph.event_x`. The first is the decayed amount of Eq. 10.
EVENT_COLUMNS = ("weight", "direction", "port", "gap")


@dataclass(frozen=True)
class Lists:
    """Node v's list is `other[start[v]:start[v + 1]]`."""

    start: Index
    other: Index

    @classmethod
    def of(cls, node: Index, other: Index, count: int) -> "Lists":
        """From pairs that are sorted by `node`."""
        return cls(starts_of(np.bincount(node, minlength=count)), other)

    def lengths(self, nodes: Index) -> Index:
        """The length of each of these nodes' lists."""
        return self.start[nodes + 1] - self.start[nodes]

    def entries(self, nodes: Index) -> tuple[Index, Index]:
        """The whole lists of `nodes`: each entry's place in `nodes`, and in `other`."""
        run, place = runs(self.lengths(nodes))
        return run, self.start[nodes][run] + place


@dataclass(frozen=True)
class Graph:
    """One site's graph at the end of one period, encoded.

    An event is one side of a transfer or a link. The last node stands for the empty end of a
    transfer, and the last row of `edge_x` for the transfer that a link does not have.
    """

    x: Matrix  # [nodes, columns]
    keys: NDArray[np.uint64]  # [nodes]: samples depend on these, never on a node's position
    neighbours: Lists  # each distinct counterparty once, without the node itself
    events: Lists  # oldest first
    event_x: Matrix  # [events, EVENT_COLUMNS]
    event_edge: Index  # [events]: a row of edge_x
    edge_x: Matrix  # [transfers + 1, columns]
