"""Contours and their uncertainty against reference contours: the failure map and the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesqa.core.contour import Contour, masks_to_label_map
from bayesqa.core.geometry import FIRST_VOXEL, Grid, compute_bounding_box, resample_array
from bayesqa.core.prediction import Prediction, StructurePrediction
from bayesqa.core.result import Result
from bayesqa.metrics.calibration import Reliability
from bayesqa.metrics.failures import BAND, SURROUND_MM, SURROUND_SLICES, Failures, Histograms, compute_error_mask
from bayesqa.metrics.overlap import MaskPair

TOLERATED, FAILURE = 1, 2
"""The values of a failure map. Voxels that are right hold 0."""
_UNBOUNDED_VOXELS = 100_000


@dataclass(frozen=True)
class Comparison:
    """The parts are computed lazily. Maps that are passed to its methods lie on `map_grid`."""

    map_grid: Grid
    grid: Grid
    """The axial grid around prediction and reference, to which the boxes of `pairs` refer."""
    pairs: tuple[MaskPair | None, ...]
    """One for each structure. None where the reference is unlabeled."""
    unjudged: np.ndarray
    """Voxels predicted as a structure that is unlabeled in the reference. They are not scored."""
    uncertainty: np.ndarray
    tolerance_mm: float

    def with_tolerance(self, tolerance_mm: float) -> "Comparison":
        return replace(self, tolerance_mm=tolerance_mm)

    @cached_property
    def failures(self) -> Failures:
        return Failures(self.pairs, self.unjudged, self.grid, self.tolerance_mm)

    def failure_map(self, grid: Grid | None = None) -> np.ndarray:
        """Return TOLERATED or FAILURE at each misclassified voxel and 0 elsewhere, on `grid` or `map_grid`."""
        errors = compute_error_mask(self.pairs, self.grid.shape).view(np.uint8)
        error_indices = np.unravel_index(np.flatnonzero(errors.view(bool)), errors.shape)
        errors[error_indices] = np.where(self.failures.contains_voxels(error_indices), FAILURE, TOLERATED)
        return resample_array(errors, self.grid, grid or self.map_grid)

    def histograms(self, region: str = BAND, values: np.ndarray | None = None, *, opening: int = 0) -> Histograms:
        """Return the histograms of `values` (0 to 1; by default the uncertainty) in the "band" or "surround"."""
        values = self.uncertainty if values is None else resample_array(values, self.map_grid, self.grid)
        return self.failures.compute_histograms(values, region, opening=opening)

    def compute_reliabilities(self, prediction: Prediction) -> list[Reliability | None]:
        """Return each structure's reliability over the voxels that are predicted as it."""

        def compute_reliability(pair: MaskPair, structure: StructurePrediction) -> Reliability:
            values = resample_array(structure.probability, structure.grid, self.grid.crop_to_box(pair.box))
            return Reliability.from_probabilities(values[pair.prediction], pair.reference[pair.prediction])

        pairs = zip(self.pairs, prediction.structures, strict=True)
        return [compute_reliability(pair, structure) if pair else None for pair, structure in pairs]

    def scores(self, names: Sequence[str], region: str = BAND) -> dict[str, Any]:
        """Return JSON values for the case and for each labeled structure of `names`. Undefined scores are None."""
        histograms = self.histograms(region)
        structures = [
            {"name": name, **replace_nonfinite(pair.compute_scores(self.tolerance_mm) | histogram.compute_scores())}
            for name, pair, histogram in zip(names, self.pairs, histograms.structures, strict=True)
            if pair and histogram
        ]
        mean_dice = float(np.mean([row["dice"] for row in structures])) if structures else np.nan
        case_scores = replace_nonfinite({"dice": mean_dice, **histograms.whole.compute_scores()})
        return {"tolerance_mm": self.tolerance_mm, "region": region, **case_scores, "structures": structures}


def compare_contours(
    predicted: Sequence[Contour],
    uncertainty: np.ndarray,
    grid: Grid,
    reference: Sequence[Contour | None],
    tolerance_mm: float,
    *,
    scan_grid: Grid | None = None,
) -> Comparison:
    """Compare contours and their uncertainty map, which lies on `grid` in any axis order, with reference contours.

    `reference` follows `predicted`, and None stands for a structure that nobody contoured. Where `grid` is only a
    part of the scan, pass `scan_grid`: exactly what lies within the scan is then scored.
    """
    axial = grid.reorient_to_lps()
    lattice = axial.crop_to_box((slice(-_UNBOUNDED_VOXELS, _UNBOUNDED_VOXELS),) * 3)
    contour_grids = [contour.grid for contour in reference if contour is not None]
    scored_grid = lattice.crop_to_box(
        lattice.get_overlap_slices(scan_grid) if scan_grid else lattice.get_overlap_slices(grid, *contour_grids)
    )
    occupied_grids = [_get_occupied_grid(c.mask, c.grid) for c in (*predicted, *reference) if c is not None]
    margins = (SURROUND_SLICES, *(int(SURROUND_MM / step) + 3 for step in axial.spacing_zyx[1:]))
    box = scored_grid.get_overlap_slices(*(list(filter(None, occupied_grids)) or [grid]))
    common = scored_grid.crop_to_box(scored_grid.grow_box(box, margins))
    pairs = tuple(
        _create_mask_pair(contour, other, common) if other else None
        for contour, other in zip(predicted, reference, strict=True)
    )
    unjudged = (
        masks_to_label_map([None if pair else contour for contour, pair in zip(predicted, pairs, strict=True)], common)
        > 0
    )
    for pair in filter(None, pairs):
        unjudged[pair.box] &= ~(pair.prediction | pair.reference)
    return Comparison(grid, common, pairs, unjudged, resample_array(uncertainty, grid, common), tolerance_mm)


def compare_result(result: Result, reference: Sequence[Contour | None]) -> Comparison:
    """Compare a result's contours and entropy with reference contours, at its model's tolerance.

    Args:
        result: A result of `bayesqa.segment`.
        reference: One contour for each of `result.card.structures`, or None where it is unlabeled.

    Returns:
        The comparison, which gives scores, histograms and the failure map.
    """
    tolerance_mm = result.card.tolerance_mm
    return compare_contours(
        result.contours(), result.entropy, result.grid, reference, tolerance_mm, scan_grid=result.scan.grid
    )


def replace_nonfinite(scores: dict[str, float]) -> dict[str, Any]:
    return {name: round(value, 5) if np.isfinite(value) else None for name, value in scores.items()}


def _get_occupied_grid(mask: np.ndarray, grid: Grid) -> Grid | None:
    box = compute_bounding_box(mask)
    return grid.crop_to_box(box) if box else None


def _create_mask_pair(predicted: Contour, reference: Contour, grid: Grid) -> MaskPair:
    extents = [contour.grid for contour in (predicted, reference) if not contour.is_empty] or [reference.grid]
    outer = grid.grow_box(grid.get_overlap_slices(*extents), (0, 1, 1))
    masks = [contour.resample_to(grid.crop_to_box(outer)) for contour in (predicted, reference)]
    inner = masks[0].size and compute_bounding_box(masks[0] | masks[1], (0, 1, 1))
    if not inner:
        return MaskPair(np.zeros((1, 1, 1), bool), np.zeros((1, 1, 1), bool), grid.spacing_zyx, FIRST_VOXEL)
    box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner, strict=True))
    return MaskPair(masks[0][inner].copy(), masks[1][inner].copy(), grid.spacing_zyx, box)
