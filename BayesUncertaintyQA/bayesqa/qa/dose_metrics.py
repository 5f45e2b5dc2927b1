"""Dose statistics of the contours and the findings under the existing plan, without replanning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.geometry import resample_array
from bayesqa.core.result import DoseFigures, Finding, Result
from bayesqa.qa.fixes import TIGHTER, WIDER, apply_fix, compute_possible_fixes

DOSE_NOTICE = (
    "Doses are those of the existing plan, read off its dose grid. Nothing was planned again. "
    "A contour that reaches beyond that grid has no figures."
)
_HOT_SPOT_ML = 0.03
_MAX_UNCOVERED = 0.02
_SLAB_SLICES = 32
_ResultType = TypeVar("_ResultType", bound=Result)


def compute_dose_figures(dose: Dose, contour: Contour) -> tuple[float, float] | None:
    """Mean dose and D0.03cc in Gy. None for a contour that is empty or that the dose grid does not cover."""
    gray_map, samples = dose.gray.astype(np.float32, copy=False), [np.empty(0, np.float32)]
    # In slabs, since a body outline fills most of the scan.
    for start in range(0, len(contour.mask), _SLAB_SLICES):
        mask = contour.mask[start : start + _SLAB_SLICES]
        grid = contour.grid.crop_to_slices(start, start + len(mask))
        samples.append(resample_array(gray_map, dose.grid, grid, linear=True, fill=np.nan)[mask])
    gray = np.concatenate(samples)
    covered = gray[~np.isnan(gray)]
    if not covered.size or covered.size < (1 - _MAX_UNCOVERED) * gray.size:
        return None
    hot_index = _HOT_SPOT_ML / contour.grid.voxel_ml - 0.5
    count = min(covered.size, int(hot_index) + 2)
    highest_doses = np.sort(np.partition(covered, -count)[-count:])[::-1]
    hot_spot = np.interp(hot_index, np.arange(count), highest_doses)
    return round(float(covered.mean(dtype=np.float64)), 2), round(float(hot_spot), 2)


def add_dose_metrics(result: _ResultType, dose: Dose) -> _ResultType:
    """Add the highest dose in each finding, and the figures of every contour."""
    findings = []
    for finding, box in zip(result.findings, ndimage.find_objects(result.finding_ranks), strict=True):
        gray = dose.sample_at(
            result.grid.crop_to_box(box).index_to_physical(np.argwhere(result.finding_ranks[box] == finding.rank))
        )
        findings.append(replace(finding, dose_gy=None if np.isnan(gray).all() else round(float(np.nanmax(gray)), 2)))
    doses = [
        DoseFigures(name, kind, *figures)
        for name, current in result.list_named_segments()
        for kind, contour in _get_alternative_contours(result, name, current).items()
        if (figures := compute_dose_figures(dose, contour))
    ]
    return replace(result, findings=tuple(findings), doses=tuple(doses))


def sort_by_dose(findings: Sequence[Finding]) -> list[Finding]:
    """Sort `findings` by descending `dose_gy`, with those that have none last."""
    return sorted(findings, key=lambda finding: (finding.dose_gy is None, -(finding.dose_gy or 0), finding.rank))


def _get_alternative_contours(result: Result, name: str, contour: Contour) -> dict[str, Contour]:
    """Return `contour`, and its tighter and wider versions by the predicted probability of the structure `name`."""
    if contour.is_empty:
        return {}
    predictions = result.prediction.structures if result.prediction else ()
    predicted = next((each for each in predictions if each.structure.name == name), None)
    if predicted is None:
        return {"current": contour}
    axial = result.scan.grid.reorient_to_lps()
    grid = axial.crop_to_overlap(contour.grid, *([predicted.grid] if predicted.probability.any() else []))
    current = contour.resample_to(grid)
    fixes = compute_possible_fixes(resample_array(predicted.probability, predicted.grid, grid))
    masks = {"current": current}
    for kind, choice in (("tighter", TIGHTER), ("wider", WIDER)):
        masks[kind] = apply_fix(current, np.ones_like(current), fixes, choice)
    return {kind: Contour(name, each, grid) for kind, each in masks.items()}
