"""Contours as the segments of ordinary segmentation nodes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import slicer
import vtk

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.structure import Structure
from bayesqa.imaging.label_maps import parse_terminology, split_labels
from bayesqa.terminology.matching import format_unnamed_label
from bayesqa.terminology.structures import SIDE_CODES
from BayesUncertaintyQALib.logic.volumes import (
    Node,
    add_node,
    attach_to_scan,
    fill_image,
    get_image_grid,
    get_image_voxels,
    get_volume_grid,
    get_volume_voxels,
    to_ras_matrix,
)

LABELMAP = "Binary labelmap"
_GEOMETRY = "Reference image geometry"
_CATEGORY = "Segmentation category and type - DICOM master list~SCT^123037004^Anatomical Structure"
_NO_REGION = "Anatomic codes - DICOM master list~^^~^^"
_GENERIC_TISSUE = "85756007"
"""What Slicer gives every new segment."""


def add_segmentation(scan: Node, name: str, contours: Sequence[Contour], *, transient: bool = False) -> Node:
    """On the scan's grid, unless the contours are finer. A `transient` one is neither saved nor offered for editing."""
    node = add_node(scan.GetScene(), "vtkMRMLSegmentationNode", name)
    node.SetHideFromEditors(transient)
    node.SetSaveWithScene(not transient)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetSaveWithScene(not transient)
    draw_as_outline(node)
    attach_to_scan(node, scan)  # First, or Slicer would build the scan's transform into the geometry.
    node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    scan_grid = get_volume_grid(scan)
    finest = min((c.grid for c in contours if not c.is_empty), key=lambda grid: grid.voxel_ml, default=scan_grid)
    if finest.voxel_ml < 0.99 * scan_grid.voxel_ml:
        grid = finest.create_covering_grid(scan_grid)
        extent = [bound for length in grid.size for bound in (0, length - 1)]
        geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(to_ras_matrix(grid), extent)
        node.GetSegmentation().SetConversionParameter(_GEOMETRY, geometry)
    with slicer.util.NodeModify(node):
        for contour in contours:
            add_segment(node, contour)
    return node


def draw_as_outline(segmentation: Node) -> None:
    """A fill would tint the layer beneath it."""
    display = segmentation.GetDisplayNode()
    display.SetVisibility2DFill(False)
    display.SetSliceIntersectionThickness(2)


def add_segment(node: Node, contour: Contour) -> str:
    segment, segmentation = slicer.vtkSegment(), node.GetSegmentation()
    segment.SetName(contour.name)
    if contour.color:
        segment.SetColor(*(channel / 255 for channel in contour.color))
    segment.AddRepresentation(LABELMAP, _create_labelmap(node, contour))
    segment_id = segmentation.GenerateUniqueSegmentID()
    segmentation.AddSegment(segment, segment_id)
    if contour.code:
        set_terminology(segment, contour.code, contour.name, contour.side)
    return segment_id


def set_terminology(segment: Node, code: str, meaning: str, side: str | None) -> None:
    modifier = f"SCT^{SIDE_CODES[side]}^{side.title()}" if side else "^^"
    segment.SetTag("TerminologyEntry", f"{_CATEGORY}~SCT^{code}^{meaning}~{modifier}~{_NO_REGION}")


def set_segment_terminology(segment: Node, structure: Structure) -> None:
    if structure.code:
        set_terminology(segment, structure.code, structure.meaning or structure.name, structure.side)


def write_contour(node: Node, segment_id: str, contour: Contour) -> None:
    """Other segments stay as they are, also where they overlap it."""
    if not slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(
        _create_labelmap(node, contour), node, segment_id
    ):
        raise RuntimeError(f"Slicer could not change the segment {contour.name}.")


def replace_labelmap(node: Node, index: int, contour: Contour) -> None:
    """Faster than `write_contour`, for a segment that shares its label map with no other."""
    image = node.GetSegmentation().GetNthSegment(index).GetRepresentation(LABELMAP)
    image.ShallowCopy(_create_labelmap(node, contour))
    image.Modified()


def read_contours(node: Node, frame: Node, segment_ids: Iterable[str] | None = None) -> dict[str, Contour]:
    """A segmentation's segments by their IDs, or a label map's labels, in the frame of another node."""
    if node.IsA("vtkMRMLLabelMapVolumeNode"):
        contours = _read_label_contours(node)
    else:
        segmentation = node.GetSegmentation()
        segmentation.CreateRepresentation(LABELMAP)
        expected = segmentation.GetSegmentIDs() if segment_ids is None else segment_ids
        contours = {
            key: _read_segment_contour(segment) for key in expected if (segment := segmentation.GetSegment(key))
        }
        if _was_label_map(node):
            contours = {key: replace(c, name=_normalize_numbered_name(c.name)) for key, c in contours.items()}
    return {key: transform_contour(contour, node, frame) for key, contour in contours.items()}


def transform_contour(contour: Contour, source: Node, target: Node) -> Contour:
    """Transform `contour` from the frame of `source` to that of `target`, keeping its world position."""
    parents = source.GetParentTransformNode(), target.GetParentTransformNode()
    if parents[0] is parents[1] or contour.is_empty:
        return contour
    transform, image = vtk.vtkGeneralTransform(), slicer.vtkOrientedImageData()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(*parents, transform)
    image.SetImageToWorldMatrix(to_ras_matrix(contour.grid))
    fill_image(image, np.pad(contour.mask, 1), (-1, -1, -1))
    slicer.vtkOrientedImageDataResample.TransformOrientedImage(image, transform)
    return replace(contour, mask=get_image_voxels(image) > 0, grid=_get_oriented_grid(image))


def get_editing_grid(node: Node) -> Grid:
    """The voxels that Segment Editor paints."""
    geometry = slicer.vtkOrientedImageData()
    description = node.GetSegmentation().GetConversionParameter(_GEOMETRY)
    slicer.vtkSegmentationConverter.DeserializeImageGeometry(description, geometry, False)
    return _get_oriented_grid(geometry)


def _was_label_map(segmentation: Node) -> bool:
    """Slicer calls the values of a plain label map Segment_1 and so on, and it also calls new segments that."""
    path = segmentation.GetStorageNode() and segmentation.GetStorageNode().GetFileName()
    return bool(path) and ".seg." not in Path(path).name.lower()


def _normalize_numbered_name(name: str) -> str:
    number = re.fullmatch(r"Segment_(\d+)", name)
    return format_unnamed_label(int(number[1])) if number else name


def _create_labelmap(node: Node, contour: Contour) -> Node:
    lattice = get_editing_grid(node)
    grid = lattice.create_covering_grid(contour.grid)
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(to_ras_matrix(lattice))
    fill_image(image, contour.resample_to(grid).copy(), tuple(np.round(lattice.physical_to_index(grid.origin))))
    return image


def _get_oriented_grid(image: Node) -> Grid:
    to_ras = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(to_ras)
    return get_image_grid(image, to_ras)


def _read_segment_contour(segment: Node) -> Contour:
    image = segment.GetRepresentation(LABELMAP)
    if image is None or image.IsEmpty() or not image.GetPointData().GetScalars():
        mask, grid = np.zeros((1, 1, 1), bool), Grid((1, 1, 1), (1.0, 1.0, 1.0))
    else:
        mask, grid = get_image_voxels(image) == segment.GetLabelValue(), _get_oriented_grid(image)
    entry = vtk.reference("")
    segment.GetTag("TerminologyEntry", entry)
    code, side = parse_terminology(str(entry))
    code = None if code == _GENERIC_TISSUE else code
    color = tuple(round(255 * channel) for channel in segment.GetColor())
    return Contour.from_mask(segment.GetName(), mask, grid, color=color, code=code, side=side)


def _read_label_contours(volume: Node) -> dict[str, Contour]:
    """Only a table that the user made or loaded gives names: Slicer's default would call label 1 'tissue'."""
    table = volume.GetDisplayNode() and volume.GetDisplayNode().GetColorNode()
    named = range(table.GetNumberOfColors()) if table and not table.GetSingletonTag() else ()
    names = {label: table.GetColorName(label) for label in named}
    contours = split_labels(get_volume_voxels(volume), get_volume_grid(volume), volume.GetName(), names)
    return {str(contour.label): contour for contour in contours}
