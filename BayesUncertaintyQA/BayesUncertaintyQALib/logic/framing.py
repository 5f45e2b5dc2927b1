"""Choose how the views show a finding or a structure: the plane, the zoom, the window and the marker."""

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import resample_array
from BayesUncertaintyQALib.logic.volumes import Node, get_volume_grid, get_volume_voxels

SOFT_TISSUE_WINDOW_HU, BONE_WINDOW_HU, LUNG_WINDOW_HU = (-160.0, 240.0), (-500.0, 1500.0), (-1350.0, 150.0)
_MIN_BONE_HU, _MAX_LUNG_HU = 200, -400
_PERCENTILES = (0.5, 99.5)
_MAX_SAMPLE_COUNT = 50_000
_CONTEXT_MM = 25
_MIN_VIEW_WIDTH_MM = 80
_RING_GAP_MM = 3
_MIN_TILT_RATIO = 1.3


def select_plane_axis(region: Contour) -> int:
    """Return the axis (z, y, x) that is normal to the best plane for a finding.

    The plane must cut across the error. An axial slice does, unless the error is thinnest along z, as a missing end
    or a skipped slice is. The plane along its longer side is then taken.
    """
    grid = region.grid.reorient_to_lps()
    mask = region.resample_to(grid)
    if not mask.any():
        return 0
    # The mean run length along each axis: volume over projected area.
    thickness_mm = [mask.sum() / mask.any(axis).sum() * step for axis, step in enumerate(grid.spacing_zyx)]
    if _MIN_TILT_RATIO * thickness_mm[0] > min(thickness_mm[1:]):
        return 0
    return 1 if thickness_mm[2] >= thickness_mm[1] else 2


def find_central_point(contour: Contour) -> np.ndarray:
    """Return the LPS position of a voxel in the middle of the non-empty `contour`."""
    index: list[int] = []
    for _ in range(contour.mask.ndim):
        part = contour.mask[tuple(index)]
        occupied = np.flatnonzero(part.reshape(len(part), -1).any(1))
        index.append(occupied[len(occupied) // 2])
    return contour.grid.index_to_physical(index)


def compute_view_width(contour: Contour) -> float:
    """Return the field of view in mm that shows `contour` with its surroundings."""
    return max(
        _MIN_VIEW_WIDTH_MM, float(np.max(np.multiply(contour.grid.size, contour.grid.spacing))) + 2 * _CONTEXT_MM
    )


def compute_window(scan: Node, contour: Contour, modality: str) -> tuple[float, float]:
    """Return the intensity range that shows the edge of `contour`, which is non-empty and in the scan's frame."""
    grid, voxels = get_volume_grid(scan), get_volume_voxels(scan)
    box = grid.get_overlap_slices(contour.grid)
    if modality != "CT":
        values = voxels[grid.grow_box(box, np.ceil(_CONTEXT_MM / np.array(grid.spacing_zyx)))]
        return compute_percentile_window(values if values.size else voxels)
    values = voxels[box][resample_array(contour.mask, contour.grid, grid.crop_to_box(box))]
    median_hu = np.median(values[:: 1 + values.size // _MAX_SAMPLE_COUNT]) if values.size else 0
    return (
        BONE_WINDOW_HU
        if median_hu > _MIN_BONE_HU
        else LUNG_WINDOW_HU
        if median_hu < _MAX_LUNG_HU
        else SOFT_TISSUE_WINDOW_HU
    )


def compute_percentile_window(voxels: np.ndarray) -> tuple[float, float]:
    """A few bright voxels, as beside a receive coil, do not darken this window."""
    step = 1 + int(np.cbrt(voxels.size / _MAX_SAMPLE_COUNT))
    low, high = np.nanpercentile(voxels[::step, ::step, ::step], _PERCENTILES)
    return float(low), float(high if high > low else low + 1)


def compute_ring(region: Contour, axis: int) -> Contour:
    """Dilate `region` within the planes normal to `axis`, so that its outline does not hide the edge in question."""
    axial = region.grid.reorient_to_lps()
    radii = np.ceil(_RING_GAP_MM / np.array(axial.spacing_zyx)).astype(int)
    radii[axis] = 0
    grid = axial.add_margin(radii)
    mask = ndimage.maximum_filter(region.resample_to(grid), 2 * radii + 1)
    # Holes are filled within each plane, since a second line inside would look like a contour.
    in_plane = ndimage.generate_binary_structure(3, 1)
    np.moveaxis(in_plane, axis, 0)[::2] = False
    labels, _ = ndimage.label(~np.pad(mask, 1), in_plane)
    planes = np.moveaxis(labels, axis, 0)
    is_inside = np.moveaxis(planes != planes[:, :1, :1], 0, axis)
    return Contour(region.name, is_inside[1:-1, 1:-1, 1:-1], grid)
