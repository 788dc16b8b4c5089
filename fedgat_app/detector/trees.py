"""Gradient-boosted trees for one label: the candidates, and the search among them."""

import json
from typing import Any, NamedTuple

import numpy as np
import xgboost

from fedgat_app.arrays import Floats, Index, Matrix
from fedgat_app.metrics import areas

PARAMETERS = {
    "objective": "binary:logistic",
    "eta": 0.06,
    "max_depth": 6,
    "min_child_weight": 0.5,
    "subsample": 0.8,
    "colsample_bynode": 0.3,
    "max_bin": 128,
    # Above any column's number of codes: a split on a set of rare categories overfits.
    "max_cat_to_onehot": 2**16,
    # From a rare class's own rate, XGBoost's default, the first trees take huge steps on few cases.
    "base_score": 0.5,
}
CANDIDATES: tuple[dict[str, Any], ...] = (
    {},
    {"max_depth": 3, "eta": 0.12},
    {"eta": 0.03, "max_bin": 32, "lambda": 0.1},
    {"max_depth": 12, "min_child_weight": 2},
    {"max_depth": 6, "colsample_bynode": 0.8},
)
PERFECT = 1 - 1e-9  # a PR-AUC that no other candidate can beat
MOST_TREES, PATIENCE, TREES_WITHOUT_VALIDATION = 600, 40, 150
FOLDS = 3


class Examples(NamedTuple):
    columns: Matrix
    labels: Matrix  # [rows, labels], until `of` picks one
    counts: Floats  # how many rows each stands for

    def of(self, label: int) -> "Examples":
        return self._replace(labels=self.labels[:, label])


def search_trees(
    train: Examples,
    validation: Examples,
    is_category: list[bool],
    *,
    seed: int,
    threads: int,
) -> tuple[xgboost.Booster | None, dict[str, Any]]:
    """The candidate with the best validation PR-AUC, each stopped early, and its parameters."""
    best: tuple[xgboost.Booster | None, dict[str, Any]] = None, {}
    best_merit = -1.0
    for candidate in CANDIDATES:
        trees = fit_trees(train, validation, is_category, seed=seed, threads=threads, **candidate)
        columns, labels, counts = validation
        merit = None if trees is None else areas(labels, tree_logits(trees, columns), counts)[0]
        if merit is None:  # nothing to choose by
            return trees, candidate
        if merit > best_merit:
            best, best_merit = (trees, candidate), merit
        if merit > PERFECT:
            break
    return best


def fit_trees(
    train: Examples,
    validation: Examples,
    is_category: list[bool],
    *,
    seed: int,
    threads: int,
    **overrides: Any,
) -> xgboost.Booster | None:
    """For one label. None without a training row of each class."""
    if not (has_both_classes(train.labels) and is_category):
        return None
    parameters = _parameters(seed, threads, overrides)
    if not has_both_classes(validation.labels):
        return xgboost.train(
            parameters, _known(train, is_category, threads), TREES_WITHOUT_VALIDATION
        )
    trees = xgboost.train(
        parameters,
        _known(train, is_category, threads),
        MOST_TREES,
        evals=[(_known(validation, is_category, threads), "validation")],
        early_stopping_rounds=PATIENCE,
        verbose_eval=False,
    )
    return trees[: trees.best_iteration + 1]


def out_of_fold(
    train: Examples,
    order: Index,
    is_category: list[bool],
    rounds: int,
    *,
    seed: int,
    threads: int,
    **overrides: Any,
) -> Matrix:
    """Each training row's logit, from trees that did not see it. Folds are stretches of `order`."""
    logits = np.zeros(len(order), np.float32)
    for fold in np.array_split(order, FOLDS):
        rest = np.setdiff1d(order, fold)
        known = _known(Examples(*(part[rest] for part in train)), is_category, threads)
        if known.num_row():
            trees = xgboost.train(_parameters(seed, threads, overrides), known, rounds)
            logits[fold] = tree_logits(trees, train.columns[fold])
    return logits


def _parameters(seed: int, threads: int, overrides: dict[str, Any]) -> dict[str, Any]:
    return PARAMETERS | overrides | {"seed": seed % 2**31, "nthread": threads}


def _known(examples: Examples, is_category: list[bool], threads: int) -> xgboost.DMatrix:
    rows = ~np.isnan(examples.labels)
    return xgboost.DMatrix(
        examples.columns[rows],
        examples.labels[rows],
        weight=examples.counts[rows],
        feature_types=["c" if category else "q" for category in is_category],
        enable_categorical=True,
        nthread=threads,
    )


def has_both_classes(labels: Matrix) -> bool:
    return bool((labels == 0).any() and (labels == 1).any())


def tree_logits(trees: xgboost.Booster | None, x: Matrix) -> Matrix:
    if trees is None or not len(x):
        return np.zeros(len(x), np.float32)
    return trees.inplace_predict(x, predict_type="margin")


def trees_to_json(trees: xgboost.Booster) -> Any:
    return json.loads(trees.save_raw("json"))


def trees_from_json(document: Any, threads: int) -> xgboost.Booster:
    return xgboost.Booster({"nthread": threads}, model_file=bytearray(json.dumps(document), "utf8"))
