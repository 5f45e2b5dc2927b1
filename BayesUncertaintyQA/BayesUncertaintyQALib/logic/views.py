"""The slice views, through their MRML nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from BayesUncertaintyQALib.logic.volumes import HELPER, Node, list_nodes

MAIN_VIEW_ID = "vtkMRMLSliceNodeRed"
PLANES = ("Axial", "Coronal", "Sagittal")
"""Slicer's names of the planes that are normal to the z, y and x axes."""
_VIEW_IDS = (MAIN_VIEW_ID, "vtkMRMLSliceNodeGreen", "vtkMRMLSliceNodeYellow")
"""The views that show `PLANES` by default."""
_FOREGROUND_OPACITY = 0.35
_CAMERA_DISTANCE = 2.6
"""In widths of what the camera shows."""


def show_layers(scan: Node, label: Node = None, opacity: float | None = None, foreground: Node = None) -> None:
    for view in list_nodes(scan.GetScene(), "vtkMRMLSliceCompositeNode"):
        with slicer.util.NodeModify(view):
            view.SetBackgroundVolumeID(scan.GetID())
            view.SetLabelVolumeID(label.GetID() if label else None)
            if foreground:
                view.SetForegroundVolumeID(foreground.GetID())
                view.SetForegroundOpacity(_FOREGROUND_OPACITY)
            elif (
                current_foreground := scan.GetScene().GetNodeByID(view.GetForegroundVolumeID() or "")
            ) and current_foreground.GetAttribute(HELPER):
                view.SetForegroundVolumeID(None)
            if opacity is not None:
                view.SetLabelOpacity(opacity)


def list_backgrounds(scene: Any) -> list[str | None]:
    """Return the ID of the background volume of each slice view."""
    return [view.GetBackgroundVolumeID() for view in list_nodes(scene, "vtkMRMLSliceCompositeNode")]


def hide_overlays(scene: Any, layers: Sequence[Node]) -> None:
    hidden = {layer.GetID() for layer in layers if layer}
    for view in list_nodes(scene, "vtkMRMLSliceCompositeNode"):
        if view.GetLabelVolumeID() in hidden:
            view.SetLabelVolumeID(None)
        if view.GetForegroundVolumeID() in hidden:
            view.SetForegroundVolumeID(None)


def center_views(scene: Any, position: Sequence[float]) -> None:
    for view in list_nodes(scene, "vtkMRMLSliceNode"):
        with slicer.util.NodeModify(view):  # Or the view is resliced several times.
            view.JumpSliceByCentering(*position)


def focus_views(scan: Node, position: Sequence[float], width_mm: float, main_axis: int = 0) -> None:
    """Center the slice views on `position` in RAS, with the plane `PLANES[main_axis]` in the main view.

    The views are rotated to the scan's own planes, since a brush leaves stripes on any other.
    """
    planes = dict(zip(_VIEW_IDS, PLANES, strict=True)) | {
        _VIEW_IDS[main_axis]: PLANES[0],
        MAIN_VIEW_ID: PLANES[main_axis],
    }
    parent = scan.GetParentTransformNode()
    for view in list_nodes(scan.GetScene(), "vtkMRMLSliceNode"):
        with slicer.util.NodeModify(view):
            if view.GetID() in planes:
                view.SetOrientation(planes[view.GetID()])
            if not parent or parent.IsTransformToWorldLinear():
                view.RotateToVolumePlane(scan)
            width, height, depth = view.GetFieldOfView()
            zoom = width_mm / min(width, height)
            view.SetFieldOfView(width * zoom, height * zoom, depth)
            view.JumpSliceByCentering(*position)


def fit_views_to_node(scan: Node, node: Node, scale: float = 1.1) -> None:
    if bounds := _get_center_and_width(node):
        focus_views(scan, bounds[0], scale * bounds[1])


def fit_cameras_to_node(node: Node) -> None:
    if bounds := _get_center_and_width(node):
        center, width_mm = bounds
        for camera in list_nodes(node.GetScene(), "vtkMRMLCameraNode"):
            direction = np.subtract(camera.GetPosition(), camera.GetFocalPoint())
            with slicer.util.NodeModify(camera):
                camera.SetFocalPoint(*center)
                camera.SetPosition(*center + direction / np.linalg.norm(direction) * _CAMERA_DISTANCE * width_mm)
            camera.ResetClippingRange()


def set_window(scan: Node, window: tuple[float, float]) -> None:
    """`window` holds the intensities that are shown as black and as white."""
    if display := scan.GetDisplayNode():
        with slicer.util.NodeModify(display):
            display.AutoWindowLevelOff()
            display.SetWindowLevelMinMax(*window)


def _get_center_and_width(node: Node) -> tuple[Any, float] | None:
    """Of the node's bounding box in RAS. None for an empty node."""
    bounds = [0.0] * 6
    node.GetRASBounds(bounds)
    low, high = np.reshape(bounds, (3, 2)).T
    return None if (high <= low).any() else ((low + high) / 2, float(np.max(high - low)))
