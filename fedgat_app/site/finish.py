"""The last job of a run: fit the site's heads, measure them, and store its model."""

from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.protocol.checkpoints import Checkpoints
from fedgat_app.protocol.messages import Finish
from fedgat_app.site.assessment import assess
from fedgat_app.site.detector import Detector, head_examples, trees_for
from fedgat_app.site.head import Head
from fedgat_app.site.job import Exchanging, Kept, Outcome
from fedgat_app.site.learner import Learner
from fedgat_app.site.saved import save_detector
from fedgat_app.site.workspace import Workspace


def finish(work: Workspace, job: Finish, kept: Kept) -> Exchanging[Outcome]:
    config = work.config
    if config.strategy == "local" and config.rounds:  # the site may have restarted since
        kept = Checkpoints(work.home).latest() or kept
    learner = Learner.of(work, kept["best"]["weights"] if "best" in kept else job.weights)
    work.store.forget("batch-")
    stale = {}
    for split in (VALIDATION, TEST):  # first, since another process would repeat what came before
        stale[split] = yield from learner.refresh(split)

    heads = [Head() for _ in work.frame.labels]
    if config.trees:
        train, validation = (head_examples(work, s, work.sample(s)) for s in (TRAIN, VALIDATION))
        heads = [Head(trees) for trees, _ in trees_for(work, train, validation, work.threads)]
    detector = Detector(learner, heads)
    held = {split: detector.opinions(split, work.labelled(split), stale[split]) for split in stale}

    known = work.labels[work.labelled(VALIDATION)]
    for label, head in enumerate(heads):
        network, trees, labels = (each[:, label] for each in (*held[VALIDATION], known))
        if config.trees:
            head.blend(network, trees, labels)
        head.choose_threshold(head.logits(network, trees), labels, config.max_fpr)
    save_detector(work, detector)
    report = assess(detector, held)
    return Outcome(clear=report if work.spec.policy.share_metrics else None)
