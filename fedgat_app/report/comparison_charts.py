"""A comparison's charts.

A series is one detector under one setting. `colours` gives the series to draw, in order, and
`panels` gives each panel's title, by the column of `rows` that it shows.
"""

import math
import textwrap
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fedgat_app.report.drawing import INCHES_PER_ROW, PAGE_WIDTH, names_down_y, rounds_along_x

Colours = dict[str, Any]  # by series
LABEL_LETTERS = 44  # in a line of a bar's name
LEGEND_LETTERS = 130  # in a line of the legend
SWATCH_LETTERS = 8  # the room that an entry takes there beside its name


def colours_of(names: list[str]) -> Colours:
    """A colour for each series: ten strong ones, then ten pale ones, then the same again."""
    strong_then_pale = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
    return dict(zip(names, cycle(strong_then_pale)))


def bars_by_series(rows: pd.DataFrame, panels: dict[str, str], colours: Colours) -> Figure:
    """A bar for each series, from one row for each series and seed."""
    names = list(colours)
    height = 0.9 + 1.7 * INCHES_PER_ROW * len(names)
    figure = Figure(figsize=(PAGE_WIDTH, height), layout="constrained")
    for column, axes in _bar_panels(figure, panels, names).items():
        spread = rows.groupby("series")[column].agg(["mean", "std"]).reindex(names)
        bars = _draw_bars(axes, np.arange(len(names)), spread, 0.7, list(colours.values()))
        axes.bar_label(bars, fmt="%.3f", padding=3, size=8)
        axes.margins(x=0.25)
        axes.set_xlim(left=0)
    return figure


def bars_by_site(rows: pd.DataFrame, panels: dict[str, str], colours: Colours) -> Figure:
    """A group of bars for each site, from one row for each site, series and seed."""
    sites = list(rows["site"].unique())
    thickness = 0.8 / len(colours)
    height = 0.8 + INCHES_PER_ROW * len(sites) * (0.7 * len(colours) + 0.6)
    figure = _figure_with_legend(height, colours)
    for column, axes in _bar_panels(figure, panels, sites).items():
        for place, (name, colour) in enumerate(colours.items()):
            spread = rows[rows.series == name].groupby("site")[column].agg(["mean", "std"])
            centres = np.arange(len(sites)) - 0.4 + (place + 0.5) * thickness
            _draw_bars(axes, centres, spread.reindex(sites), thickness, colour)
        axes.set_xlim(left=0)
    return figure


def f1_lines(f1: pd.DataFrame, colours: Colours) -> Figure:
    """A line for each series, from a column for each series and a row for each slice of time."""
    figure = _figure_with_legend(3, colours)
    axes = figure.subplots()
    for name, colour in colours.items():
        axes.plot(f1[name].to_numpy(), marker="o", markersize=4, color=colour)
    axes.set_xticks(range(len(f1)), f1.index)
    axes.set(xlabel="End of the slice", ylabel="F1")
    axes.grid(axis="y")
    return figure


def convergence(rounds: dict[str, list[list[dict[str, Any]]]], colours: Colours) -> Figure:
    """A line for each run. `rounds` holds, by series, each seed's `rounds` of metrics.json."""
    figure = _figure_with_legend(3, {name: colours[name] for name in rounds})
    panels = {"loss": "Training loss", "validation_pr_auc": "Validation PR-AUC"}
    for axes, (key, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, runs in rounds.items():
            for run in runs:
                numbers = [entry["round"] for entry in run]
                values = np.array([entry[key] for entry in run], float)
                axes.plot(numbers, values, ".-", color=colours[name], linewidth=1, markersize=3)
        rounds_along_x(axes, title)
    return figure


def _figure_with_legend(height: float, colours: Colours) -> Figure:
    """An empty figure with `height` inches to draw in, under a legend of the series."""
    entry_letters = max(len(name) for name in colours) + SWATCH_LETTERS
    columns = max(LEGEND_LETTERS // entry_letters, 1)
    height += INCHES_PER_ROW * math.ceil(len(colours) / columns)
    figure = Figure(figsize=(PAGE_WIDTH, height), layout="constrained")
    handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=columns, frameon=False)
    return figure


def _bar_panels(figure: Figure, panels: dict[str, str], names: list[str]) -> dict[str, Axes]:
    """Add the panels side by side, with `names` down the left. Returns them by column."""
    row = figure.subplots(1, len(panels), sharey=True)
    is_taller_than_a_screen = figure.get_figheight() > PAGE_WIDTH
    for axes, title in zip(row, panels.values(), strict=True):
        axes.set_title(title)
        axes.grid(axis="x")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", labeltop=is_taller_than_a_screen)
    names_down_y(row[0], [textwrap.fill(name, LABEL_LETTERS) for name in names])
    return dict(zip(panels, row, strict=True))


def _draw_bars(
    axes: Axes, centres: np.ndarray, spread: pd.DataFrame, thickness: float, colour: Any
) -> BarContainer:
    """Draw a bar for each `mean` in `spread`, with an error bar of its `std`."""
    return axes.barh(
        centres,
        spread["mean"].to_numpy(),
        thickness,
        color=colour,
        xerr=spread["std"].fillna(0).to_numpy(),
        error_kw={"linewidth": 1},
    )
