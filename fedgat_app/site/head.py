"""The site's head for one label: its trees blended with the network, and its alert threshold.

All of it is chosen on validation rows, which neither part has trained on.
"""

from dataclasses import dataclass

import numpy as np
import xgboost
from scipy.optimize import minimize
from scipy.special import expit

from fedgat_app.data.metrics import Values, areas, ranked_counts
from fedgat_app.models.graph import Matrix
from fedgat_app.site.trees import has_both_classes

ENOUGH_CASES = 30  # fewer cannot tell which part is better, so the blend stays even
MOST_ALERTS_PER_CASE = 5  # a weak detector would reach its best F1 by flagging most rows
PRIOR = 4.0  # pulls the weights towards their plain values
LEAST_WEIGHT = 1e-3  # so that scores still rank rows when validation trusts neither part


@dataclass
class Head:
    """logit = network_weight × the network's + tree_weight × the trees' + bias."""

    trees: xgboost.Booster | None = None
    network_weight: float = 1.0
    tree_weight: float = 0.0
    bias: float = 0.0
    threshold: float = 0.0  # a logit

    def logits(self, network: Values, trees: Values) -> Values:
        network, trees = network.astype(np.float64), trees.astype(np.float64)
        return self.network_weight * network + self.bias + self.tree_weight * trees

    def blend(self, network: Values, trees: Values, labels: Matrix) -> None:
        """Blend and calibrate. If the trees alone rank the rows better, they stand alone."""
        if self.trees is None:
            self.network_weight, self.bias = _regress([network], labels)
            return
        if min(np.sum(labels == 0), np.sum(labels == 1)) < ENOUGH_CASES:
            weight, self.bias = _regress([(network + trees) / 2], labels)
            self.network_weight = self.tree_weight = weight / 2
            return
        self.network_weight, self.tree_weight, self.bias = _regress([network, trees], labels)
        blended, alone = (areas(labels, s)[0] for s in (self.logits(network, trees), trees))
        if blended is not None and alone is not None and alone > blended:
            self.network_weight, self.tree_weight, self.bias = 0.0, *_regress([trees], labels)

    def choose_threshold(self, logits: Values, labels: Matrix, max_fpr: float) -> None:
        """The best F1, or the most alerts within `max_fpr`; with nothing to go by, a score of ½."""
        levels, hits, misses = ranked_counts(labels, logits)
        # Halfway between two rows, so that rounding cannot move either across it.
        between = np.concatenate([levels[:1] + 1, (levels[:-1] + levels[1:]) / 2, levels[-1:] - 1])
        if max_fpr and (labels == 0).any():
            self.threshold = float(between[np.sum(misses <= max_fpr * misses[-1])])
        elif has_both_classes(labels):
            allowed = hits + misses <= MOST_ALERTS_PER_CASE * hits[-1]
            half_f1 = (hits / (hits + misses + hits[-1]))[allowed]
            self.threshold = float(between[np.argmax(np.append(-1, half_f1))])


def _regress(parts: list[Values], labels: Matrix) -> list[float]:
    """A logistic regression on logits: each part's weight, then the bias."""
    even = np.array([1 / len(parts)] * len(parts) + [0.0])
    if not has_both_classes(labels):
        return even.tolist()
    known = ~np.isnan(labels)
    x, y = np.column_stack([*parts, np.ones(len(labels))])[known], labels[known]
    pull = np.array([PRIOR] * len(parts) + [PRIOR / 40])

    def objective(weights: Values) -> tuple[float, Values]:
        logits, away = x @ weights, weights - even
        loss = np.sum(np.logaddexp(0, logits) - y * logits) + pull @ away**2 / 2
        return loss, x.T @ (expit(logits) - y) + pull * away

    bounds = [(LEAST_WEIGHT, None)] * len(parts) + [(None, None)]
    return minimize(objective, even, jac=True, bounds=bounds).x.tolist()
