"""The last job of a run: fit the site's heads, measure them, and store its model."""

from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.hashing import seed_of
from fedgat_app.protocol.checkpoints import Checkpoints
from fedgat_app.protocol.messages import Finish
from fedgat_app.site.assessment import Held, assess
from fedgat_app.site.detector import Detector, head_categories, head_columns
from fedgat_app.site.head import Head
from fedgat_app.site.job import Exchanging, Kept, Outcome
from fedgat_app.site.learner import Learner
from fedgat_app.site.saved import save_detector
from fedgat_app.site.trees import search_trees
from fedgat_app.site.workspace import Workspace


def finish(work: Workspace, job: Finish, kept: Kept) -> Exchanging[Outcome]:
    config = work.config
    if config.strategy == "local" and config.rounds:  # the site may have restarted since
        kept = Checkpoints(work.home).latest() or kept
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
            head.trees, _ = search_trees(
                train, validation, head_categories(work), seed=seed, threads=work.threads
            )
            head.blend(logits, *validation)
        head.choose_threshold(head.logits(logits, validation[0]), validation[1], config.max_fpr)
    save_detector(work, detector)
    held = {split: Held(labels[split], columns[split], network[split]) for split in network}
    report = assess(detector, held)
    return Outcome(clear=report if work.spec.policy.share_metrics else None)
