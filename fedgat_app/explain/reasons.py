"""An alert's strongest reasons, found by occlusion, and the transfers behind it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index
from fedgat_app.data.ledger import TEST
from fedgat_app.detector.detector import Detector
from fedgat_app.explain.findings import Reason, Wording
from fedgat_app.explain.occlusion import MOST_EVENTS, Occlusion, Trials
from fedgat_app.site.exchange.lockstep import RemoteEmbeddings

REASONS = 3
COUNTERPARTIES = 8  # tried for each account: those with the largest amounts
MOST_EVIDENCE = 10
CELLS_AT_ONCE, CELLS_PER_EVENT = 2**23, 4
LEAST_EFFECT = 1e-4  # on the logit: any less may be rounding
NO_REASON = "no single column or counterparty raises this score"


@dataclass(frozen=True)
class Explanation:
    reasons: list[str]
    evidence: list[str]


class Candidates:
    """What could be a reason for each of some rows: groups of columns, then counterparties."""

    def __init__(self, occlusion: Occlusion, wording: Wording, rows: Index) -> None:
        self.occlusion, self.wording, self.rows = occlusion, wording, rows
        self.groups = wording.groups
        of_accounts = occlusion.work.ledger.labelled == "nodes"
        self.counterparties = np.full((len(rows), COUNTERPARTIES * of_accounts), NO_ONE)
        if of_accounts:
            self._find_counterparties()
        unusual = occlusion.unusual(rows)
        columns = [unusual[:, group.columns].any(axis=1) for group in self.groups]
        self.possible = np.column_stack([*columns, self.counterparties != NO_ONE])
        self.hides = np.zeros((self.possible.shape[1] + 1, occlusion.width), bool)
        for hidden, group in zip(self.hides, self.groups, strict=False):
            hidden[group.columns] = True

    def logits_without(self, row: Index, removed: Index) -> NDArray[np.floating]:
        """For each trial, `rows[row]` without the candidates `removed[trial]`; -1 is none."""
        none = np.full((len(self.rows), len(self.groups)), NO_ONE)
        nodes = np.hstack([none, self.counterparties, np.full((len(none), 1), NO_ONE)])
        trials = Trials(
            self.rows[row], self.hides[removed].max(axis=1), nodes[row[:, None], removed]
        )
        return self.occlusion.logits(trials)

    def effects(self, label: Index) -> NDArray[np.float64]:
        """[rows, candidates]: how far each one's removal lowers the row's logit."""
        row, candidate = np.nonzero(np.c_[np.ones(len(self.rows), bool), self.possible])
        logits = self.logits_without(row, candidate[:, None] - 1)[np.arange(len(row)), label[row]]
        whole = candidate == 0
        effects = np.zeros(self.possible.shape)
        effects[self.possible] = logits[whole][row[~whole]] - logits[~whole]
        return effects

    def reasons(self, i: int, effects: NDArray[np.float64]) -> dict[int, Reason]:
        """The strongest candidates of `rows[i]` whose removal lowers its score, in words."""
        found: dict[int, Reason] = {}
        for candidate in _strongest_first(effects):
            reason = self._worded(i, candidate)
            if reason and reason not in found.values():
                found[candidate] = reason
            if len(found) == REASONS:
                break
        return found

    def explanation(self, i: int, effects: NDArray[np.float64]) -> Explanation:
        reasons = [*self.reasons(i, effects).values()]
        ledger, row = self.occlusion.work.ledger, int(self.rows[i])
        if ledger.labelled == "edges":
            statements = self.wording.statements
            ends = [end for end in (ledger.source[row], ledger.target[row]) if end != NO_ONE]
            nearby = (statements.around(end, row, MOST_EVIDENCE).tolist() for end in ends)
            shown = [Reason("", [row]), *reasons, Reason("", _in_turn(nearby))]
        else:
            others = _strongest_first(effects[len(self.groups) :])
            suspects = [self._worded(i, len(self.groups) + other) for other in others]
            shown = [*reasons, *filter(None, suspects), self._latest(row)]
        ids = (
            table.ids[index].as_py()
            for reason in shown
            for table, indices in ((ledger.edges, reason.transfers), (ledger.nodes, reason.linked))
            for index in indices[:MOST_EVIDENCE]
        )
        texts = [reason.text for reason in reasons] or [NO_REASON]
        return Explanation(texts, [*dict.fromkeys(ids)][:MOST_EVIDENCE])

    def _latest(self, node: int) -> Reason:
        graph = self.occlusion.graph
        own = range(graph.events.start[node], graph.events.start[node + 1])[::-1][:MOST_EVIDENCE]
        edges, others = graph.event_edge[own], graph.events.other[own]
        return Reason("", edges[edges != NO_ONE].tolist(), others[edges == NO_ONE].tolist())

    def _worded(self, i: int, candidate: int) -> Reason | None:
        row = int(self.rows[i])
        if candidate >= len(self.groups):
            other = self.counterparties[i, candidate - len(self.groups)]
            return self.wording.counterparty(row, int(other))
        group = self.groups[candidate]
        return self.wording.column(group, row, self.occlusion.stand_in(row, group.columns[0]))

    def _find_counterparties(self) -> None:
        graph, events = self.occlusion.graph, self.occlusion.work.events(TEST)
        for found, node in zip(self.counterparties, self.rows, strict=True):
            own = slice(graph.events.start[node], graph.events.start[node + 1])
            if own.stop - own.start <= MOST_EVENTS:  # a hub is not explained by one payment
                latest_first = events.other[own][::-1]
                order = np.argsort(-np.abs(events.amount[own][::-1]), kind="stable")
                distinct = dict.fromkeys(latest_first[order].tolist())
                others = [other for other in distinct if other not in (NO_ONE, node)]
                found[: len(others)] = others[:COUNTERPARTIES]


def candidates_of(
    detector: Detector, rows: Index, stale: RemoteEmbeddings | None
) -> Iterator[tuple[slice, Candidates]]:
    """For as many of the rows at a time as memory allows."""
    if not len(rows):
        return
    occlusion = Occlusion(detector, stale)
    wording = Wording(occlusion.work)
    copied = np.minimum(occlusion.graph.events.lengths(occlusion.work.ends(rows)), MOST_EVENTS)
    each_trial = max(occlusion.width, 64) + CELLS_PER_EVENT * int(copied.sum(axis=0).mean())
    step = max(CELLS_AT_ONCE // ((len(wording.groups) + COUNTERPARTIES) * each_trial), 1)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        yield part, Candidates(occlusion, wording, rows[part])


def explain(
    detector: Detector, rows: Index, label: Index, stale: RemoteEmbeddings | None
) -> list[Explanation]:
    """For each row, why its score for that label is high."""
    return [
        candidates.explanation(i, effects)
        for part, candidates in candidates_of(detector, rows, stale)
        for i, effects in enumerate(candidates.effects(label[part]))
    ]


def _strongest_first(effects: NDArray[np.float64]) -> list[int]:
    return np.argsort(-effects, kind="stable")[: np.sum(effects > LEAST_EFFECT)].tolist()


def _in_turn(lists: Iterator[list[int]]) -> list[int]:
    items = chain.from_iterable(zip_longest(*lists))
    return [*dict.fromkeys(item for item in items if item is not None)]
