"""A Parquet file as a table of typed columns."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from fedgat_app.data.read.arrow_cells import timestamp_text, uuid_text
from fedgat_app.data.read.files import check_shape, check_size
from fedgat_app.errors import FedGATError

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnSchema, ParquetSchema

BYTES_PER_CELL = 4  # to refuse a file that is small only while it is packed
MAX_MICROS_AS_NANOS = 2**63 // 1000  # from 1970, either way: the years 1677 to 2262


def read_parquet(content: bytearray, path: Path) -> pa.Table:
    """A file's columns, with text for those that Arrow's own types would get wrong."""
    from pyarrow.parquet import ParquetFile  # sites with only CSV files never load it

    try:
        # Arrow's default unit for INT96 is the nanosecond, which ends in the year 2262.
        file = ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit="us")
        rows, columns = file.metadata.num_rows, file.metadata.num_columns
        check_shape(rows, columns, str(path))
        check_size(BYTES_PER_CELL * rows * columns, f"{path}, unpacked,")
        table = file.read()
        for position, stored in _flat_columns(file.schema, table.schema):
            column = table.column(position)
            if stored.physical_type == "INT96":
                nanos = ParquetFile(pa.BufferReader(content)).reader.read_column(position)
                column = _int96_text(column, nanos)
            elif stored.logical_type.type == "UUID":
                column = uuid_text(column)
            elif stored.logical_type.type == "INTERVAL":
                # Its twelve bytes could pass for text. As a struct, it is left out.
                column = pa.table({"interval": column}).to_struct_array()
            else:
                continue
            table = table.set_column(position, stored.name, column)
        return table
    except (OSError, pa.ArrowException) as error:
        raise FedGATError(f"{path} cannot be read as Parquet: {error}") from None


def _flat_columns(
    in_file: "ParquetSchema", in_table: pa.Schema
) -> Iterator[tuple[int, "ColumnSchema"]]:
    """Each column that is not in a struct or list: its place in the table, and how it is stored."""
    seen = Counter[str]()  # several columns may have one name
    for stored in in_file:
        is_nested = stored.path != stored.name or stored.max_repetition_level > 0
        if not is_nested:
            yield in_table.get_all_field_indices(stored.name)[seen[stored.name]], stored
            seen[stored.name] += 1


def _int96_text(micros: pa.ChunkedArray, nanos: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column that was read in both units as text: from `nanos`, unless those overflowed."""
    in_range = pc.less(pc.abs(micros.cast(pa.int64())), MAX_MICROS_AS_NANOS)
    return pc.if_else(in_range, timestamp_text(nanos), timestamp_text(micros))
