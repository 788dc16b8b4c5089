"""Every setting, with its default stated once. The keys are Flower's run-config keys."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any

from fedgat_app.errors import FedGATError

Scalar = bool | int | float | str
NOT_SET = "preset"  # how pyproject.toml lists a key whose value the preset decides
EMBEDDING_EXCHANGES = ("stale", "forward", "full")
LEAST_SAMPLE = 100


def setting(default: Any, **rules: Any) -> Any:
    """A field with its rules: `choices`, `least`, `below`; `paper`, that preset's value;
    `plugin`, if it also takes package.module:Name; `fixed`, if trained weights depend on it.
    """
    return field(default=default, metadata=rules)


@dataclass(frozen=True, kw_only=True)
class Config:
    """Checked on construction. docs/settings.md explains each key."""

    preset: str = setting("default", choices=("default", "paper"))
    seed: int = setting(0, below=2**63, fixed=True)

    # The federation
    strategy: str = setting(
        "fedgat", choices=("fedgat", "fedavg", "mean", "fedprox", "sync", "local"), plugin=True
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
    quorum: int = setting(0)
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
    model: str = setting("stgat", choices=("stgat", "pna"), plugin=True, fixed=True)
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

    def __post_init__(self) -> None:
        for spec in fields(self):
            _check_range(spec, getattr(self, spec.name))
        if not (self.attention or self.gru):
            raise FedGATError("attention and gru are both off: the model needs one of them.")
        if self.exchange in ("forward", "full") and self.batch_size:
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
        """The preset's values, with `settings` on top. Text is read as its key's type."""
        known = {_key(spec): spec for spec in fields(cls)}
        given: dict[str, Any] = {}
        for key, value in settings.items():
            if key not in known:
                near = difflib.get_close_matches(key, known, n=1)
                hint = f" Did you mean '{near[0]}'?" if near else ""
                raise FedGATError(f"There is no setting '{key}'.{hint}")
            if value != NOT_SET:
                given[known[key].name] = _typed(known[key], value)
        values: dict[str, Any] = {}
        if given.get("preset") == "paper":
            values = {s.name: s.metadata["paper"] for s in fields(cls) if "paper" in s.metadata}
        # What a choice cannot work without follows from it, unless the user said otherwise.
        if given.get("exchange") in ("forward", "full"):
            values["batch_size"] = 0
        if given.get("exchange") in EMBEDDING_EXCHANGES:
            values["embedding_size"] = values.get("hidden_size", cls.embedding_size)
        return cls(**values | given)

    def settings(self) -> dict[str, Scalar]:
        return {_key(spec): getattr(self, spec.name) for spec in fields(self)}

    def fixed_by_weights(self) -> dict[str, Any]:
        return {s.name: getattr(self, s.name) for s in fields(self) if s.metadata.get("fixed")}

    def without_paths(self) -> "Config":
        """What sites are sent and runs store: nothing about this machine's folders."""
        return replace(self, sites="", out="", from_="")


def _key(spec: Field[Any]) -> str:
    return spec.name.rstrip("_").replace("_", "-")


def _typed(spec: Field[Any], value: Scalar) -> Scalar:
    kind: Any = type(spec.default)
    text = str(value).strip()
    try:
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise FedGATError(f"{_key(spec)} must be {wanted}, not '{value}'.") from None


def _check_range(spec: Field[Any], value: Scalar) -> None:
    choices = spec.metadata.get("choices")
    is_plugin = spec.metadata.get("plugin") and ":" in str(value)
    if choices and value not in choices and not is_plugin:
        raise FedGATError(f"{_key(spec)} must be one of {', '.join(choices)}, not '{value}'.")
    if not isinstance(value, str | bool):
        least, below = spec.metadata.get("least", 0), spec.metadata.get("below", math.inf)
        if not least <= value < below:
            upper = f" and below {below}" if below < math.inf else ""
            raise FedGATError(f"{_key(spec)} must be at least {least:g}{upper}, not {value}.")
