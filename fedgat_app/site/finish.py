"""The last job of a run: fit the site's heads, measure them, and store its model."""

from typing import Any

import numpy as np

from fedgat_app.data.ledger import SPLITS, TEST, TRAIN, VALIDATION
from fedgat_app.data.metrics import figures, mean_pr_auc
from fedgat_app.hashing import seed_of
from fedgat_app.protocol.messages import Finish
from fedgat_app.site.detector import Detector, head_categories, head_columns
from fedgat_app.site.head import Head
from fedgat_app.site.job import Exchanging, Kept, Outcome
from fedgat_app.site.learner import Learner
from fedgat_app.site.saved import save_detector
from fedgat_app.site.trees import fit_trees, tree_logits
from fedgat_app.site.workspace import Workspace


def finish(work: Workspace, job: Finish, kept: Kept) -> Exchanging[Outcome]:
    config = work.config
    learner = Learner.of(work, kept["best"]["weights"] if "best" in kept else job.weights)
    work.store.forget("batch-")
    rows = [work.labelled(split) for split in (TRAIN, VALIDATION, TEST)]
    labels = [work.labels[part] for part in rows]
    columns = [head_columns(work, split, part) for split, part in enumerate(rows)]
    network = {}
    for split in (VALIDATION, TEST):
        stale = yield from learner.refresh(split)
        network[split] = learner.logits(split, rows[split], stale)

    detector = Detector(learner, [Head() for _ in work.frame.labels])
    for label, head in enumerate(detector.heads):
        train, validation = ((columns[s], labels[s][:, label]) for s in (TRAIN, VALIDATION))
        logits = network[VALIDATION][:, label]
        if config.trees:
            seed = seed_of(config.seed, "trees")
            head.trees = fit_trees(
                train, validation, head_categories(work), seed=seed, threads=work.threads
            )
            head.blend(logits, *validation)
        head.choose_threshold(head.logits(logits, validation[0]), validation[1], config.max_fpr)
    save_detector(work, detector)

    report: dict[str, Any] = {}
    for split in (VALIDATION, TEST):
        logits = detector.blended(network[split], columns[split])
        measured = figures(labels[split], logits, detector.alerts(logits), work.frame.labels)
        trees = [
            np.zeros(len(logits)) if h.trees is None else tree_logits(h.trees, columns[split])
            for h in detector.heads
        ]
        measured["network_pr_auc"] = mean_pr_auc(labels[split], network[split])
        if any(head.trees is not None for head in detector.heads):
            measured["trees_pr_auc"] = mean_pr_auc(labels[split], np.stack(trees, axis=1))
        report[SPLITS[split]] = measured
    shares = [h.network_weight / (h.network_weight + h.tree_weight) for h in detector.heads]
    return Outcome(clear=report | {"network_share": float(np.mean(shares))})
