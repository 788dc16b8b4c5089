"""The `fedgat` command, as a user runs it."""

import os
import subprocess
import sys

import pandas as pd
import pytest
from books import random_books, strict_json, write_banks

from fedgat_app.cli import main


def test_the_demo_shows_what_exchange_adds_and_writes_alerts(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    main(["demo", "--engine=inline", "--set=rounds=1", "--set=sketch-size=512"])
    folder = tmp_path / "runs/demo-1"
    shared, alone = (strict_json(folder / run / "metrics.json") for run in ("run", "no-exchange"))
    assert len(shared["sites"]) == 5
    table = capsys.readouterr().out.split("What exchange adds")[1]
    for name, site in shared["sites"].items():
        gained, lost = site["test"]["pr_auc"], alone["sites"][name]["test"]["pr_auc"]
        assert gained > lost + 0.1
        assert [name, f"{lost:.4f}", f"{gained:.4f}"] in [r.split()[:3] for r in table.splitlines()]
    assert "cycle" in pd.read_csv(folder / "alerts/bank-01.csv")["reason.1"][:5].str.cat()
    assert (folder / "run/report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "rounds"], "KEY=VALUE"),
        (["--set", "rounds=-1"], "rounds must be at least 0"),
        (["--set", "model=no.such:Model"], "cannot be imported"),
        ([], r"Site bank-1: .*edges\.csv"),
    ],
)
def test_a_failure_is_one_message_and_leaves_nothing(tmp_path, arguments, message):
    sites = write_banks(tmp_path / "sites", *random_books(0))
    if not arguments:
        (sites / "bank-1/edges.csv").unlink()
    with pytest.raises(SystemExit, match=message) as failure:
        main(["train", str(sites), "--out", str(tmp_path / "run"), "--engine=inline", *arguments])
    assert "Traceback" not in str(failure.value)
    assert [path.name for path in tmp_path.iterdir()] == ["sites"]


def in_ascii_locale(*arguments):
    variables = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    environment = os.environ | variables | {"PYTHONIOENCODING": ""}
    command = [sys.executable, "-m", "fedgat_app.cli", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")


@pytest.fixture
def zurich(tmp_path):
    site = write_banks(tmp_path / "sites", *random_books(0)) / "bank-1"
    spec = site / "site.toml"
    spec.write_bytes('name = "Zürich"\n'.encode() + spec.read_bytes())
    return site


def test_an_ascii_locale_escapes_a_name_and_keeps_a_path(zurich, tmp_path):
    checked = in_ascii_locale("check", zurich)
    assert checked.returncode == 0 and r"Z\xfcrich" in checked.stdout
    home = tmp_path / "Genève"
    made = in_ascii_locale("bank", "init", home, "--site", zurich)
    assert made.returncode == 0 and r"Z\xfcrich" in made.stdout and str(home) in made.stdout


@pytest.mark.skipif(sys.platform == "darwin", reason="file names are UTF-8 in every locale")
def test_a_name_that_no_file_can_have_in_this_locale_is_one_message(zurich, tmp_path):
    done = in_ascii_locale("train", zurich, "--out", tmp_path / "run", "--engine=inline")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert r"fedgat: Z\xfcrich cannot be written" in done.stderr and "PYTHONUTF8=1" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["sites"]


def test_help_imports_nothing_heavy():
    script = "import sys, fedgat_app.cli as c; c.parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "argparse" in loaded.split()
    assert not {"numpy", "torch", "flwr", "duckdb", "rich"} & set(loaded.split())
