"""A site's `query`: one DuckDB SELECT that sees the site's own files and nothing else."""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import duckdb
import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem

from fedgat_app.data.read.files import check_shape, check_size, find_files
from fedgat_app.data.read.sheet import Sheet, SiteFiles
from fedgat_app.data.read.text import fold, sql_text
from fedgat_app.data.typed import LeftOut, as_cells
from fedgat_app.errors import FedGATError

ROW = "__row__"  # carries a file's row number through the query
CSV_READERS = ("read_csv", "read_csv_auto")
FILE_READERS = (*CSV_READERS, "read_parquet", "parquet_scan")
GENERATORS = ("range", "generate_series", "unnest")
TYPE_OPTIONS = ("all_varchar", "columns", "auto_type_candidates")
# Arrow would get these as raw bytes, with the wrong sign, or without their zone.
SPELLED_OUT = (
    "BIGNUM",
    "BIT",
    "GEOMETRY",
    "INTERVAL",
    "TIME WITH TIME ZONE",
    "UHUGEINT",
    "VARIANT",
)

Node = dict[str, Any]  # of DuckDB's syntax tree, as `json_serialize_sql` gives it


class QueryFileSystem(AbstractFileSystem):
    """The files that DuckDB's own readers may open, as site://2026/transfers.csv.

    DuckDB takes columns and wildcards from every folder in a path, so it never sees a real one.
    """

    protocol = "site"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self.paths: dict[str, Path] = {}

    def add(self, path: Path, folder: Path) -> str:
        address = f"site://{path.relative_to(folder).as_posix()}"
        self.paths[address] = path
        return address

    def glob(self, path: str, **_: Any) -> list[str]:
        return [path]  # patterns are expanded already, and brackets are plain text

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        size = self.paths[self.unstrip_protocol(path)].stat().st_size
        return {"name": path, "type": "file", "size": size}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.paths[self.unstrip_protocol(path)].stat().st_mtime, UTC)

    def _open(self, path: str, **_: Any) -> BinaryIO:
        return self.paths[self.unstrip_protocol(path)].open("rb")


def connect(threads: int = 1) -> duckdb.DuckDBPyConnection:
    """A database in memory that fetches nothing and writes no file."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "threads": threads,
        }
    )
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false").fetchall()
    return connection


def run_query(query: str, folder: SiteFiles, wanted: set[str], title: str) -> Sheet:
    """The query's rows, in the order of the first file that it reads from."""
    sheets: dict[str, Sheet] = {}
    try:
        # One thread, so that `first`, `limit` and sums come out the same on every run.
        with connect() as connection:
            tree = _parse(connection, query, title)
            sheets = _register_files(connection, tree, folder, wanted)
            _confine(connection, _resolve_readers(connection, tree, folder, title))
            sheet = _in_file_order(connection, tree, sheets, folder, title)
            if sheet is None:
                cells, left_out = as_cells(_fetch(connection, tree, title), title, folder.notes)
                sheet = Sheet(title, cells, [], left_out=left_out)
            semicolons = any(each.semicolons for each in sheets.values())
            unseen = {n: why for n, why in _left_out(sheets).items() if fold(n) not in sheet.names}
            return replace(
                sheet, from_query=True, semicolons=semicolons, left_out=unseen | sheet.left_out
            )
    except (duckdb.Error, OSError, RecursionError) as error:
        # DuckDB's last paragraph quotes the rewritten query, which the user never saw.
        reason = " ".join(re.split(r"\n\s*LINE \d+:", str(error))[0].split())[:500]
        if "VARCHAR" in reason:
            reason += " (Cells are text: write, say, amount::double to get a number.)"
        hints = [why for name, why in _left_out(sheets).items() if fold(name) in fold(reason)]
        raise FedGATError(" ".join([f"{title} failed: {reason}", *hints])) from None


def _left_out(sheets: dict[str, Sheet]) -> LeftOut:
    return {name: why for sheet in sheets.values() for name, why in sheet.left_out.items()}


def _parse(connection: duckdb.DuckDBPyConnection, query: str, title: str = "") -> Node:
    [(text,)] = connection.execute("select json_serialize_sql(?)", [query]).fetchall()
    parsed = json.loads(text)
    if parsed.get("error_type") == "parser":
        raise FedGATError(f"{title} is not valid SQL: {parsed['error_message']}")
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise FedGATError(f"{title} must be one SELECT statement.")
    return parsed["statements"][0]["node"]


def _sql(connection: duckdb.DuckDBPyConnection, tree: Node) -> str:
    text = json.dumps({"error": False, "statements": [{"node": tree}]})
    [(query,)] = connection.execute("select json_deserialize_sql(?)", [text]).fetchall()
    return query


def _walk(tree: Any, kind: str | None = None) -> Iterator[Node]:
    """Every node of a kind, or every node."""
    if isinstance(tree, dict):
        if kind in (None, tree.get("type")):
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _walk(child, kind)


def _subqueries(tree: Node) -> dict[str, Node]:
    """The queries that WITH clauses name."""
    return {
        entry["key"].lower(): entry["value"]["query_node"]
        for node in _walk(tree)
        for entry in node.get("cte_map", {}).get("map", [])
    }


def _register_files(
    connection: duckdb.DuckDBPyConnection, tree: Node, folder: SiteFiles, wanted: set[str]
) -> dict[str, Sheet]:
    """Make each file's name a view of its text cells. Left to itself, DuckDB guesses types."""
    wanted = wanted | {fold(node["column_names"][-1]) for node in _walk(tree, "COLUMN_REF")}
    wanted |= {fold(name) for join in _walk(tree, "JOIN") for name in join["using_columns"]}
    named = _subqueries(tree)
    sheets: dict[str, Sheet] = {}
    for table in _walk(tree, "BASE_TABLE"):
        name = ".".join(table["qualified_name"]["path"])  # cases.csv, unquoted, has two parts
        if name.lower() in named:
            continue
        table.update(catalog_name="", schema_name="", table_name=name)
        table["qualified_name"] = {"path": [name]}
        table["alias"] = table["alias"] or PurePosixPath(name).name.split(".")[0]
        if name not in sheets:
            sheets[name] = folder.read(name, wanted)
            connection.register(name, sheets[name].cells)
    return sheets


def _resolve_readers(
    connection: duckdb.DuckDBPyConnection, tree: Node, folder: SiteFiles, title: str
) -> list[str]:
    """Point DuckDB's own file readers at the site's files, and return those files."""
    files = QueryFileSystem()
    connection.register_filesystem(files)
    for table in list(_walk(tree, "TABLE_FUNCTION")):
        function = table["function"]["function_name"].lower()
        arguments = table["function"]["arguments"]
        if function in GENERATORS:
            continue
        if function not in FILE_READERS or not arguments:
            raise FedGATError(
                f"{title} may not call {function}(): a site reads only the CSV and Parquet "
                "files in its own folder. Name a file in quotes, as in from 'transfers.csv'."
            )
        names = [node["literal"].get("text", "") for node in _walk(arguments[0], "VALUE_CONSTANT")]
        if arguments[0]["expression"].get("function_name", "list_value") != "list_value":
            raise FedGATError(f"{title} must give {function}() plain file names in quotes.")
        paths = [path for name in names for path in find_files(folder.path, name)]
        for path in paths:
            folder.load(path)
        listed = ", ".join(sql_text(files.add(path, folder.path)) for path in paths)
        model = _parse(connection, f"from read_csv([{listed}], all_varchar = true)")
        arguments[0], text_cells = model["from_table"]["function"]["arguments"]
        if function in CSV_READERS:
            options = json.dumps(arguments[1:]).lower()
            if not any(f'"{option}"' in options for option in TYPE_OPTIONS):
                arguments.append(text_cells)
            folder.notes.append(
                f"{', '.join(names)}: {function}() reads it, so its lines are not checked."
            )
    return list(files.paths)


def _confine(connection: duckdb.DuckDBPyConnection, allowed: list[str]) -> None:
    connection.execute("set allowed_paths = ?::varchar[]", [allowed]).fetchall()
    connection.execute("set enable_external_access = false").fetchall()
    connection.execute("set lock_configuration = true").fetchall()


def _number_rows(
    connection: duckdb.DuckDBPyConnection, select: Node, named: dict[str, Node]
) -> Node | None:
    """Make a SELECT give its first file's row numbers too, and return that file's node.

    Where rows are merged or stacked, they have no such number, and the result is None.
    """
    if select["type"] != "SELECT_NODE" or select["group_expressions"]:
        return None
    if select["aggregate_handling"] != "STANDARD_HANDLING" or any(
        modifier["type"] == "DISTINCT_MODIFIER" for modifier in select["modifiers"]
    ):
        return None
    first = select["from_table"]
    while first["type"] == "JOIN":
        first = first["left"]
    model = _parse(connection, f"select {ROW} from (select *, row_number() over () {ROW} from t)")
    wrapper = model["from_table"]
    select["select_list"] += model["select_list"]
    if first["type"] == "SUBQUERY":
        return _number_rows(connection, first["subquery"]["node"], named)
    name = first.get("table_name", "").lower()
    if name in named:
        # A copy, since the other uses of a WITH query must not get the extra column.
        wrapper["subquery"]["node"] = inner = copy.deepcopy(named.pop(name))
        wrapper |= {
            "alias": first["alias"] or name,
            "column_name_alias": first["column_name_alias"],
        }
        file = _number_rows(connection, inner, named)
    elif first["type"] in ("BASE_TABLE", "TABLE_FUNCTION"):
        wrapper["subquery"]["node"]["from_table"] = file = dict(first)
        wrapper["alias"] = first["alias"]
    else:
        return None
    first.clear()
    first.update(wrapper)
    return file


def _in_file_order(
    connection: duckdb.DuckDBPyConnection,
    tree: Node,
    sheets: dict[str, Sheet],
    folder: SiteFiles,
    title: str,
) -> Sheet | None:
    """Joins reorder rows, so carry the file's row numbers through them and sort by those."""
    numbered = copy.deepcopy(tree)
    file = _number_rows(connection, numbered, _subqueries(numbered))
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
    source = sheets.get(file.get("table_name", ""))
    if source is not None:
        kept = np.count_nonzero(np.diff(origin, prepend=-1))
        if kept < len(source):
            folder.notes.append(
                f"The query leaves out {len(source) - kept:,} of the {len(source):,} rows "
                f"of {file['table_name']}."
            )
    cells, left_out = as_cells(result, title, folder.notes)
    parts = source.parts if source is not None else []
    return Sheet(title, cells, parts, origin, left_out=left_out)


def _fetch(connection: duckdb.DuckDBPyConnection, tree: Node, title: str) -> pa.Table:
    """A query's result, given up as soon as it passes the limits."""
    result = connection.sql(_sql(connection, tree))
    names, casts = result.columns, ["::varchar" * (str(t) in SPELLED_OUT) for t in result.types]
    if any(casts):
        result = result.project(", ".join(f"#{n}{cast}" for n, cast in enumerate(casts, 1)))
    reader = result.to_arrow_reader(2**17)
    batches, rows, size = [], 0, 0
    for batch in reader:
        batches.append(batch)
        check_shape(rows := rows + batch.num_rows, batch.num_columns, title)
        check_size(size := size + batch.nbytes, f"The result of {title}")
    return pa.Table.from_batches(batches, reader.schema).rename_columns(names)
