"""A whole data set, checked by the site reader and ready to be cut into sites."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, spread
from fedgat_app.data.ledger import Ledger, Table
from fedgat_app.data.read.reader import build_ledger
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.site_files import SiteFiles
from fedgat_app.data.read.tables import read_sheet
from fedgat_app.data.read.text import as_text, ranked, unique_names
from fedgat_app.data.spec import SiteSpec, TableSpec
from fedgat_app.data.times import LATEST, format_time
from fedgat_app.errors import FedGATError

# How the original files were written, which says nothing about the sites' files.
SOURCE_KEYS = ("file", "query", "files", "encoding", "decimal", "date-format")


@dataclass(frozen=True)
class DataSet:
    """Accounts are numbered in the order of their ids, so the order of rows has no say in a cut."""

    ledger: Ledger
    ids: pa.Array  # of each account; unique without its bank
    account: Index  # of each of the ledger's nodes
    source: Index  # account of each of the ledger's transfers, or NO_ONE
    target: Index
    cells: dict[str, pa.Table]  # "nodes", "edges": text in the files' order, in plain formats
    order: dict[str, Index]  # for each row of `cells`, its index in the ledger's table
    description: dict[str, Any]  # the site.toml of those cells, less name and site columns
    notes: list[str]  # what was skipped or assumed in reading the files

    def per_row(self, kind: str, values: NDArray) -> NDArray:
        """Values in the order of the ledger's table, put in the order of `cells`."""
        return values[self.order[kind]]

    def per_account(self, values: NDArray, blank: float) -> NDArray:
        """Values of the ledger's listed nodes, by account."""
        result = np.full(len(self.ids), blank, values.dtype)
        result[self.account[self.ledger.listed]] = values[self.ledger.listed]
        return result


def read_data_set(spec: SiteSpec, folder: Path) -> DataSet:
    if not folder.is_dir():
        raise FedGATError(f"{folder} is not a folder. Give the folder that holds the data set.")
    files, sheets = SiteFiles(folder, spec), dict[str, Sheet]()
    ledger = build_ledger(
        spec, files, lambda table: sheets.setdefault(table.kind, read_sheet(table, files))
    )
    node_ids = _unique_ids(ledger, spec)
    codes, ids = ranked(node_ids)
    account = codes.astype(np.int64)
    cells: dict[str, pa.Table] = {}
    description = _without_source_keys(spec.document)
    order = {"nodes": _in_file_order(ledger.nodes), "edges": _in_file_order(ledger.edges)}
    for table in spec.tables:
        kind = table.kind
        cells[kind], id_column = _plain(sheets.pop(kind), table, ledger, order[kind], node_ids)
        description[kind] = _describe(spec.document[kind], kind, id_column, ledger)
    source, target = (spread(account, end, NO_ONE) for end in (ledger.source, ledger.target))
    notes = list(dict.fromkeys(files.notes))
    return DataSet(ledger, ids, account, source, target, cells, order, description, notes)


def unused_name(columns: list[str], wanted: str) -> str:
    return unique_names([*columns, wanted])[-1]


def _unique_ids(ledger: Ledger, spec: SiteSpec) -> pa.Array:
    """Each node's id, as `bank:id` if banks share ids: they may be about to share a site."""
    ids, ends = ledger.nodes.ids, np.concatenate([ledger.source, ledger.target])
    # Where transfers name a bank at every end, a pooled node table describes those same accounts.
    pooled = spec.nodes is not None and not ((ends != NO_ONE) & (ends < ledger.owned)).any()
    counts = pc.value_counts(ids[ledger.owned :] if pooled else ids)
    shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(shared):
        return ids
    if pooled:
        raise FedGATError(
            f"{spec.origin}: several banks have an account {shared[0].as_py()!r}, and [nodes] "
            "cannot tell them apart. Join bank and account into one id, with a `query` in "
            "both tables."
        )
    banks = pa.array([quote(bank, safe=" ") for bank in ledger.holder.values])
    return pc.binary_join_element_wise(banks.take(ledger.holder.codes), ids, ":")


def _plain(
    sheet: Sheet, table: TableSpec, ledger: Ledger, order: Index, node_ids: pa.Array
) -> tuple[pa.Table, str]:
    """A table's cells, and the name of its id column, such that any subset of rows reads the same.

    Whether 03/04 is in March, or 1,234 is small, may show only in rows that go to another site.
    """
    typed = ledger.nodes if table.kind == "nodes" else ledger.edges
    roles = {key: sheet.find(name, key) for key, name in table.roles.items()}
    roles.setdefault("id", unused_name(sheet.cells.column_names, "row"))
    columns = {name: as_text(sheet.cells[name]) for name in sheet.cells.column_names}

    numbers = {sheet.find(name, "features"): values for name, values in typed.numbers.items()}
    if "amount" in roles and ledger.amount is not None:
        numbers[roles["amount"]] = ledger.amount
    for name, values in numbers.items():
        if not _reads_as(columns[name], values[order]):
            columns[name] = as_text(pa.array(values[order], from_pandas=True))
    for key, times in (("time", typed.time), ("label-time", typed.label_time)):
        if key in roles and times is not None:
            columns[roles[key]] = _plain_times(times[order], columns[roles[key]], ledger)

    columns[roles["id"]] = (node_ids if table.kind == "nodes" else typed.ids).take(order)
    if table.kind == "edges":
        for key, end in (("source", ledger.source[order]), ("target", ledger.target[order])):
            columns[roles[key]] = node_ids.take(pa.array(end, mask=end == NO_ONE))
    return pa.table(columns), roles["id"]


def _plain_times(times: NDArray[np.float64], written: pa.ChunkedArray, ledger: Ledger) -> pa.Array:
    if ledger.clock == "date":
        micros = pa.array(np.round(times * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
        micros = pc.min_element_wise(micros, LATEST // timedelta(microseconds=1), skip_nulls=False)
        stamps = pc.replace_substring(as_text(micros.cast(pa.timestamp("us"))), ".000000", "")
        return pc.replace_substring_regex(stamps, " 00:00:00$", "")
    if _reads_as(written, times, ledger.time_unit):
        return written
    moments, index = np.unique(times, return_inverse=True)
    text = [format_time(each, ledger.clock, ledger.time_unit) or None for each in moments]
    return pa.array(text, pa.string()).take(index)


def _reads_as(text: pa.ChunkedArray, values: NDArray[np.float64], unit: float = 1) -> bool:
    try:
        return np.array_equal(np.asarray(text.cast(pa.float64())) * unit, values, equal_nan=True)
    except pa.ArrowInvalid:
        return False


def _describe(section: dict[str, Any], kind: str, id_column: str, ledger: Ledger) -> dict[str, Any]:
    """A spec's `[nodes]` or `[edges]`, as a site's."""
    typed = ledger.nodes if kind == "nodes" else ledger.edges
    description = {"file": f"{kind}.csv", "id": id_column} | _without_source_keys(section)
    # Spelled out, so that no wildcard takes in a column that has lost its role.
    lists = {"features": list(typed.numbers), "categories": list(typed.categories)}
    return description | {key: names for key, names in lists.items() if key in section}


def _in_file_order(table: Table) -> Index:
    """For each row of the file, its index in the ledger's table."""
    assert table.row is not None
    listed = np.flatnonzero(table.row != NO_ONE)
    order = np.empty_like(listed)
    order[table.row[listed]] = listed
    return order


def _without_source_keys(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in SOURCE_KEYS}
