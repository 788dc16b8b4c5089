"""How a chart is drawn: matplotlib in one style, to a PNG file or into a page.

A chart is a function that returns a `Figure`. `write_png` and `svg_uri` take that function and its
arguments, since the style has to hold both while the figure is built and while it is saved.
"""

import base64
import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Arguments = ParamSpec("Arguments")

PAGE_WIDTH = 10  # inches
INCHES_PER_ROW = 0.2  # a bar, a site or a line of a legend
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, for the browser to set in any script
    "svg.hashsalt": "fedgat",  # the same results give the same bytes
    "text.parse_math": False,  # a `$` in a name is not mathematics
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "#e2e6ec",
    "font.size": 9,
}
_DRAWING = threading.Lock()  # matplotlib's settings belong to the whole process


def write_png(
    path: Path,
    chart: Callable[Arguments, Figure],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> None:
    """Draw `chart(*args, **kwargs)` into a file."""
    with _styled():
        chart(*args, **kwargs).savefig(path, format="png", dpi=120)


def svg_uri(
    chart: Callable[Arguments, Figure], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> str:
    """Draw `chart(*args, **kwargs)` as a data URI, with which a page needs no other file."""
    svg = io.BytesIO()
    with _styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        chart(*args, **kwargs).savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def rounds_along_x(axes: Axes, title: str) -> None:
    """Set up a panel that shows something round by round."""
    axes.set(title=title, xlabel="Round")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y")


def names_down_y(axes: Axes, names: list[str]) -> None:
    """Set up a panel of horizontal bars: the first name at the top, at y = 0."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)


@contextmanager
def _styled() -> Iterator[None]:
    with _DRAWING, rc_context(STYLE):
        yield
