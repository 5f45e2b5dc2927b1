"""Choose the crop of a scan that a region's network sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import Grid, compute_bounding_box
from bayesqa.core.preprocessing_plan import Region
from bayesqa.predictors.organnet.network.organnet import STRIDE

MAX_EXTENT_FACTOR = 1.4
"""No patient's structures are taken to span more than this times those of the largest training case."""
MAX_OFFSET_FRACTION = 0.08
"""Of a crop's size. Training patches are off center by about as much."""
_MARGIN_MM = (10, 10, 7)


@dataclass(frozen=True)
class Cropper:
    region: Region
    image_grid: Grid
    uses_scan_slices: bool

    @property
    def spacing(self) -> tuple[float, ...]:
        return (
            *self.region.spacing_mm[:2],
            (self.image_grid.spacing if self.uses_scan_slices else self.region.spacing_mm)[2],
        )

    def crop_around_points(self, points: np.ndarray) -> Grid:
        """The training patch centered on (n, 3) LPS `points`, enlarged where they need more room."""
        indices = self.image_grid.physical_to_index(points)
        needed_mm = np.ptp(indices, axis=0)[::-1] * self.image_grid.spacing + np.multiply(2, _MARGIN_MM)
        allowed_mm = np.multiply(self.region.max_extent_mm, MAX_EXTENT_FACTOR) + np.multiply(2, _MARGIN_MM)
        patch_mm = np.multiply(self.region.patch, self.region.spacing_mm)
        size = round_up(np.maximum(patch_mm, np.minimum(needed_mm, allowed_mm)) / self.spacing - 1e-6, STRIDE[::-1])
        center = self.image_grid.index_to_physical((indices.min(0) + indices.max(0)) / 2)
        return self._snap_to_slices(self.image_grid.create_centered_grid(center, size, self.spacing))

    def crop_around_foreground(self, foreground: np.ndarray, grid: Grid, other_points: Sequence[np.ndarray]) -> Grid:
        """Around the non-zero voxels of `foreground` and `other_points`, or with neither at the center of `grid`.

        The network's strides make it sensitive to small shifts. So the crop's coarsest cells are tied to the center
        of mass, which does not depend on how the scan was cut or padded.
        """
        crop = self.crop_around_points(_collect_points(foreground, grid, other_points))
        if not foreground.any():
            return crop
        center = crop.physical_to_index(grid.index_to_physical(ndimage.center_of_mass(foreground)))
        shift = center - np.round(center / STRIDE) * STRIDE
        return self._snap_to_slices(replace(crop, origin=tuple(map(float, crop.index_to_physical(shift)))))

    def _snap_to_slices(self, crop: Grid) -> Grid:
        if not self.uses_scan_slices:
            return crop
        index = self.image_grid.physical_to_index(crop.origin)
        return replace(
            crop, origin=tuple(map(float, self.image_grid.index_to_physical((np.floor(index[0] + 0.501), *index[1:]))))
        )


def is_centered(foreground: np.ndarray, crop: Grid, other_points: Sequence[np.ndarray]) -> bool:
    """Whether the non-zero voxels of `foreground` and `other_points` lie about the center of `crop`, off its faces."""
    offsets = crop.physical_to_index(_collect_points(foreground, crop, other_points)) - (np.array(crop.shape) - 1) / 2
    margins_mm = (np.divide(crop.shape, 2) - np.abs(offsets).max(0)) * crop.spacing_zyx
    is_near = np.abs(offsets.min(0) + offsets.max(0)) / 2 <= np.multiply(MAX_OFFSET_FRACTION, crop.shape)
    return bool(is_near.all() and (margins_mm >= np.divide(_MARGIN_MM[::-1], 2)).all())


def _collect_points(foreground: np.ndarray, grid: Grid, other_points: Sequence[np.ndarray]) -> np.ndarray:
    """The corners of the bounding box of `foreground` and `other_points`, or with neither the center of `grid`."""
    box = compute_bounding_box(foreground)
    return np.array([*(get_corners(grid.crop_to_box(box)) if box else ()), *other_points] or [grid.center])


def get_corners(extent: Grid) -> np.ndarray:
    """LPS positions of the two opposite outer corners."""
    return extent.index_to_physical(np.array([(0, 0, 0), extent.shape]) - 0.5)


def round_up(size: np.ndarray, multiple: int | tuple[int, ...]) -> np.ndarray:
    return np.ceil(size / multiple).astype(int) * multiple
