"""The round loop for any phase: it asks under a quorum, has checkpoints saved, and resumes."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fedgat_app.federation.quorum import Quorum

Asked = TypeVar("Asked")


@dataclass(kw_only=True)
class LoopState:
    """What the loop needs to go on after a crash. A phase adds its own fields, in a subclass."""

    trained: int = 0  # rounds done
    cost: dict[str, Any] = field(default_factory=dict)  # of the last one
    group: list[str] = field(default_factory=list)  # the sites last asked for the next one


def run_rounds(
    state: LoopState,
    quorum: Quorum,
    *,
    ask: Callable[[int], Asked],
    take: Callable[[int, Asked], bool],
    save: Callable[[], None],
) -> None:
    """Run rounds, from the one after `state.trained`, until `take` ends them.

    Args:
        state: A new one, or one from a checkpoint.
        quorum: Decides which sites each round goes on with.
        ask: Asks the sites for the round of this number. It is called again, with fewer sites,
            if some drop out. So it must change nothing.
        take: Uses what `ask` returned. It returns False to end the loop, and the round is then
            not counted.
        save: Writes a checkpoint of `state`.
    """
    roster = quorum.roster

    def attempt() -> Asked:
        if state.group != roster.sites:  # saved first, for the reason below
            state.group = roster.sites
            if state.trained:
                save()
        return ask(state.trained + 1)

    # The round that was cut short may have been summed already, so only its group repeats it.
    only = state.group
    while True:
        started = time.perf_counter()
        asked = quorum.run(attempt, only)
        only = []
        if not take(state.trained + 1, asked):
            return
        state.trained += 1
        state.cost = {"seconds": time.perf_counter() - started, **roster.take_traffic()}
        if quorum.absent:
            state.cost["absent"] = quorum.absent
        save()
