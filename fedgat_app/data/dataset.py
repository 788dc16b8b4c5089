"""A whole data set, checked by the site reader and ready to be cut into sites."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.data.casting import format_time
from fedgat_app.data.ledger import NO_ONE, Ledger, Table
from fedgat_app.data.reader import read_ledger
from fedgat_app.data.sheet import Folder, Sheet
from fedgat_app.data.spec import SiteSpec, TableSpec
from fedgat_app.data.tables import read_sheet
from fedgat_app.data.text import as_text, ranked, spread, unique_names
from fedgat_app.errors import FedGATError

Index = NDArray[np.int64]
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
    description: dict[str, Any]  # the site.toml of those cells, less name and site columns
    notes: list[str]  # what was skipped or assumed in reading the files

    def table(self, kind: str) -> Table:
        return self.ledger.nodes if kind == "nodes" else self.ledger.edges

    def per_row(self, kind: str, values: NDArray) -> NDArray:
        """Values in the order of the ledger's table, put in the order of `cells`."""
        return values[_in_file_order(self.table(kind))]

    def per_account(self, values: NDArray, blank: float) -> NDArray:
        """Values of the ledger's listed nodes, by account."""
        result = np.full(len(self.ids), blank, values.dtype)
        result[self.account[self.ledger.listed]] = values[self.ledger.listed]
        return result


def read_data_set(spec: SiteSpec, folder: Path) -> DataSet:
    if not folder.is_dir():
        raise FedGATError(f"{folder} is not a folder. Give the folder that holds the data set.")
    ledger = read_ledger(folder, spec)
    node_ids = _unique_ids(ledger, spec)
    codes, ids = ranked(node_ids)
    account = codes.astype(np.int64)
    cells: dict[str, pa.Table] = {}
    description = _without_source_keys(spec.document)
    files = Folder(folder, spec)
    for table in spec.tables:
        sheet = read_sheet(table, files)
        cells[table.kind], description[table.kind] = _plain(sheet, table, ledger, node_ids, spec)
    source, target = (spread(account, end, NO_ONE) for end in (ledger.source, ledger.target))
    notes = list(dict.fromkeys(files.notes))
    return DataSet(ledger, ids, account, source, target, cells, description, notes)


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
    sheet: Sheet, table: TableSpec, ledger: Ledger, node_ids: pa.Array, spec: SiteSpec
) -> tuple[pa.Table, dict[str, Any]]:
    """A table's cells and their description, such that any subset of rows reads the same.

    Whether 03/04 is in March, or 1,234 is small, may show only in rows that go to another site.
    """
    typed = ledger.nodes if table.kind == "nodes" else ledger.edges
    order = _in_file_order(typed)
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
            moments, index = np.unique(times[order], return_inverse=True)
            written = [
                format_time(each, ledger.clock, ledger.time_unit) or None for each in moments
            ]
            columns[roles[key]] = pa.array(written, pa.string()).take(index)

    columns[roles["id"]] = (node_ids if table.kind == "nodes" else typed.ids).take(order)
    if table.kind == "edges":
        for key, end in (("source", ledger.source[order]), ("target", ledger.target[order])):
            columns[roles[key]] = node_ids.take(pa.array(end, mask=end == NO_ONE))

    description: dict[str, Any] = {"file": f"{table.kind}.csv", "id": roles["id"]}
    description |= _without_source_keys(spec.document[table.kind])
    # Spelled out, so that no wildcard takes in a column that has lost its role.
    for key, names in (("features", typed.numbers), ("categories", typed.categories)):
        if key in description:
            description[key] = list(names)
    return pa.table(columns), description


def _reads_as(text: pa.ChunkedArray, values: NDArray[np.float64]) -> bool:
    try:
        return np.array_equal(np.asarray(text.cast(pa.float64())), values, equal_nan=True)
    except pa.ArrowInvalid:
        return False


def _in_file_order(table: Table) -> Index:
    """For each row of the file, its index in the ledger's table."""
    assert table.row is not None
    return np.argsort(table.row)[np.count_nonzero(table.row == NO_ONE) :]


def _without_source_keys(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in SOURCE_KEYS}
