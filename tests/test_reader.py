"""What a site's files mean: accounts, transfers, labels, order and keys."""

import gzip
import hashlib
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime

import joblib
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from fedgat_app.arrays import NO_ONE
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.data.read.text import HASHED_AT_ONCE, all_different, stable_hashes
from fedgat_app.errors import FedGATError

ACCOUNTS = """\
account,balance,V2,V10,segment,card,email,is_fraud,split
7,10.5,1,2,Retail,c1,a@x,1,train
007,,3,4,retail ,c1,A@X,0,test
NA,-3,5,6,,c1,,,
1E5,0,7,8,Business,c2,a@x,0,validation
"""
TRANSFERS = """\
ref,payer,payee,booked,amount,channel,fraud
t1,7,007,2026-03-14 09:30:00,1250.5,wire,1
t2,007,,2026-03-13 00:00:00,20,cash,0
t3,1234567890123456789,7,2026-04-02 18:05:07,0.25,wire,
"""
NODES = {"file": "accounts.csv", "id": "account", "label": "is_fraud"}
ENDS = {"source": "payer", "target": "payee"}
EDGES = ENDS | {"file": "transfers.csv", "time": "booked", "amount": "amount", "label": "fraud"}


def read(folder, files, top="", **tables):
    """Write a site and read it. A key set to None is left out."""
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    lines = ['name = "bank-a"']
    lines.append(top)
    for kind, table in tables.items():
        lines.append(f"[{kind}]")
        lines += [f"{k} = {json.dumps(v)}" for k, v in table.items() if v is not None]
    (folder / "site.toml").write_text("\n".join(lines))
    return read_ledger(folder)


def read_transfers(folder, content=TRANSFERS, top="", **keys):
    return read(folder, {"transfers.csv": content}, top, edges=EDGES | keys)


def plain(value, skip=("fingerprint", "notes", "columns", "spellings")):
    """A ledger as nested lists, for comparing."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return [(key, plain(each, skip)) for key, each in value.items() if key not in skip]
    if isinstance(value, np.ndarray):
        return str(value.tolist())  # NaN equals NaN as text
    return value.to_pylist() if isinstance(value, pa.Array) else value


def at(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def as_parquet(columns):
    buffer = io.BytesIO()
    parquet.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def test_accounts_and_transfers_are_read_to_the_right_values(tmp_path):
    nodes = NODES | {"features": ["Balance", "v*"], "categories": ["segment"], "split": "split"}
    ledger = read(
        tmp_path,
        {"accounts.csv": ACCOUNTS, "transfers.csv": TRANSFERS},
        nodes=nodes | {"links": [["card", "email"], ["card"]]},
        edges=EDGES | {"label": None},
        policy={"exchange": True},
    )
    assert ledger.nodes.ids.to_pylist() == ["007", "1234567890123456789", "1E5", "7", "NA"]
    assert ledger.listed.tolist() == [True, False, True, True, True]
    assert ledger.nodes.row.tolist() == [1, NO_ONE, 3, 0, 2]
    assert list(ledger.nodes.numbers) == ["Balance", "V2", "V10"]
    np.testing.assert_equal(ledger.nodes.numbers["Balance"], [np.nan, np.nan, 0, 10.5, -3])
    np.testing.assert_equal(ledger.nodes.labels[:, 0], [0, np.nan, 0, 1, np.nan])
    assert ledger.nodes.split.tolist() == [2, NO_ONE, 1, 0, NO_ONE]
    segment = ledger.nodes.categories["segment"]
    assert (segment.values, segment.spellings) == (["business", "retail"], ["Business", "Retail"])
    assert segment.codes.tolist() == [1, NO_ONE, 0, 1, NO_ONE]
    assert ledger.links["card + email"].tolist() == [0, NO_ONE, 1, 0, NO_ONE]
    assert ledger.links["card"].tolist() == [0, NO_ONE, 1, 0, 0]
    assert ledger.edges.ids.to_pylist() == ["2", "1", "3"]
    assert (ledger.source.tolist(), ledger.target.tolist()) == ([0, 3, 1], [NO_ONE, 0, 3])
    assert ledger.amount.tolist() == [20, 1250.5, 0.25]
    assert ledger.edges.time[1] == at(2026, 3, 14, 9, 30)
    assert (ledger.labelled, ledger.clock, ledger.policy.exchange) == ("nodes", "date", True)
    assert any("'1234567890123456789'" in note for note in ledger.notes)


def test_a_table_of_rows_needs_no_transfers_and_may_have_several_labels(tmp_path):
    ledger = read(
        tmp_path, {"n.csv": "a,b\n1,0\n,Y\n"}, nodes={"file": "n.csv", "label": ["b", "a"]}
    )
    np.testing.assert_equal(ledger.nodes.labels, [[0, 1], [1, np.nan]])
    assert (ledger.label_names, len(ledger.edges), ledger.clock) == (["b", "a"], 0, None)


def test_an_account_is_a_bank_and_an_id(tmp_path):
    text = "Bank,Account,Bank,Account,y\n1,23,12,3,0\nBANK-A,23,,3,1\n12,3,bank-a,23,0\n"
    edges = {"file": "t.csv", "source": "account", "target": "Account.1", "label": "y"}
    edges |= {"source-site": "Bank", "target-site": "Bank.1"}
    ledger = read(tmp_path, {"t.csv": text}, edges=edges)
    holders = [ledger.holder.values[code] for code in ledger.holder.codes]
    assert holders == ["bank-a", "bank-a", "1", "12"]
    assert (ledger.nodes.ids.to_pylist(), ledger.owned) == (["23", "3", "23", "3"], 2)
    order = np.argsort(ledger.edges.row)
    assert (ledger.source[order].tolist(), ledger.target[order].tolist()) == ([2, 0, 3], [3, 1, 0])


def test_keys_never_change(tmp_path):
    ledger = read_transfers(tmp_path)
    assert ledger.nodes.keys[-1] == int.from_bytes(bytes.fromhex("8f14e45fceea167a"), "little")
    assert ledger.edges.keys.tolist() == [
        17261415377637344006,
        9805372858768058712,
        14319651149666155410,
    ]


def test_a_transfer_has_one_key_at_both_banks(tmp_path):
    header, *rows = TRANSFERS.splitlines()
    whole = read_transfers(tmp_path)
    assert read_transfers(tmp_path, f"{header}\n{rows[2]}").edges.keys[0] == whole.edges.keys[2]


def test_labels_have_no_say_in_the_order_of_equal_transfers(tmp_path):
    for labels in ("01", "10"):
        text = "payer,payee,booked,amount,fraud\n" + "".join(f"a,b,1,5,{y}\n" for y in labels)
        assert read_transfers(tmp_path, text).edges.row.tolist() == [0, 1]


def test_numeric_times_are_scaled_by_their_unit(tmp_path):
    text = "payer,payee,booked,amount,fraud,known\na,b,3,1,1,5\na,c,,1,0,\n"
    ledger = read_transfers(tmp_path, text, 'time-unit = "2h"', **{"label-time": "known"})
    np.testing.assert_equal(ledger.edges.time, [np.nan, 21600])
    np.testing.assert_equal(ledger.edges.label_time, [np.nan, 36000])
    assert (ledger.clock, ledger.time_unit) == ("seconds", 7200)
    assert read_transfers(tmp_path, text).clock == "order"
    with pytest.raises(FedGATError, match="'known' holds dates but 'booked' holds numbers"):
        read_transfers(tmp_path, text.replace(",5", ",2026-01-01"), **{"label-time": "known"})


def test_a_wildcard_leaves_columns_that_have_another_meaning(tmp_path):
    nodes = NODES | {"features": ["*"], "categories": ["segment", "card", "e*"], "split": "split"}
    ledger = read(tmp_path, {"accounts.csv": ACCOUNTS}, nodes=nodes)
    assert list(ledger.nodes.numbers) == ["balance", "V2", "V10"]


@pytest.mark.parametrize(
    "keys", [{"features": ["IS_FRAUD"]}, {"categories": ["is_fraud"]}, {"links": [["is_fraud"]]}]
)
def test_the_label_cannot_be_an_input(tmp_path, keys):
    with pytest.raises(FedGATError, match="give the answer away"):
        read(tmp_path, {"accounts.csv": ACCOUNTS}, nodes=NODES | keys)


def test_monthly_files_may_differ_in_form(tmp_path):
    files = {
        "t-9.csv": "payer,payee,booked,amount,fraud\n7,007,2026-03-14 09:30,1250.5,1\n"
        "007,,2026-03-13,20,0\n",
        "t-10.csv.gz": gzip.compress(
            b"Amount;Payee;PAYER;booked\n0,25;7;1234567890123456789;2 Apr 2026 6:05:07 PM\n"
        ),
    }
    ledger = read(tmp_path, files, edges=EDGES | {"file": "t-*.csv*"})
    assert plain(ledger) == plain(read_transfers(tmp_path))
    assert "t-10.csv.gz lacks fraud: blank there." in ledger.notes


def test_parquet_gives_the_same_ledger_as_csv(tmp_path):
    seconds = [int(at(2026, 3, 14, 9, 30)), int(at(2026, 3, 13)), int(at(2026, 4, 2, 18, 5, 7))]
    columns = {
        "payer": ["7", "007", "1234567890123456789"],
        "payee": pa.array(["007", None, "7"]).dictionary_encode(),
        "booked": pa.array(seconds, pa.timestamp("s", "Europe/Paris")),
        "amount": pa.array([1250.5, 20, 0.25], pa.float32()),
        "fraud": [True, False, None],
        "tags": [[1], [], None],
    }
    ledger = read(tmp_path, {"t.parquet": as_parquet(columns)}, edges=EDGES | {"file": "t.parquet"})
    assert plain(ledger) == plain(read_transfers(tmp_path))


def test_a_file_without_a_header(tmp_path):
    nodes = {"file": "n.csv", "id": "column1", "label": "column3", "features": ["*"]}
    ledger = read(
        tmp_path, {"n.csv": "007,2.5,1\n8,3,0\n"}, "files.'n.*'.header=false", nodes=nodes
    )
    assert ledger.nodes.ids.to_pylist() == ["007", "8"]
    assert ledger.nodes.numbers["column2"].tolist() == [2.5, 3]
    with pytest.raises(FedGATError, match="header = false"):
        read(tmp_path, {}, nodes=nodes)


def test_row_is_the_position_in_the_file(tmp_path):
    edges = read_transfers(tmp_path, id="ref").edges
    assert (edges.ids.to_pylist(), edges.row.tolist()) == (["t2", "t1", "t3"], [1, 0, 2])


def test_the_fingerprint_follows_the_files_and_the_spec(tmp_path):
    first = read_transfers(tmp_path).fingerprint
    assert read_transfers(tmp_path).fingerprint == first
    assert read_transfers(tmp_path, id="ref").fingerprint != first
    assert read_transfers(tmp_path, TRANSFERS.replace("0.25", "0.26")).fingerprint != first


def test_a_ledger_is_the_same_from_threads_and_from_disk(tmp_path):
    ledger = read_transfers(tmp_path, file=None, query="from 'transfers.csv'")
    joblib.dump(ledger, tmp_path / "ledger")
    with ThreadPoolExecutor(4) as pool:
        copies = [joblib.load(tmp_path / "ledger"), *pool.map(read_ledger, [tmp_path] * 8)]
    assert all(plain(copy) == plain(ledger) for copy in copies)


def test_keys_are_the_start_of_each_ids_md5():
    ids = [f"é{number}" for number in range(HASHED_AT_ONCE + 2)]
    expected = [int.from_bytes(hashlib.md5(each.encode()).digest()[:8], "little") for each in ids]
    assert stable_hashes(pa.array(ids)).tolist() == expected


@pytest.mark.parametrize(
    ("texts", "different"),
    [
        ([], True),
        (["a1", "b1", "1", "é", "ĩ"], True),
        (["a1", "b2", "c1", "b2"], False),
        (["é", "a", "é"], False),
        (["a", None], False),
    ],
)
def test_repeated_ids_are_found_across_chunks(texts, different):
    assert all_different(pa.chunked_array([texts[:2], texts[2:]], pa.string())) == different
