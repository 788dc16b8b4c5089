"""The ways to divide items among sites. Each gives every item's site, counted from 0."""

import heapq
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fedgat_app.arrays import Index

# (undirected graph, sites, seed) -> each node's site
GraphCut = Callable[[csr_array, int, int], Index]


def by_group(group: Index, weight: NDArray, sites: int) -> Index:
    """Keep each group whole. Groups get a site each, in order, if there are sites enough.

    Otherwise the heaviest group goes first, and each goes to the lightest site so far.
    """
    _, group = np.unique(group, return_inverse=True)
    loads = np.bincount(group, weight)
    if len(loads) <= sites:
        return group
    site_of = np.empty(len(loads), np.int64)
    lightest_first = [(0.0, site) for site in range(sites)]  # a heap of (load, site)
    for each in np.argsort(-loads, kind="stable"):
        load, site = lightest_first[0]
        site_of[each] = site
        heapq.heapreplace(lightest_first, (load + loads[each], site))
    return site_of[group]


def by_time(time: NDArray[np.float64], sites: int) -> Index:
    """Consecutive periods with about as many items each. A timestamp is never divided."""
    _, moment, counts = np.unique(time, return_inverse=True, return_counts=True)
    # A timestamp goes to the site in whose share its middle item falls.
    middle_rank = np.cumsum(counts) - counts / 2
    site_of_moment = (middle_rank * sites // len(time)).astype(np.int64)
    return site_of_moment[moment]


def at_random(graph: csr_array, sites: int, seed: int) -> Index:
    """Sites of equal size, whatever the edges."""
    return np.random.default_rng(seed).permutation(graph.shape[0]) % sites


def by_louvain(graph: csr_array, sites: int, seed: int) -> Index:
    """Louvain communities, each kept whole."""
    import networkx as nx

    community = np.empty(graph.shape[0], np.int64)
    found = nx.community.louvain_communities(nx.from_scipy_sparse_array(graph), seed=seed)
    for members in found:
        community[list(members)] = min(members)
    return by_group(community, np.ones(len(community)), sites)


def by_metis(graph: csr_array, sites: int, seed: int) -> Index:
    """Parts of about equal size, with as little weight between them as METIS can find."""
    import pymetis

    if graph.shape[0] <= sites:  # METIS would print complaints
        return np.arange(graph.shape[0])
    _, site = pymetis.part_graph(
        sites,
        pymetis.CSRAdjacency(graph.indptr, graph.indices),
        eweights=graph.data,
        recursive=True,  # the k-way method can leave sites of a small graph empty
        options=pymetis.Options(seed=seed),
    )
    return np.asarray(site, np.int64)


GRAPH_CUTS: dict[str, GraphCut] = {"random": at_random, "louvain": by_louvain, "metis": by_metis}
