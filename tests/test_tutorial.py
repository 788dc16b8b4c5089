"""The tutorial's commands, taken from its text and run in order."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

from small_sites import read_cells

from fedgat_app import cli

DOCS = Path(__file__).parent.parent / "docs"


def blocks(language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (DOCS / "tutorial.md").read_text(), re.M | re.S
    )


def run(line, monkeypatch):
    """Python runs in this process, which saves importing torch for every command."""
    program, *arguments = shlex.split(line)
    if program == "fedgat":
        cli.main(arguments)
    elif program == "python":
        monkeypatch.setattr(sys, "argv", arguments)
        runpy.run_path(arguments[0], run_name="__main__")
    elif program == "cd":
        os.chdir(*arguments)
    else:
        subprocess.run([program, *arguments], check=True, capture_output=True)


def test_the_tutorial_ends_with_next_months_frauds_as_alerts(tmp_path, monkeypatch, capsys):
    (tmp_path / "docs").symlink_to(DOCS)
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("sh")).splitlines():
        run(line, monkeypatch)
    assert set(blocks("text")[0].splitlines()) <= set(capsys.readouterr().out.splitlines())

    june, cases = read_cells("june-alerts/my-bank.csv"), read_cells("my-bank/cases.csv")["ref"]
    assert sorted(june["id"]) == sorted(set(read_cells("june/statement-2025-06.csv")["ref"]))
    alerts = june[june["alert"] == "1"]
    assert len(alerts) == 25 and (alerts["reason.1"] != "").all()
    assert alerts["id"].isin(cases).mean() > 0.8
    review = json.loads(Path("june-review/metrics.json").read_text())["sites"]["my-bank"]["test"]
    assert review["precision"] == alerts["id"].isin(cases).mean()
    assert read_cells("june-review/my-bank.csv").equals(june)

    # The description written by hand means the same as the draft.
    Path("my-bank/site.toml").write_text(blocks("toml")[0])
    run("fedgat score my-bank --run run --out by-hand --since 2025-06-01 --top 0", monkeypatch)
    assert read_cells("by-hand/my-bank.csv")[["id", "score"]].equals(june[["id", "score"]])
