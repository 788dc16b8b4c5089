"""The report of `fedgat compare`, as a page and in the terminal."""

from pathlib import Path
from typing import Any

from fedgat_app.report.charts import Picture
from fedgat_app.report.console import print_table, printable
from fedgat_app.report.page import number, write_page

NAMES = {
    "own-trees": "Own trees",
    "federated": "Federated",
    "network": "Network alone",
    "pooled": "Pooled trees",
}

TEMPLATE = """
{% extends "layout" %}
{% import "parts" as parts %}
{% macro gain(estimate, form) %}
<td><span class="{{ verdict(estimate) }}">{{ estimate.value | number(form) }}</span>
<td class="quiet">{{ interval(estimate, form) }}
{% endmacro %}

{% macro row(name, entry) %}
<tr><th>{{ name }}{% if entry.get("noisy_labels") %} <span class="bad">noise</span>{% endif %}
  {% for key in columns %}<td>{{ entry.pr_auc[key] | number }}{% endfor %}
  {{ gain(entry.pr_auc_gain, "+.3f") }}
  <td>{{ entry.alerts | number(",.0f") }}<td>{{ entry.frauds | number(",.0f") }}
  {{ gain(entry.found_gain, "+,.1f") }}
{% endmacro %}

{% macro table(setting) %}
<div class="scroll"><table>
<thead>
<tr><th><th colspan="{{ columns | length + 2 }}" class="group">Test PR-AUC
  <th colspan="4" class="group">At the alert budget
<tr><th>Site{% for heading in columns.values() %}<th>{{ heading }}{% endfor %}
  <th>Gain<th>95% interval<th>Alerts<th>Frauds<th>More found<th>95% interval
</thead>
{% for name, site in setting.sites.items() %}{{ row(name, site) }}{% endfor %}
{% if setting.sites | length > 1 %}<tfoot>{{ row("All sites", setting.overall) }}</tfoot>{% endif %}
</table></div>
{% endmacro %}

{% block title %}FedGAT comparison{% endblock %}
{% block body %}
<h1>{{ opening[0] }}</h1>
{% for sentence in opening[1:] %}<p>{{ sentence }}</p>{% endfor %}
{{ parts.notes(best.sites) }}
{% for line in answer.skipped %}<p class="quiet">{{ line }}</p>{% endfor %}

<h2>By site</h2>
{{ table(best) }}
<p class="quiet">The gain is the federated detector less own trees, and is coloured where its
  interval leaves out zero. Intervals are from {{ answer.resamples | number(",") }} paired
  resamples of the test rows. Own trees read the site's own columns and history, with nothing from
  partners, and are tuned on validation.
{% if "pooled" in columns %}
  Pooled trees get the same search on all sites' rows, which banks may not do, and walk sketches
  across the sites that allow exchange. A transfer between two sites counts at each.
{% endif %}</p>

<h2>Means, deviations and the paired t-test</h2>
<div class="scroll"><table class="long">
<thead><tr><th>Detector{% for heading in FIGURES.values() %}<th>{{ heading }}{% endfor %}</thead>
{% for name, measured in answer.over_seeds.items() %}
<tr class="{{ 'reference' if measured.is_reference }}"><th>{{ name }}
  {% for key in FIGURES %}{% set cell = measured[key] %}
  <td>{{ cell.mean | number }}
    {% if cell.deviation is not none %}± {{ cell.deviation | number }}{% endif %}
    {% if cell.p is not none %}
    <br><span class="quiet">p {{ "< 0.001" if cell.p < 0.001 else "= %.3f" % cell.p }}
      {{- " *" if cell.p < 0.05 }}</span>
    {% endif %}
  {% endfor %}
{% endfor %}
</table></div>
<p class="quiet">Means over the sites.
{% if answer.seeds | length > 1 %}
  The deviation is over seeds. Each p is from a two-tailed t-test against the shaded row, paired
  by seed; * marks p&nbsp;&lt;&nbsp;0.05. Where seeds share their test rows, it measures only
  luck in training, while the intervals above measure luck in the rows.
{% else %}
  Deviations and the t-test need two seeds or more.
{% endif %}</p>

<h2>Counterparts of the paper's figures</h2>
<div class="cards">
{% for picture in pictures %}
<figure class="{{ 'narrow' if picture.narrow }}">
<figcaption><b>{{ picture.title }}.</b> {{ picture.caption }}</figcaption>
<img alt="{{ picture.title }}" src="{{ picture.uri }}"></figure>
{% endfor %}
</div>

{% for label, setting in answer.settings.items() if label != answer.best %}
{% if loop.first %}<h2>The other settings, by site</h2>{% endif %}
<h3>{{ label }}</h3>
{{ table(setting) }}
{% endfor %}
{{ parts.record(run.sites, run.config, answer.version) }}
{% endblock %}
"""


def opening(answer: dict[str, Any]) -> list[str]:
    """The answer in sentences. The first is the headline."""
    best, seeds = answer["settings"][answer["best"]], len(answer["seeds"])
    overall, found = best["overall"], best["overall"]["found_gain"]
    if not overall["frauds"]:
        return ["The test rows hold no fraud, so the detectors cannot be compared."]
    joins = best["joins"]
    change = round(found["value"])
    sentences = [
        f"At your alert budget, {'joining' if joins else 'FedGAT alone'} finds {abs(change):,} "
        f"{'fewer' if change < 0 else 'more'} of {overall['frauds']:,.0f} frauds.",
        f"The 95% interval is {interval(found, '+,.1f')}"
        f"{'' if verdict(found) else ', so this does not show a difference'}. The budget is the "
        f"riskiest {100 * answer['budget']:g}% of each site's labelled test rows: "
        f"{overall['alerts']:,.0f} alerts, in which own trees find "
        f"{overall['found']['own-trees']:,.1f} frauds and FedGAT "
        f"{overall['found']['federated']:,.1f}.",
        f"These are {f'means over {seeds} seeds' if seeds > 1 else 'from one seed'}, for "
        f"{answer['best']}.",
    ]
    if len(answer["settings"]) > 1:
        sentences[-1] += " That setting was chosen on validation."
    return sentences


def interval(estimate: dict[str, Any], form: str) -> str:
    if estimate["value"] is None:
        return number(None)
    return f"{number(estimate['low'], form)} to {number(estimate['high'], form)}"


def verdict(estimate: dict[str, Any]) -> str:
    """Empty unless the interval leaves out zero."""
    if estimate["value"] is None or estimate["low"] <= 0 <= estimate["high"]:
        return ""
    return "good" if estimate["low"] > 0 else "bad"


def write_comparison_page(
    answer: dict[str, Any], run: dict[str, Any], pictures: list[Picture], folder: Path
) -> None:
    """From the contents of comparison.json, and of the best setting's first metrics.json."""
    write_page(
        TEMPLATE,
        folder,
        answer=answer,
        best=answer["settings"][answer["best"]],
        run=run,
        pictures=pictures,
        columns=_columns(answer),
        opening=opening(answer),
        interval=interval,
        verdict=verdict,
    )


def print_comparison(answer: dict[str, Any]) -> None:
    columns = _columns(answer)
    for label, setting in answer["settings"].items():
        entries = [*setting["sites"].items(), ("All sites", setting["overall"])]
        print()
        print_table(
            printable(f"Test PR-AUC for {label}. The gain is federated less own trees."),
            ["Site", *(heading.split()[0] for heading in columns.values()), "Gain", "95% interval"],
            [
                [
                    name,
                    *(number(entry["pr_auc"][key]) for key in columns),
                    number(entry["pr_auc_gain"]["value"], "+.3f"),
                    interval(entry["pr_auc_gain"], "+.3f"),
                ]
                for name, entry in (entries if len(entries) > 2 else entries[:1])
            ],
        )
    sites = answer["settings"][answer["best"]]["sites"]
    notes = [f"{name}: {note}" for name, site in sites.items() for note in site["notes"]]
    print("", *map(printable, [*notes, *opening(answer)]), sep="\n")


def _columns(answer: dict[str, Any]) -> dict[str, str]:
    measured = answer["settings"][answer["best"]]["overall"]["pr_auc"]
    return {key: heading for key, heading in NAMES.items() if key in measured}
