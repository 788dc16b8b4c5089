"""A site's `[nodes]` and `[edges]` as tables of text cells."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fedgat_app.data.sheet import Folder, Sheet
from fedgat_app.data.spec import SiteSpec, TableSpec
from fedgat_app.data.text import as_text, fold
from fedgat_app.errors import FedGATError

if TYPE_CHECKING:
    import duckdb

ROW = "_row"  # the column of `open_tables` that `Table.row` refers to


def read_sheet(table: TableSpec, folder: Folder) -> Sheet:
    """The cells of a table's file, files or query."""
    wanted = {fold(name) for name in table.named}
    if table.query:
        from fedgat_app.data.query import run_query  # sites without a query never load DuckDB

        origin = folder.spec.origin if folder.spec else folder.path
        return run_query(table.query, folder, wanted, f"The [{table.kind}] query in {origin}")
    assert table.file
    sheet = folder.read(table.file, wanted)
    # A new month may have no labels yet, but a renamed payer column must not pass for blanks.
    for key, name in table.roles.items():
        column = sheet.find(name, key)
        for part in sheet.parts:
            if part.rows and column not in part.columns and key not in ("label-time", "split"):
                raise FedGATError(
                    f"{part.path} has no column {name!r}, which `{key}` names in site.toml."
                )
    return sheet


@contextmanager
def open_tables(spec: SiteSpec, folder: Path) -> Iterator["duckdb.DuckDBPyConnection"]:
    """A connection with the views `nodes` and `edges`, where the spec has them.

    Every cell is trimmed text, or NULL where blank. The column `_row` counts rows from 0 in the
    same order on every run, and is what a ledger's `Table.row` holds.
    """
    from fedgat_app.data.query import connect

    files = Folder(folder, spec)
    with connect(threads=pa.cpu_count()) as connection:
        for table in spec.tables:
            cells = read_sheet(table, files).cells
            columns = {n: as_text(cells[n]) for n in cells.column_names if fold(n) != ROW}
            connection.register(table.kind, pa.table(columns | {ROW: np.arange(cells.num_rows)}))
        yield connection
