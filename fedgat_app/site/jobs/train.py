"""The jobs of a round: evaluate the federation's model, then train it or give its gradient.

Between rounds the site's memory, which is also its checkpoint, holds:

    round    the last round that it finished
    adam     the optimiser's state
    given    partners' embeddings, for the steps of `strategy=sync` under `exchange=stale`
    weights  its own model, if it keeps one
    best     that model's best round so far, as "merit" and "weights"
"""

import math

import numpy as np
import torch

from fedgat_app.arrays import Floats, Index
from fedgat_app.data.ledger import TRAIN, VALIDATION
from fedgat_app.data.sampling import Sample, sample_of
from fedgat_app.detector.remote_embeddings import RemoteEmbeddings
from fedgat_app.errors import Refusal
from fedgat_app.hashing import seed_of
from fedgat_app.metrics import mean_pr_auc
from fedgat_app.models.batch import Placement
from fedgat_app.models.optimiser import Adam, summed_loss
from fedgat_app.protocol.requests import Round, Step
from fedgat_app.protocol.round_figures import RoundFigures
from fedgat_app.protocol.sums import FIGURES, GRADIENT, UPDATE
from fedgat_app.site.context import SiteContext
from fedgat_app.site.exchange.embeddings import fetch_embeddings
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.learner import Learner
from fedgat_app.storage.checkpoints import Checkpoints
from fedgat_app.storage.store import Key, Lifetime

_ORDER = Key[Index]("order", Lifetime.EPOCH)  # by round and epoch
SAMPLING = -1  # in place of a step's number, for the seed of an epoch's sample


def run_round(site: SiteContext, job: Round, memory: TrainingMemory) -> Exchanging[Outcome]:
    """Measure the last round's model, train it, and save the site's checkpoint."""
    if memory.get("round", 0) != job.number - 1:  # after a restart, or a round that is asked again
        _restore(site, job, memory)
    learner = Learner.of(site, memory.get("weights", job.weights))
    remote = yield from fetch_embeddings(site, learner.scorer, TRAIN)
    figures = RoundFigures()
    if job.number > 1:
        figures = yield from _evaluate(learner, remote)
        site.store.forget(Lifetime.UNENCODED)  # both periods' graphs are built by now
    sums = {FIGURES: figures.weighted(job.share)}

    if "weights" in memory:
        best = memory.get("best")
        if best is None or figures.merit() > tuple(best["merit"]):
            memory["best"] = {"merit": figures.merit(), "weights": memory["weights"]}
    if job.train:
        yield from _train(learner, job, remote, memory)
        trained = learner.weights.cpu().numpy().copy()
        if job.own_model:
            memory["weights"] = trained
        else:
            sums[UPDATE] = job.share * (trained.astype(np.float64) - job.weights)
    elif remote and site.config.exchange == "stale":
        memory["given"] = remote.by_stage
    memory["round"] = job.number
    Checkpoints(site.home).save(job.number, memory)
    return Outcome(sums)


def run_step(site: SiteContext, job: Step, memory: TrainingMemory) -> Exchanging[Outcome]:
    learner, remote = Learner.of(site, job.weights), None
    if "given" in memory:
        imported, nodes = site.boundary_in(TRAIN).imported, len(site.inputs.graph(TRAIN).x)
        remote = RemoteEmbeddings(imported, memory["given"], nodes)
    if job.step == 0:
        site.store.forget(Lifetime.EPOCH)
    rows = site.data.labelled(TRAIN)
    order = site.store.cached(
        _ORDER.of(job.round, job.epoch), lambda: _order(site, len(rows), job.round, job.epoch)
    )
    rows = rows[order[job.step :: job.steps]]
    weights = site.data.label_weights(rows) / job.divisor
    seed = _seed(site, job.round, job.epoch, job.step)
    yield from learner.compute_gradient(rows, weights, seed, remote)
    return Outcome({GRADIENT: learner.gradient.cpu().numpy()})


def _restore(site: SiteContext, job: Round, memory: TrainingMemory) -> None:
    """Set the memory to what it was before this round."""
    memory.clear()
    memory |= Checkpoints(site.home).latest(before=job.number) or {}
    if memory.get("round", 0) < job.last_attended:
        raise Refusal(
            f"its checkpoint of round {job.last_attended} is gone. Restore it, or remove the "
            "unfinished run and start again."
        )


def _evaluate(learner: Learner, remote: RemoteEmbeddings | None) -> Exchanging[RoundFigures]:
    """The site's losses and validation PR-AUC. `remote` is for the training graph."""
    site, periods = learner.site, learner.site.plan.periods
    loss = _mean_loss(site, site.data.sample(TRAIN), learner.sample_logits(TRAIN, remote))
    if periods.view(VALIDATION) != periods.view(TRAIN):
        remote = yield from fetch_embeddings(site, learner.scorer, VALIDATION)
    sample, logits = site.data.sample(VALIDATION), learner.sample_logits(VALIDATION, remote)
    pr_auc = mean_pr_auc(site.data.labels[sample.rows], logits, sample.counts)
    return RoundFigures(loss, _mean_loss(site, sample, logits), pr_auc)


def _mean_loss(site: SiteContext, sample: Sample, logits: Floats) -> float | None:
    if not len(sample.rows):
        return None
    labels, weights = np.nan_to_num(site.data.labels[sample.rows]), _weights(site, sample)
    wide = Placement(torch.device("cpu"), torch.float64).values
    total = summed_loss(wide(logits), wide(labels), wide(weights), site.config)
    return float(total) / weights.sum()


def _train(
    learner: Learner, job: Round, remote: RemoteEmbeddings | None, memory: TrainingMemory
) -> Exchanging[None]:
    site, config, data = learner.site, learner.config, learner.site.data
    adam = Adam.resume(config, learner.weights, memory.get("adam"))
    received = learner.weights.clone()
    size = config.sample_size if config.batch_size else 0  # a full batch has every row
    for epoch in range(config.local_epochs):
        seed = _seed(site, job.number, epoch, SAMPLING)
        sample = sample_of(data.labelled(TRAIN), data.labels, size, seed)
        order, weights = _order(site, len(sample.rows), job.number, epoch), _weights(site, sample)
        # A full batch is a step even with no labels: partners wait for the site's embeddings.
        steps = math.ceil(len(order) / config.batch_size) if config.batch_size else 1
        for step in range(steps):
            batch, seed = order[step::steps], _seed(site, job.number, epoch, step)
            shares = weights[batch] / (weights[batch].sum() or 1.0)
            yield from learner.compute_gradient(sample.rows[batch], shares, seed, remote)
            if job.proximal_mu:
                learner.gradient.add_(learner.weights - received, alpha=job.proximal_mu)
            if len(batch) or learner.gradient.any():  # Adam would blow weight decay up to a step
                adam.step(learner.weights, learner.gradient, job.number)
    memory["adam"] = adam.saved()


def _weights(site: SiteContext, sample: Sample) -> Floats:
    """[rows, labels]: each label's weight in the loss, times the rows that it stands for."""
    return site.data.label_weights(sample.rows) * sample.counts[:, None]


def _order(site: SiteContext, rows: int, number: int, epoch: int) -> Index:
    if not site.config.batch_size:
        return np.arange(rows)
    return np.random.default_rng(_seed(site, number, epoch)).permutation(rows)


def _seed(site: SiteContext, *place: int) -> int:
    """For a round, an epoch and perhaps a step."""
    return seed_of(site.config.seed, site.ledger.name, *place)
