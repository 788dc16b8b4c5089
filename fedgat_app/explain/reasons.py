"""An alert's strongest reasons, found by occlusion, and the transfers behind it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from fedgat_app.arrays import NO_ONE, Floats, Index
from fedgat_app.data.ledger import TEST
from fedgat_app.explain.finder import Finder
from fedgat_app.explain.findings import Reason
from fedgat_app.explain.graph_copies import MOST_EVENTS
from fedgat_app.explain.occlusion import Occlusion, Trials

REASONS = 3
COUNTERPARTIES = 8  # tried for each account: those with the largest amounts
MOST_EVIDENCE = 10
CELLS_AT_ONCE, CELLS_PER_EVENT = 2**23, 4
LEAST_EFFECT = 1e-4  # on the logit: any less may be rounding

Shown = tuple[list[int], list[int]]  # transfers, and linked rows


@dataclass(frozen=True)
class Explanation:
    reasons: list[Reason]  # strongest first; none if no single thing raises the score
    evidence: list[str]  # the ids of transfers, or of linked rows


def explain(occlusion: Occlusion, rows: Index, label: Index) -> list[Explanation]:
    """For each of at least one row, why its score for that label is high."""
    return [
        candidates.explanation(i, effects)
        for part, candidates in candidates_of(occlusion, rows)
        for i, effects in enumerate(candidates.effects(label[part]))
    ]


def candidates_of(occlusion: Occlusion, rows: Index) -> Iterator[tuple[slice, "Candidates"]]:
    """For as many of the rows at a time as memory allows."""
    finder, ends = Finder(occlusion.inputs), occlusion.inputs.data.ends(rows)
    copied_events = np.minimum(occlusion.graph.events.lengths(ends), MOST_EVENTS).sum(axis=0)
    each_trial = max(occlusion.width, 64) + CELLS_PER_EVENT * int(copied_events.mean())
    step = max(CELLS_AT_ONCE // ((len(finder.groups) + COUNTERPARTIES) * each_trial), 1)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        yield part, Candidates(occlusion, finder, rows[part])


class Candidates:
    """What could be a reason for each of some rows: groups of columns, then counterparties."""

    def __init__(self, occlusion: Occlusion, finder: Finder, rows: Index) -> None:
        self.rows = rows
        self._occlusion, self._finder, self._groups = occlusion, finder, finder.groups
        self._ledger = occlusion.inputs.data.ledger
        self._counterparties = self._largest_counterparties()
        unusual = occlusion.unusual(rows)
        columns = [unusual[:, group.places].any(axis=1) for group in self._groups]
        self.possible = np.column_stack([*columns, self._counterparties != NO_ONE])
        # The columns that each candidate hides. The extra last line hides none, for NO_ONE.
        self._hides = np.zeros((self.possible.shape[1] + 1, occlusion.width), bool)
        for candidate, group in enumerate(self._groups):
            self._hides[candidate, group.places] = True

    def logits_without(self, row: Index, removed: Index) -> Floats:
        """For each trial, `rows[row[trial]]` without the candidates `removed[trial]`."""
        # The account that each candidate takes out. Again the last stands for NO_ONE.
        padding = ((0, 0), (len(self._groups), 1))
        accounts = np.pad(self._counterparties, padding, constant_values=NO_ONE)
        hidden = self._hides[removed].max(axis=1)
        return self._occlusion.logits(
            Trials(self.rows[row], hidden, accounts[row[:, None], removed])
        )

    def effects(self, label: Index) -> Floats:
        """[rows, candidates]: how far each one's removal lowers the row's logit."""
        # Each row's first trial removes nothing, and the others one possible candidate each.
        row, trial = np.nonzero(np.c_[np.ones(len(self.rows), bool), self.possible])
        removed = trial - 1
        logits = self.logits_without(row, removed[:, None])[np.arange(len(row)), label[row]]
        is_whole = removed == NO_ONE
        effects = np.zeros(self.possible.shape)
        effects[self.possible] = logits[is_whole][row[~is_whole]] - logits[~is_whole]
        return effects

    def reasons(self, i: int, effects: Floats) -> dict[int, Reason]:
        """By candidate, the strongest reasons of `rows[i]`. Two that would read alike are one."""
        found: dict[int, Reason] = {}
        texts = set()
        for candidate in _strongest_first(effects):
            reason = self._reason(i, candidate)
            if reason and (text := reason.finding.text(self._finder.words)) not in texts:
                found[candidate] = reason
                texts.add(text)
            if len(found) == REASONS:
                break
        return found

    def explanation(self, i: int, effects: Floats) -> Explanation:
        reasons = list(self.reasons(i, effects).values())
        ledger, row = self._ledger, int(self.rows[i])
        shown: list[Shown] = [(reason.transfers, reason.linked) for reason in reasons]
        if ledger.labelled == "edges":
            shown = [([row], []), *shown, (self._transfers_around(row), [])]
        else:
            for place in _strongest_first(effects[len(self._groups) :]):
                suspect = self._finder.counterparty(row, int(self._counterparties[i, place]))
                shown.append((suspect.transfers, suspect.linked))
            shown.append(self._latest_events(row))
        ids = []
        for transfers, linked in shown:
            ids += [ledger.edges.ids[edge].as_py() for edge in transfers[:MOST_EVIDENCE]]
            ids += [ledger.nodes.ids[node].as_py() for node in linked[:MOST_EVIDENCE]]
        return Explanation(reasons, list(dict.fromkeys(ids))[:MOST_EVIDENCE])

    def _reason(self, i: int, candidate: int) -> Reason | None:
        row = int(self.rows[i])
        if candidate >= len(self._groups):
            other = self._counterparties[i, candidate - len(self._groups)]
            return self._finder.counterparty(row, int(other))
        group = self._groups[candidate]
        return self._finder.column(group, row, self._occlusion.stand_in(row, group.places[0]))

    def _transfers_around(self, transfer: int) -> list[int]:
        """Those nearest to it at its payer and at its payee, in turn."""
        ends = (self._ledger.source[transfer], self._ledger.target[transfer])
        each = [
            self._finder.statements.around(end, transfer, MOST_EVIDENCE).tolist()
            for end in ends
            if end != NO_ONE
        ]
        in_turn = chain.from_iterable(zip_longest(*each))
        return list(dict.fromkeys(near for near in in_turn if near is not None))

    def _latest_events(self, node: int) -> Shown:
        graph = self._occlusion.graph
        own = range(graph.events.start[node], graph.events.start[node + 1])[::-1][:MOST_EVIDENCE]
        edges, others = graph.event_edge[own], graph.events.other[own]
        return edges[edges != NO_ONE].tolist(), others[edges == NO_ONE].tolist()

    def _largest_counterparties(self) -> Index:
        """[rows, counterparties or NO_ONE]. A scored transfer has none."""
        if self._ledger.labelled == "edges":
            return np.empty((len(self.rows), 0), np.int64)
        graph, events = self._occlusion.graph, self._occlusion.inputs.features.events(TEST)
        found = np.full((len(self.rows), COUNTERPARTIES), NO_ONE)
        for i, node in enumerate(self.rows):
            own = slice(graph.events.start[node], graph.events.start[node + 1])
            if own.stop - own.start <= MOST_EVENTS:  # a hub is not explained by one payment
                latest_first = events.other[own][::-1]
                order = np.argsort(-np.abs(events.amount[own][::-1]), kind="stable")
                distinct = dict.fromkeys(latest_first[order].tolist())
                others = [other for other in distinct if other not in (NO_ONE, node)]
                found[i, : len(others)] = others[:COUNTERPARTIES]
        return found


def _strongest_first(effects: Floats) -> list[int]:
    """The candidates whose removal lowers the score."""
    return np.argsort(-effects, kind="stable")[: np.sum(effects > LEAST_EFFECT)].tolist()
