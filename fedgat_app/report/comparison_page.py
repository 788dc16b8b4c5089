"""The report of `fedgat compare`, as a page and in the terminal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgat_app.report.comparison_sentences import interval, opening, verdict
from fedgat_app.report.console import print_table, printable
from fedgat_app.report.headings import DETECTOR_HEADINGS
from fedgat_app.report.page import number, write_page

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
<thead><tr><th>Detector
  {%- for heading in FIGURE_HEADINGS.values() %}<th>{{ heading }}{% endfor %}</thead>
{% for name, measured in answer.over_seeds.items() %}
<tr class="{{ 'reference' if measured.is_reference }}"><th>{{ name }}
  {% for key in FIGURE_HEADINGS %}{% set cell = measured[key] %}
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


@dataclass(frozen=True)
class Picture:
    """A chart on the page."""

    title: str
    caption: str
    uri: str  # from `drawing.svg_uri`
    narrow: bool = False  # takes half of the page's width


def write_comparison_page(
    answer: dict[str, Any], run: dict[str, Any], pictures: list[Picture], folder: Path
) -> None:
    """Write report.html from comparison.json's `answer`, and the metrics of its best `run`."""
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
    """Print a table for each setting in comparison.json's `answer`, the notes and the headline."""
    columns = _columns(answer)
    first_words = [heading.split()[0] for heading in columns.values()]
    for label, setting in answer["settings"].items():
        rows = [_printed_row(name, site, columns) for name, site in setting["sites"].items()]
        if len(rows) > 1:
            rows.append(_printed_row("All sites", setting["overall"], columns))
        title = f"Test PR-AUC for {label}. The gain is federated less own trees."
        print()
        print_table(title, ["Site", *first_words, "Gain", "95% interval"], rows)

    print()
    for name, site in answer["settings"][answer["best"]]["sites"].items():
        for note in site["notes"]:
            print(printable(f"{name}: {note}"))
    for sentence in opening(answer):
        print(printable(sentence))


def _printed_row(name: str, entry: dict[str, Any], columns: dict[str, str]) -> list[str]:
    pr_aucs = [number(entry["pr_auc"][detector]) for detector in columns]
    gain = entry["pr_auc_gain"]
    return [name, *pr_aucs, number(gain["value"], "+.3f"), interval(gain, "+.3f")]


def _columns(answer: dict[str, Any]) -> dict[str, str]:
    """The headings of the detectors that this comparison measured."""
    measured = answer["settings"][answer["best"]]["overall"]["pr_auc"]
    return {key: heading for key, heading in DETECTOR_HEADINGS.items() if key in measured}
