"""A predicted Dice for each structure, and from it and the findings what to review first.

The prediction is linear in the logarithm of 1 - Dice, so that it stays below 1 and its spread grows with the error.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bayesqa.core.calibration import DiceRegression
from bayesqa.core.model_card import Task
from bayesqa.core.prediction import Prediction, StructurePrediction, Visibility
from bayesqa.core.result import Finding, StructureScore
from bayesqa.qa.outline_errors import OutlineErrors

PRIOR_SLOPES = (1.0, 0.0, 0.0, 0.0)
"""For `compute_dice_features`: before any fitting, the error is what the probabilities themselves expect."""
REFUSAL_MARGIN = 1.4
"""A scan is doubtful within this factor of the locator agreement at which it would be refused."""
_UNFITTED_REGRESSION = DiceRegression(PRIOR_SLOPES, (0.0,), 0.65)
_MAX_ERROR_RATIO = 1.25
_MIN_DICE, _MIN_DICE_RATIO = 0.7, 0.85
_USUAL_VOLUME_RATIOS = (0.25, 4)


def compute_dice_features(prediction: Prediction, errors: Sequence[OutlineErrors | None]) -> np.ndarray:
    """(structures, 4) logarithms: of 1 - soft Dice, of the risk, of the volume and of the outline's expected error."""
    rows = []
    for each, outline_errors in zip(prediction.structures, errors, strict=True):
        size = max(1, int(np.count_nonzero(each.mask)))
        volume_ml = size * each.grid.voxel_ml
        soft_dice = 2 * each.probability.sum(where=each.mask) / (each.probability.sum() + size)
        error_mm3 = outline_errors.distances_mm.sum() * outline_errors.outline.point_area_mm2 if outline_errors else 1e9
        fractions = np.clip((1 - soft_dice, each.risk.sum() / (2 * size), error_mm3 / (2000 * volume_ml)), 0.005, 1)
        rows.append((*fractions[:2], volume_ml, fractions[2]))
    return np.log(rows)


def score_structures(
    prediction: Prediction, errors: Sequence[OutlineErrors | None], findings: Sequence[Finding], card: Task
) -> tuple[StructureScore, ...]:
    regression = card.calibration.dice or _UNFITTED_REGRESSION
    features = compute_dice_features(prediction, errors)[:, : len(regression.slopes)]
    log_errors = features @ regression.slopes + regression.offsets
    is_found = np.array([each is not None for each in errors])
    dice = (1 - np.exp(log_errors[:, None] + (0, regression.margin, -regression.margin))).clip(0) * is_found[:, None]
    finding_counts = Counter(finding.structure for finding in findings)
    reasons = [
        each.review_reasons
        + _list_reasons(index, each, dice[index, 0], prediction.locator_agreement, card)
        + _describe_count(finding_counts[each.structure.name])
        for index, each in enumerate(prediction.structures)
    ]
    is_outside = [each.visibility is Visibility.OUTSIDE for each in prediction.structures]
    order = sorted(range(len(dice)), key=lambda index: (not reasons[index], is_outside[index], dice[index, 0]))
    return tuple(
        StructureScore(
            name=each.structure.name,
            label=each.structure.label,
            volume_ml=round(each.contour.volume_ml, 3),
            predicted_dice=round(float(dice[index, 0]), 3),
            dice_interval=(round(float(dice[index, 1]), 3), round(float(dice[index, 2]), 3)),
            needs_review=bool(reasons[index]),
            review_order=order.index(index) + 1,
            reasons=reasons[index],
            visibility=each.visibility.value,
        )
        for index, each in enumerate(prediction.structures)
    )


def is_usual_volume(volume_ml: float, typical_ml: float) -> bool:
    return _USUAL_VOLUME_RATIOS[0] < volume_ml / typical_ml < _USUAL_VOLUME_RATIOS[1]


def is_low_agreement(locator_agreement: float, card: Task) -> bool:
    return locator_agreement < REFUSAL_MARGIN * card.calibration.min_locator_agreement


def _describe_count(finding_count: int) -> tuple[str, ...]:
    return (f"{finding_count} finding{'s' * (finding_count > 1)}",) if finding_count else ()


def _list_reasons(
    index: int, structure: StructurePrediction, dice: float, locator_agreement: float, card: Task
) -> tuple[str, ...]:
    if not structure.mask.any():
        return () if structure.visibility is Visibility.OUTSIDE else ("not found in the scan",)
    typical_dice, typical_ml = card.calibration.get_typical_dice(index), structure.typical_volume_ml
    if not card.calibration.held_out_case_count or typical_dice is None:
        return ("the model has not been calibrated on cases outside its training",)
    # A small organ's typical Dice may itself be under _MIN_DICE, and a large one's varies by less than 0.01.
    min_dice = min(1 - _MAX_ERROR_RATIO * (1 - typical_dice), typical_dice - 0.01)
    conditions = {
        f"predicted Dice is low; this model's usual is {typical_dice:.2f}": (
            dice < max(min(_MIN_DICE, _MIN_DICE_RATIO * typical_dice), min_dice)
        ),
        f"volume is far from the usual {typical_ml or 0:.3g} ml": (
            typical_ml is not None
            and structure.visibility is Visibility.INSIDE
            and not is_usual_volume(structure.contour.volume_ml, typical_ml)
        ),
        "the scan is unlike those that the model was trained on": is_low_agreement(locator_agreement, card),
    }
    return tuple(reason for reason, holds in conditions.items() if holds)
