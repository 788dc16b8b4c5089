"""Training the network, as a Flower Strategy on the round loop. Subclasses are small rules."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedgat_app.config import Config, Scalar
from fedgat_app.errors import FedGATError
from fedgat_app.federation.quorum import Quorum
from fedgat_app.federation.roster import Answers, Roster
from fedgat_app.federation.round_loop import LoopState, run_rounds
from fedgat_app.federation.similarity import Floats
from fedgat_app.federation.stopping import latest_is_best, reason_to_stop
from fedgat_app.plugins import settings_of
from fedgat_app.progress import RoundDone, Say
from fedgat_app.protocol.array_types import Weights
from fedgat_app.protocol.clear import Description, SiteReport
from fedgat_app.protocol.requests import Finish, Round
from fedgat_app.protocol.round_figures import RoundFigures
from fedgat_app.storage.documents import digest_of


def as_record(weights: Weights) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights)})


def as_weights(record: ArrayRecord) -> Weights:
    return record["weights"].numpy()


@dataclass(kw_only=True)
class TrainingState(LoopState):
    """The coordinator's checkpoint while the network trains."""

    weights: Weights  # after `trained` rounds
    best: Weights
    best_round: int = 0
    rounds: list[dict[str, Any]] = field(default_factory=list)  # those evaluated so far
    memory: dict[str, Any] = field(default_factory=dict)  # a subclass's plain values and arrays

    def last_round_of(self, site: str) -> int:
        """The latest round that the site took part in, or 0."""
        if not self.trained:
            return 0
        costs = [*self.rounds[: self.trained - 1], self.cost]
        present = (n for n, cost in enumerate(costs, 1) if site not in cost.get("absent", ()))
        return max(present, default=0)


class BaseStrategy(Strategy):
    """Sites weight their own updates, so the coordinator only ever adds (Eq. 21).

    A subclass gives `weigh`, and may override `combine`, `update` and `proximal_mu`.

    Attributes:
        SETTINGS: The subclass's own settings, each with its default. Users give `strategy.NAME`.
        settings: Their values in this run.
        config: The run's settings.
        sites: Each site's description, by name.
        examples: Each site's number of labelled training rows, by name.
        roster: The line to the sites, for asking them something more.
        say: Tells the user a line.
        progress: The weights, and the rounds so far. Keep what must outlast a crash in its
            `memory`.
        trains_at_sites: False if `update` takes the steps, and sites only evaluate.
        shares_model: False if each site keeps a model of its own.
        needs_single_updates: True to read `Answers.each`, which masking rules out.
    """

    SETTINGS: ClassVar[dict[str, Scalar]] = {}
    trains_at_sites = True
    shares_model = True
    needs_single_updates = False

    def __init__(
        self,
        config: Config,
        roster: Roster,
        sites: dict[str, Description],
        examples: dict[str, float],
        *,
        say: Say,
        on_round: Callable[[RoundDone], None],
        save: Callable[[TrainingState], None],
    ) -> None:
        self.config, self.roster, self.sites, self.examples = config, roster, sites, examples
        self.settings = settings_of(type(self), config, "strategy")
        self.say, self.on_round, self.save = say, on_round, save
        self.stopped = "the last round"
        self.reports: dict[str, SiteReport | None] = {}
        self.digest = ""  # of the books, the settings and the final weights

    @abstractmethod
    def weigh(self, names: list[str]) -> Floats:
        """How much say each site has in a round.

        Args:
            names: The sites that take part in it.

        Returns:
            A weight for each, in any unit.
        """

    def combine(self, answers: Answers) -> Weights:
        """The change in the model, from the sites' changes.

        Args:
            answers: `answers.sum["update"]` is the sum of the sites' changes, each times its
                share of the weights. Without masking, `answers.each[site]["update"]` is a term.
        """
        return answers.sum["update"]

    def update(self, server_round: int, averaged: Weights) -> Weights:
        """The coordinator's own step: by default momentum, which makes up for averaging's damping.

        Args:
            server_round: The round's number, from 1.
            averaged: `progress.weights` plus the combined change.

        Returns:
            The round's model.
        """
        if not self.config.server_momentum:
            return averaged
        progress = self.progress
        weights = averaged + self.config.server_momentum * progress.memory.get("velocity", 0)
        progress.memory["velocity"] = weights - progress.weights
        return weights

    def proximal_mu(self) -> float:
        """How hard a site's training is pulled back to the shared weights."""
        return 0.0

    def shares(self, names: list[str]) -> dict[str, float]:
        """The weights of `weigh`, scaled to sum to 1."""
        weights = np.asarray(self.weigh(names), float)
        if not weights.any():
            weights = np.ones(len(names))
        return dict(zip(names, (weights / weights.sum()).tolist(), strict=True))

    def start(  # type: ignore[override]
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int,
        resumed: TrainingState | None,
    ) -> Result:
        """Train, have the sites finish with the best round's weights, and return those."""
        config, initial = self.config, as_weights(initial_arrays)
        self.progress = progress = resumed or TrainingState(weights=initial, best=initial)
        # Partners wait for each other's embeddings, and a shared step for every gradient.
        needs_all = config.shares_embeddings or not self.trains_at_sites
        quorum = Quorum(
            self.roster,
            list(self.sites),
            least=0 if needs_all else config.quorum,
            masked=config.secure_aggregation,
            say=self.say,
        )

        def ask(number: int) -> tuple[ArrayRecord, MetricRecord]:
            arrays = as_record(progress.weights)
            messages = self.configure_train(number, arrays, ConfigRecord(), grid)
            return self.aggregate_train(number, self.roster.send(messages))

        def take(number: int, aggregated: tuple[ArrayRecord, MetricRecord]) -> bool:
            # Messages are dear, so the one that trains a round also evaluates the round before.
            averaged, figures = aggregated
            if number > 1:
                self._record(RoundFigures(**figures), quorum.absent)  # type: ignore[arg-type]
            if number > num_rounds:
                return False
            if reason := reason_to_stop(config, progress.rounds, progress.best_round):
                self.stopped = reason
                return False
            progress.weights = self.update(number, as_weights(averaged))
            return True

        def finish() -> None:
            arrays, number = as_record(progress.best), progress.best_round
            messages = self.configure_evaluate(number, arrays, ConfigRecord(), grid)
            self.aggregate_evaluate(number, self.roster.send(messages))

        if num_rounds:
            run_rounds(progress, quorum, ask=ask, take=take, save=lambda: self.save(progress))
        quorum.run(finish)
        return Result(arrays=as_record(progress.best))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """A Round for each site."""
        weights = as_weights(arrays)
        jobs = {
            site: Round(
                number=server_round,
                weights=weights,
                share=share,
                train=self.trains_at_sites and server_round <= self.config.rounds,
                last_attended=self.progress.last_round_of(site),
                proximal_mu=self.proximal_mu(),
                own_model=not self.shares_model,
            )
            for site, share in self.shares(self.roster.sites).items()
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
        figures = asdict(RoundFigures.mean(answers.sum["figures"]))
        return as_record(weights), MetricRecord({k: v for k, v in figures.items() if v is not None})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """A Finish for each site, which is the only evaluation of its own."""
        weights = as_weights(arrays)
        books = {name: site.fingerprint for name, site in self.sites.items()}
        model = hashlib.sha256(weights.tobytes()).hexdigest()
        self.digest = digest_of([books, self.config.settings(), model])
        own_model = not self.shares_model and self.config.rounds > 0
        return self.roster.messages(Finish(weights, self.digest, own_model))

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        self.reports = self.roster.collect(replies).clear

    def summary(self) -> None:
        """Flower's hook for a banner. The run prints its own."""

    def _record(self, figures: RoundFigures, absent: list[str]) -> None:
        """Add the last trained round to the history, and keep its weights if they are the best."""
        progress = self.progress
        entry = {"round": progress.trained, **asdict(figures), **progress.cost}
        if absent:
            entry["measured_without"] = absent
        progress.rounds.append(entry)
        total = self.config.rounds
        self.on_round(RoundDone(progress.trained, total, figures.loss, figures.validation_pr_auc))
        if latest_is_best(progress.rounds, progress.best_round):
            progress.best, progress.best_round = progress.weights, progress.trained
