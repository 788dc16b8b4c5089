"""Typed columns, from Parquet or a query, as the cells that a CSV file would give."""

from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fedgat_app.data.read.files import check_shape, check_size
from fedgat_app.data.read.text import as_float, as_text, tidy, unique_names
from fedgat_app.errors import FedGATError

# For fixed-point columns without fractions: a number to a query, and exact as an id.
WHOLE = pa.decimal128(38, 0)
# Control characters, other than padding at the end, show that bytes are not text.
NOT_TEXT = r"[\x01-\x08]|\x00[^\x00]"
LeftOut = dict[str, str]  # the name of a column that has no cells -> why, for the user


def as_cells(table: pa.Table, title: str, notes: list[str]) -> tuple[pa.Table, LeftOut]:
    """A table's cells, and the columns that have none, such as lists."""
    columns, left_out = {}, {}
    for name, field, column in zip(
        unique_names(table.column_names), table.schema, table, strict=True
    ):
        try:
            columns[name] = _cells(column)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            left_out[name] = (
                f"{title}: column {name!r} is left out, since its values ({str(field.type)[:60]}) "
                "are neither text, numbers nor dates. A `query` can convert them: use "
                "read_parquet for a file, and ::varchar or hex()."
            )
        if pa.types.is_duration(field.type) or _is_period(field):
            notes.append(f"{title}: column {name!r} ({field.type}) is read as a count of its unit.")
    notes += left_out.values()
    return pa.table(columns), left_out


def read_parquet(content: bytearray, path: Path) -> pa.Table:
    """A file's columns, with text for those that Arrow's own types would get wrong."""
    from pyarrow import parquet

    try:
        # Arrow's default unit for INT96 is the nanosecond, which ends in the year 2262.
        file = parquet.ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit="us")
        about = file.metadata
        check_shape(about.num_rows, about.num_columns, str(path))
        check_size(4 * about.num_rows * about.num_columns, f"{path}, unpacked,")
        table = file.read()
        turns = Counter[str]()
        for leaf in file.schema:
            if leaf.path != leaf.name or leaf.max_repetition_level:  # part of a struct or list
                continue
            # Of several columns with one name, this is the first that has not had its turn.
            number = table.schema.get_all_field_indices(leaf.name)[turns[leaf.name]]
            turns[leaf.name] += 1
            column = table.column(number)
            if leaf.physical_type == "INT96":
                nanos = parquet.ParquetFile(pa.BufferReader(content)).reader.read_column(number)
                column = _int96_text(column, nanos)
            elif leaf.logical_type.type == "UUID":
                column = _uuid_text(column)
            elif leaf.logical_type.type == "INTERVAL":  # twelve bytes that could pass for text
                column = pa.table({"interval": column}).to_struct_array()
            else:
                continue
            table = table.set_column(number, leaf.name, column)
        return table
    except (OSError, pa.ArrowException) as error:
        raise FedGATError(f"{path} cannot be read as Parquet: {error}") from None


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    # Fractions stay numbers: text would hide an id's lost digits and make 1.234 ambiguous.
    if kind in (pa.float16(), pa.float64()):
        return column.cast(pa.float64())
    if kind == pa.float32():
        return as_float(column)
    if pa.types.is_decimal(kind) and kind.scale > 0:
        try:
            return column.cast(WHOLE)
        except pa.ArrowInvalid:  # it has fractions
            return as_float(column)
    if kind == pa.uuid():
        return _uuid_text(column)
    if pa.types.is_timestamp(kind):
        return _timestamp_text(column)
    text = as_text(column)
    text.validate(full=True)
    if "binary" in str(kind) and pc.any(pc.match_substring_regex(text, NOT_TEXT)).as_py():
        raise pa.ArrowInvalid("not text")
    return tidy(text)


def _is_period(field: pa.Field) -> bool:
    """Arrow names pandas' periods in the type once pandas has used one, and else in metadata."""
    return "pandas.period" in f"{field.type} {field.metadata}"


def _uuid_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    chunks = [
        pa.array([each and each.hex() for each in batch[0].to_pylist()], pa.string())
        for batch in pa.table({"uuid": column.cast(pa.binary(16))}).to_batches(2**16)
    ]
    text = pa.chunked_array(chunks, pa.string())
    for place in (8, 13, 18, 23):
        text = pc.binary_replace_slice(text, place, place, "-")
    return text


def _timestamp_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In the column's own zone, or in UTC where that zone's text would not read back."""
    if column.type.tz in (None, "UTC"):
        return as_text(column)
    utc, local = column.cast(pa.timestamp(column.type.unit, "UTC")), pc.local_timestamp(column)
    # Old offsets have seconds, which the text drops, and an offset can lead to the year 10000.
    fits = pc.and_(
        pc.equal(pc.second(local), pc.second(utc)),
        pc.is_in(pc.year(local), pa.array(range(1, 10_000))),
    )
    return pc.if_else(fits, as_text(column), as_text(utc))


def _int96_text(micros: pa.ChunkedArray, nanos: pa.ChunkedArray) -> pa.ChunkedArray:
    """With nanoseconds, in the years where they have not overflowed."""
    whole = pc.less(pc.abs(micros.cast(pa.int64())), 2**63 // 1000)
    return pc.if_else(whole, _timestamp_text(nanos), _timestamp_text(micros))
