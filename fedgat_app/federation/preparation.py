"""What the coordinator leads before a model can run: boundaries, sketches and the encoding."""

from typing import Any

from fedgat_app.data.plan import RunPlan
from fedgat_app.errors import FedGATError
from fedgat_app.features.encoding import Coding, Encoding, fit_numbers, frequent_buckets
from fedgat_app.federation.roster import Roster
from fedgat_app.progress import Say
from fedgat_app.protocol.clear import ColumnName, ColumnNames, mismatch_note
from fedgat_app.protocol.requests import (
    Agree,
    CountCategories,
    CountValues,
    ListColumns,
    Sketch,
    SumMoments,
)


def agree_and_sketch(
    roster: Roster,
    plans: dict[str, RunPlan],
    periods: list[int],
    say: Say,
    since: float | None = None,
) -> dict[str, Any]:
    """Returns, by site and partner, how large the boundary is and how far the books differ.

    A deployed site gives no such counts, so its partners have None.
    """
    boundaries = roster.ask({site: Agree(plan, since) for site, plan in plans.items()}).clear
    for site, counts in boundaries.items():
        if counts is None:
            boundaries[site] = dict.fromkeys(plans[site].partners)
        elif note := mismatch_note(counts):
            say(f"{site}: its {note}")
    plan = next(iter(plans.values()))  # they all have the same graphs and blocks
    for period in sorted({plan.periods.view(period) for period in periods}):
        for block in range(plan.sketch_blocks):
            roster.ask(Sketch(period, block))
    return boundaries


def fit_encoding(
    roster: Roster, bins: int, settled: Encoding | None
) -> tuple[Encoding, dict[str, float]]:
    """The federation's encoding, and each site's number of labelled training rows.

    `settled` is an earlier run's or a checkpoint's encoding, which is only checked.
    """
    listed = roster.ask(ListColumns(degrees=settled is None))
    examples = {site: names.examples for site, names in listed.clear.items()}
    numbers, categories = _all_columns(listed.clear, settled)
    if settled:
        return settled, examples

    fitted = fit_numbers(
        len(numbers),
        bins,
        lambda edges: roster.ask(CountValues(numbers, edges)).sum["counts"],
        lambda *scaling: roster.ask(SumMoments(numbers, *scaling)).sum["moments"],
    )
    buckets = []
    if categories:
        counts = roster.ask(CountCategories(categories)).sum["counts"]
        buckets = [frequent_buckets(of_column) for of_column in counts]

    def coding(table: str) -> Coding:
        return Coding(
            bins > 0,
            {n: fit for (t, n), fit in zip(numbers, fitted, strict=True) if t == table and fit},
            {n: kept for (t, n), kept in zip(categories, buckets, strict=True) if t == table},
            accents_vary=False,
        )

    log_degree, sides = listed.sum["counts"]
    mean_log_degree = float(log_degree / sides) if sides else 1.0
    encoding = Encoding(coding("nodes"), coding("edges"), coding("context"), mean_log_degree)
    return encoding, examples


def _all_columns(
    listed: dict[str, ColumnNames], settled: Encoding | None
) -> tuple[list[ColumnName], list[ColumnName]]:
    """The numbers and the categories that any site has, sorted. No column may be both."""
    as_number = {tuple(c): site for site, names in listed.items() for c in names.numbers}
    as_category = {tuple(c): site for site, names in listed.items() for c in names.categories}
    if settled:
        for table, coding in (("nodes", settled.nodes), ("edges", settled.edges)):
            as_number |= {(table, name): "the earlier run" for name in coding.numbers}
            as_category |= {(table, name): "the earlier run" for name in coding.categories}
    if both := as_number.keys() & as_category.keys():
        column = min(both)
        raise FedGATError(
            f"'{column[1]}' is a feature at {as_number[column]} but a category at "
            f"{as_category[column]}. Make it the same in each site.toml."
        )
    return [list(c) for c in sorted(as_number)], [list(c) for c in sorted(as_category)]
