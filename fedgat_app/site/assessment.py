"""How well a finished detector does on the site's validation and test rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgat_app.data.ledger import SPLITS
from fedgat_app.data.metrics import figures, mean_pr_auc
from fedgat_app.models.graph import Matrix
from fedgat_app.site.detector import Detector
from fedgat_app.site.trees import tree_logits


@dataclass(frozen=True)
class Held:
    """The labelled rows of one held-out split."""

    labels: Matrix
    columns: Matrix  # what the trees read
    network: Matrix  # logits


def assess(detector: Detector, held: dict[int, Held]) -> dict[str, Any]:
    report: dict[str, Any] = {}
    names, heads = detector.learner.work.frame.labels, detector.heads
    for split, rows in held.items():
        logits = detector.blended(rows.network, rows.columns)
        report[SPLITS[split]] = measured = figures(
            rows.labels, logits, detector.alerts(logits), names
        )
        measured["network_pr_auc"] = mean_pr_auc(rows.labels, rows.network)
        if any(head.trees is not None for head in heads):
            trees = [
                np.zeros(len(logits)) if h.trees is None else tree_logits(h.trees, rows.columns)
                for h in heads
            ]
            measured["trees_pr_auc"] = mean_pr_auc(rows.labels, np.stack(trees, axis=1))
    shares = [head.network_weight / (head.network_weight + head.tree_weight) for head in heads]
    return report | {"network_share": float(np.mean(shares))}
