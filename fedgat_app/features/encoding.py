"""One encoding of columns for the whole federation, fitted from sums alone."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Floats, Index, Matrix
from fedgat_app.config import Config
from fedgat_app.data.ledger import Category
from fedgat_app.data.quantiles import FIXED_EDGES, Counter, Counts, narrow
from fedgat_app.features.column import Features
from fedgat_app.hashing import seed_of
from fedgat_app.models.shape import Layout, Shape

BUCKETS = 2**16  # a category is known to the federation only by its hash modulo this
MOST_CODES = 254
LEAST_ROWS = 3  # a rarer category shares one code with those never seen
LEAST_TO_CUT = 5  # rows in a bin. Cutting an emptier one would close in on one row's value
BLANK_CODE, RARE_CODE = 0, 1
BLANK_POSITION = -1.0
ROWS_AT_ONCE = 2**14  # few enough to turn columns into rows within the cache
TAILS = (0.005, 0.98, 0.995)  # fraud lives there, so they get knots of their own


@dataclass(frozen=True)
class Coding:
    """How one table's columns become a matrix: numbers first, then categories."""

    binned: bool
    numbers: dict[str, list[float]]  # knots if binned, or else [mean, deviation]
    categories: dict[str, list[int]]  # the buckets that have a code of their own
    # Format 1 hashed accents composed or decomposed, by the version of pyarrow.
    accents_vary: bool = True

    @property
    def names(self) -> list[str]:
        return [*self.numbers, *self.categories]

    @property
    def layout(self) -> Layout:
        bins = [len(knots) - 1 for knots in self.numbers.values()] if self.binned else []
        return Layout(len(self.numbers), bins, [2 + len(kept) for kept in self.categories.values()])

    @property
    def blank(self) -> Matrix:
        """The row of a record with no values. Standardised numbers take the mean."""
        number = BLANK_POSITION if self.binned else 0
        row = [number] * len(self.numbers) + [BLANK_CODE] * len(self.categories)
        return np.array(row, np.float32)

    def encode(self, features: Features) -> Matrix:
        """[rows + 1, columns], the last row blank. A column that the site lacks is blank."""
        matrix = np.tile(self.blank, (features.rows + 1, 1))
        names = [n for n in self.numbers if n in features.numbers]
        places = [column for column, name in enumerate(self.numbers) if name in features.numbers]
        if names:
            for start in range(0, features.rows, ROWS_AT_ONCE):
                part = slice(start, start + ROWS_AT_ONCE)
                encoded = np.array([self._number(features.numbers[n][part], n) for n in names])
                matrix[:-1][part, places] = encoded.T
        for column, (name, kept) in enumerate(self.categories.items(), len(self.numbers)):
            if name in features.categories:
                category = features.categories[name]
                matrix[:-1, column] = codes_of(kept)[self.buckets(name, category)][category.codes]
        return matrix

    def buckets(self, name: str, category: Category) -> Index:
        """The bucket of each of a column's values, and then NO_ONE for a blank."""
        buckets = value_buckets(category.values)
        if self.accents_vary:
            kept = set(self.categories[name])
            for place, value in enumerate(category.values):
                if not value.isascii():
                    forms = [value.replace("i\u0307", "i"), unicodedata.normalize("NFD", value)]
                    known = (bucket for bucket in value_buckets(forms) if bucket in kept)
                    buckets[place] = next(known, buckets[place])
        return buckets

    def _number(self, values: Floats, name: str) -> Matrix:
        fitted, known = self.numbers[name], ~np.isnan(values)
        values = values[known].astype(np.float64, copy=False)
        encoded = np.full(len(known), BLANK_POSITION if self.binned else 0, np.float32)
        if self.binned:  # between knots on a log scale, which spreads out a long last bin
            positions = np.arange(len(fitted))
            encoded[known] = np.interp(np.arcsinh(values), np.arcsinh(fitted), positions)
        else:
            mean, deviation = fitted
            encoded[known] = ((values - mean) / deviation).clip(-1e6, 1e6)
        return encoded


@dataclass(frozen=True)
class Encoding:
    nodes: Coding
    edges: Coding
    context: Coding  # of scored rows; it holds earlier labels, so no neighbour may read it
    mean_log_degree: float

    def scored(self, labelled: str) -> list[Coding]:
        """The codings of a scored row: its own columns, then its context."""
        return [self.nodes if labelled == "nodes" else self.edges, self.context]

    def head_codings(self, labelled: str) -> list[Coding]:
        """Those of a site's head: the scored row's, then a transfer's payer's and payee's."""
        if labelled == "edges":
            return [*self.scored(labelled), self.nodes, self.nodes]
        return self.scored(labelled)

    def head_categories(self, labelled: str) -> list[bool]:
        """Which of the head's columns hold categories."""
        codings = self.head_codings(labelled)
        return [name in coding.categories for coding in codings for name in coding.names]

    def shape(self, config: Config, labelled: str, labels: int) -> Shape:
        ends = 1 if labelled == "nodes" else 2
        # The paper's model scores an account from the graph alone. A transfer needs its columns.
        rows = self.scored(labelled) if config.skip_size or ends == 2 else []
        layouts = [coding.layout for coding in rows]
        return Shape(
            self.nodes.layout, self.edges.layout, layouts, labels, ends, self.mean_log_degree
        )


def value_buckets(values: list[str]) -> Index:
    """The bucket of each value, and then NO_ONE for a blank."""
    return np.array([*(seed_of(value.casefold()) % BUCKETS for value in values), NO_ONE])


def buckets_of(category: Category) -> Index:
    """Each row's bucket, or NO_ONE where blank."""
    return value_buckets(category.values)[category.codes]


def codes_of(kept: list[int]) -> NDArray[np.int16]:
    """The code of each bucket, and then of a blank, where these have a code of their own."""
    codes = np.full(BUCKETS + 1, RARE_CODE, np.int16)
    codes[kept] = 2 + np.arange(len(kept))
    codes[NO_ONE] = BLANK_CODE
    return codes


def frequent_buckets(counts: Counts, most: int = MOST_CODES) -> list[int]:
    commonest = np.argsort(-counts, kind="stable")[:most]
    return commonest[counts[commonest] >= 2 * LEAST_ROWS].tolist()  # counts are in halves


def fit_numbers(
    columns: int,
    bins: int,
    count: Counter,
    moments: Callable[[Floats, Floats, Floats], Floats],
) -> list[list[float] | None]:
    """Each column's knots, or its mean and deviation if `bins` is 0; None if it has no values.

    `moments(centre, scale, total)` sums z / total and z² / total, z = (value - centre) / scale.
    """
    if not columns:
        return []
    below = count(np.tile(FIXED_EDGES, (columns, 1)))
    total = below[:, -1]

    def bin_reaching(wanted: NDArray[np.floating]) -> tuple[Floats, Floats]:
        index = (below[:, None] < wanted[..., None]).sum(-1).clip(1, len(FIXED_EDGES) - 1)
        return FIXED_EDGES[index - 1], FIXED_EDGES[index]

    def fixed_counts(edges: Floats) -> Counts:
        return np.take_along_axis(below, np.searchsorted(FIXED_EDGES, edges), 1)

    # The extremes are one row's values, so they stay as coarse as the fixed bins.
    low, high = bin_reaching(np.stack([np.ones(columns), total], 1))
    least, most = low[:, 0], high[:, 1]
    if bins:
        wanted = total[:, None] * np.concatenate([np.linspace(0, 1, bins + 1)[1:-1], TAILS])
        low, high = bin_reaching(wanted)
        # First in one part, which only closes the bins that are too empty. That needs no site.
        low, high = narrow(fixed_counts, low, high, wanted, 1, 2 * LEAST_TO_CUT)
        for _ in range(2):
            low, high = narrow(count, low, high, wanted, 32, 2 * LEAST_TO_CUT)
        fitted = [np.unique([least[i], *high[i], most[i]]).tolist() for i in range(columns)]
    else:
        # Scaled to [-1, 1] first, since sums travel in fixed point.
        centre, scale = (least + most) / 2, (most - least) / 2
        for _ in range(2):  # the second time about the mean, where nothing cancels
            mean, square = moments(centre, scale, total.astype(float))
            deviation = scale * np.sqrt(np.maximum(square - mean**2, 0))
            centre, scale = centre + scale * mean, np.maximum(deviation, scale * 1e-5)
        deviation = np.where(deviation > 1e-9 * (most - least), deviation, 1)
        fitted = np.stack([centre, deviation], 1).tolist()
    return [fit if rows else None for fit, rows in zip(fitted, total, strict=True)]
