"""The corrections that a finding offers, computed on the contour as it is now."""

from dataclasses import replace

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import resample_array
from bayesqa.core.result import Finding
from bayesqa.qa.fixes import LEVELS_CORRECTION, ONE_STEP_CORRECTION, TIGHTER, WIDER, apply_fix, move_to_level
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.segments import get_editing_grid

Fix = str | int
"""A key of `_FIX_BITS`, or a probability level in per cent."""
TWO_LEVEL_CORRECTION = "tighter or wider"
"""For a result that stores no probability levels."""
_FIX_BITS = {"tighter": TIGHTER, "wider": WIDER, ONE_STEP_CORRECTION: TIGHTER | WIDER}


def get_correction_kind(case: SceneCase, finding: Finding) -> str | None:
    kind = finding.correction
    if not finding.description:  # Format 1 stores neither a description nor the kind.
        kind = ONE_STEP_CORRECTION if case.summary.checked else LEVELS_CORRECTION
    return TWO_LEVEL_CORRECTION if kind == LEVELS_CORRECTION and not case.get_node("probability_levels") else kind


def compute_fixed_contour(case: SceneCase, finding: Finding, fix: Fix) -> Contour | None:
    """Return the finding's contour after `fix`, on the editing grid. None if `fix` would change nothing."""
    contour, region = case.get_contour(finding.structure), case.get_finding_voxels(finding.rank)
    if contour is None or region.is_empty:
        return None
    extents = [each.grid for each in (region, contour) if not each.is_empty]
    grid = get_editing_grid(case.segmentation).create_covering_grid(*extents)

    def resample(part: Contour) -> np.ndarray:
        return resample_array(part.mask, part.grid, grid)

    before = contour.resample_to(grid)
    if isinstance(fix, str):
        bits = sum(resample(case.get_finding_voxels(finding.rank, bit)) * np.uint8(bit) for bit in (TIGHTER, WIDER))
        after = apply_fix(before, resample(region), np.asarray(bits), _FIX_BITS[fix])
    else:
        # Thresholded before resampling, since a transformed finding is a mask.
        is_above = resample(case.get_finding_voxels(finding.rank, min_level=fix))
        after = move_to_level(before, resample(region), is_above, 1)
    return None if np.array_equal(before, after) else replace(contour, mask=after, grid=grid)


def find_emptied_slices(case: SceneCase, finding: Finding, fixed: Contour) -> tuple[int, bool]:
    """Return how many axial slices lose their contour in `fixed`, and whether the finding's own slice is one."""
    contour, grid = case.get_contour(finding.structure), fixed.grid.reorient_to_lps()
    assert contour
    is_emptied = contour.resample_to(grid).any(axis=(1, 2)) & ~fixed.resample_to(grid).any(axis=(1, 2))
    index = round(float(grid.physical_to_index(finding.centre_lps)[0]))
    return int(is_emptied.sum()), index in np.flatnonzero(is_emptied)
