"""The display state of a case. Each view has one label layer, which shows a measure or the comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import slicer

from bayesqa.core.contour import Contour
from bayesqa.core.result import Finding
from bayesqa.terminology.parser import parse_name
from bayesqa.worker.display_result import LEVELS, MEASURES
from BayesUncertaintyQALib.logic import color_tables, framing, views
from BayesUncertaintyQALib.logic.case import JsonNodeParameter, SceneCase
from BayesUncertaintyQALib.logic.dose import get_dose_wash
from BayesUncertaintyQALib.logic.segments import add_segmentation, replace_labelmap, transform_contour
from BayesUncertaintyQALib.logic.surface import SCALARS, create_risk_surface
from BayesUncertaintyQALib.logic.volumes import Node, add_node, remove_node, to_world

MEASURE, ERRORS, CLASSES = "measure", "errors", "classes"
FINDING_COLOR = (255, 0, 255)
"""Its luminance contrasts with both bone and air."""
PREVIEW_COLOR, OPINION_COLOR = (0, 229, 255), (255, 200, 0)
SETTINGS = (
    "measure",
    "thresholds",
    "opacity",
    "is_colored",
    "has_surface",
    "is_following",
    "is_isolated",
    "has_dose_wash",
)
"""The attributes that are kept from one case of a worklist to the next."""
_MAX_SURFACE_ML = 3000


class CaseDisplay:
    measure = JsonNodeParameter("measure", "risk")
    thresholds = JsonNodeParameter("thresholds", {})
    opacity = JsonNodeParameter("opacity", 0.4)
    is_colored = JsonNodeParameter("is_coloured", True)
    layer = JsonNodeParameter("layer", MEASURE)
    has_surface = JsonNodeParameter("has_surface", True)
    is_following = JsonNodeParameter("is_following", True)
    """Whether a finding sets the plane, the zoom and the window of the views."""
    is_isolated = JsonNodeParameter("is_isolated", False)
    has_dose_wash = JsonNodeParameter("has_dose_wash", False)
    plot = JsonNodeParameter("plot", "")
    """The key of the chart that is shown, if any."""

    def __init__(self, case: SceneCase) -> None:
        self.case, self.node = case, case.node
        self._volumes_above_ml: dict[str, np.ndarray] = {}
        self._outlines: list[Contour | None] = [None] * 3

    def get_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS}

    def apply_settings(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            setattr(self, name, value)

    @property
    def threshold(self) -> int:
        """The highest level that is hidden."""
        return self.thresholds.get(self.measure, self.default_threshold)

    @property
    def default_threshold(self) -> int:
        measure = MEASURES[self.measure]
        calibrated = self.case.summary.card.calibration.risk_threshold if self.measure == "risk" else None
        return measure.to_level(measure.default_threshold if calibrated is None else calibrated)

    @property
    def volume_above_ml(self) -> float:
        if self.measure not in self._volumes_above_ml:
            counts = np.bincount(self.case.get_levels(self.measure).ravel(), minlength=LEVELS)
            self._volumes_above_ml[self.measure] = (counts.sum() - counts.cumsum()) * self.case.grid.voxel_ml
        return float(self._volumes_above_ml[self.measure][self.threshold])

    def set_threshold(self, level: int) -> None:
        self.thresholds = {**self.thresholds, self.measure: level}
        self._update_colors()

    def show_layers(self) -> None:
        """Make the views agree with the stored settings."""
        case = self.case
        case.segmentation.SetDisplayVisibility(True)
        layer = case.get_node("comparison" if self._is_comparing else self.measure) if self.is_colored else None
        self._update_colors()
        views.show_layers(case.scan, layer, self.opacity, get_dose_wash(case) if self.has_dose_wash else None)
        self._show_legend_of(layer)

    def hide_layers(self) -> None:
        case = self.case
        if case.scene.IsClosing():
            remove_node(case.get_node("outlines"))
            return
        if case.segmentation:
            case.segmentation.SetDisplayVisibility(False)
        views.hide_overlays(case.scene, [case.get_node(role) for role in ("comparison", "dose", *MEASURES)])
        self._show_legend_of(None)
        case.remove_transient_nodes()

    def frame_finding(self, finding: Finding, position: Sequence[float]) -> Contour:
        """Move the views to `finding`, whose center is `position` in RAS. Returns the marker for `show_outlines`."""
        region = self.case.get_finding_voxels(finding.rank)
        axis = framing.select_plane_axis(region) if self.is_following else 0
        self._frame_region(region, self.case.get_contour(finding.structure), position, axis)
        return framing.compute_ring(region, axis)

    def frame_segment(self, segment_id: str) -> None:
        contour = self.case.get_segment_contour(segment_id)
        if not contour or contour.is_empty:
            views.fit_views_to_node(self.case.scan, self.case.scan)
            return
        position = to_world(self.case.segmentation, framing.find_central_point(contour))
        self._frame_region(contour, contour, position, 0)

    def show_outlines(self, ring: Contour | None, opinion: Contour | None, preview: Contour | None = None) -> None:
        """Show the marker of a finding, the second opinion, and the contour that a correction would give."""
        node = self.case.get_node("outlines") or self._add_outlines()
        with slicer.util.NodeModify(node):
            node.SetAndObserveTransformNodeID(self.case.segmentation.GetTransformNodeID())
            for index, contour in enumerate((opinion, ring, preview)):
                if contour is not self._outlines[index]:
                    self._outlines[index] = contour
                    replace_labelmap(node, index, contour or Contour.create_empty("", self.case.grid))

    def isolate_segment(self, segment_id: str | None) -> None:
        """Hide all segments but `segment_id`. None shows them all."""
        display = self.case.segmentation.GetDisplayNode()
        with slicer.util.NodeModify(display):
            for key in self.case.segmentation.GetSegmentation().GetSegmentIDs():
                if display.GetSegmentVisibility(key) != (segment_id in (None, key)):
                    display.SetSegmentVisibility(key, segment_id in (None, key))

    def update_surface(self, segment_id: str) -> None:
        """Show the measure on the surface of one segment in the 3D view."""
        case, contour = self.case, self.case.get_segment_contour(segment_id)
        if not self.has_surface or not contour or contour.is_empty or _may_show_face(contour):
            remove_node(case.get_node("surface"))
            return
        model = case.get_node("surface") or self._add_surface()
        contour = transform_contour(contour, case.segmentation, case.frame)
        model.SetAndObservePolyData(create_risk_surface(contour, case.get_levels(self.measure), case.grid))
        self.recolor_surface()
        views.fit_cameras_to_node(model)

    def recolor_surface(self) -> None:
        if table := self.case.get_node("surface_colours"):
            color_tables.set_surface_colors(table, self.threshold)

    @property
    def _is_comparing(self) -> bool:
        return self.layer != MEASURE and all(self.case.get_node(role) for role in ("comparison", "comparison_colours"))

    def _frame_region(self, region: Contour, contour: Contour | None, position: Sequence[float], axis: int) -> None:
        case = self.case
        if not self.is_following:
            views.center_views(case.scene, position)
            return
        # The window suits the structure, since a finding may lie in other tissue.
        tissue = transform_contour(
            contour if contour and not contour.is_empty else region, case.segmentation, case.scan
        )
        views.set_window(case.scan, framing.compute_window(case.scan, tissue, case.summary.card.modality))
        views.focus_views(case.scan, position, framing.compute_view_width(region), axis)

    def _show_legend_of(self, visible_layer: Node) -> None:
        """Show only the legend of `visible_layer`. Slicer does not hide a legend with its layer."""
        for key in MEASURES:
            if layer := self.case.get_node(key):
                legend = slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(layer)
                if legend or layer is visible_layer:
                    (legend or _add_legend(layer, key)).SetVisibility(layer is visible_layer)

    def _update_colors(self) -> None:
        case, threshold = self.case, self.threshold
        if not self._is_comparing:
            color_tables.set_level_colors(case.get_node("colours"), MEASURES[self.measure], threshold)
        elif self.layer == ERRORS:
            color_tables.set_error_colors(case.get_node("comparison_colours"))
        else:
            color_tables.set_class_colors(case.get_node("comparison_colours"), threshold)

    def _add_outlines(self) -> Node:
        """Its segments are reused, since each new one costs a pipeline in every view."""
        colors = {"Second opinion": OPINION_COLOR, "Finding": FINDING_COLOR, "Preview": PREVIEW_COLOR}
        contours = [replace(Contour.create_empty(name, self.case.grid), color=color) for name, color in colors.items()]
        node = add_segmentation(self.case.scan, "Finding", contours, transient=True)
        # An opaque second opinion would hide the contour where the two agree.
        node.GetDisplayNode().SetSegmentOpacity2DOutline(node.GetSegmentation().GetNthSegmentID(0), 0.6)
        self._outlines = [None] * len(colors)
        return self.case.add_helper_node("outlines", node)

    def _add_surface(self) -> Node:
        case = self.case
        table = case.get_node("surface_colours") or color_tables.add_table(case.scene, f"{case.name} surface colours")
        model = add_node(case.scene, "vtkMRMLModelNode", f"{case.name} surface")
        model.CreateDefaultDisplayNodes()
        display = model.GetDisplayNode()
        for node in (table, model, display):
            node.SetSaveWithScene(False)
        color_tables.set_surface_colors(case.add_helper_node("surface_colours", table), self.threshold)
        display.SetAndObserveColorNodeID(table.GetID())
        display.SetActiveScalarName(SCALARS)
        display.SetScalarRangeFlag(display.UseColorNodeScalarRange)
        display.SetScalarVisibility(True)
        display.SetAmbient(0.15)
        display.SetDiffuse(0.85)
        return case.add_helper_node("surface", model)


def _may_show_face(contour: Contour) -> bool:
    """The surface of a head's body outline identifies the patient."""
    return contour.volume_ml > _MAX_SURFACE_ML or parse_name(contour.name).base_organ in ("body", "skin")


def _add_legend(layer: Node, key: str) -> Node:
    measure, display = MEASURES[key], layer.GetDisplayNode()
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(0, measure.to_percent(LEVELS - 1))
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(display)
    with slicer.util.NodeModify(legend):
        legend.SetTitleText(f"{measure.title}, %")
        legend.SetUseColorNamesForLabels(False)
        legend.SetLabelFormat("%.0f")
        legend.SetNumberOfLabels(3)
        legend.SetMaxNumberOfColors(LEVELS)
        legend.SetSize(0.1, 0.55)
        legend.SetPosition(0.97, 0.6)
        legend.AddViewNodeID(views.MAIN_VIEW_ID)
    return legend
