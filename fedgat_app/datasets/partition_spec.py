"""A partition spec: a `site.toml` for a whole data set, plus `[partition]`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgat_app.data.spec import SiteSpec, parse_spec
from fedgat_app.data.toml_section import Section, read_toml, suggestion
from fedgat_app.errors import FedGATError

METHODS = ("time", "random", "louvain", "metis")
KEYS = ("by", "sites", "seed")
DEFAULT_SITES = 5  # for METHODS
MAX_SITES = 1_000
MAX_SEED = 2**31 - 1  # METIS takes a C int


@dataclass(frozen=True)
class PartitionSpec:
    """How to read a data set (`site`), and how to cut it."""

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
    path = _spec_path(spec)
    document = read_toml(path)
    section = Section(document, f"{path}:", known=None).section("partition", known=KEYS)
    section.values |= {key: value for key, value in overrides.items() if value is not None}
    document.pop("partition", None)
    by = section.values.get("by")
    if not isinstance(by, str) or not by.strip():
        raise section.error(f"needs `by`: a column, or one of {', '.join(METHODS)}.")
    if by.strip().lower() in METHODS:
        by = by.strip().lower()
    sites = section.whole_number("sites", least=1, most=MAX_SITES)
    if sites is None and by in METHODS:
        sites = DEFAULT_SITES
    seed = section.whole_number("seed", least=0, most=MAX_SEED) or 0
    site = parse_spec({"name": "data-set"} | document, str(path))
    return PartitionSpec(site=site, by=by, sites=sites, seed=seed)


def _spec_path(spec: str) -> Path:
    if Path(spec).is_file():
        return Path(spec)
    packaged = packaged_specs()
    if spec not in packaged:
        raise FedGATError(
            f"{spec!r} is neither a file nor a packaged spec. {suggestion(spec, packaged)}"
        )
    return packaged[spec]
