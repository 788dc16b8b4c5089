"""A comparison's answer in words, for both the page and the terminal.

An estimate is a `value` with the `low` and `high` of its interval, as in comparison.json.
"""

from typing import Any

from fedgat_app.report.page import number


def opening(answer: dict[str, Any]) -> list[str]:
    """The sentences that a report opens with, from comparison.json. The first is the headline."""
    best = answer["settings"][answer["best"]]
    if not best["overall"]["frauds"]:
        return ["The test rows hold no fraud, so the detectors cannot be compared."]
    return [_headline(best), _evidence(best["overall"], answer["budget"]), _scope(answer)]


def interval(estimate: dict[str, Any], form: str) -> str:
    """An estimate's interval as "LOW to HIGH" in the number format `form`, or a dash."""
    if estimate["value"] is None:
        return number(None)
    return f"{number(estimate['low'], form)} to {number(estimate['high'], form)}"


def verdict(estimate: dict[str, Any]) -> str:
    """The CSS class "good" or "bad" if the interval leaves out zero, and otherwise nothing."""
    if estimate["value"] is None or estimate["low"] <= 0 <= estimate["high"]:
        return ""
    return "good" if estimate["low"] > 0 else "bad"


def _headline(setting: dict[str, Any]) -> str:
    overall = setting["overall"]
    change = round(overall["found_gain"]["value"])
    subject = "joining" if setting["joins"] else "FedGAT alone"
    direction = "fewer" if change < 0 else "more"
    return (
        f"At your alert budget, {subject} finds {abs(change):,} {direction} of "
        f"{overall['frauds']:,.0f} frauds."
    )


def _evidence(overall: dict[str, Any], budget: float) -> str:
    gain, found = overall["found_gain"], overall["found"]
    certainty = f"The 95% interval is {interval(gain, '+,.1f')}"
    if not verdict(gain):
        certainty += ", so this does not show a difference"
    return (
        f"{certainty}. The budget is the riskiest {100 * budget:g}% of each site's labelled test "
        f"rows: {overall['alerts']:,.0f} alerts, in which own trees find "
        f"{found['own-trees']:,.1f} frauds and FedGAT {found['federated']:,.1f}."
    )


def _scope(answer: dict[str, Any]) -> str:
    seeds = len(answer["seeds"])
    source = f"means over {seeds} seeds" if seeds > 1 else "from one seed"
    sentence = f"These are {source}, for {answer['best']}."
    if len(answer["settings"]) > 1:
        sentence += " That setting was chosen on validation."
    return sentence
