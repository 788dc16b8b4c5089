"""What the HTML reports share. Templates are Python strings, since Flower packs no other files."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined, Template

from fedgat_app.report.headings import FIGURE_HEADINGS

REPORT_FILE = "report.html"

# The policy makes the browser itself refuse any script and any request.
LAYOUT = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{% block title %}{% endblock %}</title>
<style>
body { font: 15px/1.5 system-ui, Arial, sans-serif; color: #1c2430; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.7rem; line-height: 1.25; margin: .2rem 0 .6rem; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .4rem; }
h3 { font-size: 1rem; margin: 1rem 0 .3rem; overflow-wrap: anywhere; }
p { margin: .4rem 0; }
.quiet, figcaption { color: #566173; font-size: .9rem; }
.note { background: #fff6e0; border-left: 4px solid #d99a00; padding: .5rem .8rem; }
.note.alarm { background: #fdecea; border-color: #b3261e; }
summary { cursor: pointer; margin: .4rem 0; }
.good { color: #17663a; font-weight: 600; }
.bad { color: #b3261e; font-weight: 600; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; margin: .5rem 0; font-size: .9rem;
  font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .45rem; border-bottom: 1px solid #e2e6ec; text-align: right; }
td, tbody th, tfoot th { white-space: nowrap; }
thead th { border-bottom: 2px solid #b9c1cd; vertical-align: bottom; }
tr > :first-child, .words th, .words td { text-align: left; }
thead .group { text-align: center; color: #566173; border-left: 1rem solid #fff; }
tfoot tr, .reference { background: #f3f5f8; }
tbody th { font-weight: 500; }
.words td:last-child, .long th { white-space: normal; }
code { font-size: .75rem; overflow-wrap: anywhere; }
.cards { display: grid; gap: 0 2.5rem;
  grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); }
.pair { display: grid; grid-template-columns: 1fr 1fr; gap: .8rem; }
section, figure { break-inside: avoid; }
figure { margin: 1.2rem 0; grid-column: 1 / -1; }
figure.narrow { grid-column: auto; }
figcaption { margin-bottom: .5rem; }
img { max-width: 100%; }
svg text { font-size: 11px; fill: #566173; }
dl { columns: 14rem; column-gap: 2rem; font-size: .85rem; margin: .4rem 0; }
dl div { display: flex; justify-content: space-between; gap: 1rem; break-inside: avoid;
  border-bottom: 1px solid #eef0f4; }
dt { color: #566173; }
dd { margin: 0; overflow-wrap: anywhere; }
</style>
</head>
<body>
{% block body %}{% endblock %}
</body>
</html>
"""

PARTS = """
{% macro note_lines(notes, class) %}
{% for name, note in notes %}
<p class="{{ class }}"><b>{{ name }}</b>: {{ note }}</p>
{% endfor %}
{% endmacro %}

{# Many mild notes are folded, so that they bury neither an alarm nor the results. #}
{% macro notes(sites) %}
{{ note_lines(notes_of(sites, alarms=true), "note alarm") }}
{% set mild = notes_of(sites, alarms=false) %}
{% if mild | length > 5 %}
<details><summary class="note">{{ mild | length }} notes on single sites</summary>
{{ note_lines(mild, "note") }}
</details>
{% else %}{{ note_lines(mild, "note") }}{% endif %}
{% endmacro %}

{% macro record(sites, config, version) %}
<h2>For the model validator</h2>
<h3>Data and split</h3>
<div class="scroll"><table class="words">
<thead><tr><th>Site<th>Split<th>Trained until<th>Validated until<th>Tested until
  <th>SHA-256 of site.toml and the files read</thead>
{% for name, site in sites.items() %}
<tr><th>{{ name }}<td>{{ site.split.kind }}
  {% for key in ("train_until", "validate_until", "test_until") %}
  <td>{{ site.split.get(key) or "–" }}
  {% endfor %}
  <td><code>{{ site.fingerprint }}</code>
{% endfor %}
</table></div>
<h3>Settings</h3>
<dl>
{% for key, value in config.items() if value != "" %}
<div><dt>{{ key }}<dd>{{ value | lower if value is boolean else value }}</div>
{% endfor %}
</dl>
<h3>Versions</h3>
{% for versions, names in by_versions(sites).items() %}
<p>{{ versions }} <span class="quiet">at {{ names | join(", ") }}</span></p>
{% else %}
<p>fedgat {{ version }}</p>
{% endfor %}
{% endmacro %}
"""


def write_page(template: str, folder: Path, **values: Any) -> None:
    """Write report.html into `folder`, from a Jinja template and its values, which are escaped.

    The template can extend "layout" and import "parts".
    """
    (folder / REPORT_FILE).write_text(_compiled(template).render(values), encoding="utf-8")


def number(value: float | None, form: str = ".3f") -> str:
    """`value` in the format `form`, or a dash if there is none."""
    return "–" if value is None else format(value, form)


def _notes_of(sites: dict[str, Any], *, alarms: bool) -> list[tuple[str, str]]:
    """Pairs of a site's name and a note: from the sites that raise an alarm, or from the others."""
    notes = []
    for name, site in sites.items():
        is_alarming = bool(site.get("noisy_labels") or site.get("network_backwards"))
        if is_alarming == alarms:
            notes += [(name, note) for note in site.get("notes", [])]
    return notes


def _by_versions(sites: dict[str, Any]) -> dict[str, list[str]]:
    """The sites' names, by the text that lists their libraries' versions."""
    groups: dict[str, list[str]] = {}
    for name, site in sites.items():
        if versions := site.get("versions"):
            listed = ", ".join(f"{library} {version}" for library, version in versions.items())
            groups.setdefault(listed, []).append(name)
    return groups


@cache
def _compiled(template: str) -> Template:
    environment = Environment(
        loader=DictLoader({"layout": LAYOUT, "parts": PARTS}),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    environment.globals |= {
        "FIGURE_HEADINGS": FIGURE_HEADINGS,
        "by_versions": _by_versions,
        "notes_of": _notes_of,
    }
    return environment.from_string(template)
