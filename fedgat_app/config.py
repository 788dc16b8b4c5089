"""Every setting, with its default stated once. The keys are Flower's run-config keys."""

import difflib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields, replace
from functools import cache
from typing import Any

from fedgat_app.errors import FedGATError

Scalar = bool | int | float | str
PluginSettings = tuple[tuple[str, Scalar], ...]  # (name, value), sorted by name
NOT_SET = "preset"  # how pyproject.toml lists a key whose value the preset decides
EMBEDDING_EXCHANGES = ("stale", "forward", "full")
FULL_BATCH_EXCHANGES = ("forward", "full")
LEAST_SAMPLE = 100
# The settings that can name a user's class, each with the field that holds the class's own.
PLUGIN_FIELDS = {"model": "model_settings", "strategy": "strategy_settings"}


def setting(default: Any, **rules: Any) -> Any:
    """A field of `Config`, whose type is that of `default`.

    Rules:
        choices: The values allowed.
        least, below: A number's range. Without them it is from 0 up.
        paper: The value under preset=paper.
        fixed: Whether trained weights depend on it, so that `from` inherits it.
    """
    return field(default=default, metadata=rules)


@dataclass(frozen=True, kw_only=True)
class Config:
    """A run's settings, checked on construction. docs/settings.md explains each key."""

    preset: str = setting("default", choices=("default", "paper"))
    seed: int = setting(0, below=2**63, fixed=True)

    # The federation
    strategy: str = setting(
        "fedgat", choices=("fedgat", "fedavg", "mean", "fedprox", "sync", "local")
    )
    similarity: str = setting("scaled", paper="literal", choices=("scaled", "literal"))
    proximal_mu: float = setting(0.01)
    server_momentum: float = setting(0.6, paper=0.0, below=1)
    rounds: int = setting(30, paper=100)
    local_epochs: int = setting(1, paper=5, least=1)
    patience: int = setting(6, paper=20)
    tolerance: float = setting(0.0, paper=1e-4)
    exchange: str = setting(
        "auto", paper="none", choices=("auto", "none", "sketch", *EMBEDDING_EXCHANGES)
    )
    sketch_size: int = setting(2048, paper=0, below=2**16 + 1, fixed=True)
    secure_aggregation: bool = setting(True)
    quorum: int = setting(0)  # 0 is all the sites
    timeout: float = setting(3600.0, least=1)
    resume: bool = setting(False)
    from_: str = setting("")

    # The data
    split: str = setting("auto", choices=("auto", "shared", "per-site", "random"))
    train_until: str = setting("")
    validate_until: str = setting("")
    validation_share: float = setting(0.2, least=0.01, below=0.5)
    sample_size: int = setting(100_000, paper=0)
    label_delay: float = setting(7.0)
    time_feature: bool = setting(False, paper=True, fixed=True)
    derived_features: bool = setting(True, paper=False, fixed=True)
    bins: int = setting(16, paper=0, below=257, fixed=True)

    # The network
    model: str = setting("stgat", choices=("stgat", "pna"), fixed=True)
    attention: bool = setting(True, fixed=True)
    gru: bool = setting(True, fixed=True)
    layers: int = setting(1, paper=2, least=1, below=17, fixed=True)
    heads: int = setting(2, paper=8, least=1, below=65, fixed=True)
    head_size: int = setting(8, paper=32, least=1, below=4097, fixed=True)
    hidden_size: int = setting(16, paper=64, least=1, below=4097, fixed=True)
    gru_size: int = setting(16, paper=64, least=1, below=4097, fixed=True)
    fusion_size: int = setting(128, least=1, below=4097, fixed=True)
    embedding_size: int = setting(16, paper=0, below=4097, fixed=True)
    skip_size: int = setting(256, paper=0, below=4097, fixed=True)
    history: int = setting(5, paper=20, least=1, below=1025, fixed=True)
    time_decay: float = setting(0.1, fixed=True)

    # Local training
    batch_size: int = setting(256, paper=32)
    neighbours: int = setting(10)
    learning_rate: float = setting(0.005, least=1e-12)
    learning_rate_decay: float = setting(0.95, least=1e-12)
    momentum: float = setting(0.9, below=1)
    weight_decay: float = setting(1e-5)
    clip: float = setting(1.0)
    dropout: float = setting(0.2, paper=0.3, below=1)
    positive_weight: float = setting(1.0, paper=10.0, least=1e-12)

    # The site's head
    trees: bool = setting(True, paper=False)
    max_fpr: float = setting(0.0, below=1)

    # The machine
    device: str = setting("auto", choices=("auto", "cpu", "cuda"))
    precision: str = setting("auto", choices=("auto", "float32"))
    threads: int = setting(0)
    sites: str = setting("")
    out: str = setting("")

    # What was given as model.NAME and strategy.NAME. Only the class knows the names and their
    # types, and reading settings must import no code, so `plugins.settings_of` checks them.
    model_settings: PluginSettings = field(default=(), metadata={"fixed": True})
    strategy_settings: PluginSettings = ()

    def __post_init__(self) -> None:
        for key, spec in _fields_by_key().items():
            _check_range(key, spec, getattr(self, spec.name))
        for name in PLUGIN_FIELDS.values():
            object.__setattr__(self, name, _canonical(getattr(self, name)))
        self._check_combinations()

    def _check_combinations(self) -> None:
        if not (self.attention or self.gru):
            raise FedGATError("attention and gru are both off: the model needs one of them.")
        if self.exchange in FULL_BATCH_EXCHANGES and self.batch_size:
            raise FedGATError(f"exchange={self.exchange} needs full batches: set batch-size=0.")
        if self.shares_embeddings and not self.embedding_size:
            raise FedGATError(
                f"exchange={self.exchange} with embedding-size=0 would send accounts' columns "
                "to other sites as they are. Set embedding-size above 0."
            )
        if 0 < self.sample_size < LEAST_SAMPLE:
            raise FedGATError(f"sample-size must be 0, for all rows, or at least {LEAST_SAMPLE}.")
        if bool(self.train_until) != bool(self.validate_until):
            raise FedGATError("Set train-until and validate-until together.")
        if self.train_until and self.split not in ("auto", "shared"):
            raise FedGATError(f"train-until cuts all sites at one date, unlike split={self.split}.")

    @property
    def shares_embeddings(self) -> bool:
        return self.exchange in EMBEDDING_EXCHANGES

    @classmethod
    def from_settings(cls, settings: Mapping[str, Scalar]) -> "Config":
        """The preset's values, with `settings` on top.

        Args:
            settings: Values by the keys of docs/settings.md, as in {"hidden-size": 32}. Text is
                read as its key's type. `model.NAME` and `strategy.NAME` are a plug-in's own.

        Raises:
            FedGATError: For an unknown key, a bad value, or values that cannot go together.
        """
        known = _fields_by_key()
        given: dict[str, Any] = {}
        for key, value in settings.items():
            if key not in known and not is_plugin_key(key):
                raise FedGATError(f"There is no setting '{key}'.{suggestion(key, known)}")
            if value == NOT_SET:
                continue
            if key in known:
                given[known[key].name] = parse_value(key, value, type(known[key].default))
            else:
                prefix, name = key.split(".", 1)
                given.setdefault(PLUGIN_FIELDS[prefix], []).append((name, value))
        return cls(**_implied_by(given) | given)

    def settings(self) -> dict[str, Scalar]:
        """Every value by its key, as `from_settings` takes them."""
        settings = {key: getattr(self, spec.name) for key, spec in _fields_by_key().items()}
        for prefix in PLUGIN_FIELDS:
            for name, value in self.plugin_settings(prefix).items():
                settings[f"{prefix}.{name}"] = value
        return settings

    def plugin_settings(self, prefix: str) -> dict[str, Scalar]:
        """What was given for the "model" or the "strategy", by name and still unchecked."""
        return dict(getattr(self, PLUGIN_FIELDS[prefix]))

    def fixed_by_weights(self) -> dict[str, Any]:
        """The fields that trained weights depend on, by name, as `replace` takes them."""
        return {s.name: getattr(self, s.name) for s in fields(self) if s.metadata.get("fixed")}

    def without_paths(self) -> "Config":
        """What sites are sent and runs store: nothing about this machine's folders."""
        return replace(self, sites="", out="", from_="")


def is_plugin_key(key: str) -> bool:
    """Whether `key` is model.NAME or strategy.NAME."""
    prefix, _, name = key.partition(".")
    return prefix in PLUGIN_FIELDS and name != ""


def names_plugin(value: Scalar) -> bool:
    """Whether a model or a strategy is given as package.module:Name."""
    return ":" in str(value)


def as_text(value: Scalar) -> str:
    """A value as `--set` takes it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_value(key: str, value: Scalar, kind: type) -> Scalar:
    """`value` as a bool, int, float or str. `key` is for the error's message."""
    text = as_text(value).strip()
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        return kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise FedGATError(f"{key} must be {wanted}, not '{value}'.") from None


def suggestion(key: str, known: Iterable[str]) -> str:
    """A sentence to end an error with, if one of `known` is near `key`."""
    near = difflib.get_close_matches(key, list(known), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""


@cache
def _fields_by_key() -> dict[str, Field[Any]]:
    """The fields that hold one setting each: `hidden_size` under "hidden-size"."""
    return {
        spec.name.rstrip("_").replace("_", "-"): spec
        for spec in fields(Config)
        if spec.name not in PLUGIN_FIELDS.values()
    }


def _implied_by(given: dict[str, Any]) -> dict[str, Any]:
    """By field, the preset's values and those that the given choices cannot work without."""
    values: dict[str, Any] = {}
    if given.get("preset") == "paper":
        values = {s.name: s.metadata["paper"] for s in fields(Config) if "paper" in s.metadata}
    if given.get("exchange") in FULL_BATCH_EXCHANGES:
        values["batch_size"] = 0
    if given.get("exchange") in EMBEDDING_EXCHANGES:
        values["embedding_size"] = values.get("hidden_size", Config.embedding_size)
    return values


def _canonical(pairs: Iterable[tuple[str, Scalar]]) -> PluginSettings:
    """One form for a plug-in's settings, so that "3" from `--set` and 3 make equal configs."""
    return tuple((name, _literal(as_text(value))) for name, value in sorted(dict(pairs).items()))


def _literal(text: str) -> Scalar:
    """The value that prints as exactly `text`, or else the text: "007" may be a name."""
    if text in ("true", "false"):
        return text == "true"
    for kind in (int, float):
        with suppress(ValueError):
            number = kind(text)
            if str(number) == text and abs(number) < 2**63:  # as messages and files can hold
                return number
    return text


def _check_range(key: str, spec: Field[Any], value: Scalar) -> None:
    choices = spec.metadata.get("choices")
    is_plugin = key in PLUGIN_FIELDS and names_plugin(value)
    if choices and value not in choices and not is_plugin:
        raise FedGATError(f"{key} must be one of {', '.join(choices)}, not '{value}'.")
    if isinstance(value, str | bool):
        return
    least, below = spec.metadata.get("least", 0), spec.metadata.get("below", math.inf)
    if not least <= value < below:
        upper = f" and below {below}" if below < math.inf else ""
        raise FedGATError(f"{key} must be at least {least:g}{upper}, not {value}.")
