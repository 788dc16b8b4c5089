"""A site's finished detector: the federation's network, then the site's own heads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xgboost import Booster

from fedgat_app.data.encoding import Coding
from fedgat_app.data.ledger import TEST
from fedgat_app.data.metrics import Values
from fedgat_app.data.sampling import Sample
from fedgat_app.hashing import seed_of
from fedgat_app.models.graph import Index, Matrix
from fedgat_app.site.embedded import parts_of
from fedgat_app.site.head import Head
from fedgat_app.site.learner import Learner
from fedgat_app.site.lockstep import Stale
from fedgat_app.site.trees import Examples, search_trees, tree_logits
from fedgat_app.site.workspace import Workspace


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


def head_examples(work: Workspace, period: int, sample: Sample) -> Examples:
    return Examples(
        head_columns(work, period, sample.rows), work.labels[sample.rows], sample.counts
    )


def trees_for(
    work: Workspace, train: Examples, validation: Examples, threads: int
) -> list[tuple[Booster | None, dict[str, Any]]]:
    """For each label, the best trees and their parameters."""
    options = {"seed": seed_of(work.config.seed, "trees"), "threads": threads}
    return [
        search_trees(train.of(label), validation.of(label), head_categories(work), **options)
        for label in range(len(work.frame.labels))
    ]


def logits_by_trees(heads: list[Head], columns: Matrix) -> Matrix:
    return np.stack([tree_logits(head.trees, columns) for head in heads], axis=1)


def opinion_of_trees(work: Workspace, heads: list[Head], period: int, rows: Index) -> Matrix:
    """[rows, labels], without holding all the rows' columns at once."""
    logits = np.zeros((len(rows), len(heads)), np.float32)
    if any(head.trees is not None for head in heads):
        for part in parts_of(len(rows)):
            logits[part] = logits_by_trees(heads, head_columns(work, period, rows[part]))
    return logits


class Opinions(NamedTuple):
    """The logits that the heads blend. Each is [rows, labels]."""

    network: Matrix
    trees: Matrix


@dataclass
class Detector:
    learner: Learner
    heads: list[Head]

    def opinions(self, period: int, rows: Index, stale: Stale | None) -> Opinions:
        trees = opinion_of_trees(self.learner.work, self.heads, period, rows)
        return Opinions(self.learner.logits(period, rows, stale), trees)

    def blended(self, opinions: Opinions) -> Values:
        """The final logits, [rows, labels]."""
        each = zip(self.heads, opinions.network.T, opinions.trees.T, strict=True)
        return np.stack([head.logits(network, trees) for head, network, trees in each], axis=1)

    def logits(self, rows: Index, stale: Stale | None) -> Values:
        """The final logits of these rows, on the site's whole graph."""
        return self.blended(self.opinions(TEST, rows, stale))

    def alerts(self, logits: Values) -> NDArray[np.bool_]:
        return logits >= np.array([head.threshold for head in self.heads])
