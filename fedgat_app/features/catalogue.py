"""Which derived columns this release makes, for checking a stored model's against them."""

import re
from collections.abc import Generator
from functools import cache

import numpy as np

from fedgat_app.data.ledger import Ledger
from fedgat_app.errors import Refusal
from fedgat_app.features import walks
from fedgat_app.features.activity import activity
from fedgat_app.features.earlier_rows import LabelTimes, Timeline
from fedgat_app.features.encoding import Encoding
from fedgat_app.features.events import transfer_events
from fedgat_app.features.named import (
    AMOUNT,
    GROUP_SIZE,
    HELD_HERE,
    HOUR_OF_DAY,
    TIME,
    TRANSFER_KEYS,
)

KEY, NAME = "KEY", "NAME"  # stand for a link and a column; real names are in lower case


def check_columns(encoding: Encoding, ledger: Ledger) -> None:
    """Refuse a derived column that would otherwise be read as blank in every row."""
    keys = "|".join(TRANSFER_KEYS) if ledger.labelled == "edges" else ".+"
    known = "|".join(map(re.escape, _made())).replace(KEY, f"(?:{keys})").replace(NAME, ".+")
    own = {name.casefold() for table in (ledger.nodes, ledger.edges) for name in table.numbers}
    for coding in (encoding.nodes, encoding.edges, encoding.context):
        for name in coding.numbers:
            if re.fullmatch(r"\[.*\]", name) and name not in own and not re.fullmatch(known, name):
                raise Refusal(
                    f"the model reads the column {name}, which this release does not make. "
                    "Train again."
                )


def compared_in(encoding: Encoding) -> list[str]:
    """The features that a stored model sets against linked rows'."""
    found = (re.match(r"\[change in (.*) since the last row ", n) for n in encoding.context.numbers)
    return sorted({match[1] for match in found if match})


def _no_swap(*vectors: object) -> Generator[None, None, None]:
    yield from ()


@cache
def _made() -> list[str]:
    """From running each family on one transfer, so that this cannot drift from the code."""
    payer, payee, one = np.array([0]), np.array([1]), np.ones(1)
    events = transfer_events(payer, payee, time=one, amount=one, node_time=one, by_depth=False)
    labels = dict.fromkeys(("", f" of {NAME}"), LabelTimes(one, one))
    names = [AMOUNT, TIME, HELD_HERE, HOUR_OF_DAY, GROUP_SIZE.format(KEY)]
    names += activity(events, 2, amounts=True, times=True)
    names += Timeline(one, has_unit=True).columns(KEY, payer, {NAME: one}, labels)
    steps = walks.Steps.among(walks.who_pays_whom(payer, payee, 2), np.ones(2, bool))
    try:
        next(walks.sketch(steps, np.ones((2, 2), np.float32), 2, _no_swap))
    except StopIteration as finished:
        names += finished.value
    return names
