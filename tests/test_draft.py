"""A drafted site.toml reads the folder as its owner means it."""

import numpy as np
import pytest

from fedgat_app.data.onboarding.draft import draft_site
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.errors import FedGATError

ACCOUNTS = """\
account_id,holder,balance,segment,fraud_score
A1,Ann,10.5,retail,0.9
A2,Bo,20,retail,0.1
A3,Cy,30,business,0.2
A4,Di,40,retail,0.3
"""
MARCH = "ref,payer,payee,booked,amount\nt1,A1,A2,2026-03-01,5\nt2,A2,X9,2026-03-02,7\n"
APRIL = "ref,payer,payee,booked,amount\nt3,A3,A1,2026-04-01,9\n"


def drafted(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    assert draft_site(folder) == folder / "site.toml"
    return read_ledger(folder)


def transfers(ledger):
    accounts = [*ledger.nodes.ids.to_pylist(), ""]
    rows = zip(
        ledger.edges.ids.to_pylist(), ledger.source, ledger.target, ledger.amount, strict=True
    )
    return [(ref, accounts[a], accounts[b], amount) for ref, a, b, amount in rows]


def test_accounts_monthly_transfers_and_a_case_file(tmp_path):
    files = {"accounts.csv": ACCOUNTS, "transfers-2026-03.csv": MARCH}
    files["cases.csv"] = "account,confirmed_on\nA2,2026-04-09\nA2,2026-04-02\n"
    ledger = drafted(tmp_path, files)
    assert ledger.nodes.ids.to_pylist() == ["A1", "A2", "A3", "A4", "X9"]
    np.testing.assert_equal(ledger.nodes.labels[:, 0], [0, 1, 0, 0, np.nan])
    assert np.datetime64(int(ledger.nodes.label_time[1]), "s") == np.datetime64("2026-04-02")
    assert (list(ledger.nodes.numbers), list(ledger.nodes.categories)) == (["balance"], ["segment"])
    (tmp_path / "transfers-2027-01.csv").write_text(APRIL)
    assert transfers(read_ledger(tmp_path))[1:] == [("t2", "A2", "X9", 7), ("t3", "A3", "A1", 9)]


def test_cases_of_accounts_need_no_account_file(tmp_path):
    ledger = drafted(tmp_path, {"transfers.csv": MARCH, "cases.csv": "account\nA2\n"})
    assert ledger.labelled == "nodes"
    assert ledger.nodes.labels[:, 0].tolist() == [0, 1, 0]


def test_a_file_of_both_verdicts_leaves_other_rows_unlabelled(tmp_path):
    files = {"jan.csv": MARCH, "reviewed.csv": "ref,is_fraud\nt1,no\n"}
    np.testing.assert_equal(drafted(tmp_path, files).edges.labels[:, 0], [0, np.nan])


@pytest.mark.parametrize(
    ("columns", "out", "into"),
    [("Debit;Credit", "{};", "0,00;{}"), ("D/C;Amount", "D;{}", "C;{}"), ("Amount", "-{}", "{}")],
)
def test_a_statement(tmp_path, columns, out, into):
    rows = [
        f"Reference;Date;Account;Counterparty;{columns}",
        "r1;13.03.2026;A1;A2;" + out.format("1.200,50"),
        "r1;13.03.2026;A2;A1;" + into.format("1.200,50"),
        "r2;14.03.2026;A2;X9;" + into.format("7,00"),
        "r3;15.03.2026;A1;;" + out.format("3,25"),
    ]
    ledger = drafted(tmp_path, {"statement.csv": "\n".join(rows), "cases.csv": "Reference\nr2\n"})
    assert transfers(ledger) == [
        ("r1", "A1", "A2", 1200.5),
        ("r2", "X9", "A2", 7),
        ("r3", "A1", "", 3.25),
    ]
    assert ledger.edges.labels[:, 0].tolist() == [0, 1, 0]
    assert not ledger.edges.numbers


def test_the_bank_on_every_row_names_the_site(tmp_path):
    text = (
        "from_bank,from_account,to_bank,to_account,is_fraud\nsouth,1,north,1,0\nnorth,2,west,1,1\n"
    )
    ledger = drafted(tmp_path, {"t.csv": text})
    assert (ledger.name, ledger.owned, len(ledger.nodes)) == ("north", 2, 4)


def test_odd_names_stay_text(tmp_path):
    text = MARCH.replace("ref,", '"ref ""\'\'\' x",')
    ledger = drafted(tmp_path, {"o'clock.csv": text, "cases.csv": "id\nt2\n"})
    assert ledger.edges.labels[:, 0].tolist() == [0, 1]


def test_without_labels_the_draft_says_so(tmp_path):
    with pytest.raises(FedGATError, match="must have a `label`"):
        drafted(tmp_path, {"transfers.csv": MARCH, "notes.txt": ""})
    text = (tmp_path / "site.toml").read_text()
    assert "No labels were found" in text
    assert "notes.txt" in text


def test_nothing_is_overwritten_or_left_behind(tmp_path):
    with pytest.raises(FedGATError, match="no CSV or Parquet"):
        draft_site(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "site.toml").write_text("mine")
    with pytest.raises(FedGATError, match="already exists"):
        drafted(tmp_path, {"transfers.csv": MARCH})
    assert (tmp_path / "site.toml").read_text() == "mine"
