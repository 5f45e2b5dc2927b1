"""Decide whether an absent structure lies beyond the scan, from the typical heights of structures in the patient."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, compute_bounding_box
from bayesqa.qa.measures import MeasurementKey
from bayesqa.qa.protocol import Protocol, Range, read_protocol

LEVEL_MEASURE = "level_mm"
_LANDMARK_COUNT = 5
_MAX_VISIBLE_FRACTION = 0.25
_EDGE_MARGIN_SLICES = 2
_FIT_ITERATION_COUNT = 10
Ends = tuple[float, float]
"""The LPS z of the inferior and the superior end, in mm."""


def measure_ends(grid: Grid, mask: np.ndarray | None = None) -> Ends:
    """The ends of a non-empty `mask` on the axial `grid`, or of `grid` itself."""
    box = None if mask is None else compute_bounding_box(mask)
    extent = grid.crop_to_box(box) if box else grid
    half_height_mm = extent.shape[0] * extent.spacing_zyx[0] / 2
    return float(extent.center[2] - half_height_mm), float(extent.center[2] + half_height_mm)


def fit_levels(cases: Sequence[Mapping[str, Ends]], min_case_count: int) -> dict[MeasurementKey, Range]:
    """Each structure's median ends, after each case is shifted along z to fit the others. The lowest end is at 0."""
    levels = {name: np.array(ends) for name, ends in max(cases, key=len, default={}).items()}
    samples: dict[str, list[np.ndarray]] = {}
    for _ in range(_FIT_ITERATION_COUNT):
        samples = defaultdict(list)
        for case in cases:
            if offsets := [np.subtract(ends, levels[name]) for name, ends in case.items() if name in levels]:
                for name, ends in case.items():
                    samples[name].append(np.subtract(ends, np.median(offsets)))
        levels = {name: np.median(values, axis=0) for name, values in samples.items()}
    levels = {name: ends for name, ends in levels.items() if len(samples[name]) >= min_case_count}
    origin = min((ends[0] for ends in levels.values()), default=0)
    return {
        MeasurementKey(name, LEVEL_MEASURE): Range(round(low - origin), round(high - origin), len(samples[name]))
        for name, (low, high) in levels.items()
    }


def find_outside_structures(
    absent: Sequence[str], protocol: Protocol, contours: Mapping[str, Contour], axial: Grid
) -> list[str]:
    """Those of `absent` that the ends of `contours` locate beyond the scan. Without any landmark, none is."""
    if not absent:
        return []
    levels = _get_levels(protocol) or _get_levels(read_protocol())
    bottom, top = measure_ends(axial)
    margin_mm = _EDGE_MARGIN_SLICES * axial.spacing_zyx[0]
    landmarks = [
        (level, height)
        for name in contours.keys() & levels.keys()
        for level, height in zip(levels[name], measure_ends(contours[name].grid, contours[name].mask), strict=True)
        if bottom + margin_mm <= height <= top - margin_mm
    ]

    def is_outside(low: float, high: float) -> bool:
        nearest = sorted(landmarks, key=lambda each: (abs(each[0] - (low + high) / 2), each))[:_LANDMARK_COUNT]
        offset = float(np.median([height - level for level, height in nearest]))
        return min(high + offset, top) - max(low + offset, bottom) < _MAX_VISIBLE_FRACTION * (high - low)

    return [name for name in absent if landmarks and name in levels and is_outside(*levels[name])]


def _get_levels(protocol: Protocol) -> dict[str, Ends]:
    return {
        key.structure: (limits.minimum, limits.maximum)
        for key, limits in protocol.ranges.items()
        if key.measure == LEVEL_MEASURE and math.isfinite(limits.maximum - limits.minimum)
    }
