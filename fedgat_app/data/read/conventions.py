"""Choosing a column's decimal mark or date order, without guessing at 1,234 or 03/04/2026.

A column is read, file by file, under each convention that it could follow. If only one fits all
its cells, that is the reading. If several fit and disagree, the table's other cells may show
which convention its author uses; failing that, the user is asked to name it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgat_app.data.read.sheet import Sheet

Doubles = NDArray[np.float64]
# A column under each convention: NaN where a cell is blank, MISFIT where it does not fit.
Readings = dict[str, Doubles]
MISFIT = np.inf


@dataclass(frozen=True)
class CellParser:
    """What differs between reading numbers and reading dates."""

    key: str  # of site.toml, which names the convention
    readings: Callable[[pa.ChunkedArray], Readings]
    problem: str  # what to say of a cell that fits no convention


@dataclass(frozen=True)
class _Ambiguity:
    """One file's share of a column, which several conventions fit with different values."""

    column: str
    rows: slice
    example_row: int  # the first on which they differ
    fitting: Readings


def parse_columns(sheet: Sheet, columns: list[str], parser: CellParser) -> dict[str, Doubles]:
    """These columns' values, by name. A cell that fits no convention, or several, is refused."""

    def author_of(column: str) -> str:
        # A query's columns may come from files with different authors.
        return column if sheet.from_query else ""

    results = {column: np.empty(len(sheet)) for column in columns}
    proven: dict[str, set[str]] = {}  # by author: conventions that were the only one to fit
    ambiguities = []
    for column, result in results.items():
        for rows in sheet.rows_by_file():
            readings = parser.readings(sheet.cells[column][rows])
            fitting = {name: each for name, each in readings.items() if not np.isinf(each).any()}
            if not fitting:
                row, problem = _first_misfit(readings, parser)
                raise sheet.error(rows.start + row, column, problem)
            first, *others = fitting.values()
            result[rows] = first
            differs = [np.nan_to_num(first) != np.nan_to_num(other) for other in others]
            if np.any(differs):
                row = rows.start + int(np.argmax(np.any(differs, axis=0)))
                ambiguities.append(_Ambiguity(column, rows, row, fitting))
            elif len(fitting) == 1 and len(readings) > 1:
                proven.setdefault(author_of(column), set()).update(fitting)
    for each in ambiguities:
        evidence = proven.get(author_of(each.column), set())
        if len(evidence) != 1 or not evidence <= each.fitting.keys():
            choices = " or ".join(f'{parser.key} = "{name}"' for name in each.fitting)
            problem = f"can be read in more than one way. Put {choices} at the top of site.toml."
            raise sheet.error(each.example_row, each.column, problem)
        [convention] = evidence
        results[each.column][each.rows] = each.fitting[convention]
    return results


def _first_misfit(readings: Readings, parser: CellParser) -> tuple[int, str]:
    """The row to name when no convention fits a whole column, and what to say of it."""
    misfits = np.isinf(list(readings.values()))  # [conventions, rows]
    fits_none = misfits.all(axis=0)
    if fits_none.any():
        return int(fits_none.argmax()), parser.problem
    usual = int(misfits.sum(axis=1).argmin())
    problem = (
        f'does not fit {parser.key} = "{list(readings)[usual]}", which the rest of the column '
        "follows. Write them all in one way."
    )
    return int(misfits[usual].argmax()), problem
