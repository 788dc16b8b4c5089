"""A site's folder as a `Ledger`."""

import copy
import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, spread
from fedgat_app.data.ledger import Ledger, Table
from fedgat_app.data.read.account_index import AccountIndex, index_accounts
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.site_files import SiteFiles
from fedgat_app.data.read.tables import read_sheet
from fedgat_app.data.read.text import release_arrow_memory
from fedgat_app.data.read.typed_columns import TypedColumns, read_columns
from fedgat_app.data.spec import SiteSpec, TableSpec, load_spec
from fedgat_app.errors import FedGATError
from fedgat_app.hashing import scramble

MANGLED_ID = r"^\d+\.0$|^\d[.,]\d+[eE]\+\d+$"
KEY_SEED = 0x9E3779B97F4A7C15


def read_ledger(folder: Path, spec: SiteSpec | None = None) -> Ledger:
    """Read and check a site's files, as `spec` or else the folder's site.toml describes them."""
    spec = spec or load_spec(folder)
    files = SiteFiles(folder, spec)
    ledger = build_ledger(spec, files, lambda table: read_sheet(table, files))
    release_arrow_memory()
    return ledger


def build_ledger(
    spec: SiteSpec, files: SiteFiles, sheet_of: Callable[[TableSpec], Sheet]
) -> Ledger:
    """The ledger of the cells that `sheet_of` reads from `files`."""
    tables = {}
    try:
        for table in spec.tables:
            tables[table.kind] = read_columns(sheet_of(table), table, spec.time_unit, files.notes)
            release_arrow_memory()
    except OSError as error:
        raise FedGATError(f"{files.path} cannot be read: {error}") from None
    except (MemoryError, pa.ArrowCapacityError):
        raise FedGATError(f"The files in {files.path} are too large for this machine.") from None
    nodes = tables.get("nodes", TypedColumns())
    edges = tables.get("edges", TypedColumns())
    clock = _clock(spec, nodes, edges, files.notes)
    accounts = index_accounts(spec.name, nodes, edges)
    edges.ends.clear()  # the accounts' numbers stand for this text from here on
    release_arrow_memory()
    keys = _transfer_keys(accounts, edges)
    order = _transfer_order(accounts, edges, keys)
    node_table = _ledger_table(nodes, accounts.row, accounts.ids, accounts.keys)
    edge_table = _ledger_table(edges, order, edges.ids.take(order), keys[order])
    if clock is None:  # any time columns are blank throughout
        node_table = replace(node_table, time=None, label_time=None)
        edge_table = replace(edge_table, time=None, label_time=None)
    return Ledger(
        name=spec.name,
        policy=spec.policy,
        nodes=node_table,
        holder=accounts.holder,
        owned=accounts.owned,
        listed=accounts.row != NO_ONE,
        links={name: spread(groups, accounts.row, NO_ONE) for name, groups in nodes.links.items()},
        edges=edge_table,
        source=accounts.source[order],
        target=accounts.target[order],
        amount=edges.quantities["amount"][order] if "amount" in edges.quantities else None,
        labelled=spec.labelled.kind,
        label_names=spec.labelled.labels,
        clock=clock,
        time_unit=spec.time_unit if spec.time_unit and clock == "seconds" else 1.0,
        columns={
            f"{kind}.{role}": column
            for kind, table in tables.items()
            for role, column in table.spelling.items()
        },
        fingerprint=_fingerprint(spec, files),
        notes=list(dict.fromkeys(files.notes + _warning_signs(spec, accounts, edges))),
    )


def _fingerprint(spec: SiteSpec, files: SiteFiles) -> str:
    """A SHA-256 of site.toml and of every file read.

    It leaves out `vectors`, which a bank must add to go on with a run begun in format 1.
    """
    document = copy.deepcopy(spec.document)
    document.get("policy", {}).pop("vectors", None)
    content = json.dumps([document, files.digests], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def _clock(
    spec: SiteSpec, nodes: TypedColumns, edges: TypedColumns, notes: list[str]
) -> Literal["date", "seconds", "order"] | None:
    """The kind of the site's times, as `Ledger.clock` names it. A mix of kinds is refused."""
    date_column = number_column = None
    for table in (nodes, edges):
        for role, dated in table.dated.items():
            if dated:
                date_column = table.spelling[role]
            else:
                number_column = table.spelling[role]
    if date_column and number_column:
        raise FedGATError(
            f"{spec.origin}: column {date_column!r} holds dates but {number_column!r} holds "
            "numbers. A site's times must all be of one kind; convert one of them in a `query`."
        )
    if date_column:
        if spec.time_unit:
            notes.append("`time-unit` has no effect, since the times are dates.")
        return "date"
    if not number_column:
        return None
    if spec.time_unit:
        return "seconds"
    times = np.concatenate([table.quantities.get("time", []) for table in (nodes, edges)])
    if len(times) and (np.abs(times - 45_000) < 10_000).all():  # the years 1995 to 2050
        notes.append('The times look like a spreadsheet\'s day numbers: set time-unit = "1d".')
    return "order"


def _transfer_keys(accounts: AccountIndex, edges: TypedColumns) -> NDArray[np.uint64]:
    """A hash of the ends, time and amount. Stored runs depend on it, so it must never change."""
    words = [spread(accounts.keys, end, 0) for end in (accounts.source, accounts.target)]
    for role in ("time", "amount"):
        values = edges.quantities.get(role, np.full(len(edges.ids), np.nan))
        words.append(np.where(np.isnan(values), np.inf, values).view(np.uint64))
    keys = np.zeros(len(edges.ids), np.uint64)
    for word in words:
        keys = scramble(keys ^ word, KEY_SEED)
    return keys


def _transfer_order(accounts: AccountIndex, edges: TypedColumns, keys: NDArray[np.uint64]) -> Index:
    """The rows sorted by time, key, the other content and id.

    Labels have no say, or order would reveal them.
    """
    time = np.nan_to_num(edges.quantities.get("time", np.zeros(len(keys))), nan=-np.inf)
    order = np.argsort(keys)
    order = order[np.argsort(time[order], kind="stable")]
    # Only the rows that share a key with a neighbour need the slow sort by everything.
    same = keys[order][1:] == keys[order][:-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    if len(tied):
        rows = order[tied]
        content: list[NDArray] = [time, keys, accounts.source, accounts.target]
        content += edges.numbers.values()
        content += [category.codes for category in edges.categories.values()]
        if edges.split is not None:
            content.append(edges.split)
        by_id = np.asarray(pc.rank(edges.ids.take(rows))) if edges.ids_given else rows
        order[tied] = rows[np.lexsort([by_id, *(column[rows] for column in reversed(content))])]
    return order


def _ledger_table(
    columns: TypedColumns, rows: Index, ids: pa.Array, keys: NDArray[np.uint64]
) -> Table:
    """These rows of a table's columns, with blanks where a row is NO_ONE."""

    def take(values: NDArray | None, blank: float) -> NDArray | None:
        return None if values is None else spread(values, rows, blank)

    return Table(
        ids=ids,
        keys=keys,
        numbers={name: spread(values, rows, np.nan) for name, values in columns.numbers.items()},
        categories={
            name: replace(category, codes=spread(category.codes, rows, NO_ONE))
            for name, category in columns.categories.items()
        },
        time=take(columns.quantities.get("time"), np.nan),
        labels=take(columns.labels, np.nan),
        label_time=take(columns.quantities.get("label-time"), np.nan),
        split=take(columns.split, NO_ONE),
        row=rows,
    )


def _warning_signs(spec: SiteSpec, accounts: AccountIndex, edges: TypedColumns) -> list[str]:
    """Notes on what is valid, but may be a sign of a mistake."""
    notes = []
    source, target = accounts.source, accounts.target
    if nowhere := np.count_nonzero((source == NO_ONE) & (target == NO_ONE)):
        notes.append(f"{nowhere:,} transfer(s) have neither a source nor a target.")
    if foreign := np.count_nonzero((source >= accounts.owned) & (target >= accounts.owned)):
        notes.append(
            f"{foreign:,} transfer(s) have no end at {spec.name!r}. `name` must be spelled as "
            "in the `source-site` and `target-site` columns."
        )
    unlisted = np.flatnonzero(accounts.row[: accounts.owned] == NO_ONE)
    if spec.nodes and len(unlisted):
        notes.append(
            f"{len(unlisted):,} account(s) in [edges] have no row in [nodes], such as "
            f"{accounts.ids[unlisted[0]].as_py()!r}."
        )
    mangled = accounts.ids.filter(pc.match_substring_regex(accounts.ids, MANGLED_ID))
    if len(mangled):
        notes.append(
            f"{len(mangled):,} id(s), such as {mangled[0].as_py()!r}, look as if a program saved "
            "them as numbers. Ids are matched as text, so export them as text."
        )
    for role, values in edges.quantities.items():
        if role == "label-time":
            continue
        if blanks := np.count_nonzero(np.isnan(values)):
            notes.append(f"{blanks:,} transfer(s) have no {role}.")
    return notes
