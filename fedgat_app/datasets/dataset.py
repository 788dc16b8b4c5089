"""A whole data set, checked by the site reader and ready to be cut into sites."""

from dataclasses import dataclass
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
from fedgat_app.data.read.text import ranked
from fedgat_app.data.spec import Kind, SiteSpec, TableSpec
from fedgat_app.datasets.plain_cells import plain_cells
from fedgat_app.errors import FedGATError

# How the original files were written, which says nothing about the sites' files.
SOURCE_KEYS = ("file", "query", "files", "encoding", "decimal", "date-format")


@dataclass(frozen=True)
class DataSet:
    """A data set's ledger, with its accounts numbered and its cells kept.

    Accounts are numbered in the order of their ids, so the order of rows has no say in a cut.
    """

    ledger: Ledger
    ids: pa.Array  # of each account; unique without its bank
    account: Index  # of each of the ledger's nodes
    source: Index  # account of each of the ledger's transfers, or NO_ONE
    target: Index
    cells: dict[Kind, pa.Table]  # text in the files' order, in plain formats
    order: dict[Kind, Index]  # for each row of `cells`, its index in the ledger's table
    description: dict[str, Any]  # the site.toml of those cells, less name and site columns
    notes: list[str]  # what was skipped or assumed in reading the files

    def per_row(self, kind: Kind, values: NDArray) -> NDArray:
        """Values in the order of the ledger's table, put in the order of `cells`."""
        return values[self.order[kind]]

    def per_account(self, values: NDArray, blank: float) -> NDArray:
        """Values of the ledger's listed nodes, by account."""
        result = np.full(len(self.ids), blank, values.dtype)
        result[self.account[self.ledger.listed]] = values[self.ledger.listed]
        return result


def read_data_set(spec: SiteSpec, folder: Path) -> DataSet:
    """Read and check the files in `folder` as one site, and keep their cells for cutting."""
    if not folder.is_dir():
        raise FedGATError(f"{folder} is not a folder. Give the folder that holds the data set.")
    files = SiteFiles(folder, spec)
    sheets: dict[str, Sheet] = {}

    def read_and_keep(table: TableSpec) -> Sheet:
        sheets[table.kind] = read_sheet(table, files)
        return sheets[table.kind]

    ledger = build_ledger(spec, files, read_and_keep)
    node_ids = _unique_ids(ledger, spec)
    codes, ids = ranked(node_ids)
    account = codes.astype(np.int64)
    cells: dict[Kind, pa.Table] = {}
    description = _without_source_keys(spec.document)
    order: dict[Kind, Index] = {
        "nodes": _in_file_order(ledger.nodes),
        "edges": _in_file_order(ledger.edges),
    }
    for table in spec.tables:
        kind = table.kind
        cells[kind], id_column = plain_cells(sheets.pop(kind), table, ledger, order[kind], node_ids)
        description[kind] = _site_section(spec.document[kind], kind, id_column, ledger)
    return DataSet(
        ledger=ledger,
        ids=ids,
        account=account,
        source=spread(account, ledger.source, NO_ONE),
        target=spread(account, ledger.target, NO_ONE),
        cells=cells,
        order=order,
        description=description,
        notes=list(dict.fromkeys(files.notes)),
    )


def _unique_ids(ledger: Ledger, spec: SiteSpec) -> pa.Array:
    """Each node's id, as `bank:id` if banks share ids: they may be about to share a site."""
    ids = ledger.nodes.ids
    ends = np.concatenate([ledger.source, ledger.target])
    ends_without_bank = (ends != NO_ONE) & (ends < ledger.owned)
    # Where transfers name a bank at every end, a pooled node table describes those same accounts.
    pooled = spec.nodes is not None and not ends_without_bank.any()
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


def _site_section(
    section: dict[str, Any], kind: Kind, id_column: str, ledger: Ledger
) -> dict[str, Any]:
    """A spec's `[nodes]` or `[edges]`, as a site's."""
    typed = ledger.table(kind)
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
