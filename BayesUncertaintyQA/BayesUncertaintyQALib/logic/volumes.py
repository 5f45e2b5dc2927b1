"""Volume nodes as arrays on grids.

Grids lie in the scan's own frame, before its parent transform. Every result goes under that same transform, so it
follows the scan whether the transform is linear or not.
"""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan

Node = Any
"""MRML's wrappers carry no types."""
MODULE = "BayesUncertaintyQA"
HELPER = f"{MODULE}.helper"
"""The attribute of nodes that exist only for a case, and are not offered as inputs."""
RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Converts RAS to LPS, and LPS to RAS."""


def to_ras_matrix(grid: Grid) -> vtk.vtkMatrix4x4:
    return slicer.util.vtkMatrixFromArray(RAS_LPS @ grid.affine)


def get_image_grid(image: vtk.vtkImageData, ijk_to_ras: vtk.vtkMatrix4x4) -> Grid:
    extent = image.GetExtent()
    lattice = Grid.from_affine((1, 1, 1), RAS_LPS @ slicer.util.arrayFromVTKMatrix(ijk_to_ras))
    return lattice.crop_to_box(tuple(slice(extent[axis], extent[axis + 1] + 1) for axis in (4, 2, 0)))


def get_image_voxels(image: vtk.vtkImageData) -> np.ndarray:
    """A view of the image's own memory."""
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(*image.GetDimensions()[::-1], *values.shape[1:])


def fill_image(image: vtk.vtkImageData, values: np.ndarray, first_index: tuple[int, ...] = (0, 0, 0)) -> None:
    """The image shares the array's memory where it can. `first_index` is (z, y, x)."""
    sides = [(int(first), int(first) + length - 1) for first, length in zip(first_index, values.shape, strict=True)]
    image.SetExtent(*sides[2], *sides[1], *sides[0])
    flat = np.require(values, requirements=["C", "W"]).reshape(-1)
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(flat.view(np.uint8) if flat.dtype == bool else flat))


def get_volume_grid(volume: Node) -> Grid:
    ijk_to_ras = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(ijk_to_ras)
    return get_image_grid(volume.GetImageData(), ijk_to_ras)


def get_volume_voxels(volume: Node) -> np.ndarray:
    return get_image_voxels(volume.GetImageData())


def has_voxels(volume: Node) -> bool:
    return bool(volume and volume.GetImageData() and volume.GetImageData().GetPointData().GetScalars())


def volume_to_scan(volume: Node) -> Scan:
    if not has_voxels(volume):
        raise InputError("The selected volume has no image data. Load a scan and select it.")
    hierarchy = volume.GetScene().GetSubjectHierarchyNode()
    modality = hierarchy.GetItemAttribute(hierarchy.GetItemByDataNode(volume), "DICOM.Modality")
    return Scan(
        get_volume_voxels(volume), get_volume_grid(volume), volume.GetName(), {"Modality": modality} if modality else {}
    )


def set_voxels(volume: Node, values: np.ndarray, grid: Grid) -> None:
    image = vtk.vtkImageData()
    fill_image(image, values)
    with slicer.util.NodeModify(volume):
        volume.SetIJKToRASMatrix(to_ras_matrix(grid))
        volume.SetAndObserveImageData(image)


def add_node(scene: Any, class_name: str, name: str = "") -> Node:
    # GenerateUniqueName also counts nodes that were removed, which would rename a case at each visit.
    is_taken = name and scene.GetFirstNodeByName(name)
    return scene.AddNewNodeByClass(class_name, scene.GenerateUniqueName(name) if is_taken else name)


def list_nodes(scene: Any, class_name: str) -> list[Node]:
    return [scene.GetNthNodeByClass(index, class_name) for index in range(scene.GetNumberOfNodesByClass(class_name))]


def add_scan(scene: Any, scan: Scan) -> Node:
    volume = add_node(scene, "vtkMRMLScalarVolumeNode", scan.name)
    set_voxels(volume, scan.voxels, scan.grid)
    volume.CreateDefaultDisplayNodes()
    return volume


def attach_to_scan(node: Node, scan: Node) -> None:
    """Under the scan's parent transform, and in its study."""
    node.SetAndObserveTransformNodeID(scan.GetTransformNodeID())
    scan.GetScene().GetSubjectHierarchyNode().CreateItem(get_study_item(scan), node)


def get_study_item(scan: Node) -> int:
    """The subject hierarchy item that holds the scan."""
    hierarchy = scan.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(scan)
    return hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID()


def to_world(scan: Node, point_lps: Any) -> list[float]:
    """Return the world RAS position of `point_lps`, which is in the frame of `scan`."""
    world = [0.0] * 3
    scan.TransformPointToWorld(RAS_LPS[:3, :3] @ point_lps, world)
    return world


def remove_node(node: Node) -> None:
    """Remove `node`, with its display and storage nodes, if it is in a scene."""
    if node and node.GetScene():
        node.GetScene().RemoveNode(node)
