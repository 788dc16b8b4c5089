"""What the coordinator leads before a model can run: boundaries, sketches and the encoding."""

from collections.abc import Callable
from typing import Any

from fedgat_app.errors import FedGATError
from fedgat_app.features.encoding import Coding, Encoding, fit_numbers, frequent_buckets
from fedgat_app.federation.roster import Roster
from fedgat_app.protocol import requests as m
from fedgat_app.protocol.sums import COUNTS


def agree_and_sketch(
    roster: Roster,
    frames: dict[str, m.RunPlan],
    periods: list[int],
    say: Callable[[str], None],
    since: float | None = None,
) -> dict[str, Any]:
    """Returns, by site and partner, how large the boundary is and how far the books differ.

    A deployed site gives no such counts, so its partners have None.
    """
    boundaries = roster.ask({site: m.Agree(frame, since) for site, frame in frames.items()}).clear
    for site, counts in boundaries.items():
        if counts is None:
            boundaries[site] = dict.fromkeys(frames[site].partners)
        elif note := mismatch_note(counts):
            say(f"{site}: its {note}")
    for period in sorted({f.periods.view(period) for f in frames.values() for period in periods}):
        for block in range(next(iter(frames.values())).sketch_blocks):
            roster.ask(m.Sketch(period, block))
    return boundaries


def fit_encoding(
    roster: Roster, bins: int, earlier: Encoding | None
) -> tuple[Encoding, dict[str, float]]:
    """The federation's encoding, and each site's number of labelled training rows."""
    listed = roster.ask(m.ListColumns(degrees=earlier is None))
    columns: dict[str, m.ColumnNames] = listed.clear
    as_number = {tuple(c): site for site, has in columns.items() for c in has.numbers}
    as_category = {tuple(c): site for site, has in columns.items() for c in has.categories}
    for table in ("nodes", "edges") if earlier else ():
        as_number |= {(table, n): "the earlier run" for n in getattr(earlier, table).numbers}
        as_category |= {(table, n): "the earlier run" for n in getattr(earlier, table).categories}
    for column in sorted(as_number.keys() & as_category.keys()):
        raise FedGATError(
            f"'{column[1]}' is a feature at {as_number[column]} but a category at "
            f"{as_category[column]}. Make it the same in each site.toml."
        )
    examples = {site: has.examples for site, has in columns.items()}
    if earlier:
        return earlier, examples
    numbers, categories = ([list(c) for c in sorted(found)] for found in (as_number, as_category))

    fitted = fit_numbers(
        len(numbers),
        bins,
        lambda edges: roster.ask(m.CountValues(numbers, edges)).sum[COUNTS],
        lambda *scaling: roster.ask(m.SumMoments(numbers, *scaling)).sum["moments"],
    )
    buckets = []
    if categories:
        buckets = [*map(frequent_buckets, roster.ask(m.CountCategories(categories)).sum[COUNTS])]

    def coding(table: str) -> Coding:
        return Coding(
            bins > 0,
            {n: fit for (t, n), fit in zip(numbers, fitted, strict=True) if t == table and fit},
            {n: kept for (t, n), kept in zip(categories, buckets, strict=True) if t == table},
            accents_vary=False,
        )

    log_degree, sides = listed.sum[COUNTS]
    mean_log_degree = float(log_degree / sides) if sides else 1.0
    encoding = Encoding(coding("nodes"), coding("edges"), coding("context"), mean_log_degree)
    return encoding, examples


def mismatch_note(counts: dict[str, dict[str, int]]) -> str | None:
    """What a site's partners lack, from its counts for each. It follows a word such as "its"."""
    transfers = sum(partner["unmatched_transfers"] for partner in counts.values())
    accounts = sum(partner["unknown_accounts"] for partner in counts.values())
    if not (transfers or accounts):
        return None
    return (
        f"partners' books lack {transfers:,} of its transfers with them and {accounts:,} of the "
        "accounts. Those accounts count as outside the federation."
    )
