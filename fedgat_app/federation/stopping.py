"""Which round was best, when different groups of sites measured them."""

from dataclasses import fields
from typing import Any

import numpy as np

from fedgat_app.protocol.round_figures import Figures


def comparable_merits(rounds: list[dict[str, Any]]) -> list[tuple[float, ...]]:
    """Each round's merit, on the scale of the group that measured the first.

    A mean over other sites is another figure: it jumps when a site with hard rows drops out. So
    a group's first round counts as no better and no worse than the round before, and only changes
    within a group count. Measuring one model with both groups would show the absent site's figure.
    """
    merits: list[tuple[float, ...]] = []
    offsets: dict[tuple[str, ...], Any] = {}
    for entry in rounds:
        figures = Figures(*(entry[part.name] for part in fields(Figures)))
        merit = np.nan_to_num(figures.merit(), neginf=0)
        group = tuple(entry.get("measured_without", ()))
        if group in offsets or not merits:
            merits.append(tuple(merit + offsets.setdefault(group, 0)))
        else:
            offsets[group] = merits[-1] - merit
            merits.append(merits[-1])
    return merits
