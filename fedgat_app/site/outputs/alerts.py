"""A site's alert queue as a CSV file that is safe to open in a spreadsheet."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray
from scipy.special import expit

from fedgat_app.arrays import NO_ONE, Floats, Index
from fedgat_app.data.ledger import Ledger
from fedgat_app.explain.reasons import REASONS, Explanation
from fedgat_app.features.wording import Vocabulary
from fedgat_app.site.context import SiteContext

FORMULA = r"^('*[=+\-@\t\r])"  # a leading apostrophe makes a spreadsheet show such a cell as text
NUMBER = r"^[+-]?[0-9.]+$"  # no formula, so the id -5 stays as it is in the books
NUMBERS = ("score", "alert", "amount")
NO_REASON = "no single column or counterparty raises this score"


def write_alerts(
    site: SiteContext,
    rows: Index,
    logits: Floats,
    is_alert: NDArray[np.bool_],
    explanations: list[Explanation],
) -> None:
    """`rows` are in rank order. `explanations` are for the alerts, and may stop short of them."""
    ledger, scores = site.ledger, expit(logits)
    columns = {
        "id": _as_text(ledger.rows.ids.take(rows)),
        "score": scores.max(axis=1),
        "alert": is_alert.astype(np.int8),
    }
    if len(site.plan.labels) > 1:
        columns |= {f"score.{n}": s for n, s in zip(site.plan.labels, scores.T, strict=True)}
    if ledger.labelled == "edges":
        columns |= _transfer_columns(ledger, rows)
    columns |= _reason_columns(Vocabulary(ledger), is_alert, explanations)
    pyarrow.csv.write_csv(pa.table(columns), site.out / f"{ledger.name}.csv")


def read_alerts(path: Path) -> pd.DataFrame:
    """With text as it was in the books."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    for name in table:
        if name.split(".")[0] in NUMBERS:
            table[name] = table[name].astype(int if name == "alert" else float)
        elif name == "time":
            is_date = table[name].str.contains(":", na=False).any()
            table[name] = (pd.to_datetime if is_date else pd.to_numeric)(table[name])
        else:
            table[name] = table[name].str.replace("^'" + FORMULA[1:], r"\1", regex=True)
    return table


def _reason_columns(
    words: Vocabulary, is_alert: NDArray[np.bool_], explanations: list[Explanation]
) -> dict[str, pa.Array]:
    """This is where reasons become words."""
    texts = [[r.finding.text(words) for r in e.reasons] or [NO_REASON] for e in explanations]
    evidence = ["; ".join(e.evidence) or None for e in explanations]
    # One more entry serves all the alerts that were not explained.
    texts.append([f"no reasons beyond the first {len(explanations):,} alerts"])
    evidence.append(None)
    entry = pa.array(np.minimum(np.cumsum(is_alert) - 1, len(explanations)), mask=~is_alert)

    columns = {}
    for place in range(REASONS):
        cells = [reasons[place] if place < len(reasons) else None for reasons in texts]
        columns[f"reason.{place + 1}"] = _as_text(pa.array(cells, pa.string())).take(entry)
    columns["evidence"] = _as_text(pa.array(evidence, pa.string())).take(entry)
    return columns


def _as_text(cells: pa.Array) -> pa.Array:
    marked = pc.replace_substring_regex(cells, FORMULA, r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, marked)


def _transfer_columns(ledger: Ledger, rows: Index) -> dict[str, pa.Array]:
    columns = {}
    for name, end in (("source", ledger.source[rows]), ("target", ledger.target[rows])):
        nodes = pa.array(end, mask=end == NO_ONE)
        columns[name] = _as_text(ledger.nodes.ids.take(nodes))
        if len(ledger.holder.values) > 1:
            holders = _as_text(pa.array(ledger.holder.values))
            columns[f"{name}-site"] = holders.take(pa.array(ledger.holder.codes).take(nodes))
    if ledger.edges.time is not None:
        columns["time"] = _times(ledger.edges.time[rows] / ledger.time_unit, ledger.clock)
    if ledger.amount is not None:
        columns["amount"] = pa.array(ledger.amount[rows], from_pandas=True)
    return columns


def _times(times: Floats, clock: str | None) -> pa.Array:
    if clock == "date":
        return pa.array(np.floor(times), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s"))
    # Whole numbers as the books have them, with no exponent and no error from their unit.
    whole = np.rint(times)
    if np.allclose(times, whole, 1e-15, 0, equal_nan=True) and not (np.abs(whole) >= 2**63).any():
        return pa.array(whole, from_pandas=True).cast(pa.int64(), safe=False)
    return pa.array(times, from_pandas=True)
