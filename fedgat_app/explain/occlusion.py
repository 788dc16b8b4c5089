"""What a row's final score would be without some part of it.

Each trial is a private copy of the row, and of the account that it changes, so trials run
together in one batch and the rest of the graph stays as it is. The detector is only ever
called, so this holds for any model and head.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedgat_app.arrays import NO_ONE, Flags, Floats, Index, Matrix, runs, starts_of
from fedgat_app.data.ledger import TEST
from fedgat_app.data.splits import scored_rows
from fedgat_app.detector.detector import Detector
from fedgat_app.detector.remote_embeddings import RemoteEmbeddings
from fedgat_app.explain.graph_copies import MOST_EVENTS, with_copies
from fedgat_app.features.inputs import ModelInputs
from fedgat_app.models.graph import Graph

TYPICAL_OF = 4096  # rows
ROW_TABLES = 2  # the head's first two tables describe the row, and the others its ends


@dataclass(frozen=True)
class Trials:
    rows: Index
    hidden: Flags  # [trials, the head's columns]: given a typical value instead
    without: Index  # [trials, counterparties or NO_ONE]: taken out of a scored account's books


class Occlusion:
    """Trials of a detector on the site's whole books."""

    def __init__(
        self, detector: Detector, inputs: ModelInputs, remote: RemoteEmbeddings | None
    ) -> None:
        self.inputs, self.graph = inputs, inputs.graph(TEST)
        self._detector, self._remote, self._ledger = detector, remote, inputs.data.ledger
        codings = inputs.encoding.head_codings(self._ledger.labelled)
        widths = np.array([len(coding.names) for coding in codings])
        self.width = int(widths.sum())
        self._table_starts = starts_of(widths)
        # For each column, the end whose account it describes: 0, 1, or NO_ONE for the row itself.
        self._end = np.maximum(runs(widths)[0] - ROW_TABLES, NO_ONE)
        self._typical, self._stand_ins = self._find_typical()

    def unusual(self, rows: Index) -> Flags:
        """[rows, the head's columns]: where hiding a value would change it."""
        return self.inputs.head_columns(TEST, rows) != self._typical_of(rows)

    def stand_in(self, row: int, column: int) -> int:
        """The row of the column's table whose value takes the place of a hidden one."""
        is_remote = self._is_remote(np.array([row]))[0, column]
        return int(self._stand_ins[int(is_remote), column])

    def logits(self, trials: Trials) -> Floats:
        """[trials, labels]."""
        columns = self.inputs.head_columns(TEST, trials.rows)
        if self._ledger.labelled == "nodes":
            self._derive_without(trials, columns)
        columns = np.where(trials.hidden, self._typical_of(trials.rows), columns)
        graph, ends = self._graph_for(trials, self._detector.for_network(columns))
        remote = self._remote.in_graph_of(len(graph.x)) if self._remote else None
        parts = self._detector.part_logits(graph, ends, lambda part: columns[part], remote)
        return self._detector.blended(parts)

    def _derive_without(self, trials: Trials, columns: Matrix) -> None:
        """Overwrite scored accounts' columns with those from the transfers that remain."""
        changed = np.flatnonzero((trials.without != NO_ONE).any(axis=1))
        copy, entries = self.graph.events.entries(trials.rows[changed])
        kept = (self.graph.events.other[entries, None] != trials.without[changed][copy]).all(axis=1)
        features, coding = self.inputs.features, self.inputs.encoding.nodes
        events = replace(features.events(TEST)[entries[kept]], node=copy[kept])
        derived = features.from_own_events(events, len(changed))
        places = np.flatnonzero([name in derived.numbers for name in coding.names])
        columns[np.ix_(changed, places)] = coding.encode(derived)[:-1, places]

    def _graph_for(self, trials: Trials, coded: Matrix) -> tuple[Graph, Index]:
        """The graph with a copy of each account that a trial changes, and the trials' ends."""
        ends, is_account = (
            self.inputs.data.ends(trials.rows).copy(),
            self._ledger.labelled == "nodes",
        )
        width, count = self.graph.x.shape[1], len(self.graph.x)
        firsts = [0] if is_account else self._table_starts[ROW_TABLES:-1]  # of each end's columns
        originals, x, without = [], [], []
        for end, first in zip(ends, firsts, strict=True):
            mine = slice(first, first + width)
            # A hub's copy lacks its older events, so it stands in for the hub in every trial.
            copied = self.graph.events.lengths(end) > MOST_EVENTS
            copied |= trials.hidden[:, mine].any(axis=1) | is_account
            if self._remote:  # the network reads these accounts as their owners sent them
                copied &= ~self._remote.is_given[end]
            originals.append(end[copied])
            x.append(coded[copied, mine])
            without.append(trials.without[copied])
            end[copied] = count + np.arange(len(x[-1]))
            count += len(x[-1])
        nodes, columns = np.concatenate(originals), np.concatenate(x)
        return with_copies(self.graph, nodes, columns, np.concatenate(without)), ends

    def _subjects(self, rows: Index) -> Index:
        """[rows, the head's columns]: the row of its own table that each value comes from."""
        ends_then_row = np.vstack([self.inputs.data.ends(rows), rows])
        return ends_then_row[self._end].T

    def _is_remote(self, rows: Index) -> Flags:
        """[rows, the head's columns]: where a value describes an account that is not the site's."""
        return (self._end != NO_ONE) & (self._subjects(rows) >= self._ledger.owned)

    def _is_empty_end(self, rows: Index) -> Flags:
        return (self._end != NO_ONE) & (self._subjects(rows) == len(self._ledger.nodes))

    def _typical_of(self, rows: Index) -> Matrix:
        """[rows, the head's columns]. An empty end stays as it is."""
        distinct, back = np.unique(rows, return_inverse=True)
        of_own, of_remote = self._typical
        typical = np.where(self._is_remote(distinct), of_remote, of_own)
        as_they_are = self.inputs.head_columns(TEST, distinct)
        return np.where(self._is_empty_end(distinct), as_they_are, typical)[back]

    def _find_typical(self) -> tuple[Matrix, Index]:
        """Each column's typical value, and a row that has it.

        Both are [2, columns]. The second line is for other banks' accounts, of which the site
        knows too little to compare them with its own.
        """
        rows = np.flatnonzero(scored_rows(self._ledger))
        rows = rows[:: len(rows) // TYPICAL_OF + 1]
        sample, subjects = self.inputs.head_columns(TEST, rows), self._subjects(rows)
        remote, exists = self._is_remote(rows), ~self._is_empty_end(rows)
        typical, stand_ins = np.zeros((2, self.width), np.float32), np.zeros((2, self.width), int)
        categories = self.inputs.encoding.head_categories(self._ledger.labelled)
        for column, is_category in enumerate(categories):
            for line in (0, 1):
                among = np.flatnonzero(exists[:, column] & (remote[:, column] == line))
                if not len(among):
                    among = np.arange(len(rows))
                chosen = among[_most_typical(sample[among, column], is_category)]
                typical[line, column] = sample[chosen, column]
                stand_ins[line, column] = subjects[chosen, column]
        return typical, stand_ins


def _most_typical(values: Floats, is_category: bool) -> int:
    """The place of a category's commonest value, or of a number's median."""
    if is_category:
        distinct, counts = np.unique(values, return_counts=True)
        return int(np.argmax(values == distinct[counts.argmax()]))
    return int(np.argsort(values, kind="stable")[(len(values) - 1) // 2])
