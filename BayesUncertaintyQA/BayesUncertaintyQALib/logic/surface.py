"""The contours' surfaces in 3D, with the risk painted on."""

import numpy as np
import vtk
from scipy import ndimage
from vtk.util import numpy_support

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from BayesUncertaintyQALib.logic.volumes import RAS_LPS, fill_image

SCALARS = "level"
_VOXEL_COUNT, _MIN_SPACING_MM = 40**3, 0.8
_BLUR_VOXELS = 0.9
_RADIUS_MM = 1.5
"""A failure lies on either side of the surface, so each point shows the highest level this near."""


def create_risk_surface(contour: Contour, levels: np.ndarray, grid: Grid) -> vtk.vtkPolyData:
    """Return the surface of `contour` in RAS, with `levels`, which lie on `grid`, as the point scalars."""
    surface = _extract_surface(contour)
    if surface.GetNumberOfPoints():
        points = numpy_support.vtk_to_numpy(surface.GetPoints().GetData())
        normals = numpy_support.vtk_to_numpy(surface.GetPointData().GetNormals())
        samples = [
            ndimage.map_coordinates(
                levels, grid.physical_to_index((points + step * normals) @ RAS_LPS[:3, :3]).T, order=1
            )
            for step in (-_RADIUS_MM, 0, _RADIUS_MM)
        ]
        scalars = numpy_support.numpy_to_vtk(np.max(samples, 0).astype(np.float32), deep=True)
        scalars.SetName(SCALARS)
        surface.GetPointData().SetScalars(scalars)
    return surface


def _extract_surface(contour: Contour) -> vtk.vtkPolyData:
    spacing_mm = np.cbrt(1000 * contour.mask.size * contour.grid.voxel_ml / _VOXEL_COUNT)
    grid = contour.grid.with_spacing((max(spacing_mm, _MIN_SPACING_MM),) * 3)
    grid = grid.add_margin(2)
    fractions = resample_array(contour.mask.view(np.uint8), contour.grid, grid, linear=True).astype(np.float32)
    image = vtk.vtkImageData()
    fill_image(image, ndimage.gaussian_filter(fractions, _BLUR_VOXELS))
    edges = vtk.vtkFlyingEdges3D()
    edges.SetInputData(image)
    edges.SetValue(0, 0.5)
    edges.ComputeScalarsOff()
    to_ras = vtk.vtkTransform()
    to_ras.SetMatrix((RAS_LPS @ grid.affine).ravel())
    transformed = vtk.vtkTransformPolyDataFilter()
    transformed.SetTransform(to_ras)
    transformed.SetInputConnection(edges.GetOutputPort())
    transformed.Update()
    return transformed.GetOutput()
