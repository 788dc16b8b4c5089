"""A site's `[nodes]` and `[edges]` as tables of text cells."""

from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.site_files import SiteFiles
from fedgat_app.data.read.text import fold
from fedgat_app.data.spec import TableSpec
from fedgat_app.errors import FedGATError


def read_sheet(table: TableSpec, files: SiteFiles) -> Sheet:
    """The cells of a table's file, files or query."""
    wanted = {fold(name) for name in table.named}
    if table.query:
        from fedgat_app.data.read.query import run_query  # sites without a query never load DuckDB

        origin = files.spec.origin if files.spec else files.path
        return run_query(table.query, files, wanted, f"The [{table.kind}] query in {origin}")
    assert table.file
    sheet = files.read(table.file, wanted)
    # A new month may have no labels yet, but a renamed payer column must not pass for blanks.
    for key, name in table.roles.items():
        column = sheet.find(name, key)
        if key in ("label-time", "split"):
            continue
        for source in sheet.sources:
            if source.rows and column not in source.columns:
                raise FedGATError(
                    f"{source.path} has no column {name!r}, which `{key}` names in site.toml."
                )
    return sheet
