"""A bounded sample of a large site's labelled rows that keeps its rare cases."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.models.graph import Index, Matrix


@dataclass(frozen=True)
class Sample:
    rows: Index  # in ascending order
    counts: NDArray[np.float64]  # how many rows each stands for, which keeps sums unbiased


def sample_of(rows: Index, labels: Matrix, size: int, seed: int) -> Sample:
    """At most `size` of the rows, or all for 0. Cases may take half, and any room that is left."""
    if not 0 < size < len(rows):
        return Sample(rows, np.ones(len(rows)))
    is_case = (labels[rows] == 1).any(axis=1)
    cases, others = np.flatnonzero(is_case), np.flatnonzero(~is_case)
    kept_cases = min(len(cases), max(size // 2, size - len(others)))
    rng, counts = np.random.default_rng(seed), np.zeros(len(rows))
    for group, kept in ((cases, kept_cases), (others, size - kept_cases)):
        counts[rng.choice(group, kept, replace=False)] = len(group) / max(kept, 1)
    chosen = np.flatnonzero(counts)
    return Sample(rows[chosen], counts[chosen])
