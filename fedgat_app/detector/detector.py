"""A site's finished detector: the federation's network, then the site's own heads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xgboost import Booster

from fedgat_app.arrays import Floats, Index, Matrix
from fedgat_app.data.ledger import TEST
from fedgat_app.data.sampling import Sample
from fedgat_app.detector.codes import Codes, head_categories, head_columns
from fedgat_app.detector.head import Head
from fedgat_app.detector.network_scorer import parts_of
from fedgat_app.detector.trees import Examples, search_trees, tree_logits
from fedgat_app.hashing import seed_of
from fedgat_app.site.context import Workspace
from fedgat_app.site.exchange.lockstep import RemoteEmbeddings
from fedgat_app.site.learner import Learner


def head_examples(work: Workspace, period: int, sample: Sample) -> Examples:
    return Examples(
        head_columns(work, period, sample.rows), work.labels[sample.rows], sample.counts
    )


def trees_for(
    work: Workspace, train: Examples, validation: Examples, threads: int
) -> tuple[Codes, list[tuple[Booster | None, dict[str, Any]]]]:
    """Codes for the categories of these rows; and for each label, the best trees and parameters."""
    is_category, seed = head_categories(work), seed_of(work.config.seed, "trees")
    codes = Codes.fitted(is_category, train.columns)
    train, validation = (e._replace(columns=codes.applied(e.columns)) for e in (train, validation))
    return codes, [
        search_trees(train.of(label), validation.of(label), is_category, seed=seed, threads=threads)
        for label in range(len(work.frame.labels))
    ]


def logits_by_trees(heads: list[Head], codes: Codes, columns: Matrix) -> Matrix:
    coded = codes.applied(columns)
    return np.stack([tree_logits(head.trees, coded) for head in heads], axis=1)


def opinion_of_trees(
    work: Workspace, heads: list[Head], codes: Codes, period: int, rows: Index
) -> Matrix:
    """[rows, labels], without holding all the rows' columns at once."""
    logits = np.zeros((len(rows), len(heads)), np.float32)
    if any(head.trees is not None for head in heads):
        for part in parts_of(len(rows)):
            logits[part] = logits_by_trees(heads, codes, head_columns(work, period, rows[part]))
    return logits


class Opinions(NamedTuple):
    """The logits that the heads blend. Each is [rows, labels]."""

    network: Matrix
    trees: Matrix


@dataclass
class Detector:
    learner: Learner
    heads: list[Head]
    codes: Codes  # which the trees read

    def opinions(self, period: int, rows: Index, stale: RemoteEmbeddings | None) -> Opinions:
        trees = opinion_of_trees(self.learner.work, self.heads, self.codes, period, rows)
        return Opinions(self.learner.logits(period, rows, stale), trees)

    def blended(self, opinions: Opinions) -> Floats:
        """The final logits, [rows, labels]."""
        each = zip(self.heads, opinions.network.T, opinions.trees.T, strict=True)
        return np.stack([head.logits(network, trees) for head, network, trees in each], axis=1)

    def logits(self, rows: Index, stale: RemoteEmbeddings | None) -> Floats:
        """The final logits of these rows, on the site's whole graph."""
        return self.blended(self.opinions(TEST, rows, stale))

    def alerts(self, logits: Floats) -> NDArray[np.bool_]:
        return logits >= np.array([head.threshold for head in self.heads])
