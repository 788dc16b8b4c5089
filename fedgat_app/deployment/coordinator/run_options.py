"""What the coordinator's operator asks of a deployed run, besides its settings."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Self

from fedgat_app.config import Config, Scalar
from fedgat_app.deployment import OPTIONS_KEY, WATCH_KEY
from fedgat_app.deployment.identity.homes import Coordinator
from fedgat_app.errors import FedGATError
from fedgat_app.plugins import check_inside_app
from fedgat_app.storage.documents import METRICS_FILE
from fedgat_app.storage.staged import check_free

WAIT_SECONDS = 300.0


@dataclass(frozen=True)
class RunOptions:
    """Which banks take part, and whether they train or only score.

    A bare `flwr run` has the defaults: train, with every bank.
    """

    banks: list[str] = field(default_factory=list)  # none: all, or those of the run to score with
    wait: float = WAIT_SECONDS  # for the banks to join
    score: str = ""  # the run to score with
    since: str | None = None  # score only the rows from this time on
    top: int | None = None  # exactly this many alerts at each bank

    def run_config(self, config: Config) -> dict[str, Scalar]:
        """These options and the settings, as Flower's run config."""
        return config.settings() | {OPTIONS_KEY: json.dumps(asdict(self))}

    @classmethod
    def split(cls, run_config: Mapping[str, Scalar]) -> tuple[Self, Config]:
        """The options and the settings in a run config."""
        settings = {k: v for k, v in run_config.items() if k not in (OPTIONS_KEY, WATCH_KEY)}
        options = json.loads(str(run_config.get(OPTIONS_KEY, "{}")))
        return cls(**options), Config.from_settings(settings)

    def check(self, home: Coordinator, config: Config) -> list[str]:
        """Refuse mistakes that show without asking a bank. Returns the banks that take part."""
        check_free(home.run(config.out))
        if config.sites:
            raise FedGATError("`sites` is for simulation: each bank chooses its own folder.")
        for name in (config.model, config.strategy):
            check_inside_app(name)
        if self.top is not None and self.top < 0:
            raise FedGATError(f"top must be 0 or more, not {self.top}.")
        if config.from_:
            _banks_of_run(home, config.from_)  # refuses a run that is not there
        banks = self.banks
        if self.score:
            trained = _banks_of_run(home, self.score)
            if not banks:
                banks = [name for name in home.members([]) if name in trained]
        return home.members(banks)


def _banks_of_run(home: Coordinator, run: str) -> list[str]:
    """The banks of a finished training run."""
    with suppress(OSError, ValueError):
        metrics = json.loads((home.run(run) / METRICS_FILE).read_bytes())
        if "rounds" in metrics:
            return list(metrics["sites"])
    raise FedGATError(f"There is no finished training run named {run} in {home.folder}.")
