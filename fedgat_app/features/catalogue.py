"""The families of derived columns, and the check of a stored model's columns against them."""

import re

from fedgat_app.data.ledger import Ledger
from fedgat_app.errors import Refusal
from fedgat_app.features.column import Column
from fedgat_app.features.encoding import Encoding
from fedgat_app.features.families.activity import Activity
from fedgat_app.features.families.earlier_labels import EarlierLabels
from fedgat_app.features.families.earlier_rows import CHANGE, EarlierRows
from fedgat_app.features.families.group_size import GroupSize
from fedgat_app.features.families.held_here import HeldHere
from fedgat_app.features.families.hour_of_day import HourOfDay
from fedgat_app.features.families.walk_counts import WalkCount
from fedgat_app.features.family import ANY, AccountColumn, RowColumn
from fedgat_app.features.named import AMOUNT, TIME
from fedgat_app.features.row_groups import TRANSFER_KEYS

ACCOUNT_FAMILIES: list[type[AccountColumn]] = [Activity, HeldHere, WalkCount]
ROW_FAMILIES: list[type[RowColumn]] = [HourOfDay, GroupSize, EarlierRows, EarlierLabels]


def check_columns(encoding: Encoding, ledger: Ledger) -> None:
    """Refuse a derived column that would otherwise be read as blank in every row."""
    keys = list(TRANSFER_KEYS) if ledger.labelled == "edges" else [ANY]  # any member's links
    made: list[Column] = [AMOUNT, TIME]
    for family in [*ACCOUNT_FAMILIES, *ROW_FAMILIES]:
        made += family.catalogue(keys)
    known = re.compile("|".join(map(_pattern, made)))
    own = {name.casefold() for table in (ledger.nodes, ledger.edges) for name in table.numbers}
    for coding in (encoding.nodes, encoding.edges, encoding.context):
        for name in coding.numbers:
            is_derived = name.startswith("[") and name.endswith("]") and name not in own
            if is_derived and not known.fullmatch(name):
                raise Refusal(
                    f"the model reads the column {name}, which this release does not make. "
                    "Train again."
                )


def compared_in(encoding: Encoding) -> list[str]:
    """The features that a stored model sets against linked rows'."""
    pattern = _pattern(EarlierRows(CHANGE, key=ANY, subject=ANY))
    matches = (re.fullmatch(pattern, name) for name in encoding.context.numbers)
    return sorted({match[1] for match in matches if match})


def _pattern(column: Column) -> str:
    """What matches the column's stored name, with a group for each ANY."""
    return "(.+)".join(map(re.escape, column.name.split(ANY)))
