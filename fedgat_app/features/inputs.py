"""A site's columns once encoded: the plain arrays that the network and the trees read."""

from functools import partial
from typing import Literal

import numpy as np

from fedgat_app.arrays import NO_ONE, Index, Matrix
from fedgat_app.features.builder import FeatureBuilder
from fedgat_app.features.encoding import BLANK_CODE, Coding, Encoding
from fedgat_app.features.events import graph_of
from fedgat_app.models.graph import Graph
from fedgat_app.storage.store import Key, Store

_GRAPH = Key[Graph]("graph")  # by period
_EDGE_X = Key[Matrix]("edge-x")
_CONTEXT_X = Key[Matrix]("context-x")
_BUCKETS = Key[Index]("buckets")  # by table and column


class ModelInputs:
    def __init__(self, features: FeatureBuilder, encoding: Encoding, store: Store) -> None:
        self.features, self.encoding, self._store = features, encoding, store
        self.data = features.data

    def graph(self, period: int) -> Graph:
        """The graph at the end of a period."""
        period = self.data.plan.periods.view(period)
        return self._store.get(_GRAPH.of(period), lambda: self._build_graph(period))

    def row_x(self, period: int, rows: Index) -> Matrix:
        """The scored rows' own columns and then their context, as the network reads them."""
        graph = self.graph(period)
        own = graph.x if self.data.ledger.labelled == "nodes" else graph.edge_x
        context = self._store.get(
            _CONTEXT_X, lambda: self.encoding.context.encode(self.features.context())
        )
        return np.concatenate([own.take(rows, axis=0), context.take(rows, axis=0)], axis=1)

    def head_columns(self, period: int, rows: Index) -> Matrix:
        """The columns of `Encoding.head_codings` for these rows.

        A category is given as its bucket, since the network and the trees code it differently.
        """
        labelled = self.data.ledger.labelled
        parts = [self._with_buckets(labelled, rows, self.row_x(period, rows))]
        if labelled == "edges":
            x = self.graph(period).x
            for end in self.data.ends(rows):
                parts.append(self._with_buckets("nodes", end, x.take(end, axis=0)))
        return np.concatenate(parts, axis=1)

    def _build_graph(self, period: int) -> Graph:
        features, periods, coding = self.features, self.data.plan.periods, self.encoding.nodes
        x = coding.encode(features.nodes(period))
        x[:-1][features.born > period] = coding.blank
        return graph_of(
            features.events(period),
            x,
            self._store.get(_EDGE_X, lambda: self.encoding.edges.encode(features.edges())),
            np.append(self.data.ledger.nodes.keys, np.uint64(0)),
            end=periods.ends[period],
            window=periods.window,
            decay=self.data.config.time_decay,
        )

    def _with_buckets(
        self, table: Literal["nodes", "edges"], rows: Index, encoded: Matrix
    ) -> Matrix:
        """Changes `encoded`, which begins with the columns of these rows of the table."""
        coding: Coding = getattr(self.encoding, table)
        written = self.data.ledger.table(table).categories
        categories = {name.casefold(): category for name, category in written.items()}
        for place, name in enumerate(coding.categories, len(coding.numbers)):
            filled = encoded[:, place] != BLANK_CODE  # never an empty end, or an unopened account
            encoded[:, place] = NO_ONE
            if filled.any():
                category = categories[name]
                find = partial(coding.buckets, name, category)
                buckets = self._store.cached(_BUCKETS.of(table, name), find)
                encoded[filled, place] = buckets[category.codes[rows[filled]]]
        return encoded
