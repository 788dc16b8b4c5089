"""The jobs of a round: evaluate the federation's model, then train it or give its gradient."""

import math

import numpy as np
import torch

from fedgat_app.arrays import Floats, Index
from fedgat_app.data.ledger import TRAIN, VALIDATION
from fedgat_app.data.sampling import Sample, sample_of
from fedgat_app.errors import Refusal
from fedgat_app.hashing import seed_of
from fedgat_app.metrics import mean_pr_auc
from fedgat_app.models.batch import Placement
from fedgat_app.models.optimiser import Adam, summed_loss
from fedgat_app.protocol.requests import Round, Step
from fedgat_app.protocol.round_figures import Figures
from fedgat_app.site.context import Workspace
from fedgat_app.site.exchange.lockstep import RemoteEmbeddings
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.learner import Learner
from fedgat_app.storage.checkpoints import Checkpoints


def run_round(work: Workspace, job: Round, kept: TrainingMemory) -> Exchanging[Outcome]:
    config, checkpoints = work.config, Checkpoints(work.home)
    if kept.get("round", 0) != job.number - 1:  # after a restart, or a round that is asked again
        kept.clear()
        kept |= checkpoints.latest(before=job.number) or {}
        if kept.get("round", 0) < job.last:
            raise Refusal(
                f"its checkpoint of round {job.last} is gone. Restore it, or remove the "
                "unfinished run and start again."
            )
    learner = Learner.of(work, kept.get("weights", job.weights))
    stale = yield from learner.refresh(TRAIN)
    figures = Figures()
    if job.number > 1:
        figures = yield from _evaluate(learner, stale)
        work.store.forget("raw-")  # both periods' graphs are built by now
    sums = {"figures": figures.weighted(job.share)}

    if "weights" in kept:  # under `local`, where each site keeps its own best round
        best = kept.get("best")
        if best is None or figures.merit() > tuple(best["merit"]):
            kept["best"] = {"merit": figures.merit(), "weights": kept["weights"]}
    if config.exchange == "stale" and stale and not job.train:  # for the steps that follow
        kept["given"] = stale.given
    if job.train:
        yield from _train(learner, job.number, stale, kept)
        trained = learner.weights.cpu().numpy().copy()
        if config.strategy == "local":
            kept["weights"] = trained
        else:
            sums["update"] = job.share * (trained.astype(np.float64) - job.weights)
    kept["round"] = job.number
    checkpoints.save(job.number, kept)
    return Outcome(sums)


def run_step(work: Workspace, job: Step, kept: TrainingMemory) -> Exchanging[Outcome]:
    learner, stale = Learner.of(work, job.weights), None
    if "given" in kept:
        stale = RemoteEmbeddings(work.border(TRAIN), kept["given"], len(work.graph(TRAIN).x))
    if not job.step:
        work.store.forget("batch-order")
    rows, key = work.labelled(TRAIN), f"batch-order-{job.round}-{job.epoch}"
    order = work.store.cached(key, lambda: _order(work, len(rows), job.round, job.epoch))
    rows = rows[order[job.step :: job.steps]]
    seed = _seed(work, job.round, job.epoch, job.step)
    yield from learner.compute_gradient(rows, work.label_weights(rows) / job.divisor, seed, stale)
    return Outcome({"gradient": learner.gradient.cpu().numpy()})


def _evaluate(learner: Learner, stale: RemoteEmbeddings | None) -> Exchanging[Figures]:
    work, losses = learner.work, []
    for split in (TRAIN, VALIDATION):
        if work.frame.periods.view(split) != work.frame.periods.view(TRAIN):
            stale = yield from learner.refresh(split)
        sample = work.sample(split)
        logits = learner.logits(split, sample.rows, stale, keep=str(split))
        labels, weights = work.labels[sample.rows], _weights(work, sample)
        wide = Placement(torch.device("cpu"), torch.float64).values
        total = summed_loss(wide(logits), wide(np.nan_to_num(labels)), wide(weights), work.config)
        losses.append(float(total) / weights.sum() if len(labels) else None)
    return Figures(losses[0], losses[1], mean_pr_auc(labels, logits, sample.counts))


def _train(
    learner: Learner, number: int, stale: RemoteEmbeddings | None, kept: TrainingMemory
) -> Exchanging[None]:
    work, config = learner.work, learner.config
    adam = Adam.resume(config, learner.weights, kept.get("adam"))
    received = learner.weights.clone()
    for epoch in range(config.local_epochs):
        size = config.sample_size if config.batch_size else 0
        sample = sample_of(work.labelled(TRAIN), work.labels, size, _seed(work, number, epoch, -1))
        order, weights = _order(work, len(sample.rows), number, epoch), _weights(work, sample)
        # A full batch is a step even with no labels: partners wait for the site's embeddings.
        steps = math.ceil(len(order) / config.batch_size) if config.batch_size else 1
        for step in range(steps):
            batch, seed = order[step::steps], _seed(work, number, epoch, step)
            shares = weights[batch] / (weights[batch].sum() or 1.0)
            yield from learner.compute_gradient(sample.rows[batch], shares, seed, stale)
            if config.strategy == "fedprox":
                learner.gradient.add_(learner.weights - received, alpha=config.proximal_mu)
            if len(batch) or learner.gradient.any():  # Adam would blow weight decay up to a step
                adam.step(learner.weights, learner.gradient, number)
    kept["adam"] = adam.saved()


def _weights(work: Workspace, sample: Sample) -> Floats:
    return work.label_weights(sample.rows) * sample.counts[:, None]


def _order(work: Workspace, rows: int, number: int, epoch: int) -> Index:
    if not work.config.batch_size:
        return np.arange(rows)
    return np.random.default_rng(_seed(work, number, epoch)).permutation(rows)


def _seed(work: Workspace, *place: int) -> int:
    return seed_of(work.config.seed, work.ledger.name, *place)
