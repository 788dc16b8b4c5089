"""`fedgat check` says what it understood, names real mistakes, and raises no false alarm."""

import numpy as np
import pytest
from small_sites import PAYMENT_KEYS, make_sites, payments, read_cells, write_site

from fedgat_app.data.onboarding.check import check_site

ROWS = payments()
IS_CASE = ROWS["fraud"] == 1
TRANSFER_KEYS = {"source": "card", "target": "id", "time": "time", "amount": "Amount"}


def warnings_for(folder, **tables):
    return [line for line in check_site(write_site(folder / "b", **tables)) if "Warning" in line]


def with_column(folder, values, role):
    keys = PAYMENT_KEYS | {role: [*PAYMENT_KEYS[role], "extra"]}
    return warnings_for(folder, nodes=(ROWS.assign(extra=values), keys))


def test_the_summary_matches_the_files(tmp_path):
    site = make_sites(tmp_path, "transfers") / "bank-01"
    text, books = "\n".join(check_site(site)), read_cells(site / "transfers.csv")
    banks = books[["payer_bank", "payee_bank"]]
    crossing = (~banks.isin(["bank-01", ""])).any(axis=1).mean()
    assert f"Transfers: {len(books):,}, {crossing:.1%} cross-site; exchange allowed" in text
    assert f"Period: {books['booked'].min()} to {books['booked'].max()}" in text
    splits = [line.replace(",", "").split() for line in text.splitlines() if "unlabelled" in line]
    shares = [int(words[1]) / len(books) for words in splits]
    assert shares == pytest.approx([0.6, 0.2, 0.2], abs=0.01)
    assert sum(int(words[3]) for words in splits) == (books["is_laundering"] == "1").sum()


def test_a_sound_site_has_no_warning(tmp_path):
    site = write_site(tmp_path / "bank", nodes=(ROWS, PAYMENT_KEYS))
    assert check_site(site)[-1] == "  No likely mistakes found."


@pytest.mark.parametrize(
    ("role", "values"),
    [
        ("features", ROWS["fraud"]),
        ("features", ROWS["noise"] - 100 * IS_CASE),
        ("features", ROWS["noise"].where(IS_CASE)),
        ("features", ROWS["noise"].mask(IS_CASE)),
        ("features", ROWS["Amount"].where(IS_CASE & (ROWS.index % 20 > 0), 0)),
        ("categories", ROWS["shop"].where(IS_CASE)),
        ("categories", ROWS["id"].mask(IS_CASE, "closed")),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(tmp_path, role, values):
    assert "'extra' gives the label 'fraud' away" in with_column(tmp_path, values, role)[0]


@pytest.mark.parametrize(
    ("role", "values", "warning"),
    [
        ("categories", "EUR", None),
        ("features", 1, None),
        ("features", IS_CASE & (ROWS.index > 450), None),  # test labels choose nothing
        ("features", np.nan, "Blank in every row: extra"),
        ("features", ROWS.index + 7, "counts the rows"),
        ("categories", ROWS["id"], "different value in almost every row"),
    ],
)
def test_other_columns_are_not_taken_for_giveaways(tmp_path, role, values, warning):
    found = with_column(tmp_path, values, role)
    if warning:
        [line] = found
        assert warning in line
    else:
        assert not found


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"fraud": ROWS["fraud"].where(IS_CASE)}, "no negatives"),
        ({"fraud": 0}, "no positives"),
        ({"fraud": ""}, "is empty"),
        ({"fraud": 1 - ROWS["fraud"]}, "Most of 'fraud' is positive"),
        ({"fraud": IS_CASE & (ROWS.index < 250)}, "0 in validation, 0 in test"),
        ({"known": "2020-01-01"}, "500 labels are known before"),
    ],
)
def test_mistakes_in_labels_are_named(tmp_path, change, warning):
    (found,) = warnings_for(tmp_path, nodes=(ROWS.assign(**change), PAYMENT_KEYS))
    assert warning in found


@pytest.mark.parametrize(
    ("transfers", "warning"),
    [
        (ROWS.assign(id=ROWS["id"] + ".0"), "No transfer names an account"),
        (ROWS.assign(Amount=ROWS["Amount"] * np.resize([1, -1], 500)), "50% of amounts are neg"),
        (ROWS.loc[ROWS.index.repeat(2)], "500 transfers repeat"),
    ],
)
def test_mistakes_in_transfers_are_named(tmp_path, transfers, warning):
    nodes = (ROWS, {"id": "id", "label": "fraud"})
    assert not warnings_for(tmp_path / "sound", nodes=nodes, edges=(ROWS, TRANSFER_KEYS))
    (found,) = warnings_for(tmp_path, nodes=nodes, edges=(transfers, TRANSFER_KEYS))
    assert warning in found
