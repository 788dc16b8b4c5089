"""A CSV file as cells of text.

Every line after the header is a row, a blank or an error.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fedgat_app.data.read.csv_layout import MAX_LINE_BYTES, CsvLayout, find_layout
from fedgat_app.data.read.files import check_shape, read_bytes
from fedgat_app.data.read.text import tidy, unique_names
from fedgat_app.data.spec import FileSpec
from fedgat_app.errors import FedGATError

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip (.xlsx), and the older .xls
TOTAL = re.compile(r"(grand |sub-?)?totals?( ?:| \(.*\)| for .*)?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class CsvFile:
    """Enough about a file that has been read to find a row in it again."""

    path: Path
    encoding: str
    layout: CsvLayout

    def line_of(self, row: int) -> int:
        """The line on which a row starts. It reads the file again, so it is for messages."""
        content = _as_utf8(read_bytes(self.path), self.path, self.encoding)
        line, _ = next(islice(self.rows(content), row, None), (0, []))
        return line

    def rows(self, content: bytes | bytearray, strict: bool = False) -> Iterator[tuple[int, list]]:
        """Each row that is not blank, with the line on which it starts."""
        body = io.BytesIO(content[self.layout.bytes_before_rows :])
        text = io.TextIOWrapper(body, "utf-8", newline="")
        reader = csv.reader(text, delimiter=self.layout.delimiter, strict=strict)
        line = self.layout.lines_before_rows + 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = self.layout.lines_before_rows + reader.line_num + 1
        except csv.Error as error:
            raise FedGATError(
                f"{self.path}, line {line}: a quotation mark is not closed where its cell "
                f"ends, or the cell is too long ({error})."
            ) from None


def read_csv(
    content: bytearray, path: Path, file_spec: FileSpec, wanted: set[str], notes: list[str]
) -> tuple[pa.Table, CsvFile]:
    """A file's rows, trimmed, with null for a blank cell. `wanted` are likely column names."""
    text = _as_utf8(content, path, file_spec.encoding)
    layout = find_layout(text, path, has_header=file_spec.header, wanted=wanted)
    file = CsvFile(path, file_spec.encoding, layout)
    lines = text.count(b"\n") or text.count(b"\r")
    check_shape(lines - layout.lines_before_rows, len(layout.header), str(path))
    if layout.title_lines:
        notes.append(f"{path.name}: skipped {layout.title_lines} line(s) above the header.")
    cells = _parse(text, file)
    if b'"' in text:
        _check_quotes(cells, text, file, notes)
        if f'{layout.delimiter} "'.encode() in text:  # Arrow keeps quotes that follow a space
            bare = [pc.replace_substring_regex(each, r'^ +"(.*)" *$', r"\1") for each in cells]
            cells = pa.table(bare, cells.column_names)
    cells = _drop_blank_rows(pa.table([tidy(column) for column in cells], cells.column_names))
    if cells.num_rows:
        _refuse_totals(cells, file)
        _refuse_repeated_header(cells, file)
    return cells, file


def _as_utf8(content: bytearray, path: Path, encoding: str) -> bytes | bytearray:
    """A file's content in UTF-8. What is not text in `encoding` is refused, with its line."""
    if content.startswith(WORKBOOK_SIGNATURES):
        raise FedGATError(f"{path} is a workbook or a zip archive. Save or unpack it as CSV.")
    try:
        already_utf8 = encoding == "utf-8" and _is_utf8(content)
        text = content if already_utf8 else content.decode(encoding).encode()
        fault = text.find(b"\0")
    except UnicodeError as error:
        text, fault = content, getattr(error, "start", 0)
    if fault >= 0:
        line = text.count(b"\n", 0, fault) + 1
        raise FedGATError(
            f"{path}, line {line}: this is not {encoding.upper()} text. Save the file as UTF-8, "
            'or name its encoding at the top of site.toml, as in encoding = "windows-1252" '
            'or encoding = "utf-16".'
        )
    return text


def _is_utf8(content: bytearray) -> bool:
    """Whether the bytes are valid UTF-8.

    They are checked in place: decoding and encoding again would take four times the memory.
    """
    buffers = [None, pa.py_buffer(np.array([0, len(content)], np.int64)), pa.py_buffer(content)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _parse(text: bytes | bytearray, file: CsvFile) -> pa.Table:
    """The rows as Arrow cuts them, all text. A row of the wrong width is refused by its line."""
    names = unique_names(file.layout.header)
    body = pa.py_buffer(text).slice(file.layout.bytes_before_rows)
    if not re.compile(rb"[^\r\n]").search(text, file.layout.bytes_before_rows):
        return pa.schema([(name, pa.string()) for name in names]).empty_table()

    def parse(skip_blank_lines: bool) -> pa.Table:
        def skip_if_blank(row: arrow_csv.InvalidRow) -> str:
            return "error" if re.search(rf'[^\s"{file.layout.delimiter}]', row.text) else "skip"

        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                column_names=names,
                block_size=MAX_LINE_BYTES,
                use_threads=not skip_blank_lines and len(body) > MAX_LINE_BYTES,
            ),
            arrow_csv.ParseOptions(
                delimiter=file.layout.delimiter,
                newlines_in_values=b'"' in text,
                invalid_row_handler=skip_if_blank if skip_blank_lines else None,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    # Arrow's threads must not call back into Python, so blank lines of another width than the
    # header's are dealt with in a second try, on this thread.
    for skip_blank_lines in (False, True):
        try:
            return parse(skip_blank_lines)
        except pa.ArrowInvalid as error:
            failure = str(error)[:200]
    for line, cells in file.rows(text):
        if len(cells) != len(names):
            raise FedGATError(
                f"{file.path}, line {line}: the row has {len(cells)} cell(s) where the table has "
                f"{len(names)} columns: {file.layout.delimiter.join(cells)[:80]!r}. "
                "Mend the row, or delete it if it is a footer."
            )
    raise FedGATError(f"{file.path} cannot be read as CSV: {failure}")


def _check_quotes(
    cells: pa.Table, text: bytes | bytearray, file: CsvFile, notes: list[str]
) -> None:
    """Refuse a quotation mark that is not closed, and note cells that span lines.

    Arrow lets a stray mark swallow the lines after it, so look where it might have.
    """
    for name, column in zip(cells.column_names, cells, strict=True):
        broken = pc.or_(pc.match_substring(column, "\n"), pc.match_substring(column, "\r"))
        if count := pc.sum(broken).as_py():
            for _ in file.rows(text, strict=True):  # raises at a stray mark
                pass
            notes.append(f"{file.path.name}: {count:,} cell(s) of {name!r} span several lines.")


def _drop_blank_rows(cells: pa.Table) -> pa.Table:
    if any(column.null_count == 0 for column in cells):
        return cells
    filled = pc.is_valid(cells[0])
    for column in cells.columns[1:]:
        filled = pc.or_(filled, pc.is_valid(column))
    return cells.filter(filled)


def _refuse_totals(cells: pa.Table, file: CsvFile) -> None:
    """Refuse a last line of totals, which has the width of a row and would pass for one."""
    last = [column[-1].as_py() for column in cells]
    first_filled = next(cell for cell in last if cell)
    if None in last and TOTAL.fullmatch(first_filled):
        line = file.line_of(cells.num_rows - 1)
        raise FedGATError(f"{file.path}, line {line}: this is a line of totals. Delete it.")


def _refuse_repeated_header(cells: pa.Table, file: CsvFile) -> None:
    """Refuse a second header among the rows, which would pass for one too."""
    repeats = None
    for name, column in zip(file.layout.header, cells, strict=True):
        if name.strip():
            same = pc.equal(column, name.strip())
            repeats = same if repeats is None else pc.and_(repeats, same)
            if not pc.any(repeats).as_py():
                return
    if repeats is None:  # the file has no header
        return
    line = file.line_of(pc.index(repeats, True).as_py())
    raise FedGATError(f"{file.path}, line {line}: the header is repeated here. Delete the line.")
