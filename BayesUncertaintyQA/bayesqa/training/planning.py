"""Derive a model's plan from its training cases: regions, priors, normalisation and symmetry."""

from collections.abc import Sequence

import numpy as np

from bayesqa.core.preprocessing_plan import PreprocessingPlan, StructurePrior, is_coarse
from bayesqa.core.structure import Structure
from bayesqa.terminology.structures import is_contralateral_pair
from bayesqa.training.fingerprint import TILE_LENGTH_MM, CaseFingerprint, StructureFingerprint
from bayesqa.training.options import TrainingOptions
from bayesqa.training.region_planning import MIN_OVERLAP_FRACTION, RegionPlanner, round_values

_MIN_FINE_CASE_COUNT = 10
_MIN_CONNECTED_FRACTION = 0.9


def make_plan(
    cases: Sequence[CaseFingerprint], structures: Sequence[Structure], modality: str, options: TrainingOptions
) -> PreprocessingPlan:
    cases = _drop_coarse_cases(cases)
    labeled = [list(filter(None, column)) for column in zip(*(case.structures for case in cases), strict=True)]
    volumes_ml = np.array([np.median([each.volume_ml for each in column]) for column in labeled])
    extents = np.array([np.median([np.ptp(each.bounds_mm, axis=0) for each in column], axis=0) for column in labeled])
    overlaps = np.ma.masked_invalid([case.overlap_fractions for case in cases]).mean(0).filled(0)
    is_tracked = [
        bool(np.mean([each.reaches_scan_end for each in column]) > 0.5 and extent[2] > 1.25 * TILE_LENGTH_MM)
        for column, extent in zip(labeled, extents, strict=True)
    ]
    mirrored_classes = _find_mirrored_classes(structures, labeled)
    # A mirror swaps the classes of contralateral structures, so one network must have both.
    counterparts = (mirrored_classes or range(len(structures) + 1))[1:]
    groups = sorted({tuple(sorted({index, other - 1})) for index, other in enumerate(counterparts)})
    regions = RegionPlanner(cases, volumes_ml, overlaps, is_tracked, options).plan_regions(groups)
    centers = _align_centers(cases)
    priors = tuple(
        StructurePrior(
            volume_ml=round(float(volumes_ml[index]), 3),
            center_mm=round_values(centers[index]),
            extent_mm=round_values(extents[index]),
            is_connected=bool(np.mean([each.is_connected for each in column]) >= _MIN_CONNECTED_FRACTION),
            overlapping_indices=tuple(
                np.flatnonzero(np.maximum(overlaps, overlaps.T)[index] >= MIN_OVERLAP_FRACTION).tolist()
            ),
        )
        for index, column in enumerate(labeled)
    )
    case_extents = [np.ptp(np.concatenate([s.bounds_mm for s in case.structures if s]), axis=0) for case in cases]
    locator_spacing = max(
        np.cbrt(volumes_ml.min()),
        1.5 * min(min(region.spacing_mm) for region in regions),
        max(max(region.max_extent_mm) for region in regions) / 40,
    )
    return PreprocessingPlan(
        regions=regions,
        priors=priors,
        locator_spacing_mm=round(float(locator_spacing), 1),
        resolution_mm=round_values(np.median([case.spacing_mm for case in cases], axis=0)),
        max_extent_mm=round_values(np.max(case_extents, axis=0)),
        window_hu=_compute_soft_tissue_window(labeled) if modality == "CT" else None,
        mirrored_classes=mirrored_classes,
        uses_scan_slices=True,
    )


def compute_class_weights(volumes_ml: Sequence[float], patch_ml: float) -> np.ndarray:
    """Inverse square root of each class's fraction of a patch, background first, with a mean of 1."""
    fractions = np.divide(volumes_ml, patch_ml)
    weights = np.array([max(1 - fractions.sum(), 0.1), *np.maximum(fractions, 1e-5)]) ** -0.5
    return weights / weights.mean()


def _drop_coarse_cases(cases: Sequence[CaseFingerprint]) -> Sequence[CaseFingerprint]:
    """Plan for the fine scans, if there are enough and they have every structure. Coarse ones still train."""
    reference = sorted(case.spacing_mm for case in cases)[min(len(cases), _MIN_FINE_CASE_COUNT) - 1]
    fine = [case for case in cases if not is_coarse(case.spacing_mm, reference)]
    return fine if all(map(any, zip(*(case.structures for case in fine), strict=True))) else cases


def _align_centers(cases: Sequence[CaseFingerprint]) -> np.ndarray:
    """Median (x, y, z) of each structure, after removing each case's translation by median polish."""
    centers = np.array([[s.bounds_mm.mean(0) if s else [np.nan] * 3 for s in case.structures] for case in cases])
    template = np.zeros(centers.shape[1:])
    for _ in range(5):
        template = np.nanmedian(centers - np.nanmedian(centers - template, axis=1, keepdims=True), axis=0)
    return template


def _compute_soft_tissue_window(labeled: Sequence[Sequence[StructureFingerprint]]) -> tuple[float, ...]:
    """Air and bone have their own, flatter parts of the curve, so only the soft structures set the window."""
    ranges = np.array([np.median([each.intensity_range for each in column], axis=0) for column in labeled])
    low, high = ranges[:, 0].min() - 80, np.median(ranges[:, 1]) + 150
    return round_values([np.clip(low, -900, -50), np.clip(high, 100, 1000)])


def _find_mirrored_classes(
    structures: Sequence[Structure], labeled: Sequence[Sequence[StructureFingerprint]]
) -> tuple[int, ...] | None:
    """A mirrored patient is plausible only if each structure lies on the midline or has a contralateral one."""
    classes = [0]
    for index, (structure, column) in enumerate(zip(structures, labeled, strict=True)):
        contralateral = [
            other for other, candidate in enumerate(structures) if is_contralateral_pair(structure, candidate)
        ]
        if not contralateral and (structure.side or abs(np.median([each.lateral_offset for each in column])) > 0.2):
            return None
        classes.append(1 + (contralateral[0] if contralateral else index))
    return tuple(classes) if all(classes[other] == index for index, other in enumerate(classes)) else None
