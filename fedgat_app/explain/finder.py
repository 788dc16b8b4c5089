"""From a column or a counterparty that raises a score, to what the books say about it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedgat_app.arrays import NO_ONE
from fedgat_app.data.ledger import TEST
from fedgat_app.explain.cycles import shortest_cycle
from fedgat_app.explain.findings import AtOneEnd, Dealings, Reason, SharedLink, UnusualValue, Value
from fedgat_app.explain.statements import Statements
from fedgat_app.features.column import Column, Features, RowValues
from fedgat_app.features.families.walk_counts import ANY_LONG_CYCLE
from fedgat_app.features.inputs import ModelInputs
from fedgat_app.features.wording import Unit, Vocabulary


@dataclass(frozen=True)
class ColumnGroup:
    """Columns of the head that make one reason."""

    column: Column  # the one that stands for them
    features: Features  # their table
    role: str  # "payer" or "payee" where they describe one end of a transfer, or else empty
    places: list[int]  # among the head's columns


class Finder:
    def __init__(self, inputs: ModelInputs) -> None:
        self._ledger, self._plan = inputs.data.ledger, inputs.data.plan
        self.statements, self.words = Statements(self._ledger), Vocabulary(self._ledger)
        features, nodes = inputs.features, inputs.features.nodes(TEST)
        tables = [(nodes, ""), (features.context(), "")]
        if self._ledger.labelled == "edges":
            tables = [(features.edges(), ""), tables[1], (nodes, "payer"), (nodes, "payee")]
        self._own = tables[0][0]

        self.groups: list[ColumnGroup] = []
        codings, first = inputs.encoding.head_codings(self._ledger.labelled), 0
        for (table, role), coding in zip(tables, codings, strict=True):
            places: dict[Column, list[int]] = {}
            for place, name in enumerate(coding.names, first):
                if name in table.columns:  # the site may lack another member's column
                    places.setdefault(table.columns[name].reason, []).append(place)
            self.groups += [ColumnGroup(column, table, role, at) for column, at in places.items()]
            first += len(coding.names)

    def column(self, group: ColumnGroup, row: int, typical: int) -> Reason | None:
        """What these columns say of a scored row. None if that is only an estimate's noise.

        `typical` is the row of the group's table that stood in for this one.
        """
        if not group.role:
            return self._about(group, row, typical)
        ends = self._ledger.source if group.role == "payer" else self._ledger.target
        account = int(ends[row])
        reason = self._about(group, account, typical)
        return reason and replace(reason, finding=AtOneEnd(group.role, account, reason.finding))

    def counterparty(self, node: int, other: int) -> Reason:
        """What a scored account has to do with one of its neighbours."""
        received, sent = self.statements.paid(other, node), self.statements.paid(node, other)
        if not (len(received) or len(sent)):
            links = self._ledger.links.items()
            shared = [link for link, group in links if group[node] == group[other] != NO_ONE]
            return Reason(SharedLink(max(shared, key=len), other), linked=[other])
        latest_first = np.sort(np.concatenate([received, sent]))[::-1]
        return Reason(Dealings(other, len(received), len(sent)), latest_first.tolist())

    def _about(self, group: ColumnGroup, row: int, typical: int) -> Reason | None:
        """`row` is of the group's own table."""
        column, features = group.column, group.features
        if column == ANY_LONG_CYCLE:
            return shortest_cycle(row, features, self.statements, self._plan)
        if finding := column.finding(RowValues(row, features, self._own, self._ledger)):
            return Reason(finding)
        unusual = UnusualValue(column, _value(group, row), _value(group, typical))
        if column.unit is Unit.ESTIMATED_COUNT and unusual.looks_typical(self.words):
            return None
        return Reason(unusual)


def _value(group: ColumnGroup, row: int) -> Value:
    name, features = group.column.name, group.features
    if row == features.rows:  # the empty end of a transfer
        return None
    if name in features.categories:
        category = features.categories[name]
        code = category.codes[row]
        return None if code == NO_ONE else (category.spellings or category.values)[code]
    value = float(features.numbers[name][row])
    return None if math.isnan(value) else value
