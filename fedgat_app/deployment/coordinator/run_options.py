"""What the coordinator's operator asks of a deployed run, besides its settings."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Self

from fedgat_app.config import Config, Scalar
from fedgat_app.deployment import ORDER_KEY, WATCH_KEY
from fedgat_app.deployment.identity.homes import Coordinator
from fedgat_app.errors import FedGATError
from fedgat_app.plugins import check_inside_app
from fedgat_app.storage.staged import check_free

WAIT_SECONDS = 300.0


@dataclass(frozen=True)
class RunOptions:
    """A bare `flwr run` has the defaults: train, with every bank."""

    banks: list[str] = field(default_factory=list)
    wait: float = WAIT_SECONDS  # for the banks to join
    score: str = ""  # the run to score with
    since: str | None = None
    top: int | None = None

    def run_config(self, config: Config) -> dict[str, Scalar]:
        return config.settings() | {ORDER_KEY: json.dumps(asdict(self))}

    @classmethod
    def split(cls, run_config: Mapping[str, Scalar]) -> tuple[Self, Config]:
        settings = {k: v for k, v in run_config.items() if k not in (ORDER_KEY, WATCH_KEY)}
        order = json.loads(str(run_config.get(ORDER_KEY, "{}")))
        return cls(**order), Config.from_settings(settings)

    def check(self, home: Coordinator, config: Config) -> list[str]:
        """Refuse what no bank need be asked about. Returns the banks that take part."""
        check_free(home.run(config.out))
        if config.sites:
            raise FedGATError("`sites` is for simulation: each bank chooses its own folder.")
        for name in (config.model, config.strategy):
            check_inside_app(name)
        if self.top is not None and self.top < 0:
            raise FedGATError(f"top must be 0 or more, not {self.top}.")
        if config.from_:
            _trained(home, config.from_)
        usual = _trained(home, self.score) if self.score else []
        return home.members(self.banks or [name for name in home.members([]) if name in usual])


def _trained(home: Coordinator, run: str) -> list[str]:
    """The banks of a finished training run."""
    with suppress(OSError, ValueError):
        metrics = json.loads((home.run(run) / "metrics.json").read_bytes())
        if "rounds" in metrics:
            return list(metrics["sites"])
    raise FedGATError(f"There is no finished training run named {run} in {home.folder}.")
