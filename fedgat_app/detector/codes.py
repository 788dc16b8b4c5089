"""The columns that a site's trees read, and the site's own codes for their categories.

Numbers keep the federation's encoding, which rises with the value and so changes no split. Its
category codes would not do: they go to the values that are commonest at the other members.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, Matrix
from fedgat_app.features.encoding import BLANK_CODE, BUCKETS, Coding, codes_of, frequent_buckets
from fedgat_app.site.context import Workspace

MOST_OWN_CODES = 1000  # for one column


@dataclass(frozen=True)
class Codes:
    """For each category column of the head, the buckets that have a code of their own."""

    places: list[int]
    kept: list[list[int]]

    @classmethod
    def shared(cls, work: Workspace) -> "Codes":
        """The federation's, which the network reads."""
        kept = [each for coding in head_codings(work) for each in coding.categories.values()]
        return cls(np.flatnonzero(head_categories(work)).tolist(), kept)

    @classmethod
    def fitted(cls, is_category: list[bool], columns: Matrix) -> "Codes":
        """For the commonest values in these training rows."""
        places, kept = np.flatnonzero(is_category).tolist(), []
        for place in places:
            rows = np.bincount(columns[:, place].astype(np.int64) + 1, minlength=BUCKETS + 1)[1:]
            kept.append(frequent_buckets(2 * rows, MOST_OWN_CODES))
        return cls(places, kept)

    def applied(self, columns: Matrix) -> Matrix:
        """The head's columns with codes in place of buckets."""
        coded = columns.copy() if self.places else columns
        for place, codes in zip(self.places, self._codes, strict=True):
            coded[:, place] = codes[columns[:, place].astype(np.int64)]
        return coded

    @cached_property
    def _codes(self) -> list[NDArray[np.int16]]:
        return [codes_of(kept) for kept in self.kept]


def head_columns(work: Workspace, period: int, rows: Index) -> Matrix:
    """A row's own columns, its context, and a transfer's two accounts. A category is its bucket."""
    labelled = work.ledger.labelled
    parts = [_with_buckets(work, labelled, rows, work.row_x(period, rows))]
    if labelled == "edges":
        x = work.graph(period).x
        parts += [_with_buckets(work, "nodes", end, x.take(end, axis=0)) for end in work.ends(rows)]
    return np.concatenate(parts, axis=1)


def _with_buckets(work: Workspace, table: str, rows: Index, encoded: Matrix) -> Matrix:
    """Changes `encoded`, which begins with the columns of these rows of the table."""
    coding: Coding = getattr(work.encoding, table)
    categories = {n.casefold(): c for n, c in getattr(work.ledger, table).categories.items()}
    for place, name in enumerate(coding.categories, len(coding.numbers)):
        filled = encoded[:, place] != BLANK_CODE  # never an empty end, or an account yet to open
        encoded[:, place] = NO_ONE
        if filled.any():
            category = categories[name]
            find = partial(coding.buckets, name, category)
            buckets = work.store.cached(f"buckets-{table}-{name}", find)
            encoded[filled, place] = buckets[category.codes[rows[filled]]]
    return encoded


def head_codings(work: Workspace) -> list[Coding]:
    ends = [work.encoding.nodes] * 2 if work.ledger.labelled == "edges" else []
    return work.encoding.scored(work.ledger.labelled) + ends


def head_categories(work: Workspace) -> list[bool]:
    """Which of the head's columns hold categories."""
    return [name in coding.categories for coding in head_codings(work) for name in coding.names]
