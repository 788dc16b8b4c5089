"""`site.toml`: what a site's files are and what their columns mean."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fedgat_app.data.policy import Policy
from fedgat_app.data.times import DATE_ORDERS
from fedgat_app.data.toml_section import Section, is_text, read_toml
from fedgat_app.errors import FedGATError

SITE_FILE = "site.toml"
SECONDS_IN = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    **dict.fromkeys(("s", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    **dict.fromkeys(("w", "week"), 604800),
}

# A role is a key that names one column.
SHARED_ROLES = ("id", "time", "label-time", "split")
EDGE_ROLES = ("source", "target", "amount", "source-site", "target-site")

Kind = Literal["nodes", "edges"]


@dataclass(frozen=True)
class FileSpec:
    """How the bytes of a CSV file become cells."""

    encoding: str = "utf-8"
    header: bool = True


@dataclass(frozen=True)
class TableSpec:
    """`[nodes]` or `[edges]`. Exactly one of `file` and `query` is set."""

    kind: Kind
    file: str | None
    query: str | None
    roles: dict[str, str]  # "id", "time", "label-time", "source", ... -> column
    labels: list[str]
    features: list[str]
    categories: list[str]
    links: list[list[str]]
    decimal: str | None
    date_format: str | None

    @property
    def named(self) -> list[str]:
        """Every column, or wildcard, that the table names."""
        linked = [column for link in self.links for column in link]
        return [*self.roles.values(), *self.labels, *self.features, *self.categories, *linked]


@dataclass(frozen=True)
class SiteSpec:
    """A checked `site.toml`."""

    name: str
    nodes: TableSpec | None
    edges: TableSpec | None
    time_unit: float | None  # seconds
    policy: Policy
    encoding: str
    files: dict[str, FileSpec]  # by name or pattern, for files that differ from the rest
    origin: str = field(compare=False)  # where it came from, for messages
    document: dict[str, Any] = field(compare=False, repr=False)  # as written

    @property
    def tables(self) -> list[TableSpec]:
        return [table for table in (self.nodes, self.edges) if table]

    @property
    def labelled(self) -> TableSpec:
        """The one table that has labels."""
        return next(table for table in self.tables if table.labels)


def load_spec(path: Path) -> SiteSpec:
    """Read a `site.toml`, given the file or its folder. The name defaults to the folder's."""
    if path.is_dir():
        path = path / SITE_FILE
    if not path.is_file():
        raise FedGATError(f"{path} does not exist. `fedgat init FOLDER` drafts a {SITE_FILE}.")
    return parse_spec({"name": path.resolve().parent.name} | read_toml(path), str(path))


def parse_spec(document: dict[str, Any], origin: str) -> SiteSpec:
    """Check a parsed `site.toml`. `origin` names it in messages."""
    known = ("name", "time-unit", "encoding", "decimal", "date-format")
    site = Section(document, f"{origin}:", (*known, "nodes", "edges", "files", "policy"))
    nodes, edges = _table(site, "nodes"), _table(site, "edges")
    labelled = [table for table in (nodes, edges) if table and table.labels]
    if len(labelled) != 1:
        raise site.error("exactly one of [nodes] and [edges] must have a `label`.")
    if nodes and edges and "id" not in nodes.roles:
        raise site.error("[nodes] needs an `id`: the column that `source` and `target` refer to.")
    encoding = _encoding(site, default="utf-8")
    files = _file_specs(site, encoding)
    return SiteSpec(
        name=_name(site),
        nodes=nodes,
        edges=edges,
        time_unit=_time_unit(site),
        policy=_policy(site),
        encoding=encoding,
        files=files,
        origin=origin,
        document=document,
    )


def find_sites(path: Path) -> dict[str, Path]:
    """Each site's folder by name, in name order, given a site folder or a folder of them."""
    if path.name == SITE_FILE and path.is_file():
        path = path.parent
    if not path.is_dir():
        raise FedGATError(f"{path} is not a folder.")
    if (path / SITE_FILE).is_file():
        folders = [path]
    else:
        folders = sorted(file.parent for file in path.glob(f"[!.]*/{SITE_FILE}"))
    if not folders:
        raise FedGATError(
            f"There is no {SITE_FILE} in {path} or in a folder directly under it. "
            "`fedgat init FOLDER` drafts one."
        )
    found: dict[str, tuple[str, Path]] = {}
    for folder in folders:
        name = load_spec(folder).name
        if name.casefold() in found:
            _, earlier = found[name.casefold()]
            raise FedGATError(
                f"{earlier} and {folder} are both named {name!r}, "
                f"letter case aside. Give each its own `name` in {SITE_FILE}."
            )
        found[name.casefold()] = name, folder
    return dict(sorted(found.values()))


def is_site_name(name: str) -> bool:
    """Whether a name is safe as a file's name, on Windows too."""
    device = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name.lower())
    return not device and bool(re.fullmatch(r"\w([\w .&-]{0,58}\w)?", name))


def _table(site: Section, kind: Kind) -> TableSpec | None:
    """`[nodes]` or `[edges]`, checked, or None if the site has no such table."""
    if kind not in site.values:
        return None
    known = ("file", "query", "label", "features", "categories", "decimal", "date-format")
    role_keys: tuple[str, ...]
    if kind == "edges":
        role_keys = SHARED_ROLES + EDGE_ROLES
        table = site.section(kind, (*known, *role_keys))
    else:
        role_keys = SHARED_ROLES
        table = site.section(kind, (*known, *role_keys, "links"))
    file, query = table.text("file"), table.text("query")
    if (file is None) == (query is None):
        raise table.error("needs either `file` or `query`, and not both.")
    roles = {key: column for key in role_keys if (column := table.text(key))}
    if kind == "edges" and not {"source", "target"} <= roles.keys():
        raise table.error("needs `source` and `target`: the payer's and the payee's columns.")
    labels = table.columns("label")
    for key in ("label-time", "split"):
        if key in roles and not labels:
            raise table.error(f"has `{key}` but no `label`. Move it to the labelled table.")
    links = table.values.get("links", [])
    if not isinstance(links, list) or not all(isinstance(link, list) and link for link in links):
        raise table.error('`links` must be a list of lists, as in [["card", "email"], ["device"]].')
    return TableSpec(
        kind=kind,
        file=file,
        query=query,
        roles=roles,
        labels=labels,
        features=table.columns("features"),
        categories=table.columns("categories"),
        links=[table.column_names("links", link) for link in links],
        decimal=_decimal(table) or _decimal(site),
        date_format=_date_format(table) or _date_format(site),
    )


def _file_specs(site: Section, encoding: str) -> dict[str, FileSpec]:
    """`[files]`, by name or pattern. `encoding` is the site's default."""
    listed = site.section("files", known=None)
    files = {}
    for pattern in listed.values:
        file = listed.section(pattern, known=("encoding", "header"))
        files[pattern] = FileSpec(
            encoding=_encoding(file, default=encoding), header=file.flag("header", default=True)
        )
    return files


def _name(site: Section) -> str:
    name = site.text("name") or ""
    if not is_site_name(name):
        raise site.error(
            f"`name` is {name!r}, but it must be usable as a file name: up to 60 letters and "
            'digits, with only spaces and . _ - & between them, as in name = "bank-a".'
        )
    return name


def _policy(site: Section) -> Policy:
    known = ("exchange", "vectors", "min-group", "allow-unmasked", "share-metrics")
    rules = site.section("policy", known)
    partners = rules.values.get("exchange")
    if isinstance(partners, list) and not all(map(is_text, partners)):
        raise rules.error(f"`exchange` must list site names in quotes, not {partners!r}.")
    return Policy(
        exchange=partners if isinstance(partners, list) else rules.flag("exchange", False),
        vectors=rules.optional_flag("vectors"),
        min_group=rules.whole_number("min-group", least=1),
        unmasked=rules.optional_flag("allow-unmasked"),
        share_metrics=rules.flag("share-metrics", default=True),
    )


def _time_unit(site: Section) -> float | None:
    """`time-unit` in seconds, or None if it is not set."""
    text = site.text("time-unit")
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)? *([a-z]+)", text.lower())
    if match:
        count, unit = match.groups(default="1")
        if len(unit) > 3:  # "days" is a plural, but "ms" is not
            unit = unit.removesuffix("s")
        seconds = float(count) * SECONDS_IN.get(unit, 0)
        if seconds > 0:
            return seconds
    raise site.error(
        f"`time-unit` is {text!r}, but it must be a positive number and one of "
        'ns, us, ms, s, min, h, d, w, as in "1s" or "2w".'
    )


def _encoding(section: Section, default: str) -> str:
    name = section.text("encoding") or default
    try:
        "a".encode(name)  # also refuses codecs that are not for text, such as "zip"
    except (LookupError, UnicodeError):
        raise section.error(
            f'`encoding` {name!r} is unknown. Common ones are "windows-1252" and "utf-16".'
        ) from None
    return codecs.lookup(name).name


def _decimal(section: Section) -> str | None:
    mark = section.text("decimal")
    if mark not in (None, ".", ","):
        raise section.error(f'`decimal` must be "." or ",", not {mark!r}.')
    return mark


def _date_format(section: Section) -> str | None:
    text = section.text("date-format")
    if text and text not in DATE_ORDERS and "%" not in text:
        raise section.error(
            f"`date-format` is {text!r}, but it must be one of {', '.join(DATE_ORDERS)}, "
            'or a pattern such as "%d.%m.%Y %H:%M".'
        )
    return text
