"""From a prediction to a result: its own contours, where they are probably wrong, and their predicted Dice."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesqa.core.calibration import DEFAULT_SENSITIVITY, ErrorModel
from bayesqa.core.contour import masks_to_label_map
from bayesqa.core.model_card import Task
from bayesqa.core.parallel import map_in_threads
from bayesqa.core.prediction import Prediction
from bayesqa.core.result import Result
from bayesqa.core.scan import Scan
from bayesqa.qa.findings import rank_candidates
from bayesqa.qa.outline_errors import OutlineErrors, get_generic_model, predict_own_errors
from bayesqa.qa.outline_findings import find_candidates, paint_probabilities
from bayesqa.qa.quality import score_structures


def assess_prediction(
    scan: Scan, card: Task, prediction: Prediction, sensitivity: float = DEFAULT_SENSITIVITY, *, has_risk: bool = True
) -> Result:
    """Without `has_risk`, the risk map is the error probability on the outlines instead of the prediction's own."""
    grid, structures = prediction.grid, prediction.structures
    errors = predict_structure_errors(prediction, card)
    candidates = [candidate for each in errors if each for candidate in find_candidates(each, sensitivity)]
    ranked = rank_candidates(candidates, grid, scan.grid)
    contours = tuple(each.contour for each in structures)
    error_model = card.calibration.own_errors
    risks = [paint_probabilities(e) if e and not has_risk else s.risk for s, e in zip(structures, errors, strict=True)]
    return Result(
        scan=scan,
        card=card,
        grid=grid,
        classes=masks_to_label_map(contours, grid),
        entropy=prediction.compose_map([each.entropy for each in structures], grid),
        mutual_information=prediction.compose_map([each.mutual_information for each in structures], grid),
        risk=prediction.compose_map(risks, grid),
        finding_ranks=ranked.ranks,
        fixes=ranked.fixes,
        probability_levels=ranked.probability_levels,
        structures=score_structures(prediction, errors, ranked.findings, card),
        findings=ranked.findings,
        run=prediction.run
        | describe_sensitivity(error_model or get_generic_model("own"), sensitivity, bool(error_model)),
        prediction=prediction,
        segments=contours,
    )


def predict_structure_errors(prediction: Prediction, card: Task) -> Sequence[OutlineErrors | None]:
    """None for an empty contour."""
    error_model = card.calibration.own_errors
    return map_in_threads(
        lambda each: predict_own_errors(each, card.modality, error_model) if each.mask.any() else None,
        prediction.structures,
    )


def describe_sensitivity(error_model: ErrorModel, sensitivity: float, is_calibrated: bool) -> dict[str, Any]:
    """The entries of a result's `run`: the setting, and what it gave on the error model's held-out cases."""
    run: dict[str, Any] = {"sensitivity": sensitivity, "is_calibrated": is_calibrated}
    if points := error_model.operating_points:
        settings = [point.sensitivity for point in points]
        run["measured_recall"] = round(float(np.interp(sensitivity, settings, [p.recall for p in points])), 2)
        run["measured_coverage"] = round(float(np.interp(sensitivity, settings, [p.coverage for p in points])), 2)
    return run
