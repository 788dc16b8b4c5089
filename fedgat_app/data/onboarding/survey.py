"""What the files in a folder seem to hold, going by their columns' names and values."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fedgat_app.data.read.cells import MISSING, YES_OR_NO
from fedgat_app.data.read.files import matches, natural_order
from fedgat_app.data.read.site_files import SiteFiles
from fedgat_app.data.read.text import all_different, as_text, fold
from fedgat_app.errors import FedGATError

DATA_FILE = re.compile(r"[^.~].*?(\.(?:csv|tsv|txt)(?:\.gz)?|\.parquet)", re.IGNORECASE)
SAMPLE_ROWS = 2_000
NUMBER = re.compile(r"[-+(−]?[$€£]?\s?[\d.,' \xa0]*\d([eE][-+]?\d+)?\s?[$€£]?[-)]?")
DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}\b(?!\.).*|\d{4}-\d\d-\d\dT.*")


def words(name: str) -> set[str]:
    """The words of a name: `nameOrig` and `name_orig` are both name and orig."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


@dataclass
class FileGroup:
    """Files with the same columns, such as monthly exports."""

    pattern: str
    cells: pa.Table
    claimed: set[str] = field(default_factory=set)  # columns that have been given a meaning

    @property
    def free(self) -> list[str]:
        """The columns that have no meaning yet."""
        return [name for name in self.cells.column_names if name not in self.claimed]

    def named(self, hints: str, unless: str = "") -> list[str]:
        """The free columns whose names have a word of `hints` and none of `unless`.

        Both are words with spaces between them. Columns come in the order of `hints`.
        """
        found = [name for hint in hints.split() for name in self.free if hint in words(name)]
        excluded = set(unless.split())
        return [name for name in dict.fromkeys(found) if not words(name) & excluded]

    def claim(self, candidates: Iterable[str]) -> str | None:
        """Take the first candidate out of the free columns and return it; None if there is none."""
        name = next(iter(candidates), None)
        if name:
            self.claimed.add(name)
        return name

    def values(self, name: str) -> pa.Array:
        """A column's distinct values as text, without the blank."""
        return pc.unique(as_text(self.cells[name])).drop_null()

    def sample(self, name: str) -> list[str]:
        """A column's first cells as text, without blank and missing ones."""
        cells = as_text(self.cells[name].drop_null()[:SAMPLE_ROWS]).to_pylist()
        return [cell for cell in cells if cell.lower() not in MISSING]

    def holds(self, name: str, form: re.Pattern[str]) -> bool:
        """Whether a column's sample has cells, and all are of this form."""
        sample = self.sample(name)
        return bool(sample) and all(map(form.fullmatch, sample))

    def yes_or_no_values(self, name: str) -> set[float] | None:
        """Which of 1 and 0 a yes-or-no column holds; None for any other column."""
        written = {cell.lower().removesuffix(".0") for cell in self.values(name)[:20].to_pylist()}
        written -= set(MISSING)
        if not written or not written <= YES_OR_NO.keys():
            return None
        return {YES_OR_NO[word] for word in written}

    def is_unique(self, name: str) -> bool:
        """Whether a column has no blank and no repeat."""
        return all_different(as_text(self.cells[name]))

    def key_into(self, ids: pa.Array) -> str | None:
        """The free column most of whose values are among `ids`, if there is one."""
        shares = {
            name: pc.mean(pc.is_in(self.values(name), ids)).as_py() or 0
            for name in self.free
            if not self.yes_or_no_values(name)
        }
        likely = [name for name, share in shares.items() if share >= 0.5]
        # Small numbers match by chance, so of several columns take the one with most values.
        return max(likely, key=lambda name: shares[name] * len(self.values(name)), default=None)


def survey(folder: Path) -> tuple[list[FileGroup], list[str]]:
    """A folder's tables, largest first, and why any file was left out."""
    names = [path.name for path in folder.iterdir() if path.is_file()]
    alike: dict[frozenset[str], dict[str, pa.Table]] = {}
    problems = []
    for name in sorted(filter(DATA_FILE.fullmatch, names), key=natural_order):
        try:
            cells = SiteFiles(folder).read(name, wanted=set()).cells
        except FedGATError as error:
            problems.append(str(error))
            continue
        alike.setdefault(frozenset(map(fold, cells.column_names)), {})[name] = cells
    groups = []
    for tables in alike.values():  # each is the files that have one set of columns, by name
        pattern = _common_pattern(list(tables), names)
        problems += [
            f"{name} has the columns of {pattern}, but no pattern fits just these files."
            for name in tables
            if not matches(name, pattern)
        ]
        fitting = [cells for name, cells in tables.items() if matches(name, pattern)]
        if len(fitting) == 1:
            cells = fitting[0]
        else:  # several files are read again as one, which checks them against each other
            cells = SiteFiles(folder).read(pattern, wanted=set()).cells
        groups.append(FileGroup(pattern, cells))
    return sorted(groups, key=lambda group: -group.cells.num_rows), problems


def _common_pattern(names: list[str], everything: list[str]) -> str:
    """A pattern that fits these files, and next month's too, but no other of `everything`.

    Where there is none, it is the first file's name.
    """
    start = os.path.commonprefix(names)  # noqa: RUF071 (letters are meant, not folders)
    end = os.path.commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071
    loose = re.split(r"\d", start)[0] + "*" + re.split(r"\d", end)[-1]
    is_series = len(names) > 1 or re.search(r"(19|20)\d\d", start)
    if is_series:
        for pattern in (loose, f"{start}*{end}"):
            if {name for name in everything if matches(name, pattern)} == set(names):
                return pattern
    return names[0]
