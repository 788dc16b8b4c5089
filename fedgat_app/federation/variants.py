"""The other strategies, and how a setting names one."""

import math

import numpy as np
import torch

from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.federation.base_strategy import BaseStrategy
from fedgat_app.federation.similarity import Floats
from fedgat_app.federation.strategy import FedGAT
from fedgat_app.models.optimiser import Adam
from fedgat_app.plugins import load_class
from fedgat_app.protocol.array_types import Weights
from fedgat_app.protocol.requests import Step


class FedAvg(BaseStrategy):
    """Weights a site by its labelled training rows."""

    def weigh(self, names: list[str]) -> Floats:
        return np.array([self.examples[name] for name in names])


class FedProx(FedAvg):
    """Keeps each site's training near the shared weights."""

    def proximal_mu(self) -> float:
        return self.config.proximal_mu


class Local(FedAvg):
    """Each site trains alone. Only the encoding and the figures are shared."""

    shares_model = False


class Mean(BaseStrategy):
    """Gives every site the same weight."""

    def weigh(self, names: list[str]) -> Floats:
        return np.ones(len(names))


class Sync(FedAvg):
    """One shared step at a time, on the summed gradients, as a pooled graph would take it."""

    trains_at_sites = False

    def update(self, server_round: int, averaged: Weights) -> Weights:
        config, weights = self.config, torch.tensor(averaged)
        adam = Adam.resume(config, weights, self.progress.memory.get("adam"))
        examples = sum(self.examples.values())
        at_once = config.batch_size * len(self.sites)
        steps = math.ceil(examples / at_once) if at_once else 1
        for epoch in range(config.local_epochs):
            for step in range(steps):
                job = Step(server_round, epoch, step, steps, weights.numpy(), examples / steps)
                gradient = torch.tensor(self.roster.ask(job).sum["gradient"], dtype=weights.dtype)
                adam.step(weights, gradient, server_round)
        self.progress.memory["adam"] = adam.saved()
        return weights.numpy()


BUILT_IN: dict[str, type[BaseStrategy]] = {
    "fedgat": FedGAT,
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "local": Local,
    "mean": Mean,
    "sync": Sync,
}


def strategy_class(config: Config) -> type[BaseStrategy]:
    kind = BUILT_IN.get(config.strategy) or load_class(config.strategy, BaseStrategy)  # type: ignore[type-abstract]
    if kind.needs_single_updates and config.secure_aggregation:
        raise FedGATError(
            f"{config.strategy} reads single sites' updates. That needs "
            "secure-aggregation=false, and every site's policy must allow unmasked sums."
        )
    return kind
