"""Quantiles from histograms that can be summed over sites, so that no value leaves one."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Flags, Floats, Index

Counts = NDArray[np.int64]
# Bin edges [columns, edges] → how many values of each column are at or below each.
Counter = Callable[[Floats], Counts]

# Four bins for each power of two. Halving them again and again meets every whole number.
# They reach past the largest number that the reader takes, and past an account's total of those.
_POSITIVE = np.ldexp(np.arange(4, 8) / 4, np.arange(-24, 128)[:, None]).ravel()
FIXED_EDGES = np.concatenate([-_POSITIVE[::-1], [0.0], _POSITIVE])


class Tally:
    """Counts the values of one site's column that lie at or below given edges.

    A row that a second member also holds (`halved`) counts 1 and any other 2, so that every
    row counts 2 in the sum over sites.
    """

    def __init__(self, values: Floats, halved: Flags) -> None:
        known = ~np.isnan(values)
        self._all = np.sort(values[known])
        self._halved = np.sort(values[known & halved])

    def at_or_below(self, edges: Floats) -> Counts:
        every = np.searchsorted(self._all, edges, side="right")
        halved = np.searchsorted(self._halved, edges, side="right")
        return 2 * every - halved


def narrow(
    count: Counter, low: Floats, high: Floats, wanted: Floats, parts: int, least: int = 0
) -> tuple[Floats, Floats]:
    """Cut each bin (low, high] into parts, and keep the one in which the count reaches `wanted`.

    All three are [columns, quantiles]. A part that counts less than `least` comes back closed
    at its upper edge, so that it cannot be cut again.
    """
    edges = low[..., None] + (high - low)[..., None] * np.linspace(0, 1, parts + 1)
    below = count(edges.reshape(len(edges), -1)).reshape(edges.shape)
    upper = (below < wanted[..., None]).sum(-1).clip(1, parts)  # the kept part's upper edge
    low, high = _pick(edges, upper - 1), _pick(edges, upper)
    inside = _pick(np.diff(below), upper - 1)
    return np.where(inside < least, high, low), high


def _pick(values: NDArray, index: Index) -> NDArray:
    """`values[c, q, index[c, q]]` for each column c and quantile q."""
    return np.take_along_axis(values, index[..., None], -1)[..., 0]
