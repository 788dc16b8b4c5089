"""A site's query: text cells, the file's row numbers, and nothing outside the folder."""

import gzip

import numpy as np
import pytest
from test_reader import EDGES, TRANSFERS, as_parquet, plain, read, read_transfers

from fedgat_app.data.read import files
from fedgat_app.errors import FedGATError


def read_query(folder, query, found=None, **keys):
    found = {"transfers.csv": TRANSFERS} | (found or {})
    return read(folder, found, edges=EDGES | {"file": None, "query": query} | keys)


@pytest.mark.parametrize(
    "query",
    [
        "select * from 'transfers.csv';",
        "select transfers.* from transfers.csv order by amount",
        "from 'packed.csv*'",
        "from read_csv('transfers.csv')",
        "select * replace (amount::decimal(9, 2) as amount, booked::timestamp as booked,"
        " fraud = '1' as fraud) from 'transfers.csv'",
    ],
)
def test_a_query_over_a_file_gives_that_file(tmp_path, query):
    packed = {"packed.csv.gz": gzip.compress(f"Title,,\n{TRANSFERS}".replace(",", " , ").encode())}
    assert plain(read_query(tmp_path, query, packed)) == plain(read_transfers(tmp_path))


@pytest.mark.parametrize(
    "query",
    [
        "from 't.csv' left join 'cases.csv' using (ref)",
        "select payer, payee, fraud from (from 't.csv' t left join 'cases.csv' c on t.ref = c.ref)",
        "with j as (from 't.csv' left join 'cases.csv' using (ref)) select * from j",
    ],
)
def test_default_ids_are_the_first_files_row_numbers(tmp_path, query):
    found = {
        "t.csv": "ref,payer,payee\n" + "".join(f"r{n},{n},b\n" for n in range(1, 5001)),
        "cases.csv": "ref,fraud\n" + "".join(f"r{n},1\n" for n in range(21000, 0, -3)),
    }
    ledger = read_query(tmp_path, query, found, time=None, amount=None)
    assert ledger.edges.ids == ledger.nodes.ids.take(ledger.source)
    assert np.nansum(ledger.edges.labels) == 5000 // 3


def test_distinct_rows_are_not_kept_apart_by_their_numbers(tmp_path):
    twice = {"transfers.csv": TRANSFERS + TRANSFERS.splitlines()[1]}
    assert len(read_query(tmp_path, "select distinct * from 'transfers.csv'", twice).edges) == 3


def test_a_row_with_the_names_of_columns_is_not_a_header(tmp_path):
    query = "select t.* replace (c.kind = 'fraud' as fraud) from 'transfers.csv' t"
    cases = {"c.csv": "ref,kind,what,whom\nt2,fraud,amount,payee\n"}
    ledger = read_query(tmp_path, f"{query} left join 'c.csv' c using (ref)", cases)
    np.testing.assert_equal(ledger.edges.labels[:, 0], [1, np.nan, np.nan])


def test_rows_left_out_are_counted_and_errors_name_the_files_line(tmp_path):
    query = "from 'transfers.csv' where ref != 't1'"
    assert "leaves out 1 of the 3 rows" in read_query(tmp_path, query).notes[0]
    with pytest.raises(FedGATError, match=r"transfers\.csv, line 4, column 'amount'"):
        read_query(tmp_path, query, {"transfers.csv": TRANSFERS.replace("0.25", "x")})


@pytest.mark.parametrize("key", [None, "ref"])
def test_a_join_that_doubles_a_row_is_refused(tmp_path, key):
    query = "from 'transfers.csv' left join 'c.csv' using (ref)"
    with pytest.raises(FedGATError, match=r"transfers\.csv, line 3 more than once"):
        read_query(tmp_path, query, {"c.csv": "ref\nt2\nt2\n"}, id=key)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select * replace (payer::double as payer) from 'transfers.csv'", "floating-point"),
        ("select * replace (payer::hugeint / 1 as payer) from 'transfers.csv'", "floating-point"),
        ("select nothing_here from 'transfers.csv'", "nothing_here"),
        ("from 'transfers.csv' where amount > 5", "Cells are text"),
        ("selct 1", "not valid SQL"),
        ("from 'transfer.csv'", "Did you mean 'transfers.csv'"),
        ("from '../outside.csv'", "only its own folder"),
        ("from '{outside}'", "only its own folder"),
        ("from read_csv(['transfers.csv', '../outside.csv'])", "only its own folder"),
        ("from read_csv('.' || './outside.csv')", "only its own folder|in quotes"),
        ("from read_text('{outside}')", "may not call read_text"),
        ("select *, (from '{outside}' select 1) from 'transfers.csv'", "only its own folder"),
        ("from (with '{outside}' as (select 1) select 1), '{outside}'", "failed"),
        ("copy (select 1) to 'new.csv'", "one SELECT"),
        ("select 1; select 2", "one SELECT"),
    ],
)
def test_a_bad_query_is_refused(tmp_path, query, message):
    (tmp_path / "outside.csv").write_text(TRANSFERS)
    (tmp_path / "site").mkdir()
    with pytest.raises(FedGATError, match=message):
        read_query(tmp_path / "site", query.format(outside=tmp_path / "outside.csv"))


MONTHS = {
    "m.csv": "month,fraud\n3,1\n",
    "m.csv.gz": gzip.compress(b"month,fraud\n3,1\n"),
    "m.parquet": as_parquet({"month": [3], "fraud": [1]}),
}


def read_months(site, name, query):
    (site / name).parent.mkdir(parents=True, exist_ok=True)
    found = {name: MONTHS["m" + name[name.index(".") :]]}
    ledger = read(site, found, nodes={"query": query, "label": "fraud", "categories": ["*"]})
    return {name: category.values for name, category in ledger.nodes.categories.items()}


@pytest.mark.parametrize("place", ["month=12/site", "month=12", "year=1999/site", "[ab]/s*"])
@pytest.mark.parametrize("name", MONTHS)
def test_where_the_site_lies_changes_nothing(tmp_path, place, name):
    reader = "read_parquet" if "parquet" in name else "read_csv"
    query = f"select *, filename as path from {reader}('{name}')"
    assert read_months(tmp_path / place, name, query) == {
        "month": ["3"],
        "path": [f"site://{name}"],
    }


@pytest.mark.parametrize("option", ["", ", hive_partitioning = true"])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_folders_inside_the_site_still_give_columns(tmp_path, kind, option):
    site, query = tmp_path / "month=12" / "year=1999", f"from read_{kind}('*/*.{kind}'{option})"
    read_months(site, f"year=2025/m.{kind}", query)
    assert read_months(site, f"year=2026/m.{kind}", query) == {
        "month": ["3"],
        "year": ["2025", "2026"],
    }


def test_brackets_in_a_files_name_are_plain_text(tmp_path):
    (tmp_path / "m1.csv").write_text("month,fraud\n4,1\n")
    assert read_months(tmp_path, "m[1].csv", "from read_csv('m[1].csv')") == {"month": ["3"]}


def test_a_runaway_result_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ROWS", 1000)
    with pytest.raises(FedGATError, match="limit of 1,000 rows"):
        read_query(tmp_path, "from range(1000000000000)")
