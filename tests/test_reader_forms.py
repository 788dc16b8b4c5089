"""Files as people save them give the clean file's ledger, or a message that names the cause."""

import csv
import gzip
import io
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_reader import EDGES, TRANSFERS, as_parquet, at, plain, read, read_transfers

from fedgat_app.data.read import files
from fedgat_app.data.times import format_time, parse_time
from fedgat_app.errors import FedGATError

HEADER, *ROWS = TRANSFERS.splitlines()
KEYS = {"id": "ref", "categories": ["channel"]}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def column_of(folder, name, cells, top="", delimiter=","):
    """Read these cells as the time or the amount, and return them in the file's order."""
    text = io.StringIO()
    rows = [["a", "b", "1", cell] for cell in cells]
    csv.writer(text, delimiter=delimiter).writerows([["payer", "payee", "fraud", "x"], *rows])
    ledger = read_transfers(
        folder, text.getvalue(), top, **{"time": None, "amount": None, name: "x"}
    )
    values = ledger.amount if name == "amount" else ledger.edges.time
    return values[np.argsort(ledger.edges.row)]


SAME = {
    "bom": "\ufeff" + TRANSFERS,
    "crlf": TRANSFERS.replace("\n", "\r\n"),
    "cr": TRANSFERS.replace("\n", "\r"),
    "mixed line ends": TRANSFERS.replace("\n", "\r\n", 2).rstrip(),
    "tabs": TRANSFERS.replace(",", "\t"),
    "decimal commas": TRANSFERS.replace(",", ";")
    .replace("1250.5", "1.250,5")
    .replace("0.25", "0,25"),
    "title": "Transfers,,,,,,\nAmount,in euros\n\n" + TRANSFERS,
    "excel's sep line": "sep=,\n" + TRANSFERS,
    "empty rows": TRANSFERS.replace("\n", "\n\n,,,,,,\n , \n"),
    "spaces": TRANSFERS.replace(",", " ,\u00a0"),
    "quotes after spaces": TRANSFERS.replace(",007", ', "007"'),
    "case": TRANSFERS.replace(HEADER, HEADER.upper()).replace("wire", "WIRE", 1),
    "trailing delimiter": TRANSFERS.replace("\n", ",\n"),
    "label words": TRANSFERS.replace("wire,1", "wire,True").replace("cash,0", "cash,n"),
    "label floats": TRANSFERS.replace("wire,1", "wire,1.0").replace("cash,0", "cash,0.0"),
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_give_the_same_ledger(tmp_path, form):
    clean = plain(read_transfers(tmp_path, **KEYS))
    assert plain(read_transfers(tmp_path, SAME[form], **KEYS)) == clean


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    content = TRANSFERS.replace("cash", "café").encode(encoding)
    with pytest.raises(FedGATError, match=r"transfers\.csv, line \d.*encoding = "):
        read_transfers(tmp_path, content)
    ledger = read_transfers(tmp_path, content, f'encoding = "{encoding}"', **KEYS)
    assert ledger.edges.categories["channel"].values == ["café", "wire"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("t4,7,8,2026-01-01,1,wire,0,extra", "line 7: the row has 8 cell"),
        ("3 rows exported", "line 7: the row has 1 cell"),
        ("Total,,,,1270.75,,", "line 7: this is a line of totals"),
        (HEADER, "line 7: the header is repeated"),
        ('t4,7,8,2026-01-01,1,wire,"0\nt5,7,8,2026-01-01,1,wire,0', "line 7: a quotation mark"),
        ("t2,7,8,2026-01-01,1,wire,0", "line 7, column 'ref': 't2' is already the id of .*line 4"),
        (",7,8,2026-01-01,1,wire,0", "line 7, column 'ref': a blank"),
        ("t4,7,8,2026-01-01,1,wire,maybe", "line 7, column 'fraud': 'maybe' is not a label"),
        ("t4,7,8,2026-01-01,1,wire,2", "line 7, column 'fraud': '2' is not a label"),
        ("t4,7,8,2026-01-01,inf,wire,0", "line 7, column 'amount': 'inf' is not a finite"),
        ("t4,7,8,2026-01-01,1e999,wire,0", "line 7, column 'amount': '1e999' is not a finite"),
        ("t4,7,8,2026-01-01,1$2,wire,0", "line 7, column 'amount': '1.2' is not a finite"),
        ('t4,7,8,2026-01-01,"1,5",wire,0', "line 7, column 'amount': '1,5' does not fit"),
        ("t4,7,8,2026-02-30,1,wire,0", "line 7, column 'booked': '2026-02-30' is not a date"),
        ("t4,7,8,2026-02-03 10:00 EST,1,wire,0", "line 7, column 'booked'"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(FedGATError, match=rf"transfers\.csv, {message}"):
        read_transfers(tmp_path, f"Title\n{TRANSFERS}\n{line}\n", **KEYS)


def test_a_company_called_total_is_an_ordinary_row(tmp_path):
    text = "payer,payee,booked,amount,fraud\nTotal Gas,,1,5,\n"
    assert read_transfers(tmp_path, text).nodes.ids.to_pylist() == ["Total Gas"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.50", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,50", "1.234", "1 234,5"], [1234.5, 1234, 1234.5]),
        (["$1,234.50", "-$5", "(12.5)", "7.5-", "−2 €"], [1234.5, -5, -12.5, -7.5, -2]),
        (["1'234.5", "1e3", "n/a", ""], [1234.5, 1000, np.nan, np.nan]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["T", "false", ""], [1, 0, np.nan]),
    ],
)
def test_numbers(tmp_path, cells, values):
    np.testing.assert_equal(column_of(tmp_path, "amount", cells), values)


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ","), ("1.234", ";")])
def test_an_ambiguous_number_needs_its_key(tmp_path, cell, delimiter):
    with pytest.raises(FedGATError, match=r"line 3, column 'x'.*decimal = "):
        column_of(tmp_path, "amount", ["5", cell], "", delimiter)
    for mark in ".,":
        [value] = column_of(tmp_path, "amount", [cell], f'decimal = "{mark}"', delimiter)
        assert value == (1.234 if mark in cell else 1234)


def test_a_decimal_comma_in_one_column_settles_the_others(tmp_path):
    text = "payer\tpayee\tbooked\tamount\tfraud\tfee\na\tb\t1\t1.234\t0\t2,50\n"
    assert read_transfers(tmp_path, text, features=["fee"]).amount.tolist() == [1234]


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-14T21:05:00Z",
        "2026-03-14T23:05:00+02:00",
        "2026-03-14 16:05:00.000000000 -0500",
        "2026/03/14 21:05",
        "14.03.2026 21:05:00",
        "3/14/26 9:05 PM",
        "14-Mar-2026 21:05 UTC",
        "Saturday, March 14th, 2026 at 9:05pm",
        "14MAR2026:21:05:00",
        "20260314210500",
    ],
)
def test_dates(tmp_path, cell):
    np.testing.assert_equal(
        column_of(tmp_path, "time", [cell, ""]), [at(2026, 3, 14, 21, 5), np.nan]
    )


def test_an_ambiguous_date_needs_its_key_or_a_telling_neighbour(tmp_path):
    with pytest.raises(FedGATError, match=r"line 3, column 'x'.*date-format = \"day-first\""):
        column_of(tmp_path, "time", ["01/01/2026", "03/04/2026"])
    for key, month, day in [("day-first", 4, 3), ("month-first", 3, 4), ("%d/%m/%Y", 4, 3)]:
        [time] = column_of(tmp_path, "time", ["03/04/2026"], f'date-format = "{key}"')
        assert time == at(2026, month, day)
    assert column_of(tmp_path, "time", ["03/04/2026", "13/04/2026"])[0] == at(2026, 4, 3)
    with pytest.raises(FedGATError, match=r"line 3.*does not fit"):
        column_of(tmp_path, "time", ["13/04/2026", "04/13/2026"])


def test_eight_digits_are_a_date_unless_there_is_a_unit(tmp_path):
    assert column_of(tmp_path, "time", ["20260314"]) == at(2026, 3, 14)
    assert column_of(tmp_path, "time", ["20260314"], 'time-unit = "1s"') == 20260314


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"t.csv": ""}, "is empty"),
        ({"t.csv": HEADER}, "has no rows"),
        ({"t.csv": TRANSFERS.replace("amount", "amout")}, "Did you mean 'amout'"),
        ({"t.csv": b"PK\x03\x04"}, "workbook"),
        ({"t.csv.gz": gzip.compress(TRANSFERS.encode())[:-20]}, "cannot be read"),
        ({"t.csv.gz": gzip.compress(b"\n" * 2**22) * 30}, "200 times"),
        ({"t.parquet": "junk"}, "as Parquet"),
        ({"t.csv": TRANSFERS, "t.csv.gz": gzip.compress(TRANSFERS.encode())}, "twice"),
        ({"t.csv": TRANSFERS, "t (1).csv": TRANSFERS}, "is a copy of"),
        ({"t1.csv": TRANSFERS, "t2.csv": TRANSFERS.replace("payer", "by")}, "t2.csv has no column"),
        ({"t.csv": TRANSFERS.replace("fraud", "fraud" + ",x" * 5000)}, "5,000 columns"),
        ({"other.csv": TRANSFERS}, "No file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, found, message):
    with pytest.raises(FedGATError, match=message):
        read(tmp_path, found, edges=EDGES | {"file": "t*"})


def test_float_ids_in_parquet_are_refused(tmp_path):
    columns = {"payer": [1.0], "payee": ["b"], "booked": [1], "amount": [1], "fraud": [1]}
    with pytest.raises(FedGATError, match="'payer' holds ids as floating-point"):
        read_transfers(tmp_path, as_parquet(columns))


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ROWS", 2)
    with pytest.raises(FedGATError, match="limit of 2 rows"):
        read_transfers(tmp_path)
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(FedGATError, match="larger than the limit"):
        read_transfers(tmp_path)


names = st.sampled_from(
    ["007", "7", "1E5", "NA", "null", 'a"b', "a,b;c", "Zoë", "=1+1", "x\ny", ""]
)
transfers = st.lists(
    st.tuples(
        names,
        names,
        st.sampled_from(["2026-03-14", "2026-03-15 10:00", ""]),
        st.sampled_from(["5", "0.25", ""]),
        names,
        st.sampled_from(["0", "1", ""]),
    ),
    min_size=1,
    max_size=12,
)


@seeded
@given(transfers, st.randoms(), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]))
def test_the_order_of_rows_and_columns_does_not_matter(
    tmp_path_factory, rows, random, delimiter, line_end
):
    folder = tmp_path_factory.mktemp("site")
    rows = [(f"t{number}", *row) for number, row in enumerate(rows)]

    def ledger(columns, **dialect):
        text = io.StringIO()
        table = [[row[n] for n in columns] for row in [HEADER.split(","), *rows]]
        csv.writer(text, **dialect).writerows(table)
        return read_transfers(folder, text.getvalue(), **KEYS)

    first = ledger(range(7))
    accounts = [*first.nodes.ids.to_pylist(), ""]
    found = zip(first.edges.ids.to_pylist(), first.source, first.target, strict=True)
    assert {(ref, accounts[a], accounts[b]) for ref, a, b in found} == {row[:3] for row in rows}
    random.shuffle(rows)
    second = ledger(random.sample(range(7), 7), delimiter=delimiter, lineterminator=line_end)
    skip = ("row", "fingerprint", "notes")
    assert plain(second, skip) == plain(first, skip)


@settings(seeded, max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, len(TRANSFERS)), st.text('",;\n\r .-/:e0é\0', max_size=3)))
)
def test_a_damaged_file_gives_a_ledger_or_a_message(tmp_path_factory, edits):
    text = TRANSFERS
    for position, junk in edits[:4]:
        text = text[:position] + junk + text[position + 1 :]
    try:
        ledger = read_transfers(tmp_path_factory.mktemp("site"), text, **KEYS)
    except FedGATError as error:
        assert "transfers.csv" in str(error)
    else:
        assert not np.isinf(ledger.amount).any()
        assert len(ledger.edges) == 3 or ledger.notes


@seeded
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,"]),
)
def test_amounts_survive_any_marks(tmp_path_factory, cents, marks):
    cells = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    found = column_of(tmp_path_factory.mktemp("site"), "amount", cells)
    assert found.tolist() == [each / 100 for each in cents]


@seeded
@given(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)))
def test_a_date_is_the_same_from_a_file_a_command_and_a_report(tmp_path_factory, moment):
    seconds = moment.replace(tzinfo=UTC).timestamp()
    cell = moment.strftime("%d %b %Y %I:%M:%S.%f %p")
    assert column_of(tmp_path_factory.mktemp("site"), "time", [cell]) == seconds
    assert parse_time(format_time(seconds, "date", 1), "date", 1) == seconds


def test_typed_times():
    assert parse_time("2026-03-14", "date", 1) == at(2026, 3, 14)
    assert format_time(at(2026, 3, 14), "date", 1) == "2026-03-14"
    assert format_time(parse_time("1001", "seconds", 1e-3), "seconds", 1e-3) == "1001"
    for text, clock in [("03/04/2026", "date"), ("5", "date"), ("nan", "order"), ("5", None)]:
        with pytest.raises(FedGATError, match=text):
            parse_time(text, clock, 1)
