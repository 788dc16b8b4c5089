"""The last job of a run: fit the site's heads, measure them, and store its model."""

import numpy as np

from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.detector.codes import Codes, head_categories
from fedgat_app.detector.detector import Detector, head_examples, trees_for
from fedgat_app.detector.head import Head, Judged, has_few_cases
from fedgat_app.detector.trees import out_of_fold
from fedgat_app.hashing import seed_of
from fedgat_app.protocol.requests import Finish
from fedgat_app.site.assessment import assess
from fedgat_app.site.context import Workspace
from fedgat_app.site.exchange.lockstep import RemoteEmbeddings
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.learner import Learner
from fedgat_app.site.saved import save_detector
from fedgat_app.site.shared_report import shared_report
from fedgat_app.storage.checkpoints import Checkpoints


def finish(work: Workspace, job: Finish, kept: TrainingMemory) -> Exchanging[Outcome]:
    config = work.config
    if config.strategy == "local" and config.rounds:  # the site may have restarted since
        kept = Checkpoints(work.home).latest() or kept
    learner = Learner.of(work, kept["best"]["weights"] if "best" in kept else job.weights)
    work.store.forget("batch-")
    stale = {}
    # First, since another process would repeat what came before.
    for split in (TRAIN, VALIDATION, TEST) if config.trees else (VALIDATION, TEST):
        stale[split] = yield from learner.refresh(split)

    detector = Detector(learner, [Head() for _ in work.frame.labels], Codes.shared(work))
    training = _fit_trees(detector, stale[TRAIN]) if config.trees else {}
    held = {s: detector.opinions(s, work.labelled(s), stale[s]) for s in (VALIDATION, TEST)}

    known = work.labels[work.labelled(VALIDATION)]
    for label, head in enumerate(detector.heads):
        network, trees, labels = (each[:, label] for each in (*held[VALIDATION], known))
        if config.trees:
            head.blend(Judged(network, trees, labels, np.ones(len(labels))), training.get(label))
        head.choose_threshold(head.logits(network, trees), labels, config.max_fpr)
    save_detector(work, detector, job.run)
    report = assess(detector, held, training)
    if not work.spec.policy.share_metrics:
        return Outcome()
    return Outcome(clear=shared_report(report) if work.deployed else report)


def _fit_trees(detector: Detector, stale: RemoteEmbeddings | None) -> dict[int, Judged]:
    """Give the detector trees. Returns the training rows of each label that needs their say."""
    work = detector.learner.work
    train, validation = (head_examples(work, s, work.sample(s)) for s in (TRAIN, VALIDATION))
    detector.codes, found = trees_for(work, train, validation, work.threads)
    detector.heads = [Head(trees) for trees, _ in found]

    known = work.labels[work.labelled(VALIDATION)]
    few = {
        label: (trees.num_boosted_rounds(), parameters)
        for label, (trees, parameters) in enumerate(found)
        if trees is not None and has_few_cases(known[:, label])
    }
    if not few:
        return {}
    rows, table = work.sample(TRAIN).rows, work.ledger.rows
    # In time order where there is one, so that a burst of fraud does not vouch for itself.
    order = np.argsort((table.keys if table.time is None else table.time)[rows], kind="stable")
    network = detector.learner.logits(TRAIN, rows, stale)
    train = train._replace(columns=detector.codes.applied(train.columns))
    options = {"seed": seed_of(work.config.seed, "trees"), "threads": work.threads}
    judged = {}
    for label, (rounds, parameters) in few.items():
        one = train.of(label)
        trees = out_of_fold(one, order, head_categories(work), rounds, **options, **parameters)
        judged[label] = Judged(network[:, label], trees, one.labels, one.counts)
    return judged
