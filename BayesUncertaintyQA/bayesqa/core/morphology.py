"""Morphology of boolean (z, y, x) arrays."""

from collections.abc import Sequence

import numpy as np

Radius = Sequence[tuple[int, int]]
"""Voxels before and after, for each axis."""
_CHUNK_VOXELS = 2**20


def dilate_mask(mask: np.ndarray, radius: Radius) -> np.ndarray:
    """Dilate `mask` with a box of `radius`. Doubling shifts are many times faster than a general filter."""
    dilated = mask.copy()
    # Without dilation along z, a few slices at a time stay in the cache.
    step = max(1, len(mask) if any(radius[0]) else _CHUNK_VOXELS // max(1, mask[:1].size))
    for start in range(0, len(mask), step):
        _dilate_in_place(dilated[start : start + step], radius)
    return dilated


def _dilate_in_place(mask: np.ndarray, radius: Radius) -> None:
    for axis, sides in enumerate(radius):
        rows = np.moveaxis(mask, axis, 0)
        for view, length in zip((rows, rows[::-1]), sides, strict=True):
            covered_length = 0
            while (shift := min(covered_length + 1, length - covered_length)) > 0:
                view[:-shift] |= view[shift:].copy("K")
                covered_length += shift


def fill_between(mask: np.ndarray, axis: int) -> np.ndarray:
    """Return the voxels from the first to the last true one of each line along `axis`."""
    return np.logical_or.accumulate(mask, axis) & np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
