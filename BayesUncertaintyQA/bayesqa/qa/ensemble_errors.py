"""A lower bound on the error model's outputs, from the disagreement within someone else's ensemble.

The error model has learned the wide, smooth uncertainty of our own networks. It misses the sharp steps where confident
folds or label maps disagree. Here each level set of the mean probability stands for one member's contour, and is taken
as the truth in turn.
"""

import numpy as np
from scipy import special

from bayesqa.core.prediction import StructurePrediction
from bayesqa.metrics.outline import Deviation, Outline, get_error_limit

_MAX_LEVEL_COUNT = 5
_ABSENT_ERROR = 2.0
"""In units of the error limit, for a member that lacks the structure."""
_EPSILON = 1e-4


def compute_ensemble_bound(outline: Outline, prediction: StructurePrediction, tolerance_mm: float) -> np.ndarray | None:
    """Return (4, points) as `OutlineErrors.outputs`, for the outline of `prediction`. None if it is no ensemble's."""
    level_count = min(prediction.member_count, _MAX_LEVEL_COUNT)
    if level_count < 2:
        return None
    counts, errors = np.zeros((2, level_count, len(outline.indices)))
    for index in range(level_count):
        mask = prediction.probability > (index + 0.5) / level_count
        if not mask.any():
            counts[index], errors[index] = 1, _ABSENT_ERROR
        elif not np.array_equal(mask, outline.mask):
            deviation = Deviation(outline, Outline(mask, outline.grid))
            counts[index] = deviation.count_wrong_voxels(tolerance_mm)
            errors[index] = deviation.errors / get_error_limit(tolerance_mm, outline.grid)
    distances = np.abs(errors).mean(0)
    fractions = np.clip([(counts > 0).mean(0), errors.clip(0).mean(0) / (distances + _EPSILON)], _EPSILON, 0.95)
    probability_logits, excess_logits = special.logit(fractions)
    return np.array([probability_logits, *np.log([distances + _EPSILON, counts.mean(0) + _EPSILON]), excess_logits])


def apply_lower_bound(outputs: np.ndarray, bound: np.ndarray | None) -> np.ndarray:
    """Where `bound` raises the error probability, it also gives the direction."""
    if bound is None:
        return outputs
    directions = np.where(bound[0] > outputs[0], bound[3], outputs[3])
    return np.vstack([np.maximum(outputs[:3], bound[:3]), directions])
