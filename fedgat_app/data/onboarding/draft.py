"""A first `site.toml` for a folder of exports: guesses, with comments that say what to check."""

import json
import re
import textwrap
from pathlib import Path

import pyarrow.compute as pc

from fedgat_app.data.onboarding.guess import TableGuess, guess_inputs, guess_tables
from fedgat_app.data.onboarding.survey import survey
from fedgat_app.data.read.text import as_text, sql_text
from fedgat_app.data.spec import SITE_FILE, is_site_name
from fedgat_app.errors import FedGATError

HINTS = {
    "id": "text, one for each row",
    "source": "who pays; may be empty",
    "target": "who is paid",
    "source-site": "who holds each end: this site's `name` marks its own accounts",
    "label": "yes, no, or empty where not known",
    "label-time": "when the label became known",
}
PREAMBLE = """\
# Drafted from the names and values in this folder's files. Every line is a guess:
# mend what is wrong, then run `fedgat check` on the folder.
name = {name}
# time-unit = "1s"            # if times are numbers: how long 1 is
# date-format = "day-first"   # or "month-first", if dates look like 03/04/2026
# decimal = ","               # or ".", if numbers look like 1,234
"""
POLICY = """\
[policy]
exchange = false   # true lets per-account vectors go to counterparties' banks
"""


def draft_site(folder: Path) -> Path:
    """Write a commented site.toml into a folder that has none, and return its path."""
    path = folder / SITE_FILE
    if not folder.is_dir():
        raise FedGATError(f"{folder} is not a folder.")
    if path.exists():
        raise FedGATError(f"{path} already exists. Edit it, or remove it to start again.")
    try:
        text = _compose(folder)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise FedGATError(f"Cannot draft {path}: {error.strerror}.") from None
    return path


def _compose(folder: Path) -> str:
    """The text of a site.toml for this folder."""
    groups, problems = survey(folder)
    if not groups:
        raise FedGATError(problems[0] if problems else f"{folder} has no CSV or Parquet file.")
    drafts, unused = guess_tables(groups)
    problems += [f"{group.pattern} is not used." for group in unused]
    preamble = PREAMBLE.format(name=_toml(_site_name(folder, drafts[-1])))
    return "\n".join([preamble + _comment(problems), *map(_render, drafts), POLICY])


def _site_name(folder: Path, table: TableGuess) -> str:
    """The bank that is at one end of every transfer, or else the folder's name."""
    folder_name = re.sub(r"[^\w.&-]+", "-", folder.resolve().name)[:60].strip(".&-")
    candidates = [*_banks_in_every_transfer(table), folder_name, "site"]
    return next(filter(is_site_name, candidates))


def _banks_in_every_transfer(table: TableGuess) -> list[str]:
    """Those of the first transfer's two banks that hold an end of all, the payee's first."""
    columns = [table.keys.get("target-site"), table.keys.get("source-site")]
    if not all(columns) or not table.group.cells.num_rows:
        return []
    targets, sources = (as_text(table.group.cells[name]) for name in columns)
    banks = []
    for bank in (targets[0].as_py(), sources[0].as_py()):
        if not bank:
            continue
        at_an_end = pc.or_kleene(pc.equal(sources, bank), pc.equal(targets, bank))
        if pc.all(at_an_end.fill_null(False)).as_py():
            banks.append(bank)
    return banks


def _render(draft: TableGuess) -> str:
    """`[nodes]` or `[edges]` as commented TOML."""
    lines = [f"[{draft.kind}]\n{_comment(draft.remarks)}".rstrip()]
    if draft.derived:
        lines.append(f"query = {_toml_block(_query(draft))}")
    else:
        lines.append(f"file = {_toml(draft.group.pattern)}")
    for key, column in draft.keys.items():
        if column:
            line = f"{key} = {_toml(column)}"
            lines.append(f"{line:<29} # {HINTS[key]}" if key in HINTS else line)
    features, categories, links = guess_inputs(draft)
    lines.append(f"features = {_toml(features)}   # numbers")
    lines.append(f"categories = {_toml(categories)}")
    if links:
        lines.append(f"# links = {_toml([[name] for name in links])}   # joins rows equal on one")
    text = "\n".join(lines) + "\n"
    unused = [name for name in draft.group.free if name not in features + categories]
    if unused:
        text += _comment([f"Not used: {', '.join(unused)}"])
    return text


def _query(draft: TableGuess) -> str:
    """The SELECT that adds a table's derived columns to its own."""
    columns = ["t.*", *(f"{sql} as {name}" for name, sql in draft.derived.items())]
    select = "select " + ",\n    ".join(columns)
    rows = draft.rows or sql_text(draft.group.pattern)
    return "\n".join([select, f"from {rows} t", *draft.joins, *draft.filters])


def _comment(sentences: list[str]) -> str:
    """Sentences as wrapped TOML comments, with a space for each unprintable character."""
    printable = ("".join(c if c.isprintable() else " " for c in text) for text in sentences)
    return "".join(f"# {line}\n" for text in printable for line in textwrap.wrap(text, 96))


def _toml_block(text: str) -> str:
    """Text as a TOML string over several lines, or on one if it needs escapes."""
    if "'''" in text or not text.replace("\n", "").isprintable():
        return _toml(text)
    return f"'''\n{text}\n'''"


def _toml(value: object) -> str:
    """A string or list as TOML. JSON's are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
