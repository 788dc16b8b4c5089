"""A stored detector on plain arrays, and the columns that it reads."""

import shutil

import numpy as np
import pytest
from books import run_inline
from small_sites import PAYMENT_KEYS, make_sites, payments, write_site

from fedgat_app import api
from fedgat_app.data.ledger import TEST
from fedgat_app.detector.detector import Detector
from fedgat_app.features.catalogue import ACCOUNT_FAMILIES, ROW_FAMILIES
from fedgat_app.features.family import ANY
from fedgat_app.site.outputs.assessment import assessment_of


@pytest.mark.parametrize("kind", ["payments", "transfers"])
def test_a_detector_loads_and_scores_with_no_ledger(tmp_path, kind):
    sites = make_sites(tmp_path / "sites", kind)
    site = run_inline(sites, tmp_path / "run", {"trees": True})[1]["bank-01"]
    rows = site.data.labelled(TEST)
    graph, ends = site.inputs.graph(TEST), site.data.ends(rows)
    columns = site.inputs.head_columns(TEST, rows)
    shutil.rmtree(sites)

    detector = Detector.load(tmp_path / "run/sites/bank-01")
    logits = detector.blended(detector.part_logits(graph, ends, lambda part: columns[part]))
    assert np.array_equal(logits, assessment_of(site).scores[TEST].logits)


def test_the_catalogue_lists_just_what_the_families_make(tmp_path):
    """A column that it lists in vain would be read as blank by a stored model."""
    rows = payments().assign(mule=lambda rows: rows.index % 2)
    timeless = {key: value for key, value in PAYMENT_KEYS.items() if "time" not in key}
    write_site(tmp_path / "timed/a", nodes=(rows, PAYMENT_KEYS))
    write_site(tmp_path / "two/a", nodes=(rows, PAYMENT_KEYS | {"label": ["fraud", "mule"]}))
    write_site(tmp_path / "timeless/a", nodes=(rows, timeless))
    make_sites(tmp_path / "accounts", "accounts")

    made = set()
    for name in ("timed", "two", "timeless", "accounts"):
        site, *_ = run_inline(tmp_path / name, tmp_path / f"{name}-run", {"rounds": 0})[1].values()
        for table in (site.features.nodes(TEST), site.features.context()):
            derived = [column for column in table.columns.values() if column.name[0] == "["]
            made |= {column.template for column in derived}
    families = [*ACCOUNT_FAMILIES, *ROW_FAMILIES]
    assert made == {column.template for family in families for column in family.catalogue([ANY])}


def test_a_reason_compares_the_column_that_it_names_whatever_the_others_are_called(tmp_path):
    rows = payments().rename(columns={"noise": "[amount]"})
    keys = PAYMENT_KEYS | {"features": ["Amount", "[amount]"]}
    site = write_site(tmp_path / "bank", nodes=(rows, keys))
    run_inline(site, tmp_path / "run", {"trees": True})
    alerts = api.score(site, tmp_path / "run", top=len(rows) * 0.3)["bank"].set_index("id")
    assert alerts["alert"].sum() == 150
    reasons = alerts.filter(like="reason").stack().dropna()
    stated = reasons.str.extract(r"^Amount = (\S+), against about")[0].dropna().astype(float)
    in_books = rows.set_index("id")["Amount"][stated.index.get_level_values("id")]
    assert len(stated) and stated.tolist() == in_books.tolist()
