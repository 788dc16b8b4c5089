"""The raw figures behind Eq. 18, over a site's whole graph. No label is involved."""

import numpy as np
import scipy.sparse as sp

from fedgat_app.arrays import NO_ONE, Index
from fedgat_app.protocol.clear import Topology

WEDGES_AT_ONCE = 2**24


def topology_of(source: Index, target: Index, nodes: int) -> Topology:
    edges = len(source)
    return Topology(
        nodes=nodes,
        edges=edges,
        degree=2 * edges / max(nodes, 1),
        clustering=transitivity(source, target, nodes),
        density=edges / max(nodes * (nodes - 1), 1),
    )


def transitivity(source: Index, target: Index, nodes: int) -> float:
    """Three times the triangles over the connected triples, on the undirected simple graph."""
    real = (source != NO_ONE) & (target != NO_ONE) & (source != target)
    low, high = np.minimum(source, target)[real], np.maximum(source, target)[real]
    low, high = sp.csr_array((np.ones(len(low), bool), (low, high)), (nodes, nodes)).nonzero()
    degree = np.bincount(low, minlength=nodes) + np.bincount(high, minlength=nodes)
    triples = float((degree * (degree - 1.0)).sum() / 2)
    if not triples:
        return 0.0
    # With each edge pointing at its busier end, a hub's neighbours are never paired up.
    flip = degree[low] > degree[high]
    ends = (np.where(flip, high, low), np.where(flip, low, high))
    upward = sp.csr_array((np.ones(len(low), np.int32), ends), (nodes, nodes))
    wedges = np.cumsum(upward @ np.diff(upward.indptr).astype(np.int64))
    bounds = [0, *np.searchsorted(wedges, np.arange(0, wedges[-1], WEDGES_AT_ONCE)[1:]), nodes]
    blocks = (upward[bounds[i] : bounds[i + 1]] for i in range(len(bounds) - 1))
    return 3 * sum(float((block @ upward).multiply(block).sum()) for block in blocks) / triples
