"""Errors of a contour, measured along its outline: the in-plane boundary voxels of its mask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from bayesqa.core.geometry import Grid
from bayesqa.core.morphology import dilate_mask

_MARKING_RADIUS = ((0, 0), (1, 1), (1, 1))


@dataclass(frozen=True)
class Outline:
    """Of a non-empty boolean `mask` on an axial `grid`. Positions are (z, y, x) in mm from the grid's origin."""

    mask: np.ndarray
    grid: Grid

    @cached_property
    def indices(self) -> np.ndarray:
        return np.argwhere(self.mask & ~self._in_plane_interior)

    @cached_property
    def positions(self) -> np.ndarray:
        return self.indices * self.grid.spacing_zyx

    @property
    def point_area_mm2(self) -> float:
        """The approximate area of the surface that one outline voxel stands for."""
        return self.grid.spacing_zyx[0] * self.grid.spacing_zyx[2]

    def find_nearest_points(self, positions: np.ndarray) -> np.ndarray:
        """For each of `positions`, an index into `indices`."""
        return self._outline_tree.query(positions)[1]

    def compute_surface_distances(self, positions: np.ndarray) -> np.ndarray:
        """To the nearest voxel of the 3D surface."""
        return self._surface_tree.query(positions)[0]

    @cached_property
    def _in_plane_interior(self) -> np.ndarray:
        mask, interior = self.mask, np.zeros_like(self.mask)
        interior[:, 1:-1, 1:-1] = mask[:, :-2, 1:-1] & mask[:, 2:, 1:-1] & mask[:, 1:-1, :-2] & mask[:, 1:-1, 2:]
        return interior

    @cached_property
    def _outline_tree(self) -> cKDTree:
        return cKDTree(self.positions, balanced_tree=False)

    @cached_property
    def _surface_tree(self) -> cKDTree:
        interior = np.zeros_like(self.mask)
        interior[1:-1] = self._in_plane_interior[1:-1] & self.mask[:-2] & self.mask[2:]
        return cKDTree(np.argwhere(self.mask & ~interior) * self.grid.spacing_zyx, balanced_tree=False)


@dataclass(frozen=True)
class OutlineCounts:
    """Voxel counts, which add up over structures and cases."""

    outline: int = 0
    marked: int = 0
    wrong: int = 0
    detected: int = 0

    def __add__(self, other: "OutlineCounts") -> "OutlineCounts":
        return OutlineCounts(
            self.outline + other.outline,
            self.marked + other.marked,
            self.wrong + other.wrong,
            self.detected + other.detected,
        )

    @property
    def coverage(self) -> float:
        return self.marked / self.outline if self.outline else np.nan

    @property
    def recall(self) -> float:
        return self.detected / self.wrong if self.wrong else np.nan


@dataclass(frozen=True)
class Deviation:
    """How `outline` differs from `other`, on the same grid. Distances are in mm, positive where it is too large."""

    outline: Outline
    other: Outline

    @cached_property
    def distances(self) -> np.ndarray:
        """From each point of `outline` to the other's surface."""
        is_inside = self.other.mask[tuple(self.outline.indices.T)]
        return self.other.compute_surface_distances(self.outline.positions) * np.where(is_inside, -1, 1)

    @cached_property
    def reverse_distances(self) -> np.ndarray:
        """From each point of `other` to this contour's surface."""
        is_inside = self.outline.mask[tuple(self.other.indices.T)]
        return self.outline.compute_surface_distances(self.other.positions) * np.where(is_inside, 1, -1)

    @cached_property
    def nearest_points(self) -> np.ndarray:
        """For each point of `other`, the nearest point of `outline`, which answers for a missed part."""
        return self.outline.find_nearest_points(self.other.positions)

    @cached_property
    def errors(self) -> np.ndarray:
        """For each point of `outline`, the largest of its own distance and those of the points it answers for."""
        order = np.argsort(np.abs(self.reverse_distances))
        largest = np.zeros(len(self.distances))
        largest[self.nearest_points[order]] = self.reverse_distances[order]
        return np.where(np.abs(largest) > np.abs(self.distances), largest, self.distances)

    def count_wrong_voxels(self, tolerance_mm: float) -> np.ndarray:
        """For each point of `outline`: itself if it is wrong, plus the wrong points of `other` that it answers for."""
        is_misplaced, is_missed = self._find_wrong_points(tolerance_mm)
        return is_misplaced + np.bincount(self.nearest_points[is_missed], minlength=len(is_misplaced))

    def count_detections(self, findings: np.ndarray, tolerance_mm: float) -> OutlineCounts:
        """Score the boolean mask `findings`, which marks a voxel and its in-plane neighbours."""
        marks = dilate_mask(findings, _MARKING_RADIUS)
        is_marked = marks[tuple(self.outline.indices.T)]
        is_misplaced, is_missed = self._find_wrong_points(tolerance_mm)
        is_found = marks[tuple(self.other.indices.T)] | is_marked[self.nearest_points]
        return OutlineCounts(
            outline=len(is_marked),
            marked=int(is_marked.sum()),
            wrong=int(is_misplaced.sum() + is_missed.sum()),
            detected=int(is_marked[is_misplaced].sum() + is_found[is_missed].sum()),
        )

    def _find_wrong_points(self, tolerance_mm: float) -> tuple[np.ndarray, np.ndarray]:
        limit_mm = get_error_limit(tolerance_mm, self.outline.grid)
        return np.abs(self.distances) > limit_mm, np.abs(self.reverse_distances) > limit_mm


def get_error_limit(tolerance_mm: float, grid: Grid) -> float:
    """A distance is an error beyond the tolerance and beyond one slice."""
    return max(tolerance_mm, grid.spacing_zyx[0]) + 0.1
