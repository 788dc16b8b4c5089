"""An alert's strongest reasons, found by occlusion, and the transfers behind it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.data.ledger import NO_ONE, TEST
from fedgat_app.models.graph import Index
from fedgat_app.site.detector import Detector
from fedgat_app.site.lockstep import Stale
from fedgat_app.site.occlusion import MOST_EVENTS, Occlusion, Trials
from fedgat_app.site.wording import Wording

REASONS = 3
COUNTERPARTIES = 8  # tried for each account: those with the largest amounts
MOST_EVIDENCE = 10
CELLS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Explanation:
    reasons: list[str]
    evidence: list[str]


class Candidates:
    """What could be a reason for each of some rows: groups of columns, then counterparties."""

    def __init__(self, occlusion: Occlusion, wording: Wording, rows: Index) -> None:
        self.occlusion, self.rows, self.groups = occlusion, rows, wording.groups
        work = occlusion.work
        ends = work.ends(rows)
        # Another bank's account has no columns here, and a hub is not explained by one payment.
        is_own = np.vstack([ends < work.ledger.owned, np.ones(len(rows), bool)])
        self.counterparties = np.full((len(rows), COUNTERPARTIES * (len(ends) == 1)), NO_ONE)
        if len(ends) == 1:
            self._find_counterparties(rows)
        columns = is_own[[group.end for group in self.groups]].T
        self.possible = np.hstack([columns, self.counterparties != NO_ONE])
        self.hides = np.zeros((self.possible.shape[1] + 1, len(occlusion.typical)), bool)
        for hidden, group in zip(self.hides, self.groups, strict=False):
            hidden[group.columns] = True

    def logits_without(self, row: Index, removed: Index) -> NDArray[np.floating]:
        """For each trial, `rows[row]` without the candidates `removed[trial]`; -1 is none."""
        none = np.full((len(self.rows), len(self.groups)), NO_ONE)
        nodes = np.hstack([none, self.counterparties, np.full((len(none), 1), NO_ONE)])
        trials = Trials(
            self.rows[row], self.hides[removed].any(axis=1), nodes[row[:, None], removed]
        )
        return self.occlusion.logits(trials)

    def effects(self, label: Index) -> NDArray[np.float64]:
        """[rows, candidates]: how far each one's removal lowers the row's logit."""
        row, candidate = np.nonzero(np.c_[np.ones(len(self.rows), bool), self.possible])
        logits = self.logits_without(row, candidate[:, None] - 1)[np.arange(len(row)), label[row]]
        whole = candidate == 0
        effects = np.full(self.possible.shape, -np.inf)
        effects[self.possible] = logits[whole][row[~whole]] - logits[~whole]
        return effects

    def _find_counterparties(self, nodes: Index) -> None:
        graph, events = self.occlusion.graph, self.occlusion.work.events(TEST)
        for found, node in zip(self.counterparties, nodes, strict=True):
            own = slice(graph.events.start[node], graph.events.start[node + 1])
            if own.stop - own.start <= MOST_EVENTS:
                latest_first = events.other[own][::-1]
                order = np.argsort(-np.abs(events.amount[own][::-1]), kind="stable")
                distinct = dict.fromkeys(latest_first[order].tolist())
                others = [other for other in distinct if other not in (NO_ONE, node)]
                found[: len(others)] = others[:COUNTERPARTIES]


def explain(
    detector: Detector, rows: Index, label: Index, stale: Stale | None
) -> list[Explanation]:
    """For each row, why its score for that label is high."""
    if not len(rows):
        return []
    occlusion = Occlusion(detector, stale)
    wording = Wording(occlusion.work)
    cells = (len(wording.groups) + COUNTERPARTIES) * max(len(occlusion.typical), 64)
    explanations = []
    for part in np.array_split(
        np.arange(len(rows)), min(len(rows) * cells // CELLS_AT_ONCE + 1, len(rows))
    ):
        candidates = Candidates(occlusion, wording, rows[part])
        for i, effects in enumerate(candidates.effects(label[part])):
            ranked = np.argsort(-effects, kind="stable")[: np.isfinite(effects).sum()]
            explanations.append(_explanation(candidates, wording, i, ranked))
    return explanations


def _explanation(candidates: Candidates, wording: Wording, i: int, ranked: Index) -> Explanation:
    row, groups, others = candidates.rows[i], candidates.groups, candidates.counterparties[i]
    reasons = [
        wording.column(groups[c], row)
        if c < len(groups)
        else wording.counterparty(row, others[c - len(groups)])
        for c in ranked[:REASONS]
    ]
    suspects = others[ranked[ranked >= len(groups)] - len(groups)]
    return Explanation(reasons, _evidence(candidates.occlusion, row, suspects))


def _evidence(occlusion: Occlusion, row: int, suspects: Index) -> list[str]:
    """An account's transfers or linked rows, strongest counterparty first and then the latest.

    For a transfer: itself, then the ones just before it at both of its accounts.
    """
    ledger, events = occlusion.work.ledger, occlusion.work.events(TEST)
    start = occlusion.graph.events.start
    if ledger.labelled == "edges":
        edges = {row}
        for end in (ledger.source[row], ledger.target[row]):
            own = events.edge[start[end] : start[end + 1]] if end != NO_ONE else events.edge[:0]
            if ledger.edges.time is not None and not ledger.links:  # then they are in edge order
                own = own[: np.searchsorted(own, row)]
            else:
                own = own[(own != NO_ONE) & ((own < row) | (ledger.edges.time is None))]
            edges.update(own[-(MOST_EVIDENCE // 2 - 1) :].tolist())
        return [ledger.edges.ids[edge].as_py() for edge in [row, *sorted(edges - {row})[::-1]]]
    own = np.arange(start[row], start[row + 1])[::-1][:MOST_EVENTS]
    rank = {other: place for place, other in enumerate(suspects.tolist())}
    own = own[np.argsort([rank.get(o, len(rank)) for o in events.other[own]], kind="stable")]
    ids = (
        ledger.nodes.ids[events.other[e]]
        if events.edge[e] == NO_ONE
        else ledger.edges.ids[events.edge[e]]
        for e in own[:MOST_EVIDENCE]
    )
    return list(dict.fromkeys(cell.as_py() for cell in ids))
