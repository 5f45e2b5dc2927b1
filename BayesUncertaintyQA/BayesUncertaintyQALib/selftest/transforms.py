"""A scan under a linear transform, then under a warp."""

import itertools

import numpy as np
import slicer
import vtk

from BayesUncertaintyQALib.logic.volumes import Node
from BayesUncertaintyQALib.selftest.driver import PanelDriver


def run_test(driver: PanelDriver) -> None:
    driver.open_phantom_case()
    scan, expected = driver.case.scan, driver.export_mask()

    rotation = vtk.vtkTransform()
    rotation.Translate(30, -20, 10)
    rotation.RotateZ(25)
    for transform in (rotation, _create_warp_transform()):
        parent = _add_transform(transform)
        scan.SetAndObserveTransformNodeID(parent.GetID())
        driver.wait_until_idle()
        assert driver.case.segmentation.GetParentTransformNode() is parent, "The open case did not follow its scan."
        driver.panel.open_case(None)
        driver.add_phantom_case(scan)
        assert (
            driver.case.segmentation.GetParentTransformNode() is driver.label_layer.GetParentTransformNode() is parent
        )
        driver.findings.select_finding(driver.case.summary.findings[0])
        assert np.array_equal(driver.export_mask(), expected)
        center = transform.TransformPoint(np.multiply(driver.case.summary.findings[0].centre_lps, (-1, -1, 1)))
        assert np.allclose(driver.view_center, center, atol=0.1)
        driver.fix_first_finding()
        changed = driver.export_mask() != expected
        assert changed.any()
        assert not changed[~driver.finding_mask].any()


def _create_warp_transform() -> vtk.vtkThinPlateSplineTransform:
    """It moves the middle by 8 mm, and the corners not at all."""
    warp, sides = vtk.vtkThinPlateSplineTransform(), (vtk.vtkPoints(), vtk.vtkPoints())
    for points, center in zip(sides, ((0, 0, 0), (8, 0, 0)), strict=True):
        for point in (*itertools.product((-90, 90), repeat=3), center):
            points.InsertNextPoint(point)
    warp.SetBasisToR()
    warp.SetSourceLandmarks(sides[0])
    warp.SetTargetLandmarks(sides[1])
    return warp


def _add_transform(transform: vtk.vtkAbstractTransform) -> Node:
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(transform)
    return node
