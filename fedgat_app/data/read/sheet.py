"""A table of cells that remembers which file and line each row came from."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedgat_app.arrays import Index
from fedgat_app.data.read.arrow_cells import LeftOut
from fedgat_app.data.read.csvfile import CsvFile
from fedgat_app.data.read.text import fold
from fedgat_app.data.toml_section import suggestion
from fedgat_app.errors import FedGATError


@dataclass(frozen=True)
class SourceFile:
    """One file's share of a table."""

    path: Path
    rows: int
    columns: list[str]
    csv: CsvFile | None  # None for Parquet


@dataclass(frozen=True)
class Sheet:
    """The rows of one or more files, or of a query, before any column has a meaning.

    Cells are trimmed text or null, except that columns typed for fractions stay numbers.
    """

    title: str  # for messages
    cells: pa.Table
    sources: list[SourceFile]  # that the rows come from, in order; none if that is unknown
    # For a query's result: each row's position among the rows of `sources`, in rising order.
    origin: Index | None = None
    from_query: bool = False
    semicolons: bool = False  # whether they are the delimiter of any file behind it
    left_out: LeftOut = field(default_factory=dict)

    def __len__(self) -> int:
        return self.cells.num_rows

    @cached_property
    def names(self) -> dict[str, str]:
        """Each column's name, by its folded name."""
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

    def rows_by_file(self) -> list[slice]:
        """The rows of each file, or all rows as one slice if the files are unknown."""
        if not self.sources:
            return [slice(0, len(self))]
        bounds = np.cumsum([0] + [source.rows for source in self.sources])
        if self.origin is not None:
            bounds = np.searchsorted(self.origin, bounds)
        return [slice(start, stop) for start, stop in pairwise(bounds.tolist())]

    def place(self, row: int) -> str:
        """Where the user finds a row, as in "transfers.csv, line 12"."""
        position = int(row if self.origin is None else self.origin[row])
        for source in self.sources:
            if position < source.rows:
                if source.csv:
                    return f"{source.path}, line {source.csv.line_of(position)}"
                return f"{source.path}, row {position + 1}"
            position -= source.rows
        return f"{self.title}, row {position + 1}"

    def error(self, row: int, column: str, problem: str) -> FedGATError:
        """An error that names a cell's place and value. `problem` continues the sentence."""
        value = self.cells[column][int(row)].as_py()
        shown = "a blank" if value is None else repr(str(value)[:60])
        return FedGATError(f"{self.place(row)}, column {column!r}: {shown} {problem}")
