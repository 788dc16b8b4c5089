"""A partition spec: a `site.toml` for a whole data set, plus `[partition]`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgat_app.data.spec import SiteSpec, parse_spec, suggestion
from fedgat_app.errors import FedGATError

METHODS = ("time", "random", "louvain", "metis")
KEYS = ("by", "sites", "seed")
MAX_SITES = 1_000
MAX_SEED = 2**31 - 1  # METIS takes a C int


@dataclass(frozen=True)
class PartitionSpec:
    site: SiteSpec
    by: str  # one of METHODS, or a column
    sites: int | None  # None: one for each value of a column
    seed: int


def packaged_specs() -> dict[str, Path]:
    """The specs that ship with FedGAT: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "partitions"
    if not folder.is_dir():
        folder = package.parent / "partitions"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_partition_spec(spec: str, overrides: dict[str, Any]) -> PartitionSpec:
    """Read a spec, given its path or packaged name. Overrides other than None replace its keys."""
    path = _find(spec)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise FedGATError(f"{path} cannot be read as UTF-8 TOML: {error}") from None
    values = document.pop("partition", {})
    where = f"{path}: [partition]"
    if not isinstance(values, dict):
        raise FedGATError(f"{where} must be a table.")
    values |= {key: value for key, value in overrides.items() if value is not None}
    for key in values.keys() - set(KEYS):
        raise FedGATError(f"{where} has an unknown key {key!r}. {suggestion(key, KEYS)}")
    by = values.get("by")
    if not isinstance(by, str) or not by.strip():
        raise FedGATError(f"{where} needs `by`: a column, or one of {', '.join(METHODS)}.")
    by = by.strip().lower() if by.strip().lower() in METHODS else by
    for key, least, most in (("sites", 1, MAX_SITES), ("seed", 0, MAX_SEED)):
        value = values.get(key, least)
        if type(value) is not int or not least <= value <= most:
            raise FedGATError(
                f"{where} `{key}` must be a whole number from {least} to {most:,}, not {value!r}."
            )
    site = parse_spec({"name": "data-set"} | document, str(path))
    sites = values.get("sites", 5 if by in METHODS else None)
    return PartitionSpec(site, by, sites, values.get("seed", 0))


def _find(spec: str) -> Path:
    if Path(spec).is_file():
        return Path(spec)
    packaged = packaged_specs()
    if spec not in packaged:
        raise FedGATError(
            f"{spec!r} is neither a file nor a packaged spec. {suggestion(spec, packaged)}"
        )
    return packaged[spec]
