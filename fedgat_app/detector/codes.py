"""Codes for the categories among a head's columns, which arrive as hash buckets.

The trees read numbers in the federation's encoding, which rises with the value and so changes no
split. Its category codes would not do: they go to the values that are commonest at other members.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Matrix
from fedgat_app.features.encoding import BUCKETS, Encoding, codes_of, frequent_buckets

MOST_OWN_CODES = 1000  # for one column


@dataclass(frozen=True)
class Codes:
    """For each category column of the head, the buckets that have a code of their own."""

    places: list[int]
    kept: list[list[int]]

    @classmethod
    def shared(cls, encoding: Encoding, labelled: str) -> "Codes":
        """The federation's, which the network reads."""
        codings = encoding.head_codings(labelled)
        kept = [buckets for coding in codings for buckets in coding.categories.values()]
        return cls(np.flatnonzero(encoding.head_categories(labelled)).tolist(), kept)

    @classmethod
    def fitted(cls, is_category: list[bool], columns: Matrix) -> "Codes":
        """A site's own, for the commonest values in these training rows."""
        places, kept = np.flatnonzero(is_category).tolist(), []
        for place in places:
            buckets = columns[:, place].astype(np.int64)
            rows = np.bincount(buckets + 1, minlength=BUCKETS + 1)[1:]  # the first counts blanks
            kept.append(frequent_buckets(2 * rows, MOST_OWN_CODES))
        return cls(places, kept)

    def applied(self, columns: Matrix) -> Matrix:
        """The head's columns with codes in place of buckets."""
        if not self.places:
            return columns
        coded = columns.copy()
        for place, codes in zip(self.places, self._codes, strict=True):
            coded[:, place] = codes[columns[:, place].astype(np.int64)]
        return coded

    @cached_property
    def _codes(self) -> list[NDArray[np.int16]]:
        return [codes_of(kept) for kept in self.kept]
