"""Group the probably wrong points of an outline into patches that a reviewer can judge in one look."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from bayesqa.metrics.outline import Outline, get_error_limit
from bayesqa.metrics.overlap import compute_dice
from bayesqa.qa.corrections import Corrector
from bayesqa.qa.findings import FindingCandidate
from bayesqa.qa.fixes import LEVELS_CORRECTION, ONE_STEP_CORRECTION, TIGHTER, WIDER, get_probability_levels
from bayesqa.qa.outline_errors import OutlineErrors
from bayesqa.terminology.parser import parse_name

TOO_LARGE, TOO_SMALL = "likely too large", "likely too small"
_CELL_MM = 2.5
_MAX_PATCH_LENGTH_MM = 70.0
_MIN_PATCH_AREA = 2.0
"""In squares of the tolerance, for a patch at the threshold. A more certain one may be smaller."""
_MIN_SHIFT_RECOVERY = 0.55
"""The fraction of 1 - Dice that moving a contour must remove, for it to count as shifted."""
_MAX_SHIFT_VOLUME_RATIO = 1.25


def find_candidates(
    errors: OutlineErrors, sensitivity: float, corrector: Corrector | None = None
) -> list[FindingCandidate]:
    """The findings of one structure, unranked."""
    threshold = errors.error_model.get_threshold(sensitivity)
    outline, scores = errors.outline, errors.scores
    is_selected = scores >= threshold
    if not is_selected.any():
        return []
    if shifted := _find_shift(errors, np.flatnonzero(is_selected)):
        return [shifted]
    # Against a second opinion, a patch is either too large or too small, so that it has one correction.
    is_excess = errors.deviation.errors > 0 if errors.deviation else is_selected
    min_score = threshold * _MIN_PATCH_AREA * errors.tolerance_mm**2 / outline.point_area_mm2
    corrector, candidates = corrector or Corrector(errors), []
    for group in (is_selected & is_excess, is_selected & ~is_excess):
        components = [
            each
            for each in _find_components(outline, np.flatnonzero(group), _CELL_MM)
            if scores[each].sum() >= min_score
        ]
        if components and errors.deviation:
            # Only scattered points answer for a missed part, which is one error all the same.
            components = _find_components(outline, np.concatenate(components), 2 * errors.tolerance_mm)
        patches = (points for component in components for points in _split_patch(outline.positions, component))
        candidates += [_build_candidate(errors, points, corrector) for points in patches]
    return candidates


def _find_components(outline: Outline, points: np.ndarray, cell_mm: float) -> list[np.ndarray]:
    if not len(points):
        return []
    cells = (outline.positions[points] / np.maximum(outline.grid.spacing_zyx, cell_mm) + 1e-6).astype(int)
    cells -= cells.min(0)
    occupied = np.zeros(cells.max(0) + 1, bool)
    occupied[tuple(cells.T)] = True
    labels = ndimage.label(occupied, np.ones((3, 3, 3)))[0][tuple(cells.T)]
    order = np.argsort(labels, kind="stable")
    return np.split(points[order], np.flatnonzero(np.diff(labels[order])) + 1)


def _split_patch(positions: np.ndarray, points: np.ndarray) -> Iterator[np.ndarray]:
    axis = np.ptp(positions[points], axis=0).argmax()
    coordinates = positions[points, axis]
    if np.ptp(coordinates) <= _MAX_PATCH_LENGTH_MM:
        yield points
    else:
        is_low = coordinates < (coordinates.min() + coordinates.max()) / 2
        yield from _split_patch(positions, points[is_low])
        yield from _split_patch(positions, points[~is_low])


def _build_candidate(errors: OutlineErrors, points: np.ndarray, corrector: Corrector) -> FindingCandidate:
    outline, weights = errors.outline, errors.scores[points]
    correction = corrector.correct_patch(points)
    indices = np.concatenate([outline.indices[points], correction.indices])
    fixes = np.concatenate([np.zeros(len(points), np.uint8), correction.fixes])
    probability = float(np.average(errors.probabilities[points], weights=weights))
    excess = float(np.average(errors.excess_probabilities[points], weights=weights))
    side = _describe_direction(outline.positions[points].mean(0) - outline.positions.mean(0), errors)
    distance_mm, levels = float(np.percentile(errors.distances_mm[points], 90)), None
    if errors.deviation is None:
        assert errors.prediction is not None
        is_excess, confidence = excess > 0.5, max(excess, 1 - excess)
        reason, kind = f"uncertain on the {side} side, by about {distance_mm:.0f} mm", LEVELS_CORRECTION
        levels = get_probability_levels(errors.prediction.probability[tuple(indices.T)])
    else:
        is_excess = errors.deviation.errors[points].mean() > 0
        confidence = probability * (excess if is_excess else 1 - excess)
        distance_mm = float(np.percentile(np.abs(errors.deviation.errors[points]), 90))
        reason = f"about {distance_mm:.0f} mm " + (f"too far {side}" if is_excess else f"short on the {side} side")
        kind = ONE_STEP_CORRECTION
    min_confidence = errors.error_model.min_correction_confidence
    can_correct = bool(len(correction.indices)) and not correction.may_delete_anatomy
    is_suggested = can_correct and min_confidence is not None and confidence >= min_confidence
    return FindingCandidate(
        structure=errors.structure,
        grid=outline.grid,
        indices=indices,
        fixes=fixes,
        levels=levels,
        reason=reason,
        probability=probability,
        expected_error_mm=distance_mm,
        priority=float(weights @ errors.distances_mm[points]) * outline.point_area_mm2 / errors.tolerance_mm**3,
        hint=(TOO_LARGE if is_excess else TOO_SMALL) if is_suggested else None,
        correction=kind if can_correct else None,
        focus_count=len(points),
        direction=0 if correction.may_delete_anatomy else TIGHTER if is_excess else WIDER,
        confidence=confidence,
    )


def _find_shift(errors: OutlineErrors, points: np.ndarray) -> FindingCandidate | None:
    """A contour with the second opinion's size and shape in another position. One with a missing end has neither."""
    if errors.deviation is None:
        return None
    outline, other = errors.outline, errors.deviation.other
    sizes = [np.count_nonzero(each.mask) for each in (outline, other)]
    if max(sizes) > _MAX_SHIFT_VOLUME_RATIO * min(sizes):
        return None
    steps, limit_mm = np.array(outline.grid.spacing_zyx), get_error_limit(errors.tolerance_mm, outline.grid)
    # Both ends of the bounding box must have moved.
    low, high = (
        function(outline.positions, axis=0) - function(other.positions, axis=0) for function in (np.min, np.max)
    )
    if np.linalg.norm(np.where(low * high > 0, np.minimum(np.abs(low), np.abs(high)), 0)) < 0.6 * limit_mm:
        return None
    shift = np.subtract(ndimage.center_of_mass(outline.mask), ndimage.center_of_mass(other.mask)).round()
    distance_mm, moved = float(np.linalg.norm(shift * steps)), ndimage.shift(outline.mask, -shift, order=0)
    mismatch, remaining = 1 - compute_dice(outline.mask, other.mask), 1 - compute_dice(moved, other.mask)
    if distance_mm < limit_mm or remaining > (1 - _MIN_SHIFT_RECOVERY) * mismatch:
        return None
    changed = np.argwhere(outline.mask ^ moved)
    fixes = np.where(outline.mask[tuple(changed.T)], TIGHTER, WIDER)
    return FindingCandidate(
        structure=errors.structure,
        grid=outline.grid,
        indices=np.concatenate([outline.indices[points], changed]),
        fixes=np.concatenate([np.zeros(len(points)), fixes]).astype(np.uint8),
        reason=f"shifted about {distance_mm:.0f} mm {_describe_direction(shift * steps, errors, is_shift=True)}",
        probability=float(errors.probabilities[points].mean()),
        expected_error_mm=distance_mm,
        priority=float(errors.scores[points].sum()) * distance_mm * outline.point_area_mm2 / errors.tolerance_mm**3,
        correction=ONE_STEP_CORRECTION,
        focus_count=len(points),
    )


def _describe_direction(vector_zyx: np.ndarray, errors: OutlineErrors, is_shift: bool = False) -> str:
    """The anatomical direction of an offset from the structure's center, or with `is_shift` of a translation."""
    scaled = vector_zyx if is_shift else vector_zyx / (errors.outline.positions.std(0) + 1)
    axis = int(np.abs(scaled).argmax())
    x_names = {"left": ("medial", "lateral"), "right": ("lateral", "medial")}
    names = (("inferior", "superior"), ("anterior", "posterior"))
    return (*names, x_names.get(parse_name(errors.structure).side or "", ("right", "left")))[axis][
        int(scaled[axis] > 0)
    ]


def paint_probabilities(errors: OutlineErrors) -> np.ndarray:
    """The error probability as a map on the outline's grid: on the outline and its in-plane neighbours."""
    values = np.zeros(errors.outline.grid.shape, np.float32)
    values[tuple(errors.outline.indices.T)] = errors.probabilities
    return ndimage.maximum_filter(values, (1, 3, 3))
