"""Round times, which a site gives in place of the exact time of one of its rows."""

import math

import numpy as np

from fedgat_app.arrays import Floats

TICKS = (86400.0, 3600.0, 60.0, 1.0)  # a day, an hour, a minute, a second
LEAST_TICKS = 20  # in a site's books, so that they can still be cut into three periods
STRAY = 0.02  # of the times at either end
LEAST_STEPS = 128  # the same for bare numbers, which have no day to go by


def tick_for(times: Floats, clock: str | None) -> float:
    """What these times are rounded to: a day, unless they span too few. A stray one has no say."""
    known = times[~np.isnan(times)]
    first, last = np.quantile(known, [STRAY, 1 - STRAY], method="nearest") if len(known) else (0, 0)
    span = last - first or math.inf
    if clock != "order":
        return next((tick for tick in TICKS if tick * LEAST_TICKS <= span), TICKS[-1])
    if math.isinf(span) or (span < LEAST_STEPS and first % 1 == last % 1 == 0):
        return 1.0
    return 2.0 ** math.floor(math.log2(span / LEAST_STEPS))


def round_down(time: float, tick: float) -> float:
    """A tick of 0 leaves the time as it is."""
    return math.floor(time / tick) * tick if tick else time


def round_up(time: float, tick: float) -> float:
    return math.ceil(time / tick) * tick if tick else time


def widened(period: list[float] | None, tick: float) -> list[float] | None:
    return period and [round_down(period[0], tick), round_up(period[1], tick)]


def roundest_cut(cut: float, times: Floats, tick: float) -> float:
    """The roundest time that has the same `times` at or before it as `cut` has."""
    following = np.min(times, where=times > cut, initial=np.inf)
    choices = (round_up(cut, each) for each in (tick, *TICKS) if each <= tick)
    return next((choice for choice in choices if choice < following), cut)
