"""A site's `[nodes]` and `[edges]` as tables of text cells."""

from fedgat_app.data.read.sheet import Sheet, SiteFiles
from fedgat_app.data.read.text import fold
from fedgat_app.data.spec import TableSpec
from fedgat_app.errors import FedGATError


def read_sheet(table: TableSpec, folder: SiteFiles) -> Sheet:
    """The cells of a table's file, files or query."""
    wanted = {fold(name) for name in table.named}
    if table.query:
        from fedgat_app.data.read.query import run_query  # sites without a query never load DuckDB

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
