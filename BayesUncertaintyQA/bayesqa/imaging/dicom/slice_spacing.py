"""Series with mixed slice spacing: distinguish them from incomplete series, and resample them to a regular grid."""

from collections.abc import Sequence

import numpy as np

_MIN_MISSING_SLICE_RATIO = 1.5
_RELATIVE_TOLERANCE = 0.1
_MIN_RUN_LENGTH = 3


def find_missing_slice(
    gaps_mm: np.ndarray, thicknesses_mm: Sequence[float | None], instance_numbers: Sequence[float | None]
) -> int | None:
    """Return the index of the first gap that a change of slice thickness does not explain, or None."""
    thicknesses = np.abs([thickness or 0 for thickness in thicknesses_mm])
    has_mixed_thickness = np.ptp(thicknesses) > _RELATIVE_TOLERANCE * thicknesses.max()
    for index, gap in enumerate(gaps_mm):
        if has_mixed_thickness and gap <= (1 + _RELATIVE_TOLERANCE) * thicknesses[index : index + 2].max():
            continue
        if gap < _MIN_MISSING_SLICE_RATIO * gaps_mm.min():
            continue
        neighbors = np.concatenate([gaps_mm[max(index - 1, 0) : index], gaps_mm[index + 1 : index + 2]])
        if gap >= _MIN_MISSING_SLICE_RATIO * neighbors.max():
            return index
        first_number, second_number = instance_numbers[index : index + 2]
        is_consecutive = first_number is not None and second_number is not None
        is_consecutive = is_consecutive and abs(first_number - second_number) == 1  # type: ignore[operator]
        if not is_consecutive and (thicknesses.any() or _get_run_length(gaps_mm, index) < _MIN_RUN_LENGTH):
            return index
    return None


def compute_regular_slice_count(positions_mm: np.ndarray) -> int:
    """Return the smallest slice count at which each original slice is the nearest one to some regular slice."""
    gaps = np.diff(positions_mm)
    min_slab_thickness = ((gaps[:-1] + gaps[1:]) / 2).min()
    max_spacing = min(min_slab_thickness, np.median(gaps))
    # The thinnest gap keeps every original plane on the grid if the other gaps are multiples of it.
    if gaps.min() > max_spacing / 2:
        max_spacing = gaps.min()
    return int(np.ceil(gaps.sum() / max_spacing - 0.01)) + 1


def interpolate_slices(slices: Sequence[np.ndarray], positions: np.ndarray, slice_count: int) -> np.ndarray:
    """Interpolate linearly at indices 0 to `slice_count` - 1. `positions` holds the fractional index of each slice."""
    voxels = np.empty((slice_count, *slices[0].shape), np.result_type(*{pixels.dtype for pixels in slices}))
    for index, source_index in enumerate(np.interp(np.arange(slice_count), positions, np.arange(len(positions)))):
        lower_index = min(int(source_index), len(slices) - 2)
        weight = source_index - lower_index
        values = (1 - weight) * slices[lower_index] + weight * slices[lower_index + 1]
        voxels[index] = values if voxels.dtype.kind == "f" else np.rint(values)
    return voxels


def _get_run_length(gaps_mm: np.ndarray, index: int) -> int:
    different_indices = np.flatnonzero(~np.isclose(gaps_mm, gaps_mm[index], rtol=_RELATIVE_TOLERANCE))
    start = different_indices[different_indices < index].max(initial=-1) + 1
    return int(different_indices[different_indices > index].min(initial=len(gaps_mm)) - start)
