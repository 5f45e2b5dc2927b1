"""Group structures into regions, and choose each region's grid and patch."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesqa.core.preprocessing_plan import Region
from bayesqa.predictors.organnet.network.organnet import STRIDE
from bayesqa.training.fingerprint import CaseFingerprint
from bayesqa.training.options import TrainingOptions

MIN_OVERLAP_FRACTION = 0.1
"""Smaller overlaps are treated as inaccuracies of the labels."""
_MIN_NESTED_FRACTION = 0.85
_MARGIN_MM = (16, 16, 10)
_MAX_PATCH_VOXELS = 1_000_000
_MAX_CUSTOM_PATCH_VOXELS = 1_200_000
_NETWORK_COST_VOXELS = 80_000
"""The fixed cost of one more network, in voxels of a patch."""
_MAX_SPACING_MM = 2.5
"""In plane. Only coarser scans, or one structure that is too large for a patch, exceed it."""
_MAX_MERGED_SPACING_MM = 1.4
"""In plane. Structures share a network only if that makes their voxels no larger than this."""
_PREFERRED_VOXELS_ACROSS, _MIN_VOXELS_ACROSS = 36, 20
"""In plane, along the edge of a cube with a structure's volume."""

Group = tuple[int, ...]


@dataclass(frozen=True)
class RegionPlanner:
    cases: Sequence[CaseFingerprint]
    volumes_ml: np.ndarray
    overlap_fractions: np.ndarray
    is_tracked: Sequence[bool]
    options: TrainingOptions

    def plan_regions(self, groups: Sequence[Group]) -> tuple[Region, ...]:
        """Merge `groups` greedily, as long as one network for two of them costs less than one for each."""
        groups = list(groups)
        while len(groups) > 1:
            savings = {
                pair: sum(map(self._compute_cost, pair)) - self._compute_merged_cost(*pair)
                for pair in itertools.combinations(groups, 2)
            }
            best = max(savings, key=lambda pair: savings[pair])
            if savings[best] <= 0:
                break
            groups = [*(group for group in groups if group not in best), tuple(sorted(best[0] + best[1]))]
        return tuple(self._build_region(group) for group in sorted(groups))

    @property
    def _native_spacing(self) -> np.ndarray:
        return np.percentile([case.spacing_mm for case in self.cases], 25, axis=0)

    def _compute_cost(self, group: Group) -> float:
        return float(np.prod(self._compute_patch_mm(group) / self._choose_spacing(group))) + _NETWORK_COST_VOXELS

    def _compute_merged_cost(self, first: Group, second: Group) -> float:
        group = first + second
        overlaps = np.maximum(self.overlap_fractions, self.overlap_fractions.T)[np.ix_(first, second)]
        # One softmax can express nesting, but not a partial overlap.
        if ((overlaps >= MIN_OVERLAP_FRACTION) & (overlaps < _MIN_NESTED_FRACTION)).any():
            return math.inf
        if self.options.spacing_mm and self.options.patch:
            return 0
        if len({self.is_tracked[index] for index in group}) > 1:
            return math.inf
        max_spacing = min(self._get_size_mm(group) / _MIN_VOXELS_ACROSS, _MAX_MERGED_SPACING_MM)
        max_spacing = max(max_spacing, self._get_preferred_spacing(group)[0])
        is_too_coarse = not self.options.spacing_mm and self._choose_spacing(group)[0] > 1.05 * max_spacing
        return math.inf if is_too_coarse else self._compute_cost(group)

    def _get_size_mm(self, group: Group) -> float:
        return float(10 * np.cbrt(self.volumes_ml[list(group)].min()))

    def _get_extents(self, group: Group) -> np.ndarray:
        """Of the group's bounding box, in the cases that have the most of its structures."""
        labeled = [list(filter(None, (case.structures[index] for index in group))) for case in self.cases]
        max_count, is_tracked = max(map(len, labeled)), self._is_group_tracked(group)
        bounds = [
            np.concatenate([each.tile_bounds_mm if is_tracked else each.bounds_mm for each in structures])
            for structures in labeled
            if len(structures) == max_count
        ]
        return np.array([np.ptp(each, axis=0) for each in bounds])

    def _is_group_tracked(self, group: Group) -> bool:
        return all(self.is_tracked[index] for index in group)

    def _compute_patch_mm(self, group: Group) -> np.ndarray:
        return np.percentile(self._get_extents(group), 70, axis=0) + np.multiply(2, _MARGIN_MM)

    def _get_preferred_spacing(self, group: Group) -> np.ndarray:
        """Small structures get voxels finer than the scan's in plane, since the network halves them twice."""
        native = self._native_spacing
        finest = native[:2] * (1.2 if self._is_group_tracked(group) else 0.9)
        in_plane = np.clip(
            self._get_size_mm(group) / _PREFERRED_VOXELS_ACROSS, finest, np.maximum(finest, _MAX_SPACING_MM)
        )
        return np.append(in_plane, max(native[2], in_plane.min()))

    def _choose_spacing(self, group: Group) -> np.ndarray:
        if self.options.spacing_mm:
            return np.array(self.options.spacing_mm)
        spacing, patch_mm = self._get_preferred_spacing(group), self._compute_patch_mm(group)
        while np.prod(patch_mm / spacing) > _MAX_PATCH_VOXELS:
            spacing = np.maximum(spacing, spacing.min() * 1.01)
        return spacing

    def _build_region(self, group: Group) -> Region:
        spacing = self._choose_spacing(group)
        size = self._compute_patch_mm(group) / spacing
        patch = np.array(self.options.patch or size / max(1, size.prod() / _MAX_CUSTOM_PATCH_VOXELS) ** (1 / 3))
        multiple = np.array(STRIDE[::-1])
        return Region(
            structure_indices=group,
            spacing_mm=round_values(spacing),
            patch=tuple(int(length) for length in np.maximum(2, np.round(patch / multiple)) * multiple),
            max_extent_mm=round_values(self._get_extents(group).max(0)),
            parent_classes=(0, *(self._find_parent_class(index, group) for index in group)),
            is_tracked=self._is_group_tracked(group),
        )

    def _find_parent_class(self, index: int, group: Group) -> int:
        """The class of the smallest structure of `group` that contains structure `index`, or 0."""
        containers = [
            (self.volumes_ml[other], other)
            for other in group
            if self.overlap_fractions[index, other] >= _MIN_NESTED_FRACTION
            and (self.volumes_ml[other], other) > (self.volumes_ml[index], index)
        ]
        return group.index(min(containers)[1]) + 1 if containers else 0


def round_values(values: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    return tuple(round(float(value), 2) for value in values)
