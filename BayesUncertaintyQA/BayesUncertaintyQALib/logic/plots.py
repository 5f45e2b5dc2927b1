"""A case's one chart: a ROC, precision-recall or AvU curve, or a DVH. Its nodes are not saved with the scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import slicer
from vtk.util import numpy_support

from bayesqa.worker.display_result import LEVELS, MEASURES
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.dose import compute_dvh
from BayesUncertaintyQALib.logic.reference import ReferenceComparison
from BayesUncertaintyQALib.logic.volumes import Node, add_node, remove_node


@dataclass(frozen=True)
class Curve:
    x: str
    y: str
    x_title: str
    y_title: str


@dataclass(frozen=True)
class PlotSeries:
    name: str
    points: np.ndarray
    is_marker: bool = False


DVH = "DVH"
CURVES = {
    "ROC": Curve("p_u_given_a", "p_u_given_i", "Accurate voxels coloured", "Failures coloured"),
    "Precision-recall": Curve("p_u_given_i", "precision", "Failures coloured", "Precision"),
    "AvU": Curve("threshold", "avu", "Threshold, %", "Accuracy versus uncertainty"),
}
_SERIES_COLORS = {"first_series": (0.12, 0.47, 0.71), "second_series": (0.9, 0.18, 0.18)}
_ROLES = ("chart", *_SERIES_COLORS, *(f"{role}_points" for role in _SERIES_COLORS))


def draw_curve(reference: ReferenceComparison, title: str, measure_key: str, threshold: int) -> Node:
    """Return the chart of `CURVES[title]`, with a marker at the level `threshold`."""
    curve, measure = CURVES[title], MEASURES[measure_key]

    def compute_points(levels: np.ndarray) -> np.ndarray:
        counts = reference.get_counts(levels)
        x = np.maximum(levels, 0) * measure.to_percent(1) if curve.x == "threshold" else getattr(counts, curve.x)
        return np.column_stack([x, getattr(counts, curve.y)])

    series = (
        PlotSeries(title, compute_points(np.arange(-1, LEVELS))),
        PlotSeries("Threshold", compute_points(np.array([threshold])), is_marker=True),
    )
    return _draw_chart(reference.case, f"{title}: {measure.title.lower()}", curve.x_title, curve.y_title, series)


def draw_dvh(case: SceneCase, segment_id: str, title: str) -> Node:
    """Return the chart of a segment's DVH before and after the edits."""
    series = (
        PlotSeries("Before edits", compute_dvh(case, segment_id, "original")),
        PlotSeries("Now", compute_dvh(case, segment_id)),
    )
    return _draw_chart(case, title, "Dose, Gy", "Volume, %", series)


def remove_chart(case: SceneCase) -> None:
    for role in _ROLES:
        remove_node(case.get_node(role))


def _draw_chart(case: SceneCase, title: str, x_title: str, y_title: str, all_series: Sequence[PlotSeries]) -> Node:
    if not all(case.get_node(role) for role in _ROLES):
        _add_chart_nodes(case)
    chart = case.get_node("chart")
    with slicer.util.NodeModify(chart):
        chart.SetTitle(title)
        chart.SetXAxisTitle(x_title)
        chart.SetYAxisTitle(y_title)
        chart.SetLegendVisibility(not any(series.is_marker for series in all_series))
    for role, series in zip(_SERIES_COLORS, all_series, strict=True):
        _fill_table(case.get_node(f"{role}_points"), series.points)
        node = case.get_node(role)
        node.SetName(series.name)
        node.SetMarkerStyle(node.MarkerStyleCircle if series.is_marker else node.MarkerStyleNone)
    return chart


def _fill_table(node: Node, points: np.ndarray) -> None:
    points = points[np.isfinite(points).all(1)]
    if len(points) < 2:  # VTK logs a warning for a line with fewer points.
        points = np.repeat(points if len(points) else np.zeros((1, 2)), 2, axis=0)
    table = node.GetTable()
    for name, values in zip("xy", points.T, strict=True):
        column = numpy_support.numpy_to_vtk(np.ascontiguousarray(values, float), deep=True)
        column.SetName(name)
        table.GetRowData().AddArray(column)
    table.Modified()


def _add_chart_nodes(case: SceneCase) -> None:
    def add_transient_node(role: str, class_name: str) -> Node:
        node = add_node(case.scene, class_name, f"{case.name} {role.replace('_', ' ')}")
        node.SetSaveWithScene(False)
        return case.add_helper_node(role, node)

    remove_chart(case)
    chart = add_transient_node("chart", "vtkMRMLPlotChartNode")
    chart.SetTitleFontSize(14)
    chart.SetAxisTitleFontSize(12)
    chart.SetLegendFontSize(12)
    for role, color in _SERIES_COLORS.items():
        table = add_transient_node(f"{role}_points", "vtkMRMLTableNode")
        _fill_table(table, np.zeros((2, 2)))
        series = add_transient_node(role, "vtkMRMLPlotSeriesNode")
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetXColumnName("x")
        series.SetYColumnName("y")
        series.SetPlotType(series.PlotTypeScatter)
        series.SetColor(color)
        series.SetMarkerSize(12)
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
