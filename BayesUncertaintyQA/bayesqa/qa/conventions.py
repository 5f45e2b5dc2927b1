"""A second opinion's systematic difference from local practice in where a structure ends, such as the brainstem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, compute_bounding_box
from bayesqa.terminology.parser import parse_name

MIN_CASE_COUNT = 5
_DIRECTIONS = {"inferior": -1, "superior": 1}
_MIN_OFFSET_MM = 4.0
"""A smaller median offset is within the tolerance of a finding."""
_MIN_CONSISTENT_FRACTION = 0.8
_RANGE_DEVIATIONS, _MIN_DEVIATION_MM = 2.5, 1.25


@dataclass(frozen=True)
class EndConvention:
    """Offsets are positive where the source reaches further than the local contour."""

    structure: str
    end: str
    """Either "inferior" or "superior"."""
    median_mm: float
    min_mm: float
    max_mm: float
    case_count: int


def measure_end_offsets(local: Contour, opinion: Contour, axial: Grid) -> Iterator[tuple[str, float]]:
    """The offset in mm at each end that the scan does not truncate. The contours are non-empty and lie on `axial`."""
    for end, direction in _DIRECTIONS.items():
        local_end, opinion_end = (_find_end_slice(each, direction, axial) for each in (local, opinion))
        if {local_end, opinion_end}.isdisjoint((0, axial.shape[0] - 1)):
            yield end, direction * (opinion_end - local_end) * axial.spacing_zyx[0]


def fit_conventions(offsets_mm: Mapping[tuple[str, str], Sequence[float]]) -> list[EndConvention]:
    """`offsets_mm` holds one value for each case, by structure and end. Only consistent differences are returned."""
    conventions = []
    for (structure, end), values in sorted(offsets_mm.items()):
        median = float(np.median(values))
        is_consistent = np.mean(np.sign(values) == np.sign(median)) >= _MIN_CONSISTENT_FRACTION
        if len(values) >= MIN_CASE_COUNT and abs(median) >= _MIN_OFFSET_MM and is_consistent:
            margin = _RANGE_DEVIATIONS * max(stats.median_abs_deviation(values, scale="normal"), _MIN_DEVIATION_MM)
            median_mm, min_mm, max_mm = (round(float(median + sign * margin), 1) for sign in (0, -1, 1))
            conventions.append(EndConvention(structure, end, median_mm, min_mm, max_mm, len(values)))
    return conventions


def apply_conventions(
    conventions: Sequence[EndConvention], name: str, opinion: Contour, contour: Contour, axial: Grid
) -> Contour:
    """Move the ends of `opinion` to where local practice has them.

    If its offset from `contour` is in the usual range, that is the end of `contour`. Otherwise the end moves by the
    median offset, so that a finding and its correction follow the local convention.
    """
    for convention in (each for each in conventions if each.structure == parse_name(name).canonical_name):
        direction, step_mm = _DIRECTIONS[convention.end], axial.spacing_zyx[0]
        opinion_end, contour_end = (_find_end_slice(each, direction, axial) for each in (opinion, contour))
        is_usual = convention.min_mm <= direction * (opinion_end - contour_end) * step_mm <= convention.max_mm
        # Where the scan truncates the opinion, its end is unknown.
        is_truncated = opinion_end in (0, axial.shape[0] - 1) and (
            direction * (opinion_end - contour_end) * step_mm <= convention.max_mm
        )
        median_end = opinion_end - direction * round(convention.median_mm / step_mm)
        new_end = contour_end if is_usual or is_truncated else int(np.clip(median_end, 0, axial.shape[0] - 1))
        opinion = _move_end(opinion, contour, direction, opinion_end, new_end, axial)
    return opinion


def _find_end_slice(contour: Contour, direction: int, axial: Grid) -> int:
    box = compute_bounding_box(contour.mask)
    assert box is not None
    slices = axial.get_overlap_slices(contour.grid.crop_to_box(box))[0]
    return int(slices.start if direction < 0 else slices.stop - 1)


def _move_end(opinion: Contour, contour: Contour, direction: int, old_end: int, new_end: int, axial: Grid) -> Contour:
    """Cut `opinion`, or extend it with the slices of `contour`, and beyond those with its last slice."""
    slices, *in_plane = axial.get_overlap_slices(opinion.grid, contour.grid)
    start = min(slices.start, new_end)
    grid = axial.crop_to_box((slice(start, max(slices.stop, new_end + 1)), *in_plane))
    mask, contour_mask = opinion.resample_to(grid).copy(), contour.resample_to(grid)
    for index in range(old_end - start + direction, new_end - start + direction, direction):
        mask[index] = contour_mask[index] if contour_mask[index].any() else mask[index - direction]
    mask[direction * (np.arange(len(mask)) + start - new_end) > 0] = False
    return replace(opinion, mask=mask, grid=grid) if mask.any() else opinion
