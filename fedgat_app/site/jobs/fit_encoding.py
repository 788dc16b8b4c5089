"""The jobs by which the federation fits one encoding, from sums over each site's training rows."""

from typing import NamedTuple

import numpy as np

from fedgat_app.arrays import Flags, Floats, Index
from fedgat_app.data.ledger import TRAIN, Table
from fedgat_app.data.quantiles import Tally
from fedgat_app.data.splits import held_twice
from fedgat_app.features.catalogue import check_columns
from fedgat_app.features.column import Features
from fedgat_app.features.encoding import BUCKETS, buckets_of
from fedgat_app.hashing import seed_of, uniform
from fedgat_app.protocol.clear import ColumnName, ColumnNames
from fedgat_app.protocol.requests import (
    CountCategories,
    CountValues,
    Encode,
    ListColumns,
    SumMoments,
)
from fedgat_app.protocol.sums import COUNTS, MOMENTS
from fedgat_app.site.context import SiteContext
from fedgat_app.site.job import Outcome, TrainingMemory
from fedgat_app.storage.store import Key, Lifetime

MOST_FITTED = 2**18  # rows of a table: more would hardly move a quantile


class FittedRows(NamedTuple):
    """The rows of one table that the encoding is fitted on: never a validation or test row."""

    features: Features
    halved: Flags  # those that another member counts too


_ROWS = Key[dict[str, FittedRows]]("fitted-rows", Lifetime.FITTING)  # by table
_TALLY = Key[Tally]("tally", Lifetime.FITTING)  # by column


def list_columns(site: SiteContext, job: ListColumns, memory: TrainingMemory) -> Outcome:
    numbers, categories = [], []
    for table, (features, _) in _fitted_rows(site).items():
        numbers += [[table, name] for name in features.numbers]
        categories += [[table, name] for name in features.categories]
    examples = float(site.data.label_weights(site.data.labelled(TRAIN)).sum())
    names = ColumnNames(numbers, categories, examples)
    if not job.degrees:
        return Outcome(clear=names)
    events = site.features.events(TRAIN)
    side = 2 * events.node + (events.direction > 0)  # each account has two: in, and out
    degree = np.bincount(side)[: 2 * site.ledger.owned]
    degree = degree[degree > 0]
    # In thousandths, as whole numbers: the total is beyond the range of fixed point.
    log_degree = np.rint(1000 * np.log1p(degree)).sum()
    return Outcome({COUNTS: np.array([log_degree, 1000 * len(degree)])}, names)


def count_values(site: SiteContext, job: CountValues, memory: TrainingMemory) -> Outcome:
    def tally(column: ColumnName) -> Tally:
        return site.store.cached(_TALLY.of(*column), lambda: Tally(*_values(site, column)))

    counts = [tally(c).at_or_below(edges) for c, edges in zip(job.columns, job.edges, strict=True)]
    return Outcome({COUNTS: np.stack(counts)})


def sum_moments(site: SiteContext, job: SumMoments, memory: TrainingMemory) -> Outcome:
    moments = np.zeros((2, len(job.columns)))
    for i, column in enumerate(job.columns):
        values, halved = _values(site, column)
        z, weight = (values - job.centre[i]) / job.scale[i], (2 - halved) / max(job.total[i], 1)
        moments[:, i] = np.nansum(weight * z), np.nansum(weight * z * z)
    return Outcome({MOMENTS: moments})


def count_categories(site: SiteContext, job: CountCategories, memory: TrainingMemory) -> Outcome:
    counts = np.zeros((len(job.columns), BUCKETS), np.int64)  # in half rows
    for i, (table, name) in enumerate(job.columns):
        features, halved = _fitted_rows(site)[table]
        if name in features.categories:
            buckets = buckets_of(features.categories[name])
            counts[i] = np.bincount(buckets + 1, 2 - halved, BUCKETS + 1)[1:]  # less the blanks
    return Outcome({COUNTS: counts})


def encode(site: SiteContext, job: Encode, memory: TrainingMemory) -> Outcome:
    check_columns(job.encoding, site.ledger)
    site.accept_encoding(job.encoding)
    site.store.forget(Lifetime.FITTING)
    return Outcome()


def _values(site: SiteContext, column: ColumnName) -> tuple[Floats, Flags]:
    """A column's values, all blank if the site lacks it, and which count a half."""
    table, name = column
    features, halved = _fitted_rows(site)[table]
    values = features.numbers.get(name, np.full(features.rows, np.nan))
    return values.astype(np.float64, copy=False), halved


def _fitted_rows(site: SiteContext) -> dict[str, FittedRows]:
    return site.store.get(_ROWS, lambda: _choose_rows(site))


def _choose_rows(site: SiteContext) -> dict[str, FittedRows]:
    ledger, data, features = site.ledger, site.data, site.features
    rows = np.flatnonzero(data.split == TRAIN)
    if ledger.labelled == "nodes":
        nodes, edges = rows, np.flatnonzero(features.transfers(TRAIN))
    else:  # the site's own accounts at the ends of those transfers
        nodes, edges = np.flatnonzero(np.bincount(data.ends(rows).ravel())[: ledger.owned]), rows
        nodes = nodes[features.born[nodes] == TRAIN]
    if site.config.sample_size:
        nodes, edges = _thinned(nodes, ledger.nodes), _thinned(edges, ledger.edges)
        rows = _thinned(rows, ledger.rows)
    return {
        "nodes": FittedRows(features.nodes(TRAIN)[nodes], np.zeros(len(nodes), bool)),
        "edges": FittedRows(features.edges()[edges], held_twice(ledger, site.plan.members)[edges]),
        "context": FittedRows(features.context()[rows], data.halved[rows]),
    }


def _thinned(rows: Index, table: Table) -> Index:
    """About MOST_FITTED of the rows, chosen by their hashes."""
    share = MOST_FITTED / max(len(rows), 1)
    return rows[uniform(table.keys[rows], seed_of("encoding")) < share]
