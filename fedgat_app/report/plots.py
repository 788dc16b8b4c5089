"""A run's three pictures: its loss, its sites' similarity and their weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedgat_app.report.console import printable

LONGEST_LABEL = 32
MOST_SITES_WITH_FIGURES = 10  # past this, a cell of the matrix is too small to hold its figure
INCHES_PER_SITE = 0.2


def write_plots(metrics: Mapping[str, Any], folder: Path) -> None:
    """Write loss.png, similarity.png and weights.png from the contents of metrics.json."""
    for name, draw in {"loss": _loss, "similarity": _similarity, "weights": _weights}.items():
        draw(metrics).savefig(folder / f"{name}.png", dpi=120)


def _loss(metrics: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    loss, quality = figure.subplots(1, 2, sharex=True)
    rounds = metrics["rounds"]

    def curve(axes: Axes, key: str, label: str, colour: str) -> None:
        known = [entry for entry in rounds if entry[key] is not None]
        if known:
            x, y = [entry["round"] for entry in known], [entry[key] for entry in known]
            axes.plot(x, y, marker=".", color=colour, label=label)

    curve(loss, "loss", "training", "C0")
    curve(loss, "validation_loss", "validation", "C1")
    curve(quality, "validation_pr_auc", "validation", "C1")
    for axes, title in ((loss, "Loss"), (quality, "PR-AUC")):
        axes.set(title=title, xlabel="Round")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if axes.lines:
            if metrics["best_round"] is not None:
                axes.axvline(metrics["best_round"], color="grey", linestyle=":", label="round kept")
            axes.legend()
        else:
            axes.set_yticks([])
            axes.text(0.5, 0.5, "Not measured", ha="center", transform=axes.transAxes)
    return figure


def _similarity(metrics: Mapping[str, Any]) -> Figure:
    labels = [_label(name) for name in sorted(metrics["sites"])]
    matrix = np.array(metrics["similarity"], dtype=float)
    side = 5.5 + INCHES_PER_SITE * len(labels)
    figure = Figure(figsize=(side + 1, side), layout="compressed")
    axes = figure.subplots()
    # Similarities crowd just under 1, so the colours span only the range in use.
    lowest = min(np.nanmin(matrix), 0.99)
    image = axes.imshow(matrix, cmap="Blues", vmin=lowest, vmax=1)
    figure.colorbar(image, label="Cosine similarity")
    axes.set_title("Similarity of the sites' graphs")
    axes.set_xticks(range(len(labels)), labels, parse_math=False, rotation=90)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    if len(labels) <= MOST_SITES_WITH_FIGURES:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if value > lowest + 0.6 * (1 - lowest) else "black"
            axes.text(column, row, f"{value:.3f}", ha="center", va="center", color=colour, size=8)
    return figure


def _weights(metrics: Mapping[str, Any]) -> Figure:
    names = sorted(metrics["weights"])
    figure = Figure(figsize=(7, 2 + INCHES_PER_SITE * len(names)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(names)), [metrics["weights"][name] for name in names])
    axes.bar_label(bars, fmt="%.4f", padding=3)
    axes.set_yticks(range(len(names)), map(_label, names), parse_math=False)
    axes.margins(x=0.15, y=0.01)
    axes.invert_yaxis()
    axes.set(title="Weight of each site in the shared model", xlabel="Weight")
    return figure


def _label(name: str) -> str:
    """Long names lose their middle, since they tend to differ at the end."""
    text, half = printable(name), LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[:half]}…{text[-half:]}"
