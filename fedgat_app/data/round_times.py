"""Round times, which a site gives in place of the exact time of one of its rows.

A tick is the unit that times are rounded to. A tick of 0 leaves them as they are.
"""

import math

import numpy as np

from fedgat_app.arrays import Floats

TICKS = (86400.0, 3600.0, 60.0, 1.0)  # a day, an hour, a minute, a second
LEAST_TICKS = 20  # in a site's books, so that they can still be cut into three periods
LEAST_STEPS = 128  # the same for bare numbers, which have no day to go by
STRAY_SHARE = 0.02  # of the times at either end, which have no say in the tick


def tick_for(times: Floats, clock: str | None) -> float:
    """The tick for a site with these times: a day, unless they span too few."""
    known = times[~np.isnan(times)]
    first = last = 0.0
    if len(known):
        first, last = np.quantile(known, [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest")
    if clock == "order":
        return _tick_for_numbers(first, last)
    if first == last:
        return TICKS[0]
    for tick in TICKS:
        if tick * LEAST_TICKS <= last - first:
            return tick
    return TICKS[-1]


def _tick_for_numbers(first: float, last: float) -> float:
    """A power of two that fits LEAST_STEPS times between these, but 1 for a few whole steps."""
    span = last - first
    are_whole = first % 1 == 0 and last % 1 == 0
    if span == 0 or (span < LEAST_STEPS and are_whole):
        return 1.0
    return 2.0 ** math.floor(math.log2(span / LEAST_STEPS))


def round_down(time: float, tick: float) -> float:
    """The last multiple of `tick` at or before `time`."""
    return math.floor(time / tick) * tick if tick else time


def round_up(time: float, tick: float) -> float:
    """The first multiple of `tick` at or after `time`."""
    return math.ceil(time / tick) * tick if tick else time


def widened(period: list[float] | None, tick: float) -> list[float] | None:
    """A first and last time, rounded outwards."""
    if period is None:
        return None
    first, last = period
    return [round_down(first, tick), round_up(last, tick)]


def roundest_cut(cut: float, times: Floats, tick: float) -> float:
    """The roundest time that has the same `times` at or before it as `cut` has."""
    next_time = np.min(times, where=times > cut, initial=np.inf)
    finer_ticks = [each for each in TICKS if each < tick]
    for each in (tick, *finer_ticks):
        rounded = round_up(cut, each)
        if rounded < next_time:
            return rounded
    return cut
