"""The scores of one result, without its maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesqa.core.result import Result
from bayesqa.evaluation.corrections import compute_dice_after_corrections
from bayesqa.evaluation.measures import CONTOUR
from bayesqa.evaluation.statistics import compute_mean
from bayesqa.metrics import calibration
from bayesqa.metrics.comparison import FAILURE, Comparison
from bayesqa.metrics.curves import Histogram, divide_or_nan
from bayesqa.metrics.failures import BAND, SURROUND

CURVE_POINTS = np.linspace(0, 1, 101)
_PAPER_OPENING = {"MR": 5, "CT": 0}


@dataclass(frozen=True)
class CaseScores:
    """An undefined score is NaN. The distance to a structure with an empty prediction is infinite."""

    whole: dict[str, float]
    structures: dict[str, dict[str, float]]
    curves: dict[str, Any]
    pictures: Sequence[dict[str, str]] = ()


def score_result(result: Result, comparison: Comparison, *, as_paper: bool = False, review: bool = True) -> CaseScores:
    """`as_paper` applies the paper's gray opening and trapezoidal PRC-AUC. `review` adds risk and findings."""
    band = comparison.histograms(BAND, opening=_PAPER_OPENING[result.card.modality] * as_paper)
    assert result.prediction is not None
    reliabilities = comparison.compute_reliabilities(result.prediction)

    def compute_areas(histogram: Histogram) -> dict[str, float]:
        return histogram.compute_scores() | ({"prc_auc": histogram.prc_trapezoid} if as_paper else {})

    rows = [
        pair.compute_scores(comparison.tolerance_mm) | {"ece": reliability.ece} | compute_areas(histogram)
        if pair and histogram and reliability
        else None
        for pair, histogram, reliability in zip(comparison.pairs, band.structures, reliabilities, strict=True)
    ]
    labeled_rows = list(filter(None, rows))
    case_scores = {
        name: compute_mean([row[name] for row in labeled_rows]) for name in (*CONTOUR, "ece")
    } | compute_areas(band.whole)
    sweep = band.whole.sweep_thresholds()
    curves = {
        "roc": np.interp(CURVE_POINTS, sweep.p_u_given_a, sweep.p_u_given_i).tolist(),
        "prc": _compute_precision_at_recall(band.whole),
        "avu": band.whole.get_counts(CURVE_POINTS).avu.tolist(),
        "reliability": np.sum([each.sums for each in reliabilities if each], axis=0).tolist(),
    }
    if review:
        _add_review(result, comparison, case_scores, rows, curves)
    names = [structure.name for structure in result.card.structures]
    return CaseScores(case_scores, {name: row for name, row in zip(names, rows, strict=True) if row}, curves)


def _add_review(
    result: Result,
    comparison: Comparison,
    case_scores: dict[str, float],
    rows: Sequence[dict[str, float] | None],
    curves: dict[str, Any],
) -> None:
    entropy, risk = comparison.histograms(SURROUND), comparison.histograms(SURROUND, result.risk)
    for row, score, entropy_histogram, risk_histogram in zip(
        rows, result.structures, entropy.structures, risk.structures, strict=True
    ):
        if row and entropy_histogram and risk_histogram:
            low, high = score.dice_interval
            row |= _score_surround(entropy_histogram, risk_histogram) | {
                "predicted_dice": score.predicted_dice,
                "predicted_dice_error": abs(score.predicted_dice - row["dice"]),
                "dice_in_interval": int(low <= row["dice"] <= high),
                "needs_review": int(score.needs_review),
            }
    in_findings = np.count_nonzero(result.finding_ranks[comparison.failure_map() == FAILURE])
    failures = np.count_nonzero(comparison.failure_map(comparison.grid) == FAILURE)
    case_scores |= _score_surround(entropy.whole, risk.whole) | {
        "findings": len(result.findings),
        "failures_in_findings": float(divide_or_nan(in_findings, failures)),
        "findings_volume_share": float(
            divide_or_nan(np.count_nonzero(result.finding_ranks), np.count_nonzero(result.classes))
        ),
        "predicted_dice_error": compute_mean([row["predicted_dice_error"] for row in rows if row]),
    }
    curves |= compute_dice_after_corrections(result, comparison) | {
        "surround_entropy_prc": _compute_precision_at_recall(entropy.whole),
        "surround_risk_prc": _compute_precision_at_recall(risk.whole),
        "risk_reliability": calibration.Reliability.from_histogram(risk.whole).sums.tolist(),
    }


def _score_surround(entropy: Histogram, risk: Histogram) -> dict[str, float]:
    return {
        "surround_entropy_roc_auc": entropy.roc_auc,
        "surround_entropy_prc_auc": entropy.prc_auc,
        "surround_risk_roc_auc": risk.roc_auc,
        "surround_risk_prc_auc": risk.prc_auc,
        "surround_chance": risk.chance,
        "surround_mean_risk": risk.mean,
    }


def _compute_precision_at_recall(histogram: Histogram) -> list[float]:
    """Sample precision at the first threshold that reaches each recall, so that curves can be averaged."""
    sweep = histogram.sweep_thresholds()
    if not histogram.chance > 0:
        return [np.nan] * len(CURVE_POINTS)
    return sweep.precision[np.searchsorted(sweep.p_u_given_i, np.maximum(CURVE_POINTS, 1e-9))].tolist()
