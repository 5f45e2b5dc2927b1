"""Color tables. A layer's voxels hold levels, so a threshold change rewrites only a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from bayesqa.core.colors import interpolate_heat
from bayesqa.metrics.comparison import FAILURE, TOLERATED
from bayesqa.worker.display_result import LEVELS, DisplayMeasure
from BayesUncertaintyQALib.logic.volumes import Node, add_node

Color = Sequence[float] | None
"""Red, green and blue from 0 to 255. None is hidden."""

HIDDEN = (110, 110, 110)
"""The legend ignores transparency, so hidden levels are gray as well."""
ERROR_COLORS: dict[str, Color] = {"tolerated error": (86, 180, 233), "failure": (230, 45, 45)}
CLASS_COLORS: dict[str, Color] = {
    "accurate, certain": None,
    "accurate, uncertain": (86, 180, 233),
    "inaccurate, uncertain": (255, 221, 60),
    "inaccurate, certain": (230, 45, 45),
}
_HEAT_COLORS = interpolate_heat(np.linspace(0, 1, LEVELS)).tolist()
_PLAIN_SURFACE = (215, 215, 215)


def add_table(scene: Any, name: str) -> Node:
    table = add_node(scene, "vtkMRMLColorTableNode", name)
    _set_table_entries(table, [("", None)])
    table.SetHideFromEditors(False)  # Or the Save dialog would leave it out.
    return table


def set_level_colors(table: Node, measure: DisplayMeasure, threshold: int) -> None:
    """Heat above the threshold. The names are what the Data Probe shows."""
    names = [
        "0%",
        *(f"{measure.to_percent(level - 1):g} to {measure.to_percent(level):g}%" for level in range(1, LEVELS)),
    ]
    _set_table_entries(
        table, [(name, _HEAT_COLORS[level] if level > threshold else None) for level, name in enumerate(names)]
    )


def set_surface_colors(table: Node, threshold: int) -> None:
    _set_table_entries(
        table,
        [(str(level), _HEAT_COLORS[level] if level > threshold else _PLAIN_SURFACE) for level in range(LEVELS)],
    )


def set_error_colors(table: Node) -> None:
    """For a layer of `level + LEVELS * error_type of error`."""
    names = {0: "accurate", TOLERATED: "tolerated error", FAILURE: "failure"}
    entries = [(name, ERROR_COLORS.get(name)) for _, name in sorted(names.items())]
    _set_table_entries(table, [entry for entry in entries for _ in range(LEVELS)])


def set_class_colors(table: Node, threshold: int) -> None:
    """For the same layer. As in the paper, only a failure is inaccurate."""
    names = [
        f"{'inaccurate' if error_type == FAILURE else 'accurate'}, {'uncertain' if level > threshold else 'certain'}"
        for error_type in (0, TOLERATED, FAILURE)
        for level in range(LEVELS)
    ]
    _set_table_entries(table, [(name, CLASS_COLORS[name]) for name in names])


def _set_table_entries(table: Node, entries: Sequence[tuple[str, Color]]) -> None:
    with slicer.util.NodeModify(table):
        table.SetTypeToUser()  # A table that was read from a saved scene is read-only.
        table.SetNumberOfColors(len(entries))
        table.GetLookupTable().SetTableRange(0, len(entries) - 1)
        for index, (name, color) in enumerate(entries):
            table.SetColor(index, name, *np.divide(color or HIDDEN, 255), float(color is not None))
