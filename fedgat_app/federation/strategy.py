"""The round loop, as a Flower Strategy, and the ways of weighting sites."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedgat_app.config import Config
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.similarity import Floats, adaptive_weights
from fedgat_app.models.optimiser import Adam
from fedgat_app.protocol.messages import Description, Finish, Round, Step, Weights
from fedgat_app.protocol.progress import Figures


def as_record(weights: Weights) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights)})


def as_weights(record: ArrayRecord) -> Weights:
    return record["weights"].numpy()


class FedGAT(Strategy):
    """Eq. 18 to 23. Sites weight their own updates, so the coordinator only ever adds.

    Messages are dear, so the one that trains round t also evaluates the model of round t - 1.
    """

    trains_at_sites = True

    def __init__(
        self,
        config: Config,
        roster: Roster,
        sites: dict[str, Description],
        examples: dict[str, float],
        on_round: Callable[[dict[str, Any]], None],
    ) -> None:
        self.config, self.roster, self.on_round = config, roster, on_round
        self.sites, self.examples = sites, examples
        self.rounds: list[dict[str, Any]] = []
        self.best_round = 0
        self.stopped = "the last round"
        self.reports: dict[str, Any] = {}

    def weigh(self, names: list[str]) -> Floats:
        """Each site's weight, in any unit."""
        topologies = [self.sites[name].topology for name in names]
        return adaptive_weights(topologies, literal=self.config.similarity == "literal")

    def shares(self) -> dict[str, float]:
        weights = self.weigh(self.roster.sites)
        return dict(zip(self.roster.sites, (weights / weights.sum()).tolist(), strict=True))

    def start(  # type: ignore[override]
        self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int
    ) -> Result:
        arrays = best = initial_arrays
        best_merit, cost = (-math.inf, -math.inf), {}
        for number in range(1, num_rounds + 2):
            started, evaluated = time.perf_counter(), arrays
            messages = self.configure_train(number, arrays, ConfigRecord(), grid)
            trained, metrics = self.aggregate_train(number, grid.send_and_receive(messages))
            if number > 1:
                figures = Figures(**metrics)
                self.rounds.append({"round": number - 1, **asdict(figures), **cost})
                self.on_round(self.rounds[-1])
                if figures.merit() > best_merit:
                    best, best_merit, self.best_round = evaluated, figures.merit(), number - 1
                if number > num_rounds or self._should_stop():
                    break
            if number <= num_rounds:
                arrays = self.update(number, trained)
            cost = {"seconds": time.perf_counter() - started, **self.roster.take_traffic()}

        messages = self.configure_evaluate(self.best_round, best, ConfigRecord(), grid)
        self.aggregate_evaluate(self.best_round, grid.send_and_receive(messages))
        return Result(arrays=best)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._sent = weights = as_weights(arrays)
        train = self.trains_at_sites and server_round <= self.config.rounds
        shares = self.shares().items()
        return self.roster.messages({s: Round(server_round, weights, w, train) for s, w in shares})

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Eq. 21 for this round's model, and Eq. 22 for the last round's."""
        total = self.roster.collect(replies).sum
        weights = (self._sent + total.get("update", 0)).astype(self._sent.dtype)
        figures = asdict(Figures.mean(total["figures"]))
        return as_record(weights), MetricRecord({k: v for k, v in figures.items() if v is not None})

    def update(self, server_round: int, averaged: ArrayRecord) -> ArrayRecord:
        """The coordinator's own step, after averaging."""
        return averaged

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.roster.messages(Finish(as_weights(arrays)))

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        self.reports = self.roster.collect(replies).clear

    def summary(self) -> None:
        """Flower's hook for a banner. The run prints its own."""

    def _should_stop(self) -> bool:
        patience, losses = self.config.patience, [entry["loss"] for entry in self.rounds[-2:]]
        if not patience:
            return False
        if len(losses) == 2 and abs(losses[1] - losses[0]) < self.config.tolerance:  # Eq. 23
            self.stopped = f"the loss changed by less than {self.config.tolerance:g}"
        elif len(self.rounds) - self.best_round >= patience:
            self.stopped = f"validation did not improve for {patience} rounds"
        else:
            return False
        return True


class FedAvg(FedGAT):
    """By labelled training rows. `fedprox` and `local` differ from it only at the sites."""

    def weigh(self, names: list[str]) -> Floats:
        return np.array([self.examples[name] for name in names])


class Mean(FedGAT):
    def weigh(self, names: list[str]) -> Floats:
        return np.ones(len(names))


class Sync(FedAvg):
    """One shared step at a time, on the summed gradients, as a pooled graph would take it."""

    trains_at_sites = False
    _adam: Adam | None = None

    def update(self, server_round: int, averaged: ArrayRecord) -> ArrayRecord:
        config, weights = self.config, torch.tensor(as_weights(averaged))
        self._adam = self._adam or Adam.resume(config, weights, None)
        examples = sum(self.examples.values())
        at_once = config.batch_size * len(self.sites)
        steps = math.ceil(examples / at_once) if at_once else 1
        for epoch in range(config.local_epochs):
            for step in range(steps):
                job = Step(server_round, epoch, step, steps, weights.numpy(), examples / steps)
                gradient = torch.tensor(self.roster.ask(job).sum["gradient"], dtype=weights.dtype)
                self._adam.step(weights, gradient, server_round)
        return as_record(weights.numpy())


STRATEGIES: dict[str, type[FedGAT]] = {
    "fedgat": FedGAT,
    "fedavg": FedAvg,
    "fedprox": FedAvg,
    "local": FedAvg,
    "mean": Mean,
    "sync": Sync,
}
