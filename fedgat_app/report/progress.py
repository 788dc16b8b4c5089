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


def mismatch_note(counts: dict[str, dict[str, int]]) -> str | None:
    """What a site's partners lack, from its counts for each. It follows a word such as "its"."""
    transfers = sum(partner["unmatched_transfers"] for partner in counts.values())
    accounts = sum(partner["unknown_accounts"] for partner in counts.values())
    if not (transfers or accounts):
        return None
    return (
        f"partners' books lack {transfers:,} of its transfers with them and {accounts:,} of the "
        "accounts. Those accounts count as outside the federation."
    )


def read_round(line: str) -> tuple[int, int, str] | None:
    found = ROUND.fullmatch(line)
    return found and (int(found[1]), int(found[2]), found[3])
