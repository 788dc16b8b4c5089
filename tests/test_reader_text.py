"""Categories and links are the same text whichever pyarrow reads them."""

import unicodedata

import pyarrow.compute as pc
import pytest
from test_reader import read


@pytest.fixture(params=["NFKC", "NFKD"], ids=["from-26", "before-26"])
def either_arrow(request, monkeypatch):
    """Before version 26, Arrow gave NFKD when asked for NFKC."""
    normalize = pc.utf8_normalize
    monkeypatch.setattr(pc, "utf8_normalize", lambda texts, form: normalize(texts, request.param))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("Zürich", "z\u00fcrich"),
        ("SÃO\u00a0 PAULO", "s\u00e3o paulo"),
        ("İzmir", "i\u0307zmir"),
        ("ΟΔΌΣ", "οδ\u03ccσ"),
        ("Straße", "straße"),
        ("서울", "\uc11c\uc6b8"),
        ("ｶﾞｽ", "\u30ac\u30b9"),
        ("１５０.0", "150"),
    ],
)
def test_composed_and_decomposed_text_is_one_value(tmp_path, either_arrow, written, value):
    forms = [unicodedata.normalize(form, written) for form in ("NFC", "NFD")]
    rows = "".join(f"{city},1\n" for city in (forms[0], "!Other", "", forms[1]))
    nodes = {"file": "a.csv", "label": "fraud", "categories": ["city"], "links": [["city"]]}
    ledger = read(tmp_path, {"a.csv": f"city,fraud\n{rows}"}, nodes=nodes)
    assert ledger.nodes.categories["city"].values == ["!other", value]
    assert ledger.nodes.categories["city"].codes.tolist() == [1, 0, -1, 1]
    assert ledger.links["city"].tolist() == [1, 0, -1, 1]
