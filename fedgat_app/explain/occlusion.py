"""What a row's final score would be without some part of it.

Each trial is a private copy of the row, and of the account that it changes, so trials run
together in one batch and the rest of the graph stays as it is. The detector is only ever
called, so this holds for any model and head.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Floats, Index, Matrix, runs, starts_of
from fedgat_app.data.ledger import TEST
from fedgat_app.data.splits import scored_rows
from fedgat_app.detector.codes import Codes, head_categories, head_codings, head_columns
from fedgat_app.detector.detector import Detector, Opinions, logits_by_trees
from fedgat_app.detector.network_scorer import logits_of
from fedgat_app.features.encoding import Features
from fedgat_app.models.graph import Graph, Lists
from fedgat_app.site.exchange.lockstep import RemoteEmbeddings

MOST_EVENTS = 200  # a copy of a busier account has only its latest ones
TYPICAL_OF = 4096  # rows


@dataclass(frozen=True)
class Trials:
    rows: Index
    hidden: NDArray[np.bool_]  # [trials, the head's columns]: given a typical value instead
    without: Index  # [trials, counterparties or NO_ONE]: taken out of a scored account's books


class Occlusion:
    def __init__(self, detector: Detector, stale: RemoteEmbeddings | None) -> None:
        self.detector, self.stale, self.work = detector, stale, detector.learner.work
        self.graph = self.work.graph(TEST)
        self.starts = starts_of(np.array([len(coding.names) for coding in head_codings(self.work)]))
        self.width = int(self.starts[-1])
        # A column's table, and so the end whose account it describes: 0 or 1, or less for none.
        self._end = runs(np.diff(self.starts))[0] - 2
        self._shared_codes = Codes.shared(self.work)
        self._typical, self._stand_ins = self._find_typical()

    def unusual(self, rows: Index) -> NDArray[np.bool_]:
        """[rows, the head's columns]: where hiding a value would change it."""
        return head_columns(self.work, TEST, rows) != self._typical_of(rows)

    def stand_in(self, row: int, column: int) -> int:
        """The row of the column's table whose value takes the place of a hidden one."""
        return int(self._stand_ins[int(self._is_remote(np.array([row]))[0, column]), column])

    def logits(self, trials: Trials) -> Floats:
        """[trials, labels]."""
        work, learner = self.work, self.detector.learner
        columns, ends = head_columns(work, TEST, trials.rows), work.ends(trials.rows).copy()
        width, count = self.graph.x.shape[1], len(self.graph.x)
        # Where each end's columns lie among the head's.
        firsts = [0] if len(ends) == 1 else self.starts[2:4]
        if len(ends) == 1:
            self._take_out(ends[0], trials.without, columns[:, :width])
        columns = np.where(trials.hidden, self._typical_of(trials.rows), columns)
        trees = logits_by_trees(self.detector.heads, self.detector.codes, columns)
        columns = self._shared_codes.applied(columns)

        originals, x, without = [], [], []
        for end, first in zip(ends, firsts, strict=True):
            mine = slice(first, first + width)
            # A hub's copy lacks its older events, so it stands in for the hub in every trial.
            copied = self.graph.events.lengths(end) > MOST_EVENTS
            copied |= trials.hidden[:, mine].any(axis=1) | (len(ends) == 1)
            if self.stale:  # the network reads these accounts as their owners sent them
                copied &= ~self.stale.is_given[end]
            originals.append(end[copied])
            x.append(columns[copied, mine])
            without.append(trials.without[copied])
            end[copied] = count + np.arange(len(x[-1]))
            count += len(x[-1])
        graph = _with_copies(self.graph, *map(np.concatenate, (originals, x, without)))
        stale = self.stale and RemoteEmbeddings(work.border(TEST), self.stale.given, len(graph.x))
        network = logits_of(
            learner.network,
            learner.exact,
            ends,
            batch_of=lambda nodes: learner.accounts(TEST, graph, nodes),
            row_x_of=lambda part: columns[part, : self.starts[2]],
            stale=stale,
        )
        return self.detector.blended(Opinions(network, trees))

    def _take_out(self, nodes: Index, without: Index, x: Matrix) -> None:
        """Derive these accounts' columns again, from the transfers that remain."""
        changed = np.flatnonzero((without != NO_ONE).any(axis=1))
        copy, entries = self.graph.events.entries(nodes[changed])
        kept = (self.graph.events.other[entries, None] != without[changed][copy]).all(axis=1)
        events = replace(self.work.events(TEST)[entries[kept]], node=copy[kept])
        derived = self.work.activity(events, len(changed))
        coding = self.work.encoding.nodes
        which = np.flatnonzero([name in derived for name in coding.names])
        x[np.ix_(changed, which)] = coding.encode(Features(len(changed), derived))[:-1, which]

    def _subjects(self, rows: Index) -> Index:
        """[rows, the head's columns]: the row of its own table that each value comes from."""
        subjects = np.vstack([self.work.ends(rows), rows])
        return subjects[np.maximum(self._end, -1)].T

    def _is_remote(self, rows: Index) -> NDArray[np.bool_]:
        return (self._end >= 0) & (self._subjects(rows) >= self.work.ledger.owned)

    def _typical_of(self, rows: Index) -> Matrix:
        distinct, back = np.unique(rows, return_inverse=True)
        typical = np.where(self._is_remote(distinct), *self._typical[::-1])
        no_account = (self._end >= 0) & (self._subjects(distinct) == len(self.work.ledger.nodes))
        return np.where(no_account, head_columns(self.work, TEST, distinct), typical)[back]

    def _find_typical(self) -> tuple[Matrix, Index]:
        """Each number's median and each category's commonest value, and a row that has it.

        Both are [2, columns]. The second line is for other banks' accounts, of which the site
        knows too little to compare them with its own.
        """
        rows = np.flatnonzero(scored_rows(self.work.ledger))
        rows = rows[:: len(rows) // TYPICAL_OF + 1]
        sample, subjects = head_columns(self.work, TEST, rows), self._subjects(rows)
        remote = self._is_remote(rows)
        exists = (self._end < 0) | (subjects < len(self.work.ledger.nodes))
        typical, stand_ins = np.zeros((2, self.width), np.float32), np.zeros((2, self.width), int)
        for column, is_category in enumerate(head_categories(self.work)):
            for side in (0, 1):
                among = np.flatnonzero(exists[:, column] & (remote[:, column] == side))
                among = among if len(among) else np.arange(len(rows))
                values = sample[among, column]
                if is_category:
                    distinct, counts = np.unique(values, return_counts=True)
                    chosen = np.argmax(values == distinct[counts.argmax()])
                else:
                    chosen = np.argsort(values, kind="stable")[(len(values) - 1) // 2]
                typical[side, column] = values[chosen]
                stand_ins[side, column] = subjects[among[chosen], column]
        return typical, stand_ins


def _with_copies(graph: Graph, nodes: Index, x: Matrix, without: Index) -> Graph:
    """The graph, and after it a copy of each of `nodes` that nothing else points to."""

    def extended(lists: Lists) -> tuple[Lists, Index]:
        lengths = np.minimum(lists.lengths(nodes), MOST_EVENTS)
        copy, place = runs(lengths)
        entries = (lists.start[nodes + 1] - lengths)[copy] + place
        kept = (lists.other[entries, None] != without[copy]).all(axis=1)
        copies = Lists.of(copy[kept], lists.other[entries[kept]], len(nodes))
        start = _joined(lists.start, lists.start[-1] + copies.start[1:])
        return Lists(start, _joined(lists.other, copies.other)), entries[kept]

    events, entries = extended(graph.events)
    return Graph(
        _joined(graph.x, x),
        _joined(graph.keys, graph.keys[nodes]),
        extended(graph.neighbours)[0],
        events,
        _joined(graph.event_x, graph.event_x[entries]),
        _joined(graph.event_edge, graph.event_edge[entries]),
        graph.edge_x,
    )


@dataclass(frozen=True)
class _Joined:
    """Two arrays end to end, for picking rows. A copy would cost more than the trials."""

    first: NDArray[Any]
    second: NDArray[Any]

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def take(self, rows: Index, axis: int = 0) -> NDArray[Any]:
        found, later = self.first.take(rows, axis, mode="clip"), rows >= len(self.first)
        found[later] = self.second[rows[later] - len(self.first)]
        return found

    __getitem__ = take


def _joined(first: NDArray[Any], second: NDArray[Any]) -> Any:
    return _Joined(first, second) if len(first) else second
