"""From `--set KEY=A,B` to the settings that are compared."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from fedgat_app.config import Config, Scalar
from fedgat_app.errors import FedGATError

MOST_RUNS = 2_000

# These change neither the split nor a column, so settings that differ only here share baselines.
# A key that is missing from the list costs time, never a wrong result.
NETWORK_KEYS = {
    *("strategy", "similarity", "proximal-mu", "server-momentum"),
    *("local-epochs", "patience", "tolerance"),
    *("secure-aggregation", "quorum", "timeout", "device", "precision"),
    *("model", "attention", "gru", "layers", "heads", "head-size", "hidden-size", "gru-size"),
    *("fusion-size", "embedding-size", "skip-size", "history", "time-decay"),
    *("batch-size", "neighbours", "learning-rate", "learning-rate-decay", "momentum"),
    *("weight-decay", "clip", "dropout", "positive-weight"),
}


@dataclass(frozen=True)
class Setting:
    """One cell of the grid."""

    label: str  # the keys that vary, as in "attention=false gru=true"
    config: Config

    def federated(self, seed: int) -> Config:
        return replace(self.config, seed=seed)

    def alone(self, seed: int) -> Config:
        """Prepares the same split and columns, less those that come from partners."""
        kept = {k: v for k, v in self.config.settings().items() if k not in NETWORK_KEYS}
        config = Config.from_settings(kept | {"exchange": "none"})
        # With bins, since standardising would turn a blank into the mean, which weakens trees.
        return replace(config, rounds=0, trees=False, seed=seed, bins=config.bins or Config.bins)


@dataclass(frozen=True)
class Grid:
    settings: list[Setting]
    seeds: list[int]
    skipped: list[str]  # a sentence for each combination that the config refuses


def make_grid(values: Mapping[str, Sequence[Scalar]], seeds: int) -> Grid:
    """Every combination of the values. The setting `seed` is the first seed."""
    if seeds < 1:
        raise FedGATError(f"seeds must be 1 or more, not {seeds}.")
    if "from" in values:
        raise FedGATError("compare trains afresh: an earlier run (from) may know its test rows.")
    if len(values.get("seed", ())) > 1:
        raise FedGATError("seed is the first seed, so give one. --seeds N says how many to run.")
    if (runs := seeds * math.prod(map(len, values.values()))) > MOST_RUNS:
        raise FedGATError(f"That grid has {runs:,} runs, and the limit is {MOST_RUNS:,}.")
    varying = [key for key in values if len(values[key]) > 1] or ["preset"]
    labels: dict[Config, str] = {}
    refused: list[tuple[dict[str, Scalar], FedGATError]] = []
    used: set[tuple[str, Scalar]] = set()
    for combination in product(*values.values()):
        chosen = dict(zip(values, combination, strict=True))
        try:
            config = replace(Config.from_settings(chosen).without_paths(), resume=False)
        except FedGATError as error:
            refused.append((chosen, error))
        else:
            labels.setdefault(config, _label(config.settings(), varying))
            used.update(chosen.items())
    for chosen, refusal in refused:
        if not labels:
            raise refusal
        for key, value in chosen.items() - used:
            Config.from_settings({key: value})  # a mistyped value is an error, not a cell to skip
    first = next(iter(labels)).seed
    return Grid(
        [Setting(label, config) for config, label in labels.items()],
        list(range(first, first + seeds)),
        [f"Skipped {_label(chosen, varying)}: {refusal}" for chosen, refusal in refused],
    )


def _label(settings: Mapping[str, Scalar], keys: list[str]) -> str:
    shown = {key: settings[key] for key in keys}
    return " ".join(f"{k}={str(v).lower() if isinstance(v, bool) else v}" for k, v in shown.items())
