"""A SELECT as DuckDB's syntax tree: parsing, searching, and carrying row numbers through it."""

import copy
import json
from collections.abc import Iterator
from typing import Any

import duckdb

from fedgat_app.errors import FedGATError

ROW = "__row__"  # carries a file's row number through the query

Node = dict[str, Any]  # of DuckDB's syntax tree, as `json_serialize_sql` gives it


def parse_select(connection: duckdb.DuckDBPyConnection, query: str, title: str = "") -> Node:
    """The tree of a query that is one SELECT. Any other is refused under `title`."""
    [(text,)] = connection.execute("select json_serialize_sql(?)", [query]).fetchall()
    parsed = json.loads(text)
    if parsed.get("error_type") == "parser":
        raise FedGATError(f"{title} is not valid SQL: {parsed['error_message']}")
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise FedGATError(f"{title} must be one SELECT statement.")
    return parsed["statements"][0]["node"]


def to_sql(connection: duckdb.DuckDBPyConnection, tree: Node) -> str:
    text = json.dumps({"error": False, "statements": [{"node": tree}]})
    [(query,)] = connection.execute("select json_deserialize_sql(?)", [text]).fetchall()
    return query


def walk(tree: Any, kind: str | None = None) -> Iterator[Node]:
    """Every node of a kind, or every node."""
    if isinstance(tree, dict):
        if kind in (None, tree.get("type")):
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from walk(child, kind)


def named_queries(tree: Node) -> dict[str, Node]:
    """The queries that WITH clauses name, by their names in lower case."""
    return {
        entry["key"].lower(): entry["value"]["query_node"]
        for node in walk(tree)
        for entry in node.get("cte_map", {}).get("map", [])
    }


def number_rows(
    connection: duckdb.DuckDBPyConnection, select: Node, named: dict[str, Node]
) -> Node | None:
    """Make a SELECT give its first file's row numbers too, and return that file's node.

    Where rows are merged or stacked, they have no such number, and the result is None.
    """
    if _merges_rows(select):
        return None
    first = select["from_table"]
    while first["type"] == "JOIN":
        first = first["left"]
    template = parse_select(
        connection, f"select {ROW} from (select *, row_number() over () {ROW} from t)"
    )
    wrapper = template["from_table"]
    select["select_list"] += template["select_list"]
    if first["type"] == "SUBQUERY":
        return number_rows(connection, first["subquery"]["node"], named)
    name = first.get("table_name", "").lower()
    if name in named:
        # A copy, since the other uses of a WITH query must not get the extra column.
        inner = copy.deepcopy(named.pop(name))
        wrapper["subquery"]["node"] = inner
        wrapper |= {
            "alias": first["alias"] or name,
            "column_name_alias": first["column_name_alias"],
        }
        file = number_rows(connection, inner, named)
    elif first["type"] in ("BASE_TABLE", "TABLE_FUNCTION"):
        file = dict(first)
        wrapper["subquery"]["node"]["from_table"] = file
        wrapper["alias"] = first["alias"]
    else:
        return None
    first.clear()
    first.update(wrapper)
    return file


def _merges_rows(select: Node) -> bool:
    """Whether a query is a UNION or the like, or has GROUP BY or DISTINCT."""
    if select["type"] != "SELECT_NODE":
        return True
    if select["group_expressions"] or select["aggregate_handling"] != "STANDARD_HANDLING":
        return True
    return any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in select["modifiers"])
