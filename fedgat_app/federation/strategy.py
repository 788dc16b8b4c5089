"""The round loop, as a Flower Strategy: FedGAT's weights, losses and stopping rules."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Answers, Roster, SitesLost
from fedgat_app.federation.similarity import Floats, adaptive_weights
from fedgat_app.federation.stopping import comparable_merits
from fedgat_app.protocol.requests import Description, Finish, Round, Weights
from fedgat_app.protocol.round_figures import Figures
from fedgat_app.storage.documents import digest_of

Value = TypeVar("Value")


def as_record(weights: Weights) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights)})


def as_weights(record: ArrayRecord) -> Weights:
    return record["weights"].numpy()


@dataclass
class TrainingState:
    """All that the coordinator needs to go on after a crash."""

    weights: Weights  # after `trained` rounds
    best: Weights
    trained: int = 0
    best_round: int = 0
    rounds: list[dict[str, Any]] = field(default_factory=list)  # those evaluated so far
    cost: dict[str, Any] = field(default_factory=dict)  # of the last round trained
    group: list[str] = field(default_factory=list)  # the sites last asked for the next round
    memory: dict[str, Any] = field(default_factory=dict)  # a subclass's plain values and arrays

    def last_round_of(self, site: str) -> int:
        """The latest round that the site took part in, or 0."""
        costs = [*self.rounds[: self.trained - 1], self.cost] if self.trained else []
        present = (n for n, cost in enumerate(costs, 1) if site not in cost.get("absent", ()))
        return max(present, default=0)


class FedGAT(Strategy):
    """Eq. 18 to 23. Sites weight their own updates, so the coordinator only ever adds.

    Messages are dear, so the one that trains round t also evaluates the model of round t - 1.
    A strategy of your own overrides `weigh`, `combine` or `update`.
    """

    trains_at_sites = True
    needs_single_updates = False  # True to read `Answers.each`, which masking rules out

    def __init__(
        self,
        config: Config,
        roster: Roster,
        sites: dict[str, Description],
        examples: dict[str, float],
        *,
        say: Callable[[str], None],
        on_round: Callable[[dict[str, Any]], None],
        save: Callable[[TrainingState], None],
    ) -> None:
        self.config, self.roster, self.sites, self.examples = config, roster, sites, examples
        self.say, self.on_round, self.save = say, on_round, save
        self.stopped = "the last round"
        self.reports: dict[str, Any] = {}
        self.digest = ""  # of the books, the settings and the final weights

    def weigh(self, names: list[str]) -> Floats:
        """Each site's weight, in any unit."""
        topologies = [self.sites[name].topology for name in names]
        return adaptive_weights(topologies, literal=self.config.similarity == "literal")

    def combine(self, answers: Answers) -> Weights:
        """The change in the model, from the sites' weighted changes (Eq. 21)."""
        return answers.sum["update"]

    def update(self, server_round: int, averaged: Weights) -> Weights:
        """The coordinator's own step, after averaging: momentum, which makes up for its damping."""
        if not self.config.server_momentum:
            return averaged
        progress = self.progress
        weights = averaged + self.config.server_momentum * progress.memory.get("velocity", 0)
        progress.memory["velocity"] = weights - progress.weights
        return weights

    def shares(self, names: list[str]) -> dict[str, float]:
        weights = np.asarray(self.weigh(names), float)
        weights = weights if weights.any() else np.ones(len(names))
        return dict(zip(names, (weights / weights.sum()).tolist(), strict=True))

    def start(  # type: ignore[override]
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int,
        resumed: TrainingState | None,
    ) -> Result:
        initial = as_weights(initial_arrays)
        self.progress = progress = resumed or TrainingState(initial, initial)

        def train() -> tuple[ArrayRecord, MetricRecord]:
            if progress.group != self.roster.sites:
                progress.group = self.roster.sites
                if progress.trained:
                    self.save(progress)
            arrays, number = as_record(progress.weights), progress.trained + 1
            messages = self.configure_train(number, arrays, ConfigRecord(), grid)
            return self.aggregate_train(number, self.roster.send(messages))

        def finish() -> None:
            arrays, number = as_record(progress.best), progress.best_round
            messages = self.configure_evaluate(number, arrays, ConfigRecord(), grid)
            self.aggregate_evaluate(number, self.roster.send(messages))

        # The round that was cut short may have been summed already, so only its group repeats it.
        same_group = progress.group
        while num_rounds:
            started = time.perf_counter()
            averaged, metrics = self._with_quorum(train, same_group)
            same_group = []
            if progress.trained:
                self._record(Figures(**metrics))  # type: ignore[arg-type]
            if progress.trained >= num_rounds or self._should_stop():
                break
            progress.weights = self.update(progress.trained + 1, as_weights(averaged))
            progress.trained += 1
            progress.cost = {"seconds": time.perf_counter() - started, **self.roster.take_traffic()}
            if absent := [name for name in self.sites if name not in self.roster.sites]:
                progress.cost["absent"] = absent
            self.save(progress)
        self._with_quorum(finish)
        return Result(arrays=as_record(progress.best))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        weights, shares = as_weights(arrays), self.shares(self.roster.sites)
        train = self.trains_at_sites and server_round <= self.config.rounds
        jobs = {
            site: Round(server_round, weights, share, train, self.progress.last_round_of(site))
            for site, share in shares.items()
        }
        return self.roster.messages(jobs)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """This round's model, and the global loss of the last round's (Eq. 22)."""
        answers, weights = self.roster.collect(replies), self.progress.weights
        if "update" in answers.sum:
            change = self.combine(answers)
            if change.shape != weights.shape or not np.isfinite(change).all():
                raise FedGATError("The combined update is not finite, or has the wrong shape.")
            weights = (weights + change).astype(weights.dtype)
        figures = asdict(Figures.mean(answers.sum["figures"]))
        return as_record(weights), MetricRecord({k: v for k, v in figures.items() if v is not None})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        weights = as_weights(arrays)
        books = {name: site.fingerprint for name, site in self.sites.items()}
        model = hashlib.sha256(weights.tobytes()).hexdigest()
        self.digest = digest_of([books, self.config.settings(), model])
        return self.roster.messages(Finish(weights, self.digest))

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        self.reports = self.roster.collect(replies).clear

    def summary(self) -> None:
        """Flower's hook for a banner. The run prints its own."""

    def _with_quorum(self, attempt: Callable[[], Value], only: Sequence[str] = ()) -> Value:
        """Take in sites that have returned, and go on without lost ones while a quorum is left.

        Nothing is tried again after a reveal: one sum taken from the other would leave the share
        of the lost sites. With `only`, exactly those sites are needed.
        """
        config, roster = self.config, self.roster
        all_needed = config.shares_embeddings or not self.trains_at_sites or not config.quorum
        least = len(self.sites) if all_needed else min(config.quorum, len(self.sites))
        group = sorted({*roster.sites, *roster.connected()})
        if only:
            group, least = list(only), len(only)
        reveals = roster.reveals
        if returned := sorted(set(group) - set(roster.sites)):
            self.say(f"{', '.join(returned)} returned.")
        while True:
            try:
                if group != roster.sites or returned:
                    roster.form_group(group, masked=config.secure_aggregation)
                return attempt()
            except SitesLost as lost:
                group = [site for site in group if site not in lost.sites]
                if len(group) < least:
                    raise FedGATError(
                        f"{lost} This run needs {least} sites, so it stops."
                    ) from None
                if roster.reveals != reveals:
                    raise FedGATError(
                        f"{lost} Part of this round is summed already, so it stops."
                    ) from None
                self.say(f"{lost} Going on with {len(group)} sites.")
                if len(group) < 3:
                    self.say("With fewer than three, a sum no longer hides a site's update.")

    def _record(self, figures: Figures) -> None:
        progress = self.progress
        progress.rounds.append({"round": progress.trained, **asdict(figures), **progress.cost})
        if absent := [name for name in self.sites if name not in self.roster.sites]:
            progress.rounds[-1]["measured_without"] = absent
        self.on_round(progress.rounds[-1])
        merits = comparable_merits(progress.rounds)
        if not progress.best_round or merits[-1] > merits[progress.best_round - 1]:
            progress.best, progress.best_round = progress.weights, progress.trained

    def _should_stop(self) -> bool:
        patience, rounds = self.config.patience, self.progress.rounds
        losses = [math.nan if r["loss"] is None else r["loss"] for r in rounds[-2:]]
        if not patience:
            return False
        if len(losses) == 2 and abs(losses[1] - losses[0]) < self.config.tolerance:  # Eq. 23
            self.stopped = f"the loss changed by less than {self.config.tolerance:g}"
        elif len(rounds) - self.progress.best_round >= patience:
            self.stopped = f"validation did not improve for {patience} rounds"
        else:
            return False
        return True
