"""The learning curves of a training run, as a table and a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bayesqa.core.storage import write_atomically
from bayesqa.core.tables import write_table
from bayesqa.reports.plots import create_subplots, get_series_color

_PANELS = {"Loss": ("loss", "validation_loss"), "Other loss terms": ("avu", "kl", "dice"), "Dice": ("validation_dice",)}
_LINES = ("-", "--", ":")


def write_learning_curves(directory: Path, curves: Sequence[Mapping[str, Any]]) -> None:
    """`learning_curves.csv` and `.png`. Each point has its `network`, its `step` and what was measured there."""
    write_table(directory / "learning_curves.csv", curves, ("network", "step"))
    panels = {title: terms for title, terms in _PANELS.items() if any(t in point for t in terms for point in curves)}
    with create_subplots(max(1, len(panels)), 3.6) as (figure, axes):
        for axis, (title, terms) in zip(axes, panels.items(), strict=False):
            for index, network in enumerate(dict.fromkeys(point["network"] for point in curves)):
                for term, line in zip(terms, _LINES, strict=False):
                    if points := [(p["step"], p[term]) for p in curves if p["network"] == network and term in p]:
                        label = f"{network}: {term.replace('_', ' ')}"
                        axis.plot(
                            *zip(*points, strict=True), line, color=get_series_color(index), marker=".", label=label
                        )
            axis.set(title=title, xlabel="Step")
            axis.legend(fontsize=7)
        with write_atomically(directory / "learning_curves.png") as temporary_path:
            figure.savefig(temporary_path, dpi=110)
