"""The report of one training run, for the federation or for one site.

Its two curves are inline SVG, and not drawn by `drawing`. Every site writes this page, which takes
a millisecond. matplotlib would add 0.4 s to a site's process, and 35 ms for each site on the page.
"""

from pathlib import Path
from typing import Any

from fedgat_app.report.page import write_page

TEMPLATE = """
{% extends "layout" %}
{% import "parts" as parts %}
{# Points in the unit square, over a dashed `guide`: an SVG path in the same units. #}
{% macro curve(points, across, up, guide) %}
<svg viewBox="-40 -10 212 208" role="img" aria-label="{{ up }} against {{ across | lower }}">
{% for at in (0, 0.25, 0.5, 0.75, 1) %}
<path d="M0 {{ 160 * at }}h160M{{ 160 * at }} 0v160" stroke="#e2e6ec"/>
{% endfor %}
{% for at in (0, 0.5, 1) %}
<text x="{{ 160 * at }}" y="175" text-anchor="middle">{{ at }}</text>
<text x="-6" y="{{ 164 - 160 * at }}" text-anchor="end">{{ at }}</text>
{% endfor %}
<text x="80" y="192" text-anchor="middle">{{ across }}</text>
<text transform="translate(-29 80) rotate(-90)" text-anchor="middle">{{ up }}</text>
<g transform="translate(0 160) scale(160 -160)" fill="none" stroke-linejoin="round">
<path d="{{ guide }}" stroke="#8993a3" stroke-width=".006" stroke-dasharray=".025"/>
<polyline stroke="#1f5fae" stroke-width=".011"
  points="{% for x, y in points %}{{ x }},{{ y }} {% endfor %}"/>
{% for x, y in points %}<circle cx="{{ x }}" cy="{{ y }}" r=".014" fill="#1f5fae"/>{% endfor %}
</g>
</svg>
{% endmacro %}

{% macro table(split) %}
<div class="scroll"><table>
<thead><tr><th>Site<th>Rows<th>Cases
  {% for heading in FIGURE_HEADINGS.values() %}<th>{{ heading }}{% endfor %}
  <th>PR-AUC of<br>the network<th>PR-AUC of<br>the trees</thead>
{% for name, site in sites.items() %}
<tr><th>{{ name }}{% if site.get("noisy_labels") %} <span class="bad">noise</span>{% endif %}
  {% for key in ("rows", "positives") %}<td>{{ site[split].get(key) | number(",") }}{% endfor %}
  {% for key in FIGURE_HEADINGS | list + ["network_pr_auc", "trees_pr_auc"] %}
  <td>{{ site[split].get(key) | number }}
  {% endfor %}
{% endfor %}
</table></div>
{% endmacro %}

{% block title %}FedGAT training report{% endblock %}
{% block body %}
<h1>FedGAT training report{% if sites | length == 1 %}: {{ sites | first }}{% endif %}</h1>
<p class="quiet">Preset {{ config.preset }}, strategy {{ config.strategy }},
  split {{ metrics.split.kind }}, seed {{ config.seed }}.
{% if "rounds" in metrics %}
  Kept round {{ metrics.best_round }} of {{ metrics.rounds | length }}
  (stopped: {{ metrics.stopped }}).
{% endif %}</p>
{{ parts.notes(sites) }}

<h2>Test results</h2>
<p class="quiet">On labelled rows that no choice was based on. Recall, precision, FPR and F1 are at
  the site's alert threshold. A dash is a figure that the labels leave undefined, or that the site
  did not share. <code>fedgat compare</code> measures what joining adds.</p>
{{ table("test") }}

<h2>PR curve and calibration</h2>
<p class="quiet">On test rows. The dashed lines are a random ranking, and perfect calibration.</p>
<div class="cards">
{% for name, site in sites.items() %}
<section><h3>{{ name }}</h3>
{% if site.get("curves") %}
<div class="pair">
  {% if site.curves.pr %}
  {{ curve(zip(site.curves.pr.recall, site.curves.pr.precision) | list, "Recall", "Precision",
    "M0 %.4fh1" % site.curves.pr.chance) }}
  {% else %}<p class="quiet">Too few cases for a PR curve.</p>{% endif %}
  {% if site.curves.calibration %}
  {{ curve(zip(site.curves.calibration | map(attribute="score"),
    site.curves.calibration | map(attribute="rate")) | list,
    "Mean score", "Share of cases", "M0 0L1 1") }}
  {% else %}<p class="quiet">Too few rows for a calibration curve.</p>{% endif %}
</div>
{% else %}<p class="quiet">This site shared no curves. See its own report.</p>{% endif %}
</section>
{% endfor %}
</div>

<h2>Validation results</h2>
<p class="quiet">These rows chose the round, the blend and the threshold, so they flatter.</p>
{{ table("validation") }}
{{ parts.record(sites, config, metrics.version) }}
{% endblock %}
"""


def write_run_page(metrics: dict[str, Any], folder: Path) -> None:
    """Write report.html from the contents of a metrics.json."""
    sites, config = metrics["sites"], metrics["config"]
    write_page(TEMPLATE, folder, metrics=metrics, sites=sites, config=config, zip=zip)
