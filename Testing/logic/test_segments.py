import itertools
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("slicer_core", reason="the scene's tests need `pip install slicer-core`")

import slicer
import vtk

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.read_contours import read_contours as read_file
from bayesqa.metrics.overlap import compute_dice
from BayesUncertaintyQALib.logic.segments import add_segmentation, read_contours, write_contour
from BayesUncertaintyQALib.logic.volumes import add_scan, get_volume_grid, set_voxels, to_world, volume_to_scan

GRID = Grid((40, 36, 20), (1.0, 1.0, 2.0), (-20.0, -18.0, -20.0))


def ball(grid, center=(0, 0, 0), radius=10):
    return np.linalg.norm(grid.index_to_physical(np.moveaxis(np.indices(grid.shape), 0, -1)) - center, axis=-1) < radius


def add_blank(scene, grid=GRID):
    return add_scan(scene, Scan(np.zeros(grid.shape, np.int16), grid))


def add_warp(scene):
    """Not linear: it moves the middle by 4 mm, and the corners not at all."""
    corners = list(itertools.product((-40, 40), repeat=3))
    warp, sides = vtk.vtkThinPlateSplineTransform(), [vtk.vtkPoints(), vtk.vtkPoints()]
    for points, middle in zip(sides, ((0, 0, 0), (4, 0, 0)), strict=True):
        for point in (*corners, middle):
            points.InsertNextPoint(point)
    warp.SetBasisToR()
    warp.SetSourceLandmarks(sides[0])
    warp.SetTargetLandmarks(sides[1])
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(warp)
    return node


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("sign", [1, -1])
def test_segment_aligns_with_scan_in_any_axis_order(scene, tmp_path, order, sign):
    cos, sin = np.cos(0.3), np.sin(0.3)
    direction = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])[:, order] * [sign, 1, 1]
    grid = Grid((12, 14, 9), (1.0, 0.8, 2.5), (3.0, -7.0, 11.0), tuple(direction.ravel()))
    mask = np.random.default_rng(0).random(grid.shape) < 0.4
    volume = add_blank(scene, grid)
    input_contour = Contour("organ", mask, grid)
    node = add_segmentation(
        volume,
        "contours",
        [replace(input_contour, mask=input_contour.resample_to(grid.reorient_to_lps()), grid=grid.reorient_to_lps())],
    )
    assert np.allclose(volume_to_scan(volume).grid.affine, grid.affine)
    writer = slicer.vtkMRMLSegmentationStorageNode()
    writer.SetFileName(str(tmp_path / "saved.seg.nrrd"))
    assert writer.WriteData(node)
    assert np.array_equal(read_file(tmp_path / "saved.seg.nrrd")[0].resample_to(grid), mask)


def test_edit_preserves_overlap_and_terminology(scene):
    volume = add_blank(scene)
    left = Contour.from_mask("left", ball(GRID), GRID, color=(1, 2, 3), code="45289007", side="left")
    far = Contour.from_mask("far", ball(GRID, (15, 0, 0), 4), GRID)
    node = add_segmentation(volume, "contours", [left, far, Contour.from_mask("empty", ball(GRID, radius=0), GRID)])
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    write_contour(node, node.GetSegmentation().GetNthSegmentID(1), Contour("far", ball(GRID, (8, 0, 0), 8), GRID))
    first, second, third = read_contours(node, volume).values()
    assert np.array_equal(first.resample_to(GRID), ball(GRID))
    assert np.array_equal(second.resample_to(GRID), ball(GRID, (8, 0, 0), 8))
    assert (first.code, first.side, first.color, second.code) == ("45289007", "left", (1, 2, 3), None)
    assert third.is_empty


def test_supersampled_contour_keeps_resolution(scene):
    fine = GRID.with_spacing((0.4, 0.4, 1))
    volume = add_blank(scene)
    (contour,) = read_contours(add_segmentation(volume, "fine", [Contour("ball", ball(fine), fine)]), volume).values()
    assert np.array_equal(contour.resample_to(fine), ball(fine))


def test_default_color_table_does_not_name_labels(scene):
    labels = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    set_voxels(labels, 3 * ball(GRID).astype(np.uint8), GRID)
    labels.CreateDefaultDisplayNodes()
    assert [contour.name for contour in read_contours(labels, add_blank(scene)).values()] == ["label 3"]


def test_contours_are_read_through_parent_transform(scene):
    volume = add_blank(scene)
    node = add_segmentation(volume, "contours", [Contour.from_mask("ball", ball(GRID), GRID)])
    shift, matrix = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtk.vtkMatrix4x4()
    matrix.SetElement(0, 3, 5)
    shift.SetMatrixTransformToParent(matrix)
    node.SetAndObserveTransformNodeID(shift.GetID())
    assert np.array_equal(next(iter(read_contours(node, volume).values())).resample_to(GRID), ball(GRID, (-5, 0, 0)))


def test_warped_scan_keeps_grid_and_propagates_transform(scene):
    volume, warp = add_blank(scene), add_warp(scene)
    in_world = add_segmentation(volume, "reference", [Contour.from_mask("ball", ball(GRID, (-3.5, 0, 0)), GRID)])
    volume.SetAndObserveTransformNodeID(warp.GetID())
    assert get_volume_grid(volume) == GRID
    assert add_segmentation(volume, "result", []).GetParentTransformNode() is warp
    assert to_world(volume, (0, 0, 0)) == pytest.approx([4, 0, 0], abs=0.01)
    assert compute_dice(next(iter(read_contours(in_world, volume).values())).resample_to(GRID), ball(GRID)) > 0.95
