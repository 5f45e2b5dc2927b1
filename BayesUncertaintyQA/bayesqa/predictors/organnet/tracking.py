"""Follow a long structure, such as the spinal cord, along z with overlapping tiles."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import Grid
from bayesqa.predictors.organnet.cropping import MAX_OFFSET_FRACTION

_OVERLAP_FRACTION = 0.22
_END_MARGIN_SLICES = 2


def track_tiles(first: Grid, image_grid: Grid, segment_tile: Callable[[Grid], np.ndarray]) -> list[Grid]:
    """Tiles on the voxel lattice of `first`, in both directions until the structure or `image_grid` ends.

    `segment_tile` returns the foreground mask of a tile.
    """
    depth = first.shape[0]
    overlap = max(2, round(_OVERLAP_FRACTION * depth))
    # Slice indices of `first` at which a tile starts when it reaches just beyond the scan's first or last slice.
    ends = (
        first.physical_to_index(image_grid.index_to_physical(np.array([(0, 0, 0), (image_grid.shape[0] - 1, 0, 0)])))[
            :, 0
        ]
        .round()
        .astype(int)
    )
    limits = {-1: ends[0] - _END_MARGIN_SLICES, 1: ends[1] + 1 + _END_MARGIN_SLICES - depth}

    def get_tile(start: np.ndarray) -> Grid:
        return first.crop_to_box(tuple(map(slice, start, start + first.shape)))

    def find_center(start: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The `start` of a tile on the same slices that is centered on `mask` in plane."""
        offset = np.subtract(ndimage.center_of_mass(mask), (np.array(mask.shape) - 1) / 2).round().astype(int)
        return start + offset * (0, 1, 1)

    def recenter_tile(start: np.ndarray, mask: np.ndarray) -> Grid:
        """A tile that stays where it is keeps the samples that gave `mask`."""
        centered = find_center(start, mask)
        is_near = np.abs(centered - start) <= np.multiply(MAX_OFFSET_FRACTION, first.shape)
        return get_tile(start if is_near.all() else centered)

    origin, first_mask = np.zeros(3, int), segment_tile(first)
    tiles = [recenter_tile(origin, first_mask) if first_mask.any() else first]
    for direction in (-1, 1):
        start, mask = origin, first_mask
        while (remaining := direction * (limits[direction] - start[0])) > _END_MARGIN_SLICES:
            end_slices = mask[:overlap] if direction < 0 else mask[-overlap:]
            if np.mean(end_slices.any((1, 2))) < 0.5:
                break
            start = find_center(start, end_slices) + np.array([direction * min(depth - overlap, remaining), 0, 0])
            mask = segment_tile(get_tile(start))
            if mask.any():
                tiles.append(recenter_tile(start, mask))
    return tiles


def blend_tiles(tiles: Sequence[Grid], maps: Sequence[np.ndarray]) -> tuple[np.ndarray, Grid]:
    """Average (channels, z, y, x) `maps`, weighted towards each tile's middle slice. Outside a tile a map is 0."""
    starts = np.array([tiles[0].physical_to_index(tile.origin).round() for tile in tiles], int)
    low, shape = starts.min(0), tiles[0].shape
    grid = tiles[0].crop_to_box(tuple(map(slice, low, starts.max(0) + shape)))
    ramp = np.minimum(np.arange(shape[0]) + 0.5, np.arange(shape[0])[::-1] + 0.5).astype(np.float32) ** 2
    total, weights = np.zeros((len(maps[0]), *grid.shape), np.float32), np.zeros(grid.shape[0], np.float32)
    for start, values in zip(starts - low, maps, strict=True):
        box = tuple(map(slice, start, start + shape))
        total[(slice(None), *box)] += values * ramp[:, None, None]
        weights[box[0]] += ramp
    return total / np.maximum(weights, 1e-6)[:, None, None], grid
