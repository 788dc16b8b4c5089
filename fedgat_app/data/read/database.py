"""A DuckDB connection that can reach nothing but the files that it is given."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
from fsspec import AbstractFileSystem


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
        """Let DuckDB open a file under `folder`, and return its address."""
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


def confine(connection: duckdb.DuckDBPyConnection, allowed: list[str]) -> None:
    """Shut the connection off from all but these paths, for good."""
    connection.execute("set allowed_paths = ?::varchar[]", [allowed]).fetchall()
    connection.execute("set enable_external_access = false").fetchall()
    connection.execute("set lock_configuration = true").fetchall()
