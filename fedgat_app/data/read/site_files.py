"""Reading a site's CSV and Parquet files as sheets, with a record of what was read."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from fedgat_app.data.read.arrow_cells import LeftOut, as_cells
from fedgat_app.data.read.csvfile import read_csv
from fedgat_app.data.read.files import check_shape, check_size, find_files, matches, read_bytes
from fedgat_app.data.read.parquet_file import read_parquet
from fedgat_app.data.read.sheet import Sheet, SourceFile
from fedgat_app.data.read.text import as_float, as_text, fold
from fedgat_app.data.spec import FileSpec, SiteSpec
from fedgat_app.errors import FedGATError


@dataclass
class SiteFiles:
    """A site's folder, with a record of what has been read from it."""

    path: Path
    spec: SiteSpec | None = None
    notes: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)  # SHA-256 by relative path

    def read(self, pattern: str, wanted: set[str]) -> Sheet:
        """The rows of the files that match, with their columns lined up by name.

        `wanted` are the folded names, or wildcards, of the columns that will be asked for.
        """
        title = str(self.path / pattern)
        tables: list[pa.Table] = []
        sources: list[SourceFile] = []
        size = 0
        spelling: dict[str, str] = {}  # a column's folded name -> as the first file writes it
        first_with_digest: dict[str, Path] = {}
        left_out: LeftOut = {}
        for path in find_files(self.path, pattern):
            content, digest = self.load(path)
            size += len(content)
            check_size(size, title)
            if content.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
                cells, unread = as_cells(read_parquet(content, path), path.name, self.notes)
                left_out |= unread
                csv = None
            else:
                cells, csv = read_csv(content, path, self._file_spec(path), wanted, self.notes)
            if cells.num_rows:
                original = first_with_digest.setdefault(digest, path)
                if original != path:
                    raise FedGATError(f"{path} is a copy of {original.name}. Move one away.")
            names = [spelling.setdefault(fold(name), name) for name in cells.column_names]
            tables.append(cells.rename_columns(names))
            sources.append(SourceFile(path, cells.num_rows, names, csv))
            check_shape(sum(source.rows for source in sources), len(spelling), title)
        self._note_lacking_columns(sources, spelling, wanted)
        if len(sources) == 1:
            title = str(sources[0].path)
        semicolons = any(source.csv and source.csv.layout.delimiter == ";" for source in sources)
        return Sheet(title, _stack(tables), sources, semicolons=semicolons, left_out=left_out)

    def load(self, path: Path) -> tuple[bytearray, str]:
        """A file's content and its digest, which goes on record."""
        content = read_bytes(path)
        digest = hashlib.sha256(content).hexdigest()
        self.digests[path.relative_to(self.path).as_posix()] = digest
        return content, digest

    def _note_lacking_columns(
        self, sources: list[SourceFile], spelling: dict[str, str], wanted: set[str]
    ) -> None:
        """Note each file that lacks a wanted column which another file has."""
        for source in sources:
            lacking = [
                name
                for folded, name in spelling.items()
                if name not in source.columns and any(matches(folded, each) for each in wanted)
            ]
            if lacking:
                self.notes.append(f"{source.path.name} lacks {', '.join(lacking)}: blank there.")

    def _file_spec(self, path: Path) -> FileSpec:
        """The first entry of `[files]` that fits the path, or else the site's default."""
        if self.spec is None:
            return FileSpec()
        name = path.relative_to(self.path).as_posix()
        for pattern, file_spec in self.spec.files.items():
            if matches(name, pattern):
                return file_spec
        return FileSpec(encoding=self.spec.encoding)


def _stack(tables: list[pa.Table]) -> pa.Table:
    """One table from several. Where a column's types differ, text wins, and then fractions."""
    if len({table.schema for table in tables}) > 1:
        for kind, convert in ((pa.string(), as_text), (pa.float64(), as_float)):
            names = {each.name for table in tables for each in table.schema if each.type == kind}
            tables = [_convert_columns(table, names, convert) for table in tables]
    return pa.concat_tables(tables, promote_options="permissive")


def _convert_columns(
    table: pa.Table, names: set[str], convert: Callable[[pa.ChunkedArray], pa.ChunkedArray]
) -> pa.Table:
    columns = {}
    for name in table.column_names:
        columns[name] = convert(table[name]) if name in names else table[name]
    return pa.table(columns)
