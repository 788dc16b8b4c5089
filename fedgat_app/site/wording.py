"""Reasons in the bank's own names. Only accounts in its own books are ever named."""

import math
import re
from dataclasses import dataclass

import numpy as np

from fedgat_app.data.casting import format_time
from fedgat_app.data.encoding import Features
from fedgat_app.data.events import INCOMING, LINK, OUTGOING
from fedgat_app.data.features import AMOUNT, TIME
from fedgat_app.data.ledger import NO_ONE, TEST
from fedgat_app.site.detector import head_codings
from fedgat_app.site.workspace import Workspace

THE_ROW = -1
SPANS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


@dataclass(frozen=True)
class Group:
    """Columns of the head that make one reason."""

    name: str
    features: Features
    end: int  # 0 for a transfer's payer, 1 for its payee, or THE_ROW
    columns: list[int]


class Wording:
    def __init__(self, work: Workspace) -> None:
        self.work, self.ledger = work, work.ledger
        ledger, nodes = work.ledger, work.node_features(TEST)
        tables = [(nodes, THE_ROW), (work.context_features(), THE_ROW)]
        if ledger.labelled == "edges":
            tables = [(work.edge_features(), THE_ROW), tables[1], (nodes, 0), (nodes, 1)]
        groups: dict[tuple[int, str], Group] = {}
        column = 0
        for table, ((features, end), coding) in enumerate(
            zip(tables, head_codings(work), strict=True)
        ):
            for name in coding.names:
                if name in features.numbers or name in features.categories:
                    name = re.sub(r"^(\[cycles .*):.*", r"\1]", name)
                    groups.setdefault((table, name), Group(name, features, end, []))
                    groups[table, name].columns.append(column)
                column += 1
        self.groups = list(groups.values())
        named = [n for t in (ledger.nodes, ledger.edges) for n in (*t.numbers, *t.categories)]
        self._spelling = {name.casefold(): name for name in (*named, *ledger.links)}
        self._spelling[AMOUNT] = ledger.columns.get("edges.amount", "amount")
        self._spelling[TIME] = ledger.columns.get(f"{ledger.labelled}.time", "time")

    def column(self, group: Group, row: int) -> str:
        whose = ""
        if group.end != THE_ROW:
            row = (self.ledger.source, self.ledger.target)[group.end][row]
            whose = f"{('payer', 'payee')[group.end]} {self._account(row)}: "
        if group.name in group.features.categories:
            category = group.features.categories[group.name]
            code = category.codes[row]
            value = None if code == NO_ONE else (category.spellings or category.values)[code]
        else:
            number = float(group.features.numbers[group.name][row])
            if (
                cycle := re.fullmatch(r"\[cycles of (\d) transfers\]", group.name)
            ) and number > 0.5:
                return f"{whose}on a {cycle[1]}-cycle of transfers"
            value = self._number(group.name, number)
        name = self._name(group.name)
        return f"{whose}{name} is blank" if value is None else f"{whose}{name} = {value}"

    def counterparty(self, node: int, other: int) -> str:
        events, start = self.work.events(TEST), self.work.graph(TEST).events.start
        own = np.arange(start[node], start[node + 1])
        directions = events.direction[own[events.other[own] == other]]
        if (directions == LINK).all():
            shared = [k for k, g in self.ledger.links.items() if g[node] == g[other] != NO_ONE]
            return f"same {', '.join(shared)} as {self._account(other)}"
        counts = (
            f"{count} transfer{'s' * (count > 1)} {way}"
            for direction, way in ((INCOMING, "from"), (OUTGOING, "to"))
            if (count := int(np.sum(directions == direction)))
        )
        return f"{' and '.join(counts)} {self._account(other)}"

    def _account(self, node: int) -> str:
        holder = self.ledger.holder.values[self.ledger.holder.codes[node]]
        return self.ledger.nodes.ids[node].as_py() + f" at {holder}" * (holder != self.ledger.name)

    def _name(self, name: str) -> str:
        if name in self._spelling:
            return self._spelling[name]
        name = name[1:-1]  # derived, and perhaps from one of the bank's columns or links
        for lower, spelt in self._spelling.items():
            for pattern in ("change in {} since", "{} against its", "with the same {}"):
                name = name.replace(pattern.format(lower), pattern.format(spelt))
        return name

    def _number(self, name: str, value: float) -> str | None:
        if math.isnan(value):
            return None
        if name == TIME:
            return format_time(value, self.ledger.clock, self.ledger.time_unit)
        if name in self._spelling:
            return f"{value:.15g}"
        if re.match(r"\[(shortest )?time ", name) and self.ledger.clock != "order":
            unit = next((unit for unit, span in SPANS.items() if value >= 2 * span), "seconds")
            return f"{value / SPANS[unit]:.3g} {unit}"
        if re.match(r"\[(cycles|paths|accounts with two) ", name):  # estimates of whole numbers
            return str(max(round(value), 0))
        return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"
