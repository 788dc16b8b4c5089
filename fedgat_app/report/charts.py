"""The comparison report's charts, as data URIs."""

import base64
import io
import textwrap
import warnings
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

Colours = dict[str, Any]  # by series
WIDTH, INCHES_PER_BAR, LABEL_WIDTH = 10, 0.2, 44
LEGEND_LETTERS = 130  # in a line

# Text stays text, for the browser to set in any script; a `$` in a name is not mathematics.
styled = rc_context(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "fedgat",
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.titlesize": 10,
        "grid.color": "#e2e6ec",
        "font.size": 9,
    }
)


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    uri: str
    narrow: bool = False


def colours_of(names: list[str]) -> Colours:
    strong_then_pale = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
    return dict(zip(names, cycle(strong_then_pale)))


@styled
def bars(rows: pd.DataFrame, panels: dict[str, str], colours: Colours) -> str:
    """A bar for each series, from one row for each series and seed."""
    figure = _figure(0.9 + 1.7 * INCHES_PER_BAR * len(colours))
    for axes, key in _panels(figure, panels, list(colours)):
        spread = rows.groupby("series")[key].agg(["mean", "std"]).reindex(list(colours))
        drawn = _bars(axes, np.arange(len(spread)), spread, 0.7, list(colours.values()))
        axes.bar_label(drawn, fmt="%.3f", padding=3, size=8)
        axes.margins(x=0.25)
        axes.set_xlim(left=0)
    return _svg(figure)


@styled
def grouped_bars(rows: pd.DataFrame, by: str, panels: dict[str, str], colours: Colours) -> str:
    """The same, for each value of the column `by`."""
    groups, height = list(rows[by].unique()), 0.8 / len(colours)
    figure = _figure(0.8 + INCHES_PER_BAR * len(groups) * (0.7 * len(colours) + 0.6), colours)
    for axes, key in _panels(figure, panels, groups):
        for place, (name, colour) in enumerate(colours.items()):
            spread = rows[rows.series == name].groupby(by)[key].agg(["mean", "std"])
            at = np.arange(len(groups)) - 0.4 + (place + 0.5) * height
            _bars(axes, at, spread.reindex(groups), height, colour)
        axes.set_xlim(left=0)
    return _svg(figure)


@styled
def lines_over_time(f1: pd.DataFrame, colours: Colours) -> str:
    figure = _figure(3, colours)
    axes = figure.subplots()
    for name, colour in colours.items():
        axes.plot(f1[name].to_numpy(), marker="o", markersize=4, color=colour)
    axes.set_xticks(range(len(f1)), f1.index)
    axes.set(xlabel="End of the slice", ylabel="F1")
    axes.grid(axis="y")
    return _svg(figure)


@styled
def convergence(rounds: dict[str, list[list[dict[str, Any]]]], colours: Colours) -> str:
    """`rounds` holds, by series, each seed's `rounds` of metrics.json."""
    figure = _figure(3, {name: colours[name] for name in rounds})
    panels = {"loss": "Training loss", "validation_pr_auc": "Validation PR-AUC"}
    for axes, (key, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, runs in rounds.items():
            for run in runs:
                values = np.array([entry[key] for entry in run], float)
                numbers = [entry["round"] for entry in run]
                axes.plot(numbers, values, ".-", color=colours[name], linewidth=1, markersize=3)
        axes.set(title=title, xlabel="Round")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y")
    return _svg(figure)


def embedded_png(path: Path) -> str:
    return _uri("image/png", path.read_bytes())


def _figure(height: float, legend: Colours | None = None) -> Figure:
    handles = [Patch(color=colour, label=name) for name, colour in (legend or {}).items()]
    columns = max(LEGEND_LETTERS // (max(map(len, legend or [""])) + 8), 1)
    height += INCHES_PER_BAR * -(-len(handles) // columns)
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    if handles:
        figure.legend(handles=handles, loc="outside upper center", ncols=columns, frameon=False)
    return figure


def _panels(figure: Figure, panels: dict[str, str], names: list[str]) -> list[tuple[Axes, str]]:
    """Side by side, with the names down the left."""
    row = figure.subplots(1, len(panels), sharey=True)
    for axes, title in zip(row, panels.values(), strict=True):
        axes.set_title(title)
        axes.grid(axis="x")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", labeltop=figure.get_figheight() > WIDTH)  # taller than a screen
    row[0].set_yticks(range(len(names)), [textwrap.fill(name, LABEL_WIDTH) for name in names])
    row[0].set_ylim(len(names) - 0.5, -0.5)
    return list(zip(row, panels, strict=True))


def _bars(axes: Axes, at: np.ndarray, spread: pd.DataFrame, height: float, colour: Any) -> Any:
    errors = {"xerr": spread["std"].fillna(0).to_numpy(), "error_kw": {"linewidth": 1}}
    return axes.barh(at, spread["mean"].to_numpy(), height, color=colour, **errors)


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return _uri("image/svg+xml", buffer.getvalue())


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
