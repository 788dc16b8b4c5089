"""Which round was best, and when to stop. Rounds are entries as in metrics.json."""

from dataclasses import fields
from typing import Any

import numpy as np

from fedgat_app.config import Config
from fedgat_app.protocol.round_figures import RoundFigures


def reason_to_stop(config: Config, rounds: list[dict[str, Any]], best_round: int) -> str | None:
    """Why training should end before its last round, if it should."""
    if not config.patience:
        return None
    losses = [entry["loss"] for entry in rounds[-2:] if entry["loss"] is not None]
    if len(losses) == 2 and abs(losses[1] - losses[0]) < config.tolerance:  # Eq. 23
        return f"the loss changed by less than {config.tolerance:g}"
    if len(rounds) - best_round >= config.patience:
        return f"validation did not improve for {config.patience} rounds"
    return None


def latest_is_best(rounds: list[dict[str, Any]], best_round: int) -> bool:
    """Whether the latest round beats the best before it, whose number is 0 if there is none."""
    merits = comparable_merits(rounds)
    return not best_round or merits[-1] > merits[best_round - 1]


def comparable_merits(rounds: list[dict[str, Any]]) -> list[tuple[float, ...]]:
    """Each round's merit, on the scale of the group that measured the first.

    A mean over other sites is another figure: it jumps when a site with hard rows drops out. So
    a group's first round counts as no better and no worse than the round before, and only changes
    within a group count. Measuring one model with both groups would show the absent site's figure.
    """
    merits: list[tuple[float, ...]] = []
    offsets: dict[tuple[str, ...], Any] = {}
    for entry in rounds:
        figures = RoundFigures(*(entry[part.name] for part in fields(RoundFigures)))
        merit = np.nan_to_num(figures.merit(), neginf=0)
        group = tuple(entry.get("measured_without", ()))
        if group in offsets or not merits:
            merits.append(tuple(merit + offsets.setdefault(group, 0)))
        else:
            offsets[group] = merits[-1] - merit
            merits.append(merits[-1])
    return merits
