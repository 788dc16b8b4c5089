"""A site's trees for all its labels, with the category codes that they read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xgboost import Booster

from fedgat_app.arrays import Index, Matrix
from fedgat_app.detector.codes import Codes
from fedgat_app.detector.trees import Examples, out_of_fold, search_trees, tree_logits


@dataclass
class OwnTrees:
    """They take the head's columns, with categories as buckets."""

    codes: Codes
    by_label: list[Booster | None]  # None where there was nothing to fit them on
    parameters: list[dict[str, Any]] = field(default_factory=list)  # by label; not stored

    @classmethod
    def fit(
        cls, train: Examples, validation: Examples, is_category: list[bool], seed: int, threads: int
    ) -> "OwnTrees":
        """For each label, the candidate that does best on the validation rows."""
        fitted = cls(Codes.fitted(is_category, train.columns), [])
        train, validation = fitted._coded(train), fitted._coded(validation)
        for label in range(train.labels.shape[1]):
            trees, parameters = search_trees(
                train.of(label), validation.of(label), is_category, seed=seed, threads=threads
            )
            fitted.by_label.append(trees)
            fitted.parameters.append(parameters)
        return fitted

    @property
    def exist(self) -> bool:
        return any(trees is not None for trees in self.by_label)

    def logits(self, columns: Matrix) -> Matrix:
        """[rows, labels]; zero for a label without trees."""
        coded = self.codes.applied(columns) if self.exist else columns
        return np.stack([tree_logits(trees, coded) for trees in self.by_label], axis=1)

    def out_of_fold(
        self, label: int, train: Examples, order: Index, seed: int, threads: int
    ) -> Matrix:
        """Each training row's logit from trees like this label's that did not see it."""
        trees = self.by_label[label]
        assert trees is not None
        is_category = [place in self.codes.places for place in range(train.columns.shape[1])]
        return out_of_fold(
            self._coded(train).of(label),
            order,
            is_category,
            trees.num_boosted_rounds(),
            seed=seed,
            threads=threads,
            **self.parameters[label],
        )

    def _coded(self, examples: Examples) -> Examples:
        return examples._replace(columns=self.codes.applied(examples.columns))
