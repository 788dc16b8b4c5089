"""A first `site.toml` for a folder of exports: guesses, with comments that say what to check."""

import json
import re
import textwrap
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fedgat_app.data.onboarding.guess import ACCOUNT, LABEL, SHARED, Guess, guess_tables
from fedgat_app.data.onboarding.survey import DATE, NUMBER, survey
from fedgat_app.data.read.text import sql_text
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
    groups, problems = survey(folder)
    if not groups:
        raise FedGATError(problems[0] if problems else f"{folder} has no CSV or Parquet file.")
    drafts, unused = guess_tables(groups)
    problems += [f"{group.pattern} is not used." for group in unused]
    preamble = PREAMBLE.format(name=_toml(_site_name(folder, drafts[-1])))
    return "\n".join([preamble + _comment(problems), *map(_render, drafts), POLICY])


def _site_name(folder: Path, table: Guess) -> str:
    """The bank that is at one end of every transfer, or else the folder's name."""
    names = [re.sub(r"[^\w.&-]+", "-", folder.resolve().name)[:60].strip(".&-"), "site"]
    if (source := table.keys.get("source-site")) and (target := table.keys.get("target-site")):
        ends = [table.group.cells[name].cast(pa.string()) for name in (source, target)]
        for bank in filter(None, (end[0].as_py() for end in ends if len(end))):
            at_an_end = pc.or_kleene(*(pc.equal(end, bank) for end in ends))
            if pc.all(at_an_end.fill_null(False)).as_py():
                names.insert(0, bank)
    return next(filter(is_site_name, names))


def _render(draft: Guess) -> str:
    group = draft.group
    lines = [f"[{draft.kind}]\n{_comment(draft.remarks)}".rstrip()]
    if draft.derived:
        columns = ["t.*", *(f"{sql} as {name}" for name, sql in draft.derived.items())]
        query = [
            "select " + ",\n    ".join(columns),
            f"from {draft.rows or sql_text(group.pattern)} t",
        ]
        text = "\n".join(query + draft.joins + draft.filters)
        plain = "'''" not in text and text.replace("\n", "").isprintable()
        lines.append(f"query = '''\n{text}\n'''" if plain else f"query = {_toml(text)}")
    else:
        lines.append(f"file = {_toml(group.pattern)}")
    for key, column in draft.keys.items():
        if column:
            line = f"{key} = {_toml(column)}"
            lines.append(f"{line:<29} # {HINTS[key]}" if key in HINTS else line)
    # Ids would be learned by heart, and a column named after fraud may give the label away.
    unsafe = {*group.named(f"{LABEL} {ACCOUNT} id ref index confirmed split", "type age balance")}
    shared = group.named(SHARED, "type") if draft.kind == "nodes" else []
    usable = [name for name in group.free if name not in unsafe and group.sample(name)]
    usable = [name for name in usable if not group.holds(name, DATE)]
    features = [name for name in usable if name not in shared and group.holds(name, NUMBER)]
    most = min(1000, max(group.cells.num_rows // 2, 2))
    categories = [n for n in usable if n not in features and len(group.values(n)) <= most]
    lines.append(f"features = {_toml(features)}   # numbers")
    lines.append(f"categories = {_toml(categories)}")
    if shared:
        lines.append(f"# links = {_toml([[name] for name in shared])}   # joins rows equal on one")
    unused = [name for name in group.free if name not in features + categories]
    return "\n".join(lines) + "\n" + _comment([f"Not used: {', '.join(unused)}"] if unused else [])


def _comment(sentences: list[str]) -> str:
    printable = ("".join(c if c.isprintable() else " " for c in text) for text in sentences)
    return "".join(f"# {line}\n" for text in printable for line in textwrap.wrap(text, 96))


def _toml(value: object) -> str:
    """JSON's strings and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
