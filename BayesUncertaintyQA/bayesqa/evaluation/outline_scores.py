"""Recall of real outline errors against the fraction of the outline that is marked, and what corrections gain."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import resample_array
from bayesqa.core.prediction import StructurePrediction
from bayesqa.core.result import Result
from bayesqa.metrics.outline import Outline, OutlineCounts
from bayesqa.metrics.overlap import compute_dice
from bayesqa.qa.fixes import TIGHTER, WIDER, apply_fix
from bayesqa.qa.outline_errors import get_generic_model
from bayesqa.qa.outline_findings import TOO_LARGE
from bayesqa.training.error_fitting import ErrorSample

RANKINGS = {"error_model": "Error model", "entropy": "Entropy", "shape": "Shape alone"}
_BIN_EDGES = np.geomspace(1e-4, 12, 400)
_ENTROPY_SMOOTHING_MM = 2.0


def score_outlines(result: Result, reference: Sequence[Contour | None]) -> dict[str, Any]:
    """Counts for a segmentation's findings, which add up over cases. `summarize_outlines` reads their sums."""
    assert result.prediction is not None
    axial, counts = result.scan.grid.reorient_to_lps(), OutlineCounts()
    histograms = np.zeros((len(RANKINGS), 2, len(_BIN_EDGES) + 1))
    gains = np.zeros((3, 3))
    error_models = result.card.calibration.own_errors or get_generic_model("own"), get_generic_model("shape")
    for predicted, expert in zip(result.prediction.structures, reference, strict=True):
        if expert is None or not predicted.mask.any():
            continue
        sample = ErrorSample.from_prediction(predicted, expert, axial, result.card.modality)
        truth, grid = sample.truth, sample.truth.outline.grid
        findings = [finding for finding in result.findings if finding.structure == predicted.structure.name]
        ranks, fixes = (resample_array(values, result.grid, grid) for values in (result.finding_ranks, result.fixes))
        counts += truth.count_detections(np.isin(ranks, [finding.rank for finding in findings]), sample.tolerance_mm)
        wrong_counts = truth.count_wrong_voxels(sample.tolerance_mm)
        model_scores, shape_scores = (sample.predict_errors(model).scores for model in error_models)
        for histogram, scores in zip(histograms, (model_scores, _smooth_entropy(predicted), shape_scores), strict=True):
            bins = np.digitize(scores, _BIN_EDGES)
            histogram += [np.bincount(bins, weights, len(_BIN_EDGES) + 1) for weights in (None, wrong_counts)]
        before = compute_dice(truth.outline.mask, truth.other.mask)
        for finding in findings:
            choices = [TIGHTER, WIDER, *([TIGHTER if finding.hint == TOO_LARGE else WIDER] if finding.hint else [])]
            for row, choice in zip(gains, choices, strict=False):
                gain = (
                    compute_dice(apply_fix(truth.outline.mask, ranks == finding.rank, fixes, choice), truth.other.mask)
                    - before
                )
                row += (1, gain > 0, gain)
    return {
        "outline_counts": [counts.outline, counts.marked, counts.wrong, counts.detected],
        "outline_histograms": histograms.tolist(),
        "outline_corrections": gains.tolist(),
    }


def compute_recall_curves(histograms: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Coverage and recall for each of RANKINGS, as its threshold falls."""
    cumulative = np.pad(histograms[..., ::-1].cumsum(-1), ((0, 0), (0, 0), (1, 0)))
    fractions = cumulative / np.maximum(cumulative[..., -1:], 1e-9)
    return {name: (coverage, recall) for name, (coverage, recall) in zip(RANKINGS, fractions, strict=True)}


def summarize_outlines(sums: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The findings' recall and coverage, each baseline's recall at that coverage, and each kind of correction."""
    counts = OutlineCounts(*sums["outline_counts"])
    summary = {"outline_recall": float(counts.recall), "outline_coverage": float(counts.coverage)}
    for name, curve in compute_recall_curves(sums["outline_histograms"]).items():
        summary[f"{name}_recall"] = float(np.interp(counts.coverage, *curve)) if counts.wrong else np.nan
    for kind, (count, helpful_count, gain) in zip(
        ("tighter", "wider", "suggested"), sums["outline_corrections"], strict=True
    ):
        summary[f"{kind}_helpful_fraction"] = float(helpful_count / count) if count else np.nan
        summary[f"{kind}_dice_change"] = float(gain / count) if count else np.nan
    return summary


def _smooth_entropy(prediction: StructurePrediction) -> np.ndarray:
    smoothed = ndimage.gaussian_filter(
        prediction.entropy, np.divide(_ENTROPY_SMOOTHING_MM, prediction.grid.spacing_zyx)
    )
    return smoothed[tuple(Outline(prediction.mask, prediction.grid).indices.T)]
