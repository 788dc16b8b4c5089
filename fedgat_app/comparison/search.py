"""The baselines' search for tree parameters, which the federated detector's trees do not get."""

from typing import Any

import xgboost

from fedgat_app.data.metrics import areas
from fedgat_app.models.graph import Matrix
from fedgat_app.site.trees import fit_trees, has_both_classes, tree_logits

# The first is the product's own, so on validation a baseline is never weaker than that.
CANDIDATES: tuple[dict[str, Any], ...] = (
    {},
    {"max_depth": 3, "eta": 0.12},
    {"max_depth": 9},
    {"max_depth": 12, "min_child_weight": 2},
    {"max_depth": 6, "colsample_bynode": 0.8},
)


def search_trees(
    train: tuple[Matrix, Matrix],
    validation: tuple[Matrix, Matrix],
    is_category: list[bool],
    *,
    seed: int,
    threads: int,
) -> tuple[xgboost.Booster | None, dict[str, Any]]:
    """The candidate with the best validation PR-AUC, each stopped early, and its parameters."""

    def merit(trees: xgboost.Booster | None) -> float:
        if trees is None:
            return 0.0
        return areas(validation[1], tree_logits(trees, validation[0]))[0] or 0.0

    candidates = CANDIDATES if has_both_classes(validation[1]) else CANDIDATES[:1]
    fitted = (
        (fit_trees(train, validation, is_category, seed=seed, threads=threads, **each), each)
        for each in candidates
    )
    return max(fitted, key=lambda pair: merit(pair[0]))
