"""Quantiles from histograms that can be summed over sites, so that no value leaves one."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Floats

Counts = NDArray[np.int64]
# Bin edges [columns, edges] → how many values of each column are at or below each.
Counter = Callable[[Floats], Counts]

# Four bins for each power of two. Halving them again and again meets every whole number.
# They reach past the largest number that the reader takes, and past an account's total of those.
_POSITIVE = np.ldexp(np.arange(4, 8) / 4, np.arange(-24, 128)[:, None]).ravel()
FIXED_EDGES = np.concatenate([-_POSITIVE[::-1], [0.0], _POSITIVE])


class Tally:
    """One site's column. A row that a second member also holds counts 1, any other 2."""

    def __init__(self, values: Floats, halved: NDArray[np.bool_]) -> None:
        known = ~np.isnan(values)
        self._all = np.sort(values[known])
        self._halved = np.sort(values[known & halved])

    def at_or_below(self, edges: Floats) -> Counts:
        every, halved = (np.searchsorted(v, edges, "right") for v in (self._all, self._halved))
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
    part = (below < wanted[..., None]).sum(-1, keepdims=True).clip(1, parts)
    low, high = (np.take_along_axis(edges, at, -1)[..., 0] for at in (part - 1, part))
    inside = np.take_along_axis(np.diff(below), part - 1, -1)[..., 0]
    return np.where(inside < least, high, low), high
