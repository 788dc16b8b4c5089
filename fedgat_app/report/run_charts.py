"""A run's three charts, each from the contents of its metrics.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedgat_app.report.console import printable
from fedgat_app.report.drawing import (
    INCHES_PER_ROW,
    PAGE_WIDTH,
    names_down_y,
    rounds_along_x,
    write_png,
)

LONGEST_LABEL = 32
MOST_SITES_WITH_FIGURES = 10  # past this, a cell of the matrix is too small to hold its figure


def write_run_charts(metrics: Mapping[str, Any], folder: Path) -> None:
    """Write loss.png, similarity.png and weights.png."""
    write_png(folder / "loss.png", loss_by_round, metrics)
    write_png(folder / "similarity.png", similarity_matrix, metrics)
    write_png(folder / "weights.png", site_weights, metrics)


def loss_by_round(metrics: Mapping[str, Any]) -> Figure:
    """The loss beside validation PR-AUC, with the round that was kept."""
    figure = Figure(figsize=(PAGE_WIDTH, 4), layout="constrained")
    loss, pr_auc = figure.subplots(1, 2, sharex=True)
    rounds = metrics["rounds"]
    _plot_rounds(loss, rounds, "loss", label="training", colour="C0")
    _plot_rounds(loss, rounds, "validation_loss", label="validation", colour="C1")
    _plot_rounds(pr_auc, rounds, "validation_pr_auc", label="validation", colour="C1")
    for axes, title in ((loss, "Loss"), (pr_auc, "PR-AUC")):
        rounds_along_x(axes, title)
        if not axes.lines:
            axes.set_yticks([])
            axes.text(0.5, 0.5, "Not measured", ha="center", transform=axes.transAxes)
            continue
        if metrics["best_round"] is not None:
            axes.axvline(metrics["best_round"], color="grey", linestyle=":", label="round kept")
        axes.legend()
    return figure


def similarity_matrix(metrics: Mapping[str, Any]) -> Figure:
    """The cosine of each pair of sites, by Eq. 19."""
    labels = [_label(name) for name in sorted(metrics["sites"])]
    matrix = np.array(metrics["similarity"], dtype=float)
    side = 5.5 + INCHES_PER_ROW * len(labels)
    figure = Figure(figsize=(side + 1, side), layout="compressed")
    axes = figure.subplots()
    # Similarities crowd just under 1, so the colours span only the range in use.
    lowest = min(np.nanmin(matrix), 0.99)
    image = axes.imshow(matrix, cmap="Blues", vmin=lowest, vmax=1)
    figure.colorbar(image, label="Cosine similarity")
    axes.set_title("Similarity of the sites' graphs")
    axes.set_xticks(range(len(labels)), labels, rotation=90)
    names_down_y(axes, labels)
    if len(labels) <= MOST_SITES_WITH_FIGURES:
        dark_from = lowest + 0.6 * (1 - lowest)
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if value > dark_from else "black"
            axes.text(column, row, f"{value:.3f}", ha="center", va="center", color=colour, size=8)
    return figure


def site_weights(metrics: Mapping[str, Any]) -> Figure:
    """A bar for each site's weight in the shared model."""
    names = sorted(metrics["weights"])
    figure = Figure(figsize=(7, 2 + INCHES_PER_ROW * len(names)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(names)), [metrics["weights"][name] for name in names])
    axes.bar_label(bars, fmt="%.4f", padding=3)
    axes.margins(x=0.15)
    names_down_y(axes, [_label(name) for name in names])
    axes.set(title="Weight of each site in the shared model", xlabel="Weight")
    return figure


def _plot_rounds(
    axes: Axes, rounds: list[dict[str, Any]], key: str, *, label: str, colour: str
) -> None:
    """Draw a line through the rounds that measured `key`, if any did."""
    measured = [entry for entry in rounds if entry[key] is not None]
    if measured:
        numbers = [entry["round"] for entry in measured]
        values = [entry[key] for entry in measured]
        axes.plot(numbers, values, marker=".", color=colour, label=label)


def _label(name: str) -> str:
    """A site's name, fit for an axis. A long one loses its middle, since ends tend to differ."""
    text = printable(name)
    if len(text) <= LONGEST_LABEL:
        return text
    half = LONGEST_LABEL // 2
    return f"{text[:half]}…{text[-half:]}"
