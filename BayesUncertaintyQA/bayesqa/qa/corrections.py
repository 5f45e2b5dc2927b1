"""The correction of one patch of an outline: towards a second opinion, or along the posterior's levels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from bayesqa.metrics.outline import get_error_limit
from bayesqa.qa.fixes import TIGHTER, WIDER, compute_possible_fixes
from bayesqa.qa.outline_errors import OutlineErrors

_BLEND_MM = 3.0
_MIN_REMOVED_BULK = 1.0
"""A removed part's volume over the cube of its length. A thinner part is a protrusion, which may be anatomy."""


@dataclass(frozen=True)
class Correction:
    indices: np.ndarray
    """(n, 3) voxels of the outline's grid."""
    fixes: np.ndarray
    """For each, the bits TIGHTER and WIDER."""
    may_delete_anatomy: bool = False


@dataclass(frozen=True)
class Corrector:
    errors: OutlineErrors

    def correct_patch(self, points: np.ndarray) -> Correction:
        """`points` are indices into the outline."""
        indices, nearest_points = self._candidates
        outline = self.errors.outline
        if self.errors.deviation is None:
            is_in_patch = np.zeros(len(outline.indices), bool)
            is_in_patch[points] = True
            selected = indices[is_in_patch[nearest_points]]
            assert self.errors.prediction is not None
            return Correction(selected, compute_possible_fixes(self.errors.prediction.probability[tuple(selected.T)]))
        gaps = cKDTree(outline.positions[points]).query(outline.positions, distance_upper_bound=_BLEND_MM)[0]
        weights = np.maximum(1 - gaps / _BLEND_MM, 0)[nearest_points]
        indices, weights = indices[weights > 0], weights[weights > 0]
        positions = indices * outline.grid.spacing_zyx
        own, other = (each.compute_surface_distances(positions) for each in (outline, self.errors.deviation.other))
        # The zero level of the two signed distance maps, interpolated with `weights`.
        is_changed = (weights == 1) | (weights * other > (1 - weights) * (own + min(outline.grid.spacing_zyx)))
        indices, other = indices[is_changed], other[is_changed]
        is_removed = outline.mask[tuple(indices.T)]
        fixes = np.where(is_removed, TIGHTER, WIDER).astype(np.uint8)
        return Correction(indices, fixes, self._may_delete_anatomy(indices[is_removed], other[is_removed]))

    @cached_property
    def _candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The voxels that a correction may change, and the outline point nearest to each."""
        outline, deviation, prediction = self.errors.outline, self.errors.deviation, self.errors.prediction
        if deviation is not None:
            indices = np.argwhere(outline.mask ^ deviation.other.mask)
        else:
            assert prediction is not None
            indices = np.argwhere(compute_possible_fixes(prediction.probability) == TIGHTER | WIDER)
        return indices, outline.find_nearest_points(indices * outline.grid.spacing_zyx)

    @cached_property
    def _detached(self) -> np.ndarray:
        """The contour's components that do not touch the second opinion."""
        assert self.errors.deviation is not None
        components, count = ndimage.label(self.errors.outline.mask, np.ones((3, 3, 3)))
        is_detached = np.bincount(components[self.errors.deviation.other.mask], minlength=count + 1) == 0
        return is_detached[components] & self.errors.outline.mask

    def _may_delete_anatomy(self, removed: np.ndarray, distances_mm: np.ndarray) -> bool:
        """An accessory lobe or the far end of a nerve is detached or thin, and a second opinion often misses it."""
        grid, length_mm = self.errors.outline.grid, distances_mm.max(initial=0)
        is_long = length_mm > get_error_limit(self.errors.tolerance_mm, grid)
        is_thin = len(removed) * grid.voxel_ml * 1000 < _MIN_REMOVED_BULK * length_mm**3
        return bool((is_long and is_thin) or self._detached[tuple(removed.T)].any())
