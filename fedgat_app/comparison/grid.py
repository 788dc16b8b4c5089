"""From `--set KEY=A,B` to the settings that are compared."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from fedgat_app.config import Config, Scalar, as_text, is_plugin_key, names_plugin
from fedgat_app.errors import FedGATError
from fedgat_app.plugins import check_settings

MOST_RUNS = 2_000

# These change neither the split nor a column, so settings that differ only here share baselines.
# A plug-in's own keys count among them.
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
    """One combination of the grid's values."""

    label: str  # the keys that vary, as in "attention=false gru=true"
    config: Config

    def federated(self, seed: int) -> Config:
        """The config of the federation's run."""
        return replace(self.config, seed=seed)

    def alone(self, seed: int) -> Config:
        """The baselines' config: the same split and columns, less those from partners."""
        kept = {
            key: value
            for key, value in self.config.settings().items()
            if key not in NETWORK_KEYS and not is_plugin_key(key)
        }
        config = Config.from_settings(kept | {"exchange": "none"})
        # With bins, since standardising would turn a blank into the mean, which weakens trees.
        return replace(config, rounds=0, trees=False, seed=seed, bins=config.bins or Config.bins)


@dataclass(frozen=True)
class SettingsGrid:
    """What a comparison runs: each setting with each seed."""

    settings: list[Setting]
    seeds: list[int]
    skipped: list[str]  # a sentence for each combination that the config refuses


def make_grid(values: Mapping[str, Sequence[Scalar]], seeds: int) -> SettingsGrid:
    """Every combination of the values. The setting `seed` is the first seed."""
    _check_request(values, seeds)
    varying = [key for key in values if len(values[key]) > 1]
    if not varying:
        varying = ["preset"]  # so that a lone setting has a label too
    labels: dict[Config, str] = {}
    refused: list[tuple[dict[str, Scalar], FedGATError]] = []
    accepted: set[tuple[str, Scalar]] = set()
    for chosen in _combinations(values):
        try:
            config = replace(Config.from_settings(chosen).without_paths(), resume=False)
        except FedGATError as error:
            refused.append((chosen, error))
            continue
        check_settings(config)
        labels.setdefault(config, _label(config.settings(), varying))
        accepted.update(chosen.items())

    if refused and not labels:
        _, first_refusal = refused[0]
        raise first_refusal
    for chosen, _ in refused:
        for key, value in chosen.items() - accepted:
            Config.from_settings({key: value})  # a mistyped value is an error, not a cell to skip

    first_seed = next(iter(labels)).seed
    return SettingsGrid(
        settings=[Setting(label, config) for config, label in labels.items()],
        seeds=list(range(first_seed, first_seed + seeds)),
        skipped=[f"Skipped {_label(chosen, varying)}: {refusal}" for chosen, refusal in refused],
    )


def _check_request(values: Mapping[str, Sequence[Scalar]], seeds: int) -> None:
    """Refuse a grid that no values of its settings could make right."""
    if seeds < 1:
        raise FedGATError(f"seeds must be 1 or more, not {seeds}.")
    if "from" in values:
        raise FedGATError("compare trains afresh: an earlier run (from) may know its test rows.")
    if len(values.get("seed", ())) > 1:
        raise FedGATError("seed is the first seed, so give one. --seeds N says how many to run.")
    runs = seeds * math.prod(map(len, values.values()))
    if runs > MOST_RUNS:
        raise FedGATError(f"That grid has {runs:,} runs, and the limit is {MOST_RUNS:,}.")


def _combinations(values: Mapping[str, Sequence[Scalar]]) -> Iterator[dict[str, Scalar]]:
    """Each choice of one value for every key.

    A built-in that is compared with a plug-in goes without the plug-in's own settings.
    """
    for combination in product(*values.values()):
        chosen = dict(zip(values, combination, strict=True))
        for key in filter(is_plugin_key, values):
            prefix = key.partition(".")[0]
            has_plugin = any(map(names_plugin, values.get(prefix, ())))
            if has_plugin and not names_plugin(chosen[prefix]):
                del chosen[key]
        yield chosen


def _label(settings: Mapping[str, Scalar], keys: list[str]) -> str:
    return " ".join(f"{key}={as_text(settings[key])}" for key in keys if key in settings)
