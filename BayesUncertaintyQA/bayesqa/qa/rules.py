"""Checks that need no model, so that they run on every contour: gaps, islands, side against name, outside the body."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import FIRST_VOXEL, Grid, compute_bounding_box
from bayesqa.core.scan import Scan
from bayesqa.qa.body import Body, find_body
from bayesqa.terminology import vocabulary
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.parser import ParsedName, parse_name

_MAX_FAULTS_PER_RULE = 3
_MAX_ISLAND_FRACTION = 0.5
_ADJACENT_MM, _ADJACENT_VOXELS = 4.0, 2.5
"""A component within this distance of a main component is boundary noise, not an island."""
_MAX_GAP_SLICES, _MIN_FACING_FRACTION = 2, 0.4
"""Components are connected across a gap this short, or if they overlap by this fraction of the largest slice."""
_MIN_OUTSIDE_ML, _MIN_OUTSIDE_FRACTION = 0.5, 0.05
_MIDLINE_TOLERANCE_MM = 10.0


@dataclass(frozen=True)
class Fault:
    reason: str
    region: Contour
    """The affected voxels, with the name of the faulty contour."""
    can_fix: bool = True
    """Whether inverting these voxels corrects the contour."""
    is_certain: bool = True
    """False for a statistical finding, such as a model's disagreement."""


@dataclass(frozen=True)
class RuleResult:
    checks: tuple[str, ...]
    """The rules that ran on the contour. Empty if none did."""
    faults: tuple[Fault, ...]


def run_rules(
    scan: Scan, contours: Sequence[Contour], expected: Mapping[int, Contour] | None = None
) -> list[RuleResult]:
    """One result for each contour.

    `expected` maps a contour index to a model's segmentation of that organ. A component inside it is not an island.
    """
    grid = scan.grid.reorient_to_lps()
    resampled = [resample_to_scan(contour, grid) for contour in contours]
    body = find_body(scan)
    results = []
    for index, contour in enumerate(resampled):
        faults_by_check = _check_contour(contour, resampled, body, (expected or {}).get(index))
        results.append(RuleResult(tuple(faults_by_check), tuple(chain.from_iterable(faults_by_check.values()))))
    return results


def resample_to_scan(contour: Contour, grid: Grid) -> Contour:
    """Return `contour` on the part of the scan's `grid` that it overlaps. A contour outside `grid` becomes empty."""
    part = grid.crop_to_overlap(contour.grid)
    if 0 in part.size:
        return replace(contour, mask=np.zeros((1, 1, 1), bool), grid=grid.crop_to_box(FIRST_VOXEL))
    return replace(contour, mask=contour.resample_to(part), grid=part)


def _check_contour(
    contour: Contour, others: Sequence[Contour], body: Body | None, expected: Contour | None
) -> dict[str, list[Fault]]:
    """The faults by check name, for the checks that apply to `contour`."""
    name = parse_name(contour.name)
    faults: dict[str, list[Fault]] = {}
    if contour.is_empty or not name.is_anatomical:
        return faults
    if (side_faults := _check_side(contour, others, body)) is not None:
        faults["side"] = side_faults
    is_contiguous = not name.is_planning_structure and not any(map(vocabulary.SCATTERED.fullmatch, name.words))
    is_connected = is_contiguous and not _has_multiple_components(name)
    islands = _find_islands(contour) if is_connected else []
    if expected:
        islands = [island for island in islands if expected.resample_to(island.grid)[island.mask].mean() < 0.5]
    main = contour.mask & ~_compute_union(islands, contour.grid)
    if is_contiguous or name.target_type:
        faults["skipped slices"] = _limit_fault_count(
            _find_skipped_slices(replace(contour, mask=main), only_short=not is_connected)
        )
    if is_connected:
        faults["islands"] = _limit_fault_count([Fault("stray island", island) for island in islands])
    # A margin may extend beyond the skin, and the body outline may include a mask or a bolus.
    if body and not name.is_planning_structure and not name.is_body_outline:
        outside = Contour.from_mask(contour.name, main & ~body.covers_grid(contour.grid), contour.grid)
        is_outside = outside.volume_ml > min(_MIN_OUTSIDE_ML, _MIN_OUTSIDE_FRACTION * contour.volume_ml)
        faults["inside the body"] = [Fault("outside the body", outside)] if is_outside else []
    return faults


def _has_multiple_components(name: ParsedName) -> bool:
    if name.base_organ in ("body", "skin"):
        return name.is_body_outline
    is_listed = name.base_organ is not None and ORGANS[name.base_organ].has_multiple_components
    return is_listed or name.has_qualifier(vocabulary.UNION)


def _limit_fault_count(faults: list[Fault]) -> list[Fault]:
    """Keep the largest faults and merge the remainder into the last one, so that every voxel stays marked."""
    ordered = sorted(faults, key=lambda fault: -fault.region.volume_ml)
    if len(ordered) <= _MAX_FAULTS_PER_RULE:
        return ordered
    rest = [fault.region for fault in ordered[_MAX_FAULTS_PER_RULE - 1 :]]
    grid = rest[0].grid.create_covering_grid(*(region.grid for region in rest))
    joined = Contour(rest[0].name, _compute_union(rest, grid), grid)
    return [*ordered[: _MAX_FAULTS_PER_RULE - 1], replace(ordered[_MAX_FAULTS_PER_RULE - 1], region=joined)]


def _compute_union(parts: Sequence[Contour], grid: Grid) -> np.ndarray:
    mask = np.zeros(grid.shape, bool)
    for part in parts:
        mask[grid.get_overlap_slices(part.grid)] |= part.mask
    return mask


def _find_gaps(mask: np.ndarray) -> list[tuple[int, int]]:
    """The slice indices that bound each run of empty slices, where those two slices overlap in-plane."""
    occupied_slices = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    return [(low, high) for low, high in pairwise(occupied_slices) if high > low + 1 and (mask[low] & mask[high]).any()]


def _find_islands(contour: Contour) -> list[Contour]:
    mask = contour.mask
    bridged = mask.copy()
    for low, high in _find_gaps(mask):
        facing = mask[low] & mask[high]
        if high - low - 1 <= _MAX_GAP_SLICES or facing.sum() > _MIN_FACING_FRACTION * mask.sum(axis=(1, 2)).max():
            bridged[low:high] |= facing
    components, count = ndimage.label(bridged, np.ones((3, 3, 3)))
    if count == 1:
        return []
    sizes = np.bincount(components[mask], minlength=count + 1)
    is_main = sizes >= _MAX_ISLAND_FRACTION * sizes.max()
    radius = np.maximum(_ADJACENT_VOXELS, np.divide(_ADJACENT_MM, contour.grid.spacing_zyx))
    islands = []
    for label, bounds in enumerate(ndimage.find_objects(components), 1):
        if not is_main[label]:
            box = contour.grid.grow_box(bounds, radius.astype(int))
            component = (components[box] == label) & mask[box]
            if not is_main[components[box]][ndimage.distance_transform_edt(~component, 1 / radius) <= 1].any():
                islands.append(Contour(contour.name, component, contour.grid.crop_to_box(box)))
    return islands


def _find_skipped_slices(contour: Contour, only_short: bool) -> list[Fault]:
    """Each fault marks the shape interpolated between the adjacent slices, which is also its correction."""
    faults = []
    for low, high in _find_gaps(contour.mask):
        if only_short and high - low - 1 > _MAX_GAP_SLICES:
            continue
        box = (slice(low, high + 1), *(compute_bounding_box(contour.mask[low : high + 1]) or ())[1:])
        below, above = (_compute_signed_distance(plane) for plane in contour.mask[box][[0, -1]])
        between = np.linspace(below, above, high - low + 1) >= 0
        between[[0, -1]] = False
        faults.append(Fault("skipped slice", Contour(contour.name, between, contour.grid.crop_to_box(box))))
    return faults


def _compute_signed_distance(plane: np.ndarray) -> np.ndarray:
    padded = np.pad(plane, 1)
    return (ndimage.distance_transform_edt(padded) - ndimage.distance_transform_edt(~padded))[1:-1, 1:-1]


def _check_side(contour: Contour, others: Sequence[Contour], body: Body | None) -> list[Fault] | None:
    """Compare with the contralateral contour, or else with the body's midline. None if the check does not apply."""
    name = parse_name(contour.name)
    side = name.side or contour.side
    is_regional = name.base_organ == "liver" or (name.base_organ and ORGANS[name.base_organ].laterality == "regional")
    if not side or is_regional or name.has_qualifier(vocabulary.RELATIVE_SIDE):
        return None
    centroid = compute_centroid(contour)
    midline_x = None if body is None else body.get_midline(centroid)
    for other in others:
        other_name = parse_name(other.name)
        is_contralateral = other_name.organ == name.organ and (other_name.side or other.side) not in (side, None)
        if is_contralateral and not other.is_empty:
            other_x = compute_centroid(other)[0]
            if abs(other_x - centroid[0]) > 3 * _MIDLINE_TOLERANCE_MM or midline_x is None:
                midline_x = (other_x + centroid[0]) / 2
    if midline_x is None:
        return None
    if (1 if side == "left" else -1) * (centroid[0] - midline_x) >= -_MIDLINE_TOLERANCE_MM:
        return []
    reason = f"named {side}, but on the patient's {'right' if side == 'left' else 'left'}"
    return [Fault(reason, contour, can_fix=False)]


def compute_centroid(contour: Contour) -> np.ndarray:
    """The LPS position in mm."""
    return contour.grid.index_to_physical(ndimage.center_of_mass(contour.mask))
