"""One member of an ensemble, read one structure at a time and cropped to that structure's bounding box."""

import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid, compute_bounding_box, resample_array
from bayesqa.core.structure import Structure

_CORE_PROBABILITY, _MIN_PROBABILITY = 0.05, 0.001
_MAX_TAIL_MM = 30.0
"""Probabilities under `_CORE_PROBABILITY` are kept this far from the core, so that a noise floor costs no memory."""
_RANGE_TOLERANCE = 0.02
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class ProbabilityMap:
    values: np.ndarray
    """float32 (z, y, x)."""
    grid: Grid
    """A box of the scan's LPS grid. Outside it the probability is 0."""


@dataclass(frozen=True)
class Member:
    structures: Sequence[Structure]
    maps: Iterable[ProbabilityMap | None]
    """One for each structure, None where it is absent. It is read lazily, and can be iterated once."""
    is_multilabel: bool = False
    """Whether each structure has a sigmoid output of its own."""
    model_name: str = ""
    is_contour_set: bool = False


def crop_probabilities(values: np.ndarray, grid: Grid, scan_grid: Grid) -> ProbabilityMap | None:
    """Validate `values`, which lie on `grid`, and copy the part that matters to the LPS grid `scan_grid`."""
    minimum, maximum = float(values.min()), float(values.max())
    if not -_RANGE_TOLERANCE <= minimum <= maximum <= 1 + _RANGE_TOLERANCE:
        raise InputError(
            f"The prediction has values from {minimum:g} to {maximum:g}; expected probabilities from 0 to 1. "
            "Apply the softmax or sigmoid to logits, and rescale percentages or 8-bit values."
        )
    core = compute_bounding_box(values > _CORE_PROBABILITY, np.ceil(np.divide(_MAX_TAIL_MM, grid.spacing_zyx)))
    if core is None:
        return None
    box = compute_bounding_box(values[core] > _MIN_PROBABILITY, (1, 1, 1)) or ()
    source = grid.crop_to_box(core).crop_to_box(box)
    target = scan_grid.crop_to_overlap(source)
    if 0 in target.size:
        return None
    cropped = values[core][box].astype(np.float32).clip(0, 1)
    # Interpolation must not give a binary mask an uncertainty that it does not have.
    return ProbabilityMap(resample_array(cropped, source, target, linear=has_fractional_values(cropped)), target)


def has_fractional_values(probabilities: np.ndarray) -> bool:
    return bool(((probabilities > _MIN_PROBABILITY) & (probabilities < 1 - _MIN_PROBABILITY)).any())


def require_scan_geometry(grid: Grid, scan_grid: Grid) -> None:
    """Refuse a prediction whose `grid` shows that it is of another scan, or has lost its header."""
    lps_grid = grid.reorient_to_lps()
    corners = np.array([(0, 0, 0), *np.diag(lps_grid.shape)])
    displacement = np.abs(scan_grid.physical_to_index(lps_grid.index_to_physical(corners)) - corners).max()
    if sorted(grid.size) == sorted(scan_grid.size) and displacement > 0.5:
        raise InputError(
            f"The prediction has the scan's size {grid.size} but another spacing, origin or direction. "
            "Check that it belongs to this scan, and save it with the scan's geometry."
        )
    overlap = scan_grid.crop_to_overlap(grid)
    overlap_ml, *volumes_ml = (math.prod(each.size) * each.voxel_ml for each in (overlap, grid, scan_grid))
    if overlap_ml < 0.5 * min(volumes_ml):
        raise InputError(
            "The prediction lies mostly outside the scan. Check that it belongs to this scan and has kept its geometry."
        )


def read_array(stream: io.BufferedIOBase, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Read in chunks, since a decompressing stream would otherwise hold further copies. May raise `EOFError`."""
    array = np.empty(shape, dtype)
    buffer = array.reshape(-1).view(np.uint8)
    for start in range(0, buffer.size, _CHUNK_BYTES):
        chunk = buffer[start : start + _CHUNK_BYTES]
        if stream.readinto(chunk.data) != chunk.size:
            raise EOFError
    return array
