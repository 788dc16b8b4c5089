"""A bounded sample of a large site's labelled rows that keeps its rare cases."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Index, Matrix


@dataclass(frozen=True)
class Sample:
    rows: Index  # in ascending order
    counts: NDArray[np.float64]  # how many rows each stands for, which keeps sums unbiased


def sample_of(rows: Index, labels: Matrix, size: int, seed: int) -> Sample:
    """At most `size` of the rows, or all for 0. Cases may take half, and any room that is left."""
    if not 0 < size < len(rows):
        return Sample(rows, np.ones(len(rows)))
    is_case = labels[rows] == 1
    # A case belongs to its rarest label, which a common one would otherwise crowd out.
    label_of = np.full(len(rows), -1)
    for label in np.argsort(-is_case.sum(axis=0), kind="stable"):
        label_of[is_case[:, label]] = label
    others, *groups = (np.flatnonzero(label_of == label) for label in range(-1, labels.shape[1]))
    rng, counts = np.random.default_rng(seed), np.zeros(len(rows))

    def keep(group: Index, most: int) -> int:
        kept = min(len(group), most)
        counts[rng.choice(group, kept, replace=False)] = len(group) / max(kept, 1)
        return kept

    room = for_cases = max(size // 2, size - len(others))
    for done, group in enumerate(sorted(groups, key=len)):
        room -= keep(group, room // (len(groups) - done))
    keep(others, size - for_cases + room)
    chosen = np.flatnonzero(counts)
    return Sample(rows[chosen], counts[chosen])
