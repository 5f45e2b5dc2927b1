"""Check one contour: the faults that rules found, and the error model against its second opinions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.metrics.overlap import compute_dice
from bayesqa.qa.findings import FindingCandidate
from bayesqa.qa.fixes import ONE_STEP_CORRECTION, TIGHTER, WIDER
from bayesqa.qa.opinions import match_inferior_ends
from bayesqa.qa.outline_errors import Opinion, OutlineErrors, get_common_grid, predict_checked_errors
from bayesqa.qa.outline_findings import TOO_LARGE, TOO_SMALL, find_candidates
from bayesqa.qa.rules import Fault

_CERTAIN_PRIORITY = 1e9
_MIN_DELETION_DISTANCE_MM = 30.0
"""A detached part that is nearer to the rest may be anatomy, such as an accessory parotid gland."""


@dataclass(frozen=True)
class ContourCheck:
    candidates: list[FindingCandidate]
    reasons: tuple[str, ...]
    errors: OutlineErrors | None = None
    agreement: float | None = None
    """Dice with the first second opinion."""


def check_contour(
    name: str,
    contour: Contour,
    faults: Sequence[Fault],
    opinions: Sequence[Opinion],
    axial: Grid,
    modality: str,
    sensitivity: float,
) -> ContourCheck:
    """`contour` is non-empty, lies on the scan's `axial` voxels, and is called `name` in its findings."""
    candidates = [_convert_fault(name, contour, fault) for fault in faults if not fault.region.is_empty]
    reasons = [fault.reason for fault in faults]
    if not opinions:
        return ContourCheck(candidates, tuple(dict.fromkeys(reasons)))
    # The error model judges the contour as the rules would correct it, so that nothing is reported twice.
    corrected = _apply_faults(contour, [fault for fault in faults if fault.can_fix], axial)
    errors = predict_checked_errors(name, *match_inferior_ends(name, corrected, opinions), axial, modality)
    patches = sorted(find_candidates(errors, sensitivity), key=lambda each: -each.priority)
    if patches:
        # A finding that locates the error says more than one that marks the whole contour for its size or position.
        candidates = [each for each in candidates if each.correction or each.priority >= _CERTAIN_PRIORITY]
        others = f" (and {len(patches) - 1} more)" * (len(patches) > 1)
        reasons.append(patches[0].reason + others)
    assert errors.deviation is not None
    agreement = compute_dice(errors.outline.mask, errors.deviation.other.mask)
    return ContourCheck(candidates + patches, tuple(dict.fromkeys(reasons)), errors, agreement)


def _apply_faults(contour: Contour, faults: Sequence[Fault], axial: Grid) -> Contour:
    if not faults:
        return contour
    grid = get_common_grid(axial, [contour, *(fault.region for fault in faults)])
    mask = contour.resample_to(grid) ^ np.any([fault.region.resample_to(grid) for fault in faults], axis=0)
    return Contour.from_mask(contour.name, mask, grid) if mask.any() else contour


def _convert_fault(name: str, contour: Contour, fault: Fault) -> FindingCandidate:
    region = fault.region
    is_inside = contour.resample_to(region.grid)[region.mask]
    can_correct = fault.can_fix and not (fault.reason == "stray island" and _may_be_anatomy(region, contour))
    hint = TOO_LARGE if is_inside.all() else None if is_inside.any() else TOO_SMALL
    return FindingCandidate(
        structure=name,
        grid=region.grid,
        indices=np.argwhere(region.mask),
        fixes=np.where(is_inside, TIGHTER, WIDER).astype(np.uint8),
        reason=fault.reason,
        probability=1.0 if fault.is_certain else 0.5,
        # What is certain comes first, and among that the larger fraction of its structure.
        priority=(_CERTAIN_PRIORITY if fault.is_certain else 1) * (1 + region.volume_ml / contour.volume_ml),
        hint=hint if can_correct else None,
        correction=ONE_STEP_CORRECTION if can_correct else None,
    )


def _may_be_anatomy(island: Contour, contour: Contour) -> bool:
    remainder = contour.mask & ~island.resample_to(contour.grid)
    center = contour.grid.physical_to_index(island.grid.index_to_physical(ndimage.center_of_mass(island.mask)))
    distances_mm = np.linalg.norm((np.argwhere(remainder) - center) * contour.grid.spacing_zyx, axis=1)
    return bool(distances_mm.min(initial=np.inf) < _MIN_DELETION_DISTANCE_MM)
