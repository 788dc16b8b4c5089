"""Reasons in the bank's own names. Only accounts in its own books are ever named."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from fedgat_app.arrays import NO_ONE
from fedgat_app.data.ledger import TEST
from fedgat_app.data.times import format_time
from fedgat_app.detector.codes import head_codings
from fedgat_app.explain.statements import Statements
from fedgat_app.features.encoding import Features
from fedgat_app.features.named import AMOUNT, TIME
from fedgat_app.site.context import Workspace

THE_ROW = -1
SPANS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
# One cycle shows in the estimates for several lengths, so together they are one reason.
CYCLES, CYCLE_COLUMN, CYCLE_LENGTHS = "[cycles]", r"\[cycles of [3-9] transfers.*", range(3, 7)
ESTIMATED_COUNT = r"\[(cycles|paths|accounts with two) "
SURE = 4  # deviations of a sketch's noise


@dataclass(frozen=True)
class Group:
    """Columns of the head that make one reason."""

    name: str
    features: Features
    end: int  # 0 for a transfer's payer, 1 for its payee, or THE_ROW
    columns: list[int]


@dataclass(frozen=True)
class Reason:
    text: str
    transfers: list[int] = field(default_factory=list)  # those that show it
    linked: list[int] = field(default_factory=list)  # or the linked rows that do


class Wording:
    def __init__(self, work: Workspace) -> None:
        self.work, self.ledger, self.statements = work, work.ledger, Statements(work.ledger)
        ledger, nodes, context = work.ledger, work.node_features(TEST), work.context_features()
        tables = [(nodes, THE_ROW), (context, THE_ROW)]
        if ledger.labelled == "edges":
            tables = [(work.edge_features(), THE_ROW), (context, THE_ROW), (nodes, 0), (nodes, 1)]
        self._own = tables[0][0]
        groups: dict[tuple[int, str], Group] = {}
        column = 0
        for table, ((features, end), coding) in enumerate(
            zip(tables, head_codings(work), strict=True)
        ):
            for name in coding.names:
                if name in features.numbers or name in features.categories:
                    name = re.sub(r"^(\[cycles .*):.*", r"\1]", name)
                    name = CYCLES if re.match(CYCLE_COLUMN, name) else name
                    groups.setdefault((table, name), Group(name, features, end, []))
                    groups[table, name].columns.append(column)
                column += 1
        self.groups = list(groups.values())
        named = [n for t in (ledger.nodes, ledger.edges) for n in (*t.numbers, *t.categories)]
        self._spelling = {name.casefold(): name for name in (*named, *ledger.links)}
        self._spelling[AMOUNT] = ledger.columns.get("edges.amount", "amount")
        self._spelling[TIME] = ledger.columns.get(f"{ledger.labelled}.time", "time")
        self._rows = "transfers" if ledger.labelled == "edges" else "rows"

    def column(self, group: Group, row: int, typical: int) -> Reason | None:
        """`typical` is the row of the group's table that stood in for this one.

        None where the two differ only by the noise of an estimate.
        """
        whose = ""
        if group.end != THE_ROW:
            row = (self.ledger.source, self.ledger.target)[group.end][row]
            whose = f"{('payer', 'payee')[group.end]} {self._account(row)}: "
        if group.name == CYCLES:
            cycle = self._cycle(group.features, row)
            return cycle and Reason(whose + cycle.text, cycle.transfers)
        if text := self._past(group, row):
            return Reason(text)
        value, usual = self._value(group, row), self._value(group, typical)
        if value == usual and re.match(ESTIMATED_COUNT, group.name):
            return None
        text = f"{self._name(group.name)} {'is blank' if value is None else f'= {value}'}"
        if value != usual:
            text += " (usually blank)" if usual is None else f" (typical: {usual})"
        return Reason(whose + text)

    def counterparty(self, node: int, other: int) -> Reason:
        sides = {"from": self.statements.paid(other, node), "to": self.statements.paid(node, other)}
        counts = [f"{len(t)} transfer{'s' * (len(t) > 1)} {w}" for w, t in sides.items() if len(t)]
        if not counts:
            shared = [k for k, g in self.ledger.links.items() if g[node] == g[other] != NO_ONE]
            return Reason(f"same {max(shared, key=len)} as {self._account(other)}", linked=[other])
        latest_first = np.sort(np.concatenate([*sides.values()]))[::-1]
        return Reason(f"{' and '.join(counts)} {self._account(other)}", latest_first.tolist())

    def _cycle(self, features: Features, account: int) -> Reason | None:
        """The shortest cycle that the site's books confirm, or that only its partners' can hold."""
        ledger = self.ledger
        for length in CYCLE_LENGTHS:
            estimate = features.numbers[f"[cycles of {length} transfers]"][account]
            if not estimate > 0.5:
                continue
            if transfers := self.statements.cycle(account, length):
                leaves = (ledger.source[transfers] >= ledger.owned).any()
                where = "that leaves" if leaves else "within"
                return Reason(f"on a {length}-cycle {where} this bank", transfers)
            # A sketch also counts a walk out to a mutual payee, round its own cycle, and back.
            has_detour = length > 4 and features.numbers["[cycles of 2 transfers]"][account] > 0.5
            is_sure = estimate > SURE * self._noise(features, account, length)
            if self.work.boundary.imports and is_sure and not has_detour:
                return Reason(f"on a {length}-cycle that leaves this bank (estimated)")
        return None

    def _noise(self, features: Features, account: int, length: int) -> float:
        """Each pair of a walk in and a walk out adds a term of variance 1 / k to the estimate."""
        hops_in = max(length // 2, 2)
        walks_in = features.numbers[f"[chains of {hops_in} transfers in]"][account]
        walks_out = len(self.statements.of(account))  # at least the number of its payees
        if length - hops_in > 1:
            walks_out = features.numbers[f"[chains of {length - hops_in} transfers out]"][account]
        frame = self.work.frame
        return math.sqrt(walks_in * walks_out / (frame.sketch_blocks * frame.sketch_block))

    def _past(self, group: Group, row: int) -> str | None:
        """A column about earlier rows, where its bare value would tell a reader nothing."""
        match = re.fullmatch(r"\[(.*?) with the same (.*)\]", group.name)
        if not match or group.name in self._spelling:
            return None
        key, value = self._spelt(match[2]), group.features.numbers[group.name][row]
        earlier = group.features.numbers.get(f"[earlier rows with the same {match[2]}]")
        if earlier is not None and math.isnan(earlier[row]):
            return f"no {key} to compare with earlier {self._rows}"
        if earlier is not None and earlier[row] == 0:
            return f"no earlier {self._rows} with the same {key}"
        if label := re.fullmatch(r"(?:rate of )?earlier (?:cases|known labels)(.*)", match[1]):
            cases, known = (
                group.features.numbers.get(f"[earlier {what}{label[1]} with the same {match[2]}]")
                for what in ("cases", "known labels")
            )
            if cases is not None and known is not None:
                among = f"labelled earlier {self._rows} with the same {key}"
                if self.ledger.rows.label_time is not None:
                    among = f"earlier {self._rows} with the same {key}, of an age to be known"
                return (
                    f"{cases[row]:.0f} known case{'s' * int(cases[row] != 1)}{label[1]} among "
                    f"{known[row]:.0f} {among}"
                )
        compared = match[1].removesuffix(" against its earlier mean")
        if compared == match[1] or math.isnan(value):
            return None
        name = AMOUNT if self.ledger.labelled == "edges" and compared == "amount" else compared
        now = self._own.numbers[name][row]
        before = round(math.sinh(math.asinh(now) - value), 4)  # the mean is on a log scale
        return (
            f"{self._spelt(name)} = {now:.15g}, against about {_rounded(before)} "
            f"in earlier {self._rows} with the same {key}"
        )

    def _account(self, node: int) -> str:
        holder = self.ledger.holder.values[self.ledger.holder.codes[node]]
        return self.ledger.nodes.ids[node].as_py() + f" at {holder}" * (holder != self.ledger.name)

    def _spelt(self, name: str) -> str:
        return self._spelling.get(name, name)

    def _name(self, name: str) -> str:
        if name in self._spelling:
            return self._spelling[name]
        # Derived, and perhaps from one of the bank's columns or links.
        what, same, key = name[1:-1].partition(" with the same ")
        compared = r"(?<=^change in ).*(?= since)|^.*(?= against its)"
        what = re.sub(r"\brow(?=s?\b(?: in the past \w+)?$)", self._rows[:-1], what)
        return re.sub(compared, lambda found: self._spelt(found[0]), what) + same + self._spelt(key)

    def _value(self, group: Group, row: int) -> str | None:
        name = group.name
        if row == group.features.rows:  # the empty end of a transfer
            return None
        if name in group.features.categories:
            category = group.features.categories[name]
            code = category.codes[row]
            return None if code == NO_ONE else (category.spellings or category.values)[code]
        value = float(group.features.numbers[name][row])
        if math.isnan(value):
            return None
        if name == TIME:
            return format_time(value, self.ledger.clock, self.ledger.time_unit)
        if name in self._spelling:
            return f"{value:.15g}"
        if re.match(r"\[(shortest )?time ", name) and self.ledger.clock != "order":
            unit = next((unit for unit, span in SPANS.items() if value >= 2 * span), "seconds")
            return f"{_rounded(value / SPANS[unit])} {unit}"
        return str(max(round(value), 0)) if re.match(ESTIMATED_COUNT, name) else _rounded(value)


def _rounded(value: float) -> str:
    """Three digits, or the nearest whole number, and never an exponent."""
    digits = max(3, len(f"{abs(value):.0f}"))
    return np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")
