"""A round as one line of the log, and back: the log is all that a Flower run sends its caller."""

import re
from collections.abc import Callable
from typing import Any

Say = Callable[[str], None]  # tells the user a line
CLOSING = "Finished."
ROUND = re.compile(r"Round (\d+)/(\d+): (.*)")


def round_line(entry: dict[str, Any], rounds: int) -> str:
    line = f"Round {entry['round']}/{rounds}: loss {entry['loss']:.4f}"
    if entry["validation_pr_auc"] is not None:
        line += f", validation PR-AUC {entry['validation_pr_auc']:.3f}"
    return line


def read_round(line: str) -> tuple[int, int, str] | None:
    found = ROUND.fullmatch(line)
    return found and (int(found[1]), int(found[2]), found[3])
