"""Figures for pages and files. They need no display, and users' names are never read as formulas."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesqa",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@contextmanager
def create_subplots(count: int, height: float = 3.2, width: float = 11) -> Iterator[tuple[Figure, Sequence[Any]]]:
    """Yield a figure and its row of `count` axes. Save the figure within the block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with fonts of its own.
        figure = Figure((width, height), layout="constrained")
        yield figure, figure.subplots(1, count, squeeze=False)[0]


def get_series_color(index: int) -> Any:
    """Return a saturated color for `index` 0 to 9, and its light variant for 10 to 19."""
    return matplotlib.colormaps["tab20"](2 * index % 20 + index // 10 % 2)


def figure_to_data_uri(figure: Figure) -> str:
    encoded = io.BytesIO()
    figure.savefig(encoded, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(encoded.getvalue()).decode()
