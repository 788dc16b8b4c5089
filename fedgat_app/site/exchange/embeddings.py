"""One exchange of embeddings for the whole boundary, which later batches then read."""

import numpy as np

from fedgat_app.arrays import Flags
from fedgat_app.detector.network_scorer import NetworkScorer
from fedgat_app.detector.remote_embeddings import RemoteEmbeddings
from fedgat_app.models.batch import Batch
from fedgat_app.models.dropout import Dropout
from fedgat_app.site.context import SiteContext
from fedgat_app.site.exchange.lockstep import Lockstep
from fedgat_app.site.job import Exchanging
from fedgat_app.storage.store import Key, Lifetime

_IMPORTED = Key[Flags]("imported")  # by period, like the next
_BATCH = Key[Batch]("boundary-batch", Lifetime.TRAINING)


def exchanges_embeddings(site: SiteContext) -> bool:
    return site.config.shares_embeddings and bool(site.plan.partners)


def imported_nodes(site: SiteContext, period: int) -> Flags | None:
    """Which nodes' embeddings come from their owners. None if the site exchanges none."""
    if not exchanges_embeddings(site):
        return None

    def mark() -> Flags:
        is_imported = np.zeros(len(site.inputs.graph(period).x), bool)
        is_imported[site.boundary_in(period).imported] = True
        return is_imported

    return site.store.cached(_IMPORTED.of(period), mark)


def fetch_embeddings(
    site: SiteContext, scorer: NetworkScorer, period: int
) -> Exchanging[RemoteEmbeddings | None]:
    """Swap the network's present embeddings with the partners. None if the site exchanges none."""
    if not exchanges_embeddings(site):
        return None
    boundary, graph = site.boundary_in(period), site.inputs.graph(period)

    def build() -> Batch:
        no_rows = np.empty(0, np.int64)
        return scorer.batch_of(graph, no_rows, imported_nodes(site, period), also=boundary.nodes)

    lockstep = Lockstep(scorer.network, site.store.cached(_BATCH.of(period), build), boundary)
    yield from lockstep.forward(Dropout(), train=False)
    return RemoteEmbeddings(boundary.imported, lockstep.received, len(graph.x))
