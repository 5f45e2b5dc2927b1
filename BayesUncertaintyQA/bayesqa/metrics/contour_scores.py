"""Scores of a test contour against a reference contour, each on any grid. docs/metrics.md defines the keys."""

import math
from dataclasses import dataclass

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, compute_bounding_box
from bayesqa.imaging.files import require_size_limit
from bayesqa.metrics.overlap import MaskPair

REGIONS = ("inferior", "superior", "anterior", "posterior", "right", "left")
"""The negative and the positive end of the z, y and x axes of an axial grid."""
REGION_KEYS = tuple(f"{region}_{kind}_mm" for kind in ("distance", "offset") for region in REGIONS)
_UNBOUNDED_VOXELS = 100_000
_MAX_ROUNDING_MM, _MAX_MEAN_ROUNDING_MM = 1.5, 0.3


@dataclass(frozen=True)
class AlignedContours:
    """Two contours, and their masks on `grid`: the reference's voxel lattice, axial, cropped to both."""

    test: Contour
    reference: Contour
    grid: Grid
    pair: MaskPair


def extend_lattice(grid: Grid) -> Grid:
    """The axial voxel lattice of `grid`, extended beyond any patient. Crop it before allocating an array."""
    return grid.reorient_to_lps().crop_to_box((slice(-_UNBOUNDED_VOXELS, _UNBOUNDED_VOXELS),) * 3)


def align_contours(test: Contour, reference: Contour) -> AlignedContours:
    """`reference` must not be empty."""
    lattice = extend_lattice(reference.grid)
    extents = [each.grid.crop_to_box(box) for each in (test, reference) if (box := compute_bounding_box(each.mask))]
    grid = lattice.crop_to_overlap(*extents)
    require_size_limit(grid.size, "The bounding box of the two contours")
    return AlignedContours(
        test, reference, grid, MaskPair(test.resample_to(grid), reference.resample_to(grid), grid.spacing_zyx)
    )


def compute_contour_scores(aligned: AlignedContours, tolerance_mm: float) -> dict[str, float]:
    """Differences are test minus reference. An empty test contour has infinite distances and NaN positions."""
    test_ml, reference_ml = aligned.test.volume_ml, aligned.reference.volume_ml
    shift = _compute_centroid(aligned.test) - _compute_centroid(aligned.reference)
    return {
        **aligned.pair.compute_scores(tolerance_mm),
        "test_volume_ml": test_ml,
        "reference_volume_ml": reference_ml,
        "volume_difference_ml": test_ml - reference_ml,
        "volume_difference_percent": 100 * (test_ml / reference_ml - 1),
        "centroid_distance_mm": float(np.linalg.norm(shift)),
        "centroid_left_mm": float(shift[0]),
        "centroid_posterior_mm": float(shift[1]),
        "centroid_superior_mm": float(shift[2]),
        **compute_region_scores(aligned.pair),
    }


def compute_region_scores(pair: MaskPair) -> dict[str, float]:
    """Mean absolute (`distance`) and signed (`offset`) surface distance in each of `REGIONS`.

    An offset is positive where the test contour is larger. A surface voxel belongs to the end of the axis along which
    it is furthest from the center of the reference's surface, in standard deviations of that surface.
    """
    test_indices, reference_indices = pair.surface_indices
    if not len(test_indices):
        return dict.fromkeys(REGION_KEYS, math.nan)
    is_larger = np.concatenate([~pair.reference[tuple(test_indices.T)], pair.prediction[tuple(reference_indices.T)]])
    center, extent = reference_indices.mean(axis=0), reference_indices.std(axis=0) + 0.5
    positions = (np.concatenate(pair.surface_indices) - center) / extent
    axes = np.abs(positions).argmax(axis=1)
    regions = 2 * axes + (positions[np.arange(len(axes)), axes] > 0)
    distances = np.concatenate(pair.distances)
    with np.errstate(invalid="ignore"):
        means = [
            np.bincount(regions, weights, len(REGIONS)) / np.bincount(regions, minlength=len(REGIONS))
            for weights in (distances, np.where(is_larger, distances, -distances))
        ]
    return dict(zip(REGION_KEYS, np.concatenate(means).tolist(), strict=True))


def find_largest_difference(aligned: AlignedContours) -> np.ndarray:
    """LPS position of the surface voxel that is furthest from the other surface."""
    pair = aligned.pair
    return aligned.grid.index_to_physical(np.concatenate(pair.surface_indices)[np.concatenate(pair.distances).argmax()])


def is_unedited(pair: MaskPair) -> bool:
    """Whether the masks differ by no more than the rounding of a planning system's import and export."""
    mean_shift_voxels = np.count_nonzero(pair.prediction ^ pair.reference) / np.count_nonzero(pair.outlines[1])
    if mean_shift_voxels * np.mean(pair.spacing_zyx[1:]) > _MAX_MEAN_ROUNDING_MM:
        return False
    reverse = MaskPair(pair.reference, pair.prediction, pair.spacing_zyx)
    return not any(each.compute_added_path_length(_MAX_ROUNDING_MM) for each in (pair, reverse))


def _compute_centroid(contour: Contour) -> np.ndarray:
    slice_counts = np.array([np.count_nonzero(plane) for plane in contour.mask])
    if not slice_counts.any():
        return np.full(3, np.nan)
    projection = contour.mask.sum(axis=0, dtype=np.uint16)
    profiles = (slice_counts, projection.sum(axis=1), projection.sum(axis=0))
    return contour.grid.index_to_physical(
        [profile @ np.arange(len(profile)) / slice_counts.sum() for profile in profiles]
    )
