"""The site's head for one label: how its trees are blended with the network, and its threshold.

All of it is chosen on validation rows, which neither part has trained on. Where those hold few
cases, the training rows have a say in the blend.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fedgat_app.arrays import Floats, Matrix
from fedgat_app.detector.trees import has_both_classes
from fedgat_app.metrics import areas, beats_chance, ranked_counts

ENOUGH_CASES = 30  # fewer validation cases cannot tell, alone, which part is better
FAIRLY_SURE = 2.0  # standard deviations of ROC-AUC
MOST_ALERTS_PER_CASE = 5  # a weak detector would reach its best F1 by flagging most rows
PRIOR = 4.0  # pulls the weights towards their plain values
LEAST_WEIGHT = 1e-3  # so that scores still rank rows when validation trusts neither part


class LabelledLogits(NamedTuple):
    """Both parts' logits for some rows, with their labels, and how many rows each stands for."""

    network: Floats
    trees: Floats
    labels: Floats
    counts: Floats

    def joined(self, other: "LabelledLogits") -> "LabelledLogits":
        return LabelledLogits(*map(np.concatenate, zip(self, other, strict=True)))


def has_few_cases(labels: Floats) -> bool:
    return bool(min(np.sum(labels == 0), np.sum(labels == 1)) < ENOUGH_CASES)


@dataclass
class Head:
    """logit = network_weight × the network's + tree_weight × the trees' + bias."""

    network_weight: float = 1.0
    tree_weight: float = 0.0
    bias: float = 0.0
    threshold: float = 0.0  # a logit

    @property
    def network_share(self) -> float:
        return self.network_weight / (self.network_weight + self.tree_weight)

    def logits(self, network: Floats, trees: Floats) -> Floats:
        network, trees = network.astype(np.float64), trees.astype(np.float64)
        return self.network_weight * network + self.bias + self.tree_weight * trees

    def calibrate_network(self, validation: LabelledLogits) -> None:
        """Scale and shift the network's logits to fit the labels, where there are no trees."""
        self.network_weight, self.bias = _regress([validation.network], validation)

    def blend(self, validation: LabelledLogits, training: LabelledLogits | None = None) -> None:
        """Blend and calibrate. If the trees alone rank the rows better, they stand alone.

        `training` has the trees' logits out of fold, for where validation has few cases.
        """
        share, judges = _network_share(validation), validation
        if training is not None:
            # The network has trained on these rows, which flatters it. So they can take weight
            # away from it, but cannot earn it more than half.
            judges = validation.joined(training)
            share = min(share, _network_share(judges), 0.5)
            # It may have learnt them by heart, so trees that work give way only to one that has
            # shown something on rows that it has not seen.
            is_proven = beats_chance(validation.labels, validation.network, FAIRLY_SURE)
            if beats_chance(training.labels, training.trees) and not is_proven:
                share = 0.0
        blended, alone = _pr_auc(judges, share), _pr_auc(judges, 0)
        if blended is not None and alone is not None and alone > blended:
            share = 0.0
        rows = validation if has_both_classes(validation.labels) else judges
        weight, self.bias = _regress([_mixed(rows, share)], rows)
        self.network_weight, self.tree_weight = share * weight, (1 - share) * weight

    def choose_threshold(self, logits: Floats, labels: Matrix, max_fpr: float) -> None:
        """Choose on validation rows. With nothing to go by, it stays at a score of ½.

        With a `max_fpr` above 0, it gives the most alerts within that rate of false ones. Otherwise
        it has the best F1 among those that raise at most MOST_ALERTS_PER_CASE.
        """
        levels, caught, false_alerts = ranked_counts(labels, logits)
        # With `thresholds[n]`, the n highest levels alert. Each is halfway between two rows, so
        # that rounding cannot move either across it.
        halfway = (levels[:-1] + levels[1:]) / 2
        thresholds = np.concatenate([levels[:1] + 1, halfway, levels[-1:] - 1])
        if max_fpr and (labels == 0).any():
            clean_rows = false_alerts[-1]
            self.threshold = float(thresholds[np.sum(false_alerts <= max_fpr * clean_rows)])
        elif has_both_classes(labels):
            alerts, cases = caught + false_alerts, caught[-1]
            half_f1 = (caught / (alerts + cases))[alerts <= MOST_ALERTS_PER_CASE * cases]
            alerting = 1 + np.argmax(half_f1) if len(half_f1) else 0
            self.threshold = float(thresholds[alerting])


def _mixed(rows: LabelledLogits, share: float) -> Floats:
    return share * rows.network.astype(np.float64) + (1 - share) * rows.trees


def _pr_auc(rows: LabelledLogits, share: float) -> float | None:
    return areas(rows.labels, _mixed(rows, share), rows.counts)[0]


def _network_share(rows: LabelledLogits) -> float:
    network, trees, _ = _regress([rows.network, rows.trees], rows)
    # A weight at its bound means that the rows speak against the network.
    return 0.0 if network <= LEAST_WEIGHT else network / (network + trees)


def _regress(parts: list[Floats], rows: LabelledLogits) -> list[float]:
    """A logistic regression on logits: each part's weight, then the bias."""
    even = np.array([1 / len(parts)] * len(parts) + [0.0])
    if not has_both_classes(rows.labels):
        return even.tolist()
    known = ~np.isnan(rows.labels)
    x = np.column_stack([*parts, np.ones(len(known))])[known]
    y, counts = rows.labels[known], rows.counts[known]
    pull = np.array([PRIOR] * len(parts) + [PRIOR / 40])

    def objective(weights: Floats) -> tuple[float, Floats]:
        logits, away = x @ weights, weights - even
        loss = counts @ (np.logaddexp(0, logits) - y * logits) + pull @ away**2 / 2
        return loss, x.T @ (counts * (expit(logits) - y)) + pull * away

    bounds = [(LEAST_WEIGHT, None)] * len(parts) + [(None, None)]
    return minimize(objective, even, jac=True, bounds=bounds).x.tolist()
