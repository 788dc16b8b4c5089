"""A table of cells that remembers which file and line each row came from."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgat_app.data.read.csvfile import CsvFile, read_csv
from fedgat_app.data.read.files import check_shape, check_size, find_files, matches, read_bytes
from fedgat_app.data.read.text import as_float, as_text, fold
from fedgat_app.data.spec import FileSpec, SiteSpec
from fedgat_app.data.toml_section import suggestion
from fedgat_app.data.typed import LeftOut, as_cells, read_parquet
from fedgat_app.errors import FedGATError


@dataclass(frozen=True)
class Part:
    """One file's share of a table."""

    path: Path
    rows: int
    columns: list[str]
    csv: CsvFile | None  # None for Parquet


@dataclass(frozen=True)
class Sheet:
    """Cells are trimmed text or null, except that columns typed for fractions stay numbers."""

    title: str  # for messages
    cells: pa.Table
    parts: list[Part]  # the files that the rows come from, in order; none if that is unknown
    # For a query's result: each row's position among the rows of `parts`, in rising order.
    origin: NDArray[np.int64] | None = None
    from_query: bool = False
    semicolons: bool = False  # whether they part the cells of any file behind it
    left_out: LeftOut = field(default_factory=dict)

    def __len__(self) -> int:
        return self.cells.num_rows

    @cached_property
    def names(self) -> dict[str, str]:
        return {fold(name): name for name in self.cells.column_names}

    def find(self, name: str, key: str) -> str:
        """The table's own spelling of the column that `key` in site.toml names."""
        for column, reason in self.left_out.items():
            if fold(column) == fold(name):
                raise FedGATError(f"`{key}` in site.toml names {name!r}. {reason}")
        if fold(name) not in self.names:
            raise FedGATError(
                f"{self.title} has no column {name!r}, which `{key}` names in site.toml. "
                + suggestion(name, self.names.values())
            )
        return self.names[fold(name)]

    def spans(self) -> list[slice]:
        """The rows of each file."""
        bounds = np.cumsum([0] + [part.rows for part in self.parts])
        if self.origin is not None:
            bounds = np.searchsorted(self.origin, bounds)
        return [slice(*pair) for pair in pairwise(bounds.tolist())] or [slice(0, len(self))]

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        position = int(row if self.origin is None else self.origin[row])
        for part in self.parts:
            if position < part.rows:
                if part.csv:
                    return f"{part.path}, line {part.csv.line_of(position)}"
                return f"{part.path}, row {position + 1}"
            position -= part.rows
        return f"{self.title}, row {position + 1}"

    def error(self, row: int, column: str, problem: str) -> FedGATError:
        """An error that names a cell's place and value. `problem` continues the sentence."""
        value = self.cells[column][int(row)].as_py()
        shown = "a blank" if value is None else repr(str(value)[:60])
        return FedGATError(f"{self.place(row)}, column {column!r}: {shown} {problem}")


@dataclass
class SiteFiles:
    """A site's folder, with a record of what has been read from it."""

    path: Path
    spec: SiteSpec | None = None
    notes: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)  # SHA-256 by relative path

    def read(self, pattern: str, wanted: set[str]) -> Sheet:
        """The rows of the files that match, with their columns lined up by name."""
        title = str(self.path / pattern)
        tables, parts, size = [], [], 0
        spelling: dict[str, str] = {}
        first_with: dict[str, Path] = {}
        left_out: LeftOut = {}
        for path in find_files(self.path, pattern):
            content, digest = self.load(path)
            check_size(size := size + len(content), title)
            if content.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
                cells, unread = as_cells(read_parquet(content, path), path.name, self.notes)
                left_out, file = left_out | unread, None
            else:
                cells, file = read_csv(content, path, self._form(path), wanted, self.notes)
            if cells.num_rows and first_with.setdefault(digest, path) != path:
                raise FedGATError(f"{path} is a copy of {first_with[digest].name}. Move one away.")
            names = [spelling.setdefault(fold(name), name) for name in cells.column_names]
            tables.append(cells.rename_columns(names))
            parts.append(Part(path, cells.num_rows, names, file))
            check_shape(sum(part.rows for part in parts), len(spelling), title)
        for part in parts:
            lacking = [
                name
                for folded, name in spelling.items()
                if name not in part.columns and any(matches(folded, each) for each in wanted)
            ]
            if lacking:
                self.notes.append(f"{part.path.name} lacks {', '.join(lacking)}: blank there.")
        semicolons = any(part.csv and part.csv.layout.delimiter == ";" for part in parts)
        title = str(parts[0].path) if len(parts) == 1 else title
        return Sheet(title, _stack(tables), parts, semicolons=semicolons, left_out=left_out)

    def load(self, path: Path) -> tuple[bytearray, str]:
        """A file's content and its digest, which goes on record."""
        content = read_bytes(path)
        digest = hashlib.sha256(content).hexdigest()
        self.digests[path.relative_to(self.path).as_posix()] = digest
        return content, digest

    def _form(self, path: Path) -> FileSpec:
        if self.spec is None:
            return FileSpec()
        name = path.relative_to(self.path).as_posix()
        forms = (form for pattern, form in self.spec.files.items() if matches(name, pattern))
        return next(forms, FileSpec(self.spec.encoding))


def _stack(tables: list[pa.Table]) -> pa.Table:
    """One table from several. Where a column's types differ, text wins, and then fractions."""
    if len({table.schema for table in tables}) > 1:
        for kind, convert in ((pa.string(), as_text), (pa.float64(), as_float)):
            names = {f.name for table in tables for f in table.schema if f.type == kind}
            tables = [
                pa.table(
                    {n: convert(table[n]) if n in names else table[n] for n in table.column_names}
                )
                for table in tables
            ]
    return pa.concat_tables(tables, promote_options="permissive")
