"""Overlap and surface distances of two masks of one structure. Masks are boolean, axial (z, y, x); lengths are mm."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from bayesqa.core.geometry import Box

_EPSILON_MM = 1e-4
_MAX_SEARCH_RADIUS_VOXELS = 3


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    """2 |A and B| / (|A| + |B|), and 1 if both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


def compute_added_path_length(
    prediction: np.ndarray, reference: np.ndarray, steps: Sequence[float], tolerance_mm: float = 0
) -> float:
    """Length of the outline of `reference` further than `tolerance_mm` from that of `prediction` in the same slice."""
    return MaskPair(prediction, reference, tuple(steps)).compute_added_path_length(tolerance_mm)


@dataclass(frozen=True)
class MaskPair:
    """One structure's predicted and reference masks, within `box` of the grid that they are compared on."""

    prediction: np.ndarray
    reference: np.ndarray
    spacing_zyx: tuple[float, ...]
    box: Box = (slice(None),) * 3

    @property
    def dice(self) -> float:
        return compute_dice(self.prediction, self.reference)

    @cached_property
    def outlines(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the voxels with an in-plane face on the background: prediction, then reference."""
        return _find_boundary(self.prediction, (1, 2)), _find_boundary(self.reference, (1, 2))

    @cached_property
    def surfaces(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the voxels with any face on the background."""
        first, second = self.outlines
        return first | _find_boundary(self.prediction, (0,)), second | _find_boundary(self.reference, (0,))

    @cached_property
    def surface_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The (n, 3) indices of `surfaces`, in the order of `distances`."""
        return _find_indices(self.surfaces[0]), _find_indices(self.surfaces[1])

    @cached_property
    def distances(self) -> tuple[np.ndarray, np.ndarray]:
        """From each surface voxel of one mask to the nearest of the other. Infinite if the other is empty."""
        first, second = self.surface_indices
        return (
            _compute_distances(first, self.surfaces[1], self.spacing_zyx),
            _compute_distances(second, self.surfaces[0], self.spacing_zyx),
        )

    @property
    def mean_surface_distance_mm(self) -> float:
        distances = np.concatenate(self.distances)
        return float(distances.mean()) if distances.size else 0.0

    @property
    def hd95_mm(self) -> float:
        """The larger of the two directions' 95th percentiles."""
        if not all(directed.size for directed in self.distances):
            return self.mean_surface_distance_mm
        return float(max(np.percentile(directed, 95) for directed in self.distances))

    def compute_surface_dice(self, tolerance_mm: float) -> float:
        """The fraction of both surfaces that lies within `tolerance_mm` of the other."""
        distances = np.concatenate(self.distances)
        return float(np.mean(distances <= tolerance_mm + _EPSILON_MM)) if distances.size else 1.0

    def compute_added_path_length(self, tolerance_mm: float) -> float:
        predicted, reference = self.outlines
        indices = _find_indices(reference & ~predicted)
        # A slice spacing above the tolerance confines the search to each voxel's own slice.
        spacing = (2 * tolerance_mm + 1, *self.spacing_zyx[1:])
        distances = _compute_distances(indices, predicted, spacing, tolerance_mm + _EPSILON_MM)
        return float(np.count_nonzero(np.isinf(distances)) * np.mean(self.spacing_zyx[1:]))

    def compute_scores(self, tolerance_mm: float) -> dict[str, float]:
        return {
            "dice": self.dice,
            "surface_dice": self.compute_surface_dice(tolerance_mm),
            "hd95_mm": self.hd95_mm,
            "mean_surface_distance_mm": self.mean_surface_distance_mm,
            "added_path_length_mm": self.compute_added_path_length(tolerance_mm),
        }


def _find_boundary(mask: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """The voxels of `mask` with a background neighbor along one of `axes`. Outside the array is background."""
    interior = mask.copy()
    for axis in axes:
        eroded, source = interior.swapaxes(0, axis), mask.swapaxes(0, axis)
        eroded[1:] &= source[:-1]
        eroded[:-1] &= source[1:]
        eroded[:1] = eroded[-1:] = False
    return mask ^ interior


def _find_indices(mask: np.ndarray) -> np.ndarray:
    """Equal to `np.argwhere`, and several times faster on a sparse 3D mask."""
    return np.stack(np.unravel_index(np.flatnonzero(mask), mask.shape)).T


def _compute_distances(
    indices: np.ndarray, target: np.ndarray, spacing: Sequence[float], max_distance_mm: float = np.inf
) -> np.ndarray:
    """Exact distance from each of `indices` to the nearest voxel of `target`; infinite above `max_distance_mm`.

    Most voxels of similar contours are resolved by testing neighbor offsets in order of length. A k-d tree resolves
    the remainder.
    """
    search_mm = min(max_distance_mm, _MAX_SEARCH_RADIUS_VOXELS * min(spacing) + _EPSILON_MM)
    radii = (search_mm / np.asarray(spacing)).astype(int)
    offsets = np.indices(2 * radii + 1).reshape(3, -1).T - radii
    lengths = np.linalg.norm(offsets * spacing, axis=1)
    padded = np.zeros(target.shape + 2 * radii, bool)
    padded[tuple(map(slice, radii, radii + target.shape))] = target
    strides = np.array([padded.shape[1] * padded.shape[2], padded.shape[2], 1])
    flat_indices, flat_offsets = (indices + radii) @ strides, offsets @ strides

    distances, pending = np.full(len(indices), np.inf), np.arange(len(indices))
    for length in np.unique(lengths[lengths <= search_mm]):
        is_found = padded.take(flat_offsets[lengths == length, None] + flat_indices[pending]).any(axis=0)
        distances[pending[is_found]] = length
        pending = pending[~is_found]
        if not pending.size:
            return distances
    if search_mm < max_distance_mm and target.any():
        tree = KDTree(_find_indices(target) * spacing, leafsize=32, balanced_tree=False, compact_nodes=False)
        distances[pending] = tree.query(indices[pending] * spacing, distance_upper_bound=max_distance_mm)[0]
    return distances
