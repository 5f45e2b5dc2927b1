"""The statistics of one labelled case that planning needs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, compute_bounding_box, resample_array
from bayesqa.core.scan import Scan
from bayesqa.predictors.organnet.posterior import remove_small_components

TILE_LENGTH_MM = 80.0
"""Along z, of the part of a tracked structure that one patch holds."""
_MIN_DETACHED_FRACTION = 0.01


@dataclass(frozen=True)
class StructureFingerprint:
    volume_ml: float
    intensity_range: np.ndarray
    lateral_offset: float
    """Distance from the midline of the scan's tissue, in widths of the structure."""
    bounds_mm: np.ndarray
    """(2, 3): the lowest and highest (x, y, z) of its bounding box, along the scan's axes."""
    tile_bounds_mm: np.ndarray
    """The same within its middle `TILE_LENGTH_MM`."""
    reaches_scan_end: bool
    is_connected: bool


@dataclass(frozen=True)
class CaseFingerprint:
    spacing_mm: tuple[float, ...]
    structures: tuple[StructureFingerprint | None, ...]
    overlap_fractions: np.ndarray
    """At [a, b], the fraction of structure a that lies in structure b. NaN where either is unlabelled."""


def compute_fingerprint(scan: Scan, contours: Sequence[Contour | None]) -> CaseFingerprint:
    grid = scan.grid.reorient_to_lps()
    voxels = resample_array(scan.voxels, scan.grid, grid)
    structures = tuple(
        _compute_structure_fingerprint(contour, voxels, grid) if contour else None for contour in contours
    )
    overlaps = np.full((len(contours), len(contours)), np.nan)
    labeled = [(index, contour) for index, contour in enumerate(contours) if contour]
    for (first_index, first), (second_index, second) in itertools.combinations(labeled, 2):
        box = first.grid.get_overlap_slices(second.grid)
        shared_ml = (
            np.count_nonzero(first.mask[box] & second.resample_to(first.grid.crop_to_box(box))) * first.grid.voxel_ml
        )
        overlaps[first_index, second_index] = shared_ml / first.volume_ml
        overlaps[second_index, first_index] = shared_ml / second.volume_ml
    return CaseFingerprint(grid.spacing, structures, overlaps)


def _compute_structure_fingerprint(contour: Contour, voxels: np.ndarray, grid: Grid) -> StructureFingerprint:
    box = grid.get_overlap_slices(contour.grid)
    mask = contour.resample_to(grid.crop_to_box(box))
    start = np.array([side.start for side in box])
    slab = voxels[box[0], ::4]
    midline = np.average(np.arange(slab.shape[2]), weights=(slab >= slab.mean()).sum((0, 1)))
    center = ndimage.center_of_mass(mask)

    def compute_bounds(part: np.ndarray) -> np.ndarray:
        sides = compute_bounding_box(part) or compute_bounding_box(mask) or ()
        return (np.transpose([(side.start, side.stop) for side in sides]) + start)[:, ::-1] * grid.spacing

    is_in_tile = np.abs(np.arange(len(mask)) - center[0]) * grid.spacing[2] <= TILE_LENGTH_MM / 2
    bounds = compute_bounds(mask)
    first_slice, stop_slice = np.round(bounds[:, 2] / grid.spacing[2])
    detached_fraction = 1 - np.count_nonzero(remove_small_components(mask)) / np.count_nonzero(mask)
    return StructureFingerprint(
        volume_ml=contour.volume_ml,
        intensity_range=np.percentile(voxels[box][mask], (5, 95)),
        lateral_offset=(start[2] + center[2] - midline) / mask.shape[2],
        bounds_mm=bounds,
        tile_bounds_mm=compute_bounds(mask & is_in_tile[:, None, None]),
        reaches_scan_end=bool(first_slice <= 1 or stop_slice >= grid.size[2] - 1),
        is_connected=bool(detached_fraction < _MIN_DETACHED_FRACTION),
    )
