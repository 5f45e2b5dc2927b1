"""Normalize a scan for the networks: 0 for air and padding, about 1 for soft tissue."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import Grid, compute_bounding_box, resample_array
from bayesqa.core.morphology import dilate_mask
from bayesqa.core.preprocessing_plan import PreprocessingPlan
from bayesqa.core.scan import Scan

_AIR_HU, _SKIN_HU, _BONE_HU = -1000, -400, 1500
_LOCAL_MEAN_MM = (12.0, 20.0, 20.0)


def crop_to_foreground(scan: Scan) -> Scan:
    """Return `scan` in LPS axis order, cropped to the voxels above its minimum."""
    box = compute_bounding_box(scan.voxels > scan.voxels.min())
    grid = (scan.grid.crop_to_box(box) if box else scan.grid).reorient_to_lps()
    return replace(scan, voxels=resample_array(scan.voxels, scan.grid, grid), grid=grid)


def normalize_scan(scan: Scan, plan: PreprocessingPlan) -> tuple[np.ndarray, Grid]:
    """Return the normalized float32 intensities of `scan`, on an axial grid that is no finer than `plan` needs."""
    grid = scan.grid.reorient_to_lps()
    voxels = resample_array(scan.voxels, scan.grid, grid)
    resolution = np.maximum(plan.finest_spacing_mm, plan.resolution_mm)
    if plan.window_hu is None:
        return _divide_by_local_mean(*downsample_by_averaging(_subtract_background(voxels), grid, resolution))
    hounsfield, grid = downsample_by_averaging(voxels, grid, resolution)
    # Couch, mask and reconstruction circle differ from clinic to clinic, and say nothing about the patient.
    body = dilate_mask(compute_body_mask(hounsfield > _SKIN_HU, grid), ((0, 0), (1, 1), (1, 1)))
    windowed = np.zeros(grid.shape, np.float32)
    for output, values, mask in zip(windowed, hounsfield, body, strict=True):
        output[mask] = np.interp(values[mask], (_AIR_HU, *plan.window_hu, _BONE_HU), (0, 0.4, 1.6, 2.4))
    return windowed, grid


def downsample_by_averaging(
    voxels: np.ndarray, grid: Grid, spacing_mm: Sequence[float] | np.ndarray
) -> tuple[np.ndarray, Grid]:
    """Downsample `voxels` (z, y, x) by integer factors with a box filter, to at most `spacing_mm` (x, y, z)."""
    factors = np.clip(np.floor(np.divide(spacing_mm, grid.spacing) + 0.1), 1, grid.size).astype(int)[::-1]
    for axis, factor in enumerate(factors):
        if factor > 1:
            rows = np.moveaxis(voxels, axis, 0)
            length_used = len(rows) // factor * factor
            total = rows[0:length_used:factor].astype(np.float32)
            for offset in range(1, factor):
                total += rows[offset:length_used:factor]
            voxels = np.moveaxis(total, 0, axis)
    spacing = tuple(map(float, factors[::-1] * grid.spacing))
    origin = tuple(map(float, grid.index_to_physical((factors - 1) / 2)))
    if factors.prod() == 1:
        return voxels.astype(np.float32, copy=False), grid
    return np.divide(voxels, factors.prod(), dtype=np.float32), Grid(
        voxels.shape[::-1], spacing, origin, grid.direction
    )


def compute_body_mask(tissue: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the large components of `tissue` with in-plane holes filled. `grid` is axial."""
    radius = [(0, 0), *((max(1, round(3 / step)),) * 2 for step in grid.spacing_zyx[1:])]
    eroded = ~dilate_mask(~tissue, radius)
    box, body = compute_bounding_box(eroded, [before for before, _ in radius]), np.zeros_like(tissue)
    if box is None:
        return body
    components, _ = ndimage.label(eroded[box])
    sizes = np.bincount(components[eroded[box]])
    opened = dilate_mask((sizes > 0.2 * sizes.max())[components], radius)
    for output, plane in zip(body[box], opened, strict=True):
        gaps, _ = ndimage.label(np.pad(~plane, 1, constant_values=True))
        output[:] = gaps[1:-1, 1:-1] != gaps[0, 0]
    return body


def _subtract_background(voxels: np.ndarray) -> np.ndarray:
    """MR values may have an offset. It is estimated above the minimum, which may be padding."""
    sample = voxels[:, ::3, ::3]
    measured = sample[sample > sample.min()]
    floor = np.percentile(measured, 0.2) if measured.size else sample.min()
    shifted = np.subtract(voxels, floor, dtype=np.float32)
    return np.maximum(shifted, 0, out=shifted)


def _divide_by_local_mean(voxels: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Remove the intensity scale and the bias field, with little dependence on the field of view."""
    roots = np.sqrt(voxels, out=voxels)
    coarse, coarse_grid = downsample_by_averaging(roots, grid, (5.0, 5.0, grid.spacing[2]))
    measured, _ = downsample_by_averaging(roots > 0, grid, (5.0, 5.0, grid.spacing[2]))
    sigma = np.divide(_LOCAL_MEAN_MM, coarse_grid.spacing_zyx)
    total, weight = (ndimage.gaussian_filter(part, sigma, mode="constant", truncate=3) for part in (coarse, measured))
    tissue_level = coarse[coarse >= coarse.mean()].mean()
    # The second term keeps the noise in air from being raised to the level of tissue.
    local = np.hypot(total / np.maximum(weight, 1e-6), 0.2 * tissue_level + 1e-20)
    return roots / resample_array(np.pad(local, 1, "edge"), coarse_grid.add_margin(1), grid, linear=True), grid
