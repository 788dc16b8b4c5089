"""The progress bar, the closing table and the charts."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

from fedgat_app.progress import RoundDone
from fedgat_app.report.console import RoundBar, print_summary
from fedgat_app.report.drawing import svg_uri
from fedgat_app.report.run_charts import site_weights, write_run_charts

AWKWARD = "[/bold] :smile: $\\nope{$ \x1b[2J"
SHOWN = "[/bold] :smile: $\\nope{$ \\x1b[2J"
TEST = {"pr_auc": 0.1, "roc_auc": 0.2, "recall": 0.3, "precision": None, "fpr": 0.0, "f1": 0.61236}
ROW = ["cuda:0", "0.1000", "0.2000", "0.3000", "-", "0.0000", "0.6124"]


def metrics(names, rounds=3):
    return {
        "sites": {name: {"device": "cuda:0", "test": TEST} for name in names},
        "weights": dict.fromkeys(names, 1 / len(names)),
        "similarity": (0.9 + 0.1 * np.eye(len(names))).tolist(),
        "rounds": [
            {"round": n, "loss": 1 / n, "validation_loss": 2 / n, "validation_pr_auc": None}
            for n in range(1, rounds + 1)
        ],
        "best_round": rounds,
        "stopped": "patience",
        "split": {"kind": "shared"},
    }


@pytest.fixture
def screen(monkeypatch, capsys):
    """Choose between a pipe and an 80-column terminal; returns a reader of the lines shown."""

    def choose(*, terminal):
        for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
            monkeypatch.setenv(name, str(int(terminal)))
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("COLUMNS", "80" if terminal else "20")
        return lambda: re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out).splitlines()

    return choose


def test_a_piped_table_keeps_each_site_whole_on_one_line(screen):
    read = screen(terminal=False)
    long_name = "b" * 150
    print_summary(metrics([long_name, AWKWARD]))
    title, _, _, first, second, closing = read()
    assert "shared" in title
    assert first.split() == [*SHOWN.split(), "0.5000", *ROW]
    assert second.split() == [long_name, "0.5000", *ROW]
    assert closing == "Kept round 3 of 3 (stopped: patience)"


def test_at_80_columns_a_long_name_folds_and_no_figure_is_cut(screen):
    read = screen(terminal=True)
    print_summary(metrics(["z" * 60]))
    lines = read()
    assert max(map(len, lines)) <= 80
    assert " ".join(lines[1].split()) == "Site Weight Device PR-AUC ROC-AUC Recall Precision FPR F1"
    assert lines[3].split()[1:] == ["1.0000", *ROW]
    assert "".join(lines).count("z") == 60


def test_piped_progress_is_sparse_and_ends_on_the_last_round(screen):
    read = screen(terminal=False)
    with RoundBar() as bar:
        bar.note(AWKWARD)
        for done in range(1, 48):
            bar.update(RoundDone(done, 200, 0.5, None))
    assert read() == [SHOWN, *(f"Round {done}/200  loss 0.5000" for done in (1, 20, 40, 47))]


def test_a_terminal_gets_a_bar_and_notes_as_they_are(screen):
    read = screen(terminal=True)
    with RoundBar() as bar:
        bar.update(RoundDone(3, 4, 0.5, 0.25))
        bar.note(AWKWARD)
    shown = "\n".join(read())
    assert re.search(r"Round 3/4 ━+.*loss 0\.5000, validation PR-AUC 0\.250", shown)
    assert SHOWN in shown
    assert "\x1b[2J" not in shown


@pytest.mark.filterwarnings("error::UserWarning")  # matplotlib only warns when a layout collapses
@pytest.mark.parametrize(("sites", "rounds"), [(1, 0), (5, 1), (50, 30)])
def test_charts_are_drawn_for_any_size_and_any_name(tmp_path, sites, rounds):
    write_run_charts(metrics([f"{AWKWARD}{'W' * 80}{n}" for n in range(sites)], rounds), tmp_path)
    pictures = {path.name: imread(path) for path in tmp_path.iterdir()}
    assert set(pictures) == {"loss.png", "similarity.png", "weights.png"}
    for name, picture in pictures.items():
        has_blue = (picture[..., 2] - picture[..., 0] > 0.3).any()
        assert has_blue == (name != "loss.png" or rounds > 0)


def test_names_in_a_pages_chart_stay_text():
    names = ["$1 or $2", "<b>A & B</b>", "東京銀行"]
    svg = base64.b64decode(svg_uri(site_weights, metrics(names)).partition(",")[2])
    assert set(names) <= set(ElementTree.fromstring(svg).itertext())


def test_threads_draw_the_same_chart_and_leave_the_callers_style():
    font_size = matplotlib.rcParams["font.size"]
    with ThreadPoolExecutor(4) as pool:
        drawn = pool.map(lambda _: svg_uri(site_weights, metrics(["a", "b"])), range(8))
    assert len(set(drawn)) == 1
    assert matplotlib.rcParams["font.size"] == font_size
