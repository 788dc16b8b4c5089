"""The graph as the networks read it: for each node, lists of other nodes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Index = NDArray[np.int64]
Matrix = NDArray[np.float32]

# The columns of `Graph.event_x`. The first is the decayed amount of Eq. 10.
EVENT_COLUMNS = ("weight", "direction", "port", "gap")


def starts_of(lengths: Index) -> Index:
    """Where each run begins, and the last one ends, when runs of these lengths lie end to end."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def stable_order(groups: Index) -> Index:
    """A stable argsort of values below 2³¹, five times faster than numpy's own."""
    return np.sort((groups << 32) | np.arange(len(groups))) & 0xFFFFFFFF


def runs(lengths: Index) -> tuple[Index, Index]:
    """For runs laid end to end: each element's run, and its place within that run."""
    run = np.arange(len(lengths)).repeat(lengths)
    return run, np.arange(len(run)) - starts_of(lengths)[run]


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
