"""The last job of a run: fit the site's trees, blend and threshold, store them, and measure."""

import numpy as np

from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.detector.detector import Detector, PartLogits
from fedgat_app.detector.head import LabelledLogits, has_few_cases
from fedgat_app.detector.remote_embeddings import RemoteEmbeddings
from fedgat_app.protocol.requests import Finish
from fedgat_app.site.context import SiteContext
from fedgat_app.site.detection import examples_of, fit_own_trees, part_logits, trees_seed
from fedgat_app.site.exchange.embeddings import fetch_embeddings
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.learner import Learner
from fedgat_app.site.outputs.assessment import assess
from fedgat_app.site.outputs.shared_report import shared_report
from fedgat_app.site.stored_model import save_model
from fedgat_app.storage.checkpoints import Checkpoints
from fedgat_app.storage.store import Lifetime


def finish(site: SiteContext, job: Finish, memory: TrainingMemory) -> Exchanging[Outcome]:
    config, weights = site.config, job.weights
    if job.own_model:
        memory = Checkpoints(site.home).latest() or memory  # the site may have restarted since
        if "best" in memory:
            weights = memory["best"]["weights"]
    scorer = Learner.of(site, weights).scorer
    site.store.forget(Lifetime.TRAINING)
    site.store.forget(Lifetime.EPOCH)
    # Mail comes first, since another process would repeat whatever came before it.
    remote = {}
    for split in (TRAIN, VALIDATION, TEST) if config.trees else (VALIDATION, TEST):
        remote[split] = yield from fetch_embeddings(site, scorer, split)

    detector = Detector(scorer, site.inputs.encoding, site.ledger.labelled)
    training = _fit_trees(site, detector, remote[TRAIN]) if config.trees else {}
    held_out = {
        split: part_logits(site, detector, split, site.data.labelled(split), remote[split])
        for split in (VALIDATION, TEST)
    }
    _fit_heads(site, detector, held_out[VALIDATION], training)
    save_model(site, detector, job.run)
    report = assess(site, detector, held_out, training)
    if not site.spec.policy.share_metrics:
        return Outcome()
    return Outcome(clear=shared_report(report) if site.deployed else report)


def _fit_trees(
    site: SiteContext, detector: Detector, remote: RemoteEmbeddings | None
) -> dict[int, LabelledLogits]:
    """Give the detector trees. Returns the training rows of each label that needs their say."""
    data = site.data
    train = examples_of(site, TRAIN, data.sample(TRAIN))
    validation = examples_of(site, VALIDATION, data.sample(VALIDATION))
    detector.trees = fit_own_trees(site, train, validation, site.threads)

    known = data.labels[data.labelled(VALIDATION)]
    with_few_cases = [
        label
        for label, trees in enumerate(detector.trees.by_label)
        if trees is not None and has_few_cases(known[:, label])
    ]
    if not with_few_cases:
        return {}
    rows, table = data.sample(TRAIN).rows, site.ledger.rows
    # In time order where there is one, so that a burst of fraud does not vouch for itself.
    order = np.argsort((table.keys if table.time is None else table.time)[rows], kind="stable")
    network = part_logits(site, detector, TRAIN, rows, remote).network
    judged = {}
    for label in with_few_cases:
        trees = detector.trees.out_of_fold(label, train, order, trees_seed(site), site.threads)
        judged[label] = LabelledLogits(
            network[:, label], trees, train.labels[:, label], train.counts
        )
    return judged


def _fit_heads(
    site: SiteContext,
    detector: Detector,
    validation: PartLogits,
    training: dict[int, LabelledLogits],
) -> None:
    """Choose each label's blend and threshold."""
    known = site.data.labels[site.data.labelled(VALIDATION)]
    for label, head in enumerate(detector.heads):
        network, trees = validation.network[:, label], validation.trees[:, label]
        judged = LabelledLogits(network, trees, known[:, label], np.ones(len(known)))
        if detector.trees.by_label[label] is not None:
            head.blend(judged, training.get(label))
        elif site.config.trees:
            head.calibrate_network(judged)
        head.choose_threshold(head.logits(network, trees), known[:, label], site.config.max_fpr)
