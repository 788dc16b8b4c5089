"""Typed columns, from Parquet or a query, read as the same cells in a CSV file would."""

import io
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from test_reader import as_parquet, at, plain, read

from fedgat_app.data.spec import load_spec
from fedgat_app.data.times import format_time
from fedgat_app.datasets.dataset import read_data_set
from fedgat_app.errors import FedGATError

SOURCES = {
    "file": {"file": "t*.parquet"},
    "quoted": {"query": "from 't*.parquet'"},
    "read_parquet": {"query": "from read_parquet('t*.parquet')"},
}
AN_ID = "550e8400-e29b-41d4-a716-446655440000"


@pytest.fixture(params=SOURCES)
def source(request):
    return SOURCES[request.param]


def read_nodes(folder, source, files=None, **keys):
    return read(folder, files or {}, nodes=source | {"label": "fraud"} | keys)


def write_values(folder, *values, name="t.parquet"):
    """A Parquet file whose column `x` holds these SQL values."""
    rows = ", ".join(f"({value}, 1)" for value in values)
    duckdb.connect().sql(f"from (values {rows}) t(x, fraud)").write_parquet(str(folder / name))


def times_of(ledger):
    return ledger.nodes.time[np.argsort(ledger.nodes.row)]


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Paris", "America/New_York"])
@pytest.mark.parametrize("unit", ["int96", "ms", "us"])
def test_far_dates_keep_their_value(tmp_path, source, unit, zone):
    moments = [(9999, 12, 31), (9999, 12, 31, 23, 59, 59), (1, 1, 1), (1900, 1, 1), (2026, 3, 14)]
    kind = pa.timestamp("us" if unit == "int96" else unit, zone)
    column = pa.array([*(datetime(*each, tzinfo=UTC) for each in moments), None], kind)
    table = pa.table({"tags": [{"a": 1, "x": 2}] * 6, "x": column, "fraud": [1] * 6})
    parquet.write_table(
        table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=unit == "int96"
    )
    expected = [*(at(*each) for each in moments), np.nan]
    np.testing.assert_equal(times_of(read_nodes(tmp_path, source, time="x")), expected)


def test_int96_keeps_its_nanoseconds_beside_a_column_of_the_same_name(tmp_path):
    moment, buffer = "2026-03-14 09:30:00.123456789", io.BytesIO()
    columns = [pa.array([0], pa.timestamp("ns")), pa.array([moment]).cast(pa.timestamp("ns")), [1]]
    table = pa.table(columns, ["x", "x", "fraud"])
    parquet.write_table(table, buffer, use_deprecated_int96_timestamps=True)
    ledger = read_nodes(tmp_path, SOURCES["file"], {"t.parquet": buffer.getvalue()}, id="x.1")
    assert ledger.nodes.ids.to_pylist() == [moment]


def test_the_last_moment_of_9999_can_be_shown_and_written(tmp_path):
    last = "9999-12-31 23:59:59.999999"
    write_values(tmp_path, f"timestamp '{last}'", "null")
    time, _ = times_of(read_nodes(tmp_path, SOURCES["file"], time="x"))
    assert format_time(time, "date", 1) == last
    cells = read_data_set(load_spec(tmp_path), tmp_path).cells["nodes"]
    assert cells["x"].to_pylist() == [last, None]


@pytest.mark.parametrize(
    ("kind", "ids"),
    [
        ("uuid", [AN_ID, "41414141-4141-4141-4141-414141414141"]),
        ("uuid", ["00000000-0000-0000-0000-000000000009", "00000000-0000-0000-0000-000000000020"]),
        ("decimal(20, 0)", ["12345678901234567890", "12345678901234567891"]),
        ("decimal(18, 2)", ["9007199254740992", "9007199254740993", "-7"]),
        ("decimal(38, 10)", ["0", "100", "1234567890123456789012345678"]),
        ("ubigint", ["18446744073709551615"]),
    ],
)
def test_typed_ids_are_the_text_of_the_csv(tmp_path, source, kind, ids):
    write_values(tmp_path, *(f"'{each}'::{kind}" for each in ids))
    text = {"t.csv": "x,fraud\n" + "".join(f"{each},1\n" for each in ids)}
    keys = {"id": "x", "categories": ["x"]}
    expected = read_nodes(tmp_path, {"file": "t.csv"}, text, **keys)
    assert plain(read_nodes(tmp_path, source, **keys)) == plain(expected)


def test_arrows_own_uuids_may_be_blank(tmp_path):
    column = pa.array([None, UUID(AN_ID).bytes], pa.binary(16)).cast(pa.uuid())
    files = {"t.parquet": as_parquet({"x": column, "fraud": [1, 0]})}
    found = read_nodes(tmp_path, SOURCES["file"], files, categories=["x"]).nodes.categories["x"]
    assert (found.values, found.codes.tolist()) == ([AN_ID], [-1, 0])


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("hugeint", str(2**127 - 1)),
        ("uhugeint", str(2**128 - 1)),
        ("bignum", str(10**45 + 1)),
        ("decimal(18, 2)", "1234567890123456"),
        ("bit", "0101"),
        ("interval", "3 days"),
        ("timetz", "12:00:01+02"),
        ("variant", "a"),
        ("geometry", "POINT (1 2)"),
    ],
)
def test_a_querys_own_types_are_spelled_out(tmp_path, kind, text):
    query = {"query": f"select 0 as x, '{text}'::{kind} as x, 1 as fraud"}
    assert read_nodes(tmp_path, query, id="x.1").nodes.ids.to_pylist() == [text]


def test_spelling_out_keeps_the_order_of_rows(tmp_path):
    query = "select distinct range::uhugeint as x, 1 as fraud from range(5) order by x desc"
    ledger = read_nodes(tmp_path, {"query": query}, id="x")
    assert ledger.nodes.row.tolist() == [4, 3, 2, 1, 0]


def test_whole_decimals_are_numbers_to_a_query_and_join_exactly(tmp_path):
    write_values(tmp_path, "9007199254740992::decimal(18, 2)", "9007199254740993::decimal(18, 2)")
    query = "select x, c.fraud from 't.parquet' left join 'c.csv' c using (x) where x * 2 > 5"
    cases = {"c.csv": "x,fraud\n9007199254740993,1\n"}
    ledger = read_nodes(tmp_path, {"query": query}, cases, id="x")
    np.testing.assert_equal(ledger.nodes.labels[:, 0], [np.nan, 1])


def test_decimals_may_be_whole_in_one_file_alone(tmp_path, source):
    write_values(tmp_path, "1234::decimal(9, 3)", name="t1.parquet")
    write_values(tmp_path, "1.234::decimal(9, 3)", name="t2.parquet")
    ledger = read(
        tmp_path, {}, 'decimal = ","', nodes=source | {"label": "fraud", "features": ["x"]}
    )
    assert ledger.nodes.numbers["x"].tolist() == [1234, 1.234]
    with pytest.raises(FedGATError, match="floating-point numbers or fractions"):
        read_nodes(tmp_path, source, id="x")


def test_a_column_may_be_text_whole_and_fractional_in_three_files(tmp_path):
    columns = [["007"], pa.array([Decimal("8.00")]), [9.5]]
    files = {f"t{n}.parquet": as_parquet({"x": x, "fraud": [1]}) for n, x in enumerate(columns)}
    ledger = read_nodes(tmp_path, SOURCES["file"], files, id="x")
    assert ledger.nodes.ids.to_pylist() == ["007", "8", "9.5"]


@pytest.mark.parametrize("source", ["file", "quoted"], indirect=True)
@pytest.mark.parametrize(
    "value", ["[1]", "{a: 1}", "map {1: 2}", r"'\xFF'::blob", r"'\x00\x09'::blob", "interval 3 day"]
)
def test_a_column_without_text_is_left_out_aloud(tmp_path, source, value):
    write_values(tmp_path, value)
    ledger = read_nodes(tmp_path, source, categories=["*"])
    assert not ledger.nodes.categories
    assert "t.parquet: column 'x' is left out" in ledger.notes[0]
    with pytest.raises(FedGATError, match="column 'x' is left out"):
        read_nodes(tmp_path, source, categories=["x"])
    with pytest.raises(FedGATError, match="column 'x' is left out"):
        read_nodes(tmp_path, {"query": "select x, fraud from 't.parquet'"})
    converted = {"query": "select x::varchar as x, fraud from read_parquet('t.parquet')"}
    assert len(read_nodes(tmp_path, converted, id="x").nodes) == 1


def test_bytes_that_are_text_in_one_file_alone_do_not_pass_for_blanks(tmp_path):
    write_values(tmp_path, "'Bern'::blob", name="t1.parquet")
    assert read_nodes(tmp_path, SOURCES["file"], id="x").nodes.ids.to_pylist() == ["Bern"]
    write_values(tmp_path, r"'Z\xFCrich'::blob", name="t2.parquet")
    with pytest.raises(FedGATError, match=r"t2\.parquet: column 'x' is left out"):
        read_nodes(tmp_path, SOURCES["file"], categories=["x"])


@pytest.mark.parametrize("value", [pd.Timedelta(seconds=5), pd.Period("2026-03")])
def test_counts_of_a_unit_are_noted(tmp_path, value):
    pd.DataFrame({"x": [value], "fraud": [1]}).to_parquet(tmp_path / "t.parquet")
    [note] = read_nodes(tmp_path, SOURCES["file"], features=["x"]).notes
    assert "read as a count of its unit" in note
