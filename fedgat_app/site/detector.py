"""A site's finished detector: the federation's network, then the site's own heads."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.data.encoding import Coding
from fedgat_app.data.ledger import TEST
from fedgat_app.data.metrics import Values
from fedgat_app.models.graph import Index, Matrix
from fedgat_app.site.embedded import Embedded
from fedgat_app.site.head import Head
from fedgat_app.site.learner import Learner
from fedgat_app.site.lockstep import Stale
from fedgat_app.site.workspace import Workspace

ROWS_AT_ONCE = 2**16


def head_columns(work: Workspace, period: int, rows: Index) -> Matrix:
    """What the trees read: a row's own columns, its context, and a transfer's two accounts."""
    parts = [work.row_x(period, rows)]
    if work.ledger.labelled == "edges":
        parts += [work.graph(period).x.take(end, axis=0) for end in work.ends(rows)]
    return np.concatenate(parts, axis=1)


def head_codings(work: Workspace) -> list[Coding]:
    ends = [work.encoding.nodes] * 2 if work.ledger.labelled == "edges" else []
    return work.encoding.scored(work.ledger.labelled) + ends


def head_categories(work: Workspace) -> list[bool]:
    """Which of the head's columns hold category codes."""
    return [name in coding.categories for coding in head_codings(work) for name in coding.names]


@dataclass
class Detector:
    learner: Learner
    heads: list[Head]

    def blended(self, network: Matrix, columns: Matrix) -> Values:
        """The final logits, [rows, labels]."""
        pairs = zip(self.heads, network.T, strict=True)
        return np.stack([head.logits(logits, columns) for head, logits in pairs], axis=1)

    def logits(self, rows: Index, stale: Stale | None) -> Values:
        """The final logits of these rows, on the site's whole graph."""
        work, logits = self.learner.work, np.empty((len(rows), len(self.heads)))
        if not len(rows):
            return logits
        embedded = Embedded(self.learner, work.graph(TEST), work.ends(rows), stale)
        own = sum(len(coding.names) for coding in work.encoding.scored(work.ledger.labelled))
        for first in range(0, len(rows), ROWS_AT_ONCE):
            part = slice(first, first + ROWS_AT_ONCE)
            columns = head_columns(work, TEST, rows[part])
            logits[part] = self.blended(embedded.logits(columns[:, :own], first), columns)
        return logits

    def alerts(self, logits: Values) -> NDArray[np.bool_]:
        return logits >= np.array([head.threshold for head in self.heads])
