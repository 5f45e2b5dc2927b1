"""Rank the candidate findings of all structures, and paint them into a result's maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesqa.core.geometry import Grid
from bayesqa.core.result import Finding
from bayesqa.qa.fixes import ONE_STEP_CORRECTION

_MAX_LOST_FRACTION = 0.1


@dataclass(frozen=True)
class FindingCandidate:
    structure: str
    grid: Grid
    indices: np.ndarray
    """(n, 3) voxels of `grid`. A voxel may be listed twice, and then its later entry counts."""
    fixes: np.ndarray
    reason: str
    probability: float
    priority: float
    expected_error_mm: float | None = None
    levels: np.ndarray | None = None
    hint: str | None = None
    correction: str | None = None
    focus_count: int | None = None
    """How many of the first `indices` locate the finding. By default all."""
    direction: int = 0
    """The bit of `fixes` that the error model favours, whether or not it is suggested."""
    confidence: float = 0.0

    @property
    def extent(self) -> Grid:
        return self.grid.crop_to_box(tuple(map(slice, self.indices.min(0), self.indices.max(0) + 1)))


@dataclass(frozen=True)
class RankedFindings:
    findings: tuple[Finding, ...]
    ranks: np.ndarray
    fixes: np.ndarray
    probability_levels: np.ndarray


def rank_candidates(candidates: Sequence[FindingCandidate], grid: Grid, scan_grid: Grid) -> RankedFindings:
    """By descending priority, on a box `grid` of the scan's axial grid. A voxel belongs to its first finding."""
    ranks = np.zeros(grid.shape, np.min_scalar_type(len(candidates)))
    fixes, levels = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.uint8)
    findings: list[Finding] = []
    for candidate in sorted(candidates, key=lambda each: -each.priority):
        indices = candidate.indices + grid.physical_to_index(candidate.grid.origin).round().astype(int)
        is_free = ranks[tuple(indices.T)] == 0
        if not is_free.any():
            continue
        voxels = tuple(indices[is_free].T)
        ranks[voxels] = len(findings) + 1
        # A part of a one-step correction would leave the contour worse.
        is_partial = candidate.correction == ONE_STEP_CORRECTION and np.mean(~is_free) > _MAX_LOST_FRACTION
        can_correct = candidate.correction is not None and not is_partial
        fixes[voxels] = candidate.fixes[is_free] * can_correct
        if candidate.levels is not None:
            levels[voxels] = candidate.levels[is_free]
        focus = indices[: candidate.focus_count][is_free[: candidate.focus_count]]
        points = grid.index_to_physical(focus if len(focus) else indices[is_free])
        volume_ml = len(np.unique(np.ravel_multi_index(voxels, grid.shape))) * grid.voxel_ml
        extent = grid.index_to_physical(indices[is_free])
        findings.append(_build_finding(candidate, len(findings) + 1, points, extent, volume_ml, can_correct, scan_grid))
    return RankedFindings(tuple(findings), ranks, fixes, levels)


def _build_finding(
    candidate: FindingCandidate,
    rank: int,
    focus: np.ndarray,
    points: np.ndarray,
    volume_ml: float,
    can_correct: bool,
    scan_grid: Grid,
) -> Finding:
    """`focus` and `points` are LPS positions."""
    slice_axis = 2 - int(np.abs(np.reshape(scan_grid.direction, (3, 3))[2]).argmax())
    center = focus[np.square(focus - focus.mean(0)).sum(1).argmin()]
    slices = scan_grid.physical_to_index(points)[:, slice_axis].round().astype(int)
    position = f"slices {slices.min()} to {slices.max()}, z = {points[:, 2].min():.0f} to {points[:, 2].max():.0f} mm"
    if slices.min() == slices.max():
        position = f"slice {slices.min()}, z = {center[2]:.0f} mm"
    return Finding(
        rank=rank,
        structure=candidate.structure,
        volume_ml=round(volume_ml, 3),
        centre_lps=tuple(round(float(value), 2) for value in center),
        slice=round(float(scan_grid.physical_to_index(center)[slice_axis])),
        mean_risk=round(candidate.probability, 3),
        hint=candidate.hint if can_correct else None,
        reason=candidate.reason,
        expected_error_mm=candidate.expected_error_mm and round(candidate.expected_error_mm, 1),
        description=f"{candidate.structure}: {candidate.reason}, {position}",
        correction=candidate.correction if can_correct else None,
    )
