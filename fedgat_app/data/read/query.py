"""A site's `query`: one DuckDB SELECT that sees the site's own files and nothing else."""

import copy
import json
import re
from dataclasses import replace
from pathlib import PurePosixPath

import duckdb
import numpy as np
import pyarrow as pa

from fedgat_app.data.read.arrow_cells import LeftOut, as_cells
from fedgat_app.data.read.database import QueryFileSystem, confine, connect
from fedgat_app.data.read.files import check_shape, check_size, find_files
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.site_files import SiteFiles
from fedgat_app.data.read.sql_tree import (
    ROW,
    Node,
    named_queries,
    number_rows,
    parse_select,
    to_sql,
    walk,
)
from fedgat_app.data.read.text import fold, sql_text
from fedgat_app.errors import FedGATError

CSV_READERS = ("read_csv", "read_csv_auto")
FILE_READERS = (*CSV_READERS, "read_parquet", "parquet_scan")
GENERATORS = ("range", "generate_series", "unnest")
TYPE_OPTIONS = ("all_varchar", "columns", "auto_type_candidates")
# Arrow would get these as raw bytes, with the wrong sign, or without their zone.
FETCHED_AS_TEXT = (
    "BIGNUM",
    "BIT",
    "GEOMETRY",
    "INTERVAL",
    "TIME WITH TIME ZONE",
    "UHUGEINT",
    "VARIANT",
)


def run_query(query: str, files: SiteFiles, wanted: set[str], title: str) -> Sheet:
    """The query's rows, in the order of the first file that it reads from."""
    sheets: dict[str, Sheet] = {}
    try:
        # One thread, so that `first`, `limit` and sums come out the same on every run.
        with connect() as connection:
            tree = parse_select(connection, query, title)
            sheets = _register_files(connection, tree, files, wanted)
            allowed = _resolve_readers(connection, tree, files, title)
            confine(connection, allowed)
            sheet = _in_file_order(connection, tree, sheets, files, title)
            if sheet is None:
                cells, left_out = as_cells(_fetch(connection, tree, title), title, files.notes)
                sheet = Sheet(title, cells, sources=[], left_out=left_out)
            semicolons = any(each.semicolons for each in sheets.values())
            unseen = {
                name: why
                for name, why in _left_out(sheets).items()
                if fold(name) not in sheet.names
            }
            return replace(
                sheet, from_query=True, semicolons=semicolons, left_out=unseen | sheet.left_out
            )
    except (duckdb.Error, OSError, RecursionError) as error:
        raise FedGATError(_failure_message(error, sheets, title)) from None


def _failure_message(error: Exception, sheets: dict[str, Sheet], title: str) -> str:
    """DuckDB's complaint in one line, with hints at its likely cause."""
    # DuckDB's last paragraph quotes the rewritten query, which the user never saw.
    complaint = re.split(r"\n\s*LINE \d+:", str(error))[0]
    reason = " ".join(complaint.split())[:500]
    if "VARCHAR" in reason:
        reason += " (Cells are text: write, say, amount::double to get a number.)"
    hints = [why for name, why in _left_out(sheets).items() if fold(name) in fold(reason)]
    return " ".join([f"{title} failed: {reason}", *hints])


def _left_out(sheets: dict[str, Sheet]) -> LeftOut:
    return {name: why for sheet in sheets.values() for name, why in sheet.left_out.items()}


def _register_files(
    connection: duckdb.DuckDBPyConnection, tree: Node, files: SiteFiles, wanted: set[str]
) -> dict[str, Sheet]:
    """Make each file's name a view of its text cells, and return those sheets by name.

    Left to itself, DuckDB guesses types.
    """
    wanted = wanted | {fold(node["column_names"][-1]) for node in walk(tree, "COLUMN_REF")}
    wanted |= {fold(name) for join in walk(tree, "JOIN") for name in join["using_columns"]}
    named = named_queries(tree)
    sheets: dict[str, Sheet] = {}
    for table in walk(tree, "BASE_TABLE"):
        name = ".".join(table["qualified_name"]["path"])  # cases.csv, unquoted, has two parts
        if name.lower() in named:
            continue
        table.update(catalog_name="", schema_name="", table_name=name)
        table["qualified_name"] = {"path": [name]}
        table["alias"] = table["alias"] or PurePosixPath(name).name.split(".")[0]
        if name not in sheets:
            sheets[name] = files.read(name, wanted)
            connection.register(name, sheets[name].cells)
    return sheets


def _resolve_readers(
    connection: duckdb.DuckDBPyConnection, tree: Node, files: SiteFiles, title: str
) -> list[str]:
    """Point DuckDB's own file readers at the site's files, and return those files."""
    file_system = QueryFileSystem()
    connection.register_filesystem(file_system)
    for table in list(walk(tree, "TABLE_FUNCTION")):
        function = table["function"]["function_name"].lower()
        arguments = table["function"]["arguments"]
        if function in GENERATORS:
            continue
        if function not in FILE_READERS or not arguments:
            raise FedGATError(
                f"{title} may not call {function}(): a site reads only the CSV and Parquet "
                "files in its own folder. Name a file in quotes, as in from 'transfers.csv'."
            )
        names = [node["literal"].get("text", "") for node in walk(arguments[0], "VALUE_CONSTANT")]
        if arguments[0]["expression"].get("function_name", "list_value") != "list_value":
            raise FedGATError(f"{title} must give {function}() plain file names in quotes.")
        paths = [path for name in names for path in find_files(files.path, name)]
        for path in paths:
            files.load(path)
        listed = ", ".join(sql_text(file_system.add(path, files.path)) for path in paths)
        template = parse_select(connection, f"from read_csv([{listed}], all_varchar = true)")
        path_list, all_varchar = template["from_table"]["function"]["arguments"]
        arguments[0] = path_list
        if function in CSV_READERS:
            options = json.dumps(arguments[1:]).lower()
            if not any(f'"{option}"' in options for option in TYPE_OPTIONS):
                arguments.append(all_varchar)
            files.notes.append(
                f"{', '.join(names)}: {function}() reads it, so its lines are not checked."
            )
    return list(file_system.paths)


def _in_file_order(
    connection: duckdb.DuckDBPyConnection,
    tree: Node,
    sheets: dict[str, Sheet],
    files: SiteFiles,
    title: str,
) -> Sheet | None:
    """The query's rows in the order of its first file, or None if they are not that file's rows.

    Joins reorder rows, so the file's row numbers are carried through them and sorted by.
    """
    numbered = copy.deepcopy(tree)
    file = number_rows(connection, numbered, named_queries(numbered))
    if file is None:
        return None
    try:
        result = _fetch(connection, numbered, title)
    except duckdb.BinderException:  # an aggregate, or a mistake that the plain query will show
        return None
    numbers = result.column(result.num_columns - 1)
    if numbers.null_count:  # a right or full join
        return None
    origin = np.asarray(numbers) - 1
    result = result.select([n for n, name in enumerate(result.column_names) if ROW not in name])
    if (np.diff(origin) < 0).any():
        order = np.argsort(origin, kind="stable")
        result, origin = result.take(order), origin[order]
    first_sheet = sheets.get(file.get("table_name", ""))
    if first_sheet is not None:
        kept = np.count_nonzero(np.diff(origin, prepend=-1))
        if kept < len(first_sheet):
            files.notes.append(
                f"The query leaves out {len(first_sheet) - kept:,} of the {len(first_sheet):,} "
                f"rows of {file['table_name']}."
            )
    cells, left_out = as_cells(result, title, files.notes)
    sources = first_sheet.sources if first_sheet is not None else []
    return Sheet(title, cells, sources, origin=origin, left_out=left_out)


def _fetch(connection: duckdb.DuckDBPyConnection, tree: Node, title: str) -> pa.Table:
    """A query's result, given up as soon as it passes the limits."""
    result = connection.sql(to_sql(connection, tree))
    names = result.columns
    casts = ["::varchar" if str(kind) in FETCHED_AS_TEXT else "" for kind in result.types]
    if any(casts):
        result = result.project(", ".join(f"#{n}{cast}" for n, cast in enumerate(casts, 1)))
    reader = result.to_arrow_reader(2**17)
    batches, rows, size = [], 0, 0
    for batch in reader:
        batches.append(batch)
        rows += batch.num_rows
        size += batch.nbytes
        check_shape(rows, batch.num_columns, title)
        check_size(size, f"The result of {title}")
    return pa.Table.from_batches(batches, reader.schema).rename_columns(names)
