"""A bounded sample of a large site's labelled rows that keeps its rare cases."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, Matrix


@dataclass(frozen=True)
class Sample:
    """Some of a site's rows, each with a weight."""

    rows: Index  # in ascending order
    counts: NDArray[np.float64]  # how many rows each stands for, which keeps sums unbiased


def sample_of(rows: Index, labels: Matrix, size: int, seed: int) -> Sample:
    """At most `size` of the rows, or all for 0. Cases may take half, and any room that is left."""
    if not 0 < size < len(rows):
        return Sample(rows, np.ones(len(rows)))
    is_case = labels[rows] == 1
    # A case belongs to its rarest label, which a common one would otherwise crowd out.
    label_of = np.full(len(rows), NO_ONE)
    for label in np.argsort(-is_case.sum(axis=0), kind="stable"):
        label_of[is_case[:, label]] = label
    others = np.flatnonzero(label_of == NO_ONE)
    groups = [np.flatnonzero(label_of == label) for label in range(labels.shape[1])]
    rng = np.random.default_rng(seed)
    counts = np.zeros(len(rows))

    def keep(group: Index, most: int) -> int:
        """Draw up to `most` rows of a group into `counts`, and return how many."""
        kept = min(len(group), most)
        counts[rng.choice(group, kept, replace=False)] = len(group) / max(kept, 1)
        return kept

    room_for_cases = max(size // 2, size - len(others))
    cases_kept = 0
    # Smallest first, so that what a group leaves of its even share passes to the larger ones.
    for done, group in enumerate(sorted(groups, key=len)):
        even_share = (room_for_cases - cases_kept) // (len(groups) - done)
        cases_kept += keep(group, even_share)
    keep(others, size - cases_kept)
    chosen = np.flatnonzero(counts)
    return Sample(rows[chosen], counts[chosen])
