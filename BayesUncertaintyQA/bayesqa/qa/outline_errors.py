"""The error model: for each point of a contour's outline, how likely it is wrong, and by how much."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy import special

from bayesqa.core.calibration import ErrorModel
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.prediction import StructurePrediction
from bayesqa.core.storage import read_json
from bayesqa.metrics.outline import Deviation, Outline, get_error_limit
from bayesqa.qa.ensemble_errors import apply_lower_bound, compute_ensemble_bound
from bayesqa.qa.error_features import append_organ_features, compute_error_features

GENERIC_MODELS_FILE = Path(__file__).with_name("error_models.json")
MAX_WRONG_COUNT = 12
_MAX_TOLERANCE_MM = {"MR": 3.0, "CT": 5.0}
_MIN_TOLERANCE_MM = 3.0
_TOLERANCE_RADIUS_FRACTION = 0.4
_MARGIN_MM = 10.0
_GROSS_DISAGREEMENT, _GROSS_STEEPNESS = 1.6, 6
"""In units of the error limit."""
_GROSS_PROBABILITY, _GROSS_DIRECTION_LOGIT = 2 / 3, 3


@dataclass(frozen=True)
class Opinion:
    """An independent, non-empty contour of a structure, on the scan's axial voxels."""

    source: str
    contour: Contour
    prediction: StructurePrediction | None = None
    """Its probabilities, if `error_model` was fitted with them."""
    error_model: ErrorModel | None = None
    """None for the generic one."""


@dataclass(frozen=True)
class OutlineErrors:
    structure: str
    outline: Outline
    tolerance_mm: float
    outputs: np.ndarray
    """(4, points): the error model's logits and logarithms, which the properties below decode."""
    error_model: ErrorModel
    prediction: StructurePrediction | None = None
    """Set where the contour is this prediction's own."""
    deviation: Deviation | None = None
    """From the first second opinion, towards which corrections go."""

    @property
    def probabilities(self) -> np.ndarray:
        """That a point, or a missed part next to it, is further from the truth than the tolerance."""
        return special.expit(self.outputs[0])

    @property
    def distances_mm(self) -> np.ndarray:
        """The expected distance from the truth."""
        return np.exp(np.minimum(self.outputs[1], 3)) * get_error_limit(self.tolerance_mm, self.outline.grid)

    @property
    def scores(self) -> np.ndarray:
        """The expected number of wrong outline voxels that a point answers for."""
        return np.exp(np.minimum(self.outputs[2], np.log(MAX_WRONG_COUNT)))

    @property
    def excess_probabilities(self) -> np.ndarray:
        """That the contour is too large at a point, rather than too small."""
        return special.expit(self.outputs[3])


@cache
def get_generic_model(key: str) -> ErrorModel:
    """The shipped model for any structure: "own" for a posterior's own contour, "checked" against another contour."""
    return ErrorModel.from_json(read_json(GENERIC_MODELS_FILE)[key])


def get_tolerance_mm(volume_ml: float, modality: str) -> float:
    """The distance beyond which an outline counts as wrong. Small structures have a smaller one."""
    radius_mm = np.cbrt(3000 * volume_ml / (4 * np.pi))
    return float(np.clip(_TOLERANCE_RADIUS_FRACTION * radius_mm, _MIN_TOLERANCE_MM, _MAX_TOLERANCE_MM.get(modality, 5)))


def get_common_grid(axial: Grid, contours: Sequence[Contour]) -> Grid:
    """The box of the scan's `axial` grid that holds `contours` and a margin."""
    box = axial.get_overlap_slices(*(contour.grid for contour in contours))
    return axial.crop_to_box(axial.grow_box(box, np.ceil(np.divide(_MARGIN_MM, axial.spacing_zyx))))


def apply_error_model(
    model: ErrorModel, features: np.ndarray, name: str, tolerance_mm: float, deviation: Deviation | None
) -> np.ndarray:
    """The `outputs` of `OutlineErrors` for the structure `name`.

    Gross errors are too rare in calibration data to be learned. So a gross disagreement sets a lower bound: the
    contour, the opinion or both are wrong there, and each is taken to be as likely.
    """
    outputs = model.network(append_organ_features(features, name, model.organs))
    if deviation is not None:
        errors = deviation.errors / get_error_limit(tolerance_mm, deviation.outline.grid)
        bound = _GROSS_PROBABILITY * special.expit(_GROSS_STEEPNESS * (np.abs(errors) - _GROSS_DISAGREEMENT))
        counts = np.maximum(deviation.count_wrong_voxels(tolerance_mm), 1)
        is_raised = special.logit(bound) > outputs[0]
        outputs[3] = np.where(is_raised, _GROSS_DIRECTION_LOGIT * np.sign(errors), outputs[3])
        outputs[:3] = np.maximum(
            outputs[:3], [special.logit(bound), np.log(bound * np.abs(errors) + 1e-6), np.log(bound * counts)]
        )
    return outputs


def predict_own_errors(prediction: StructurePrediction, modality: str, error_model: ErrorModel | None) -> OutlineErrors:
    """For the non-empty contour of `prediction` itself."""
    name, outline = prediction.structure.name, Outline(prediction.mask, prediction.grid)
    tolerance_mm = get_tolerance_mm(prediction.contour.volume_ml, modality)
    model = error_model or get_generic_model("own")
    features = compute_error_features(outline, name, tolerance_mm, prediction, None)
    outputs = apply_error_model(model, features, name, tolerance_mm, None)
    outputs = apply_lower_bound(outputs, compute_ensemble_bound(outline, prediction, tolerance_mm))
    return OutlineErrors(name, outline, tolerance_mm, outputs, model, prediction)


def predict_checked_errors(
    name: str, contour: Contour, opinions: Sequence[Opinion], axial: Grid, modality: str
) -> OutlineErrors:
    """For a non-empty `contour` of the structure `name`. The outputs for several opinions are averaged."""
    grid = get_common_grid(axial, [contour, *(opinion.contour for opinion in opinions)])
    outline = Outline(contour.resample_to(grid), grid)
    tolerance_mm = get_tolerance_mm(opinions[0].contour.volume_ml, modality)
    deviations = [Deviation(outline, Outline(opinion.contour.resample_to(grid), grid)) for opinion in opinions]
    models = [opinion.error_model or get_generic_model("checked") for opinion in opinions]
    outputs = []
    for opinion, deviation, model in zip(opinions, deviations, models, strict=True):
        features = compute_error_features(outline, name, tolerance_mm, opinion.prediction, deviation)
        outputs.append(apply_error_model(model, features, name, tolerance_mm, deviation))
    # Corrections were not validated where the opinion itself needs review, as on a coarse scan.
    if opinions[0].prediction and opinions[0].prediction.review_reasons:
        models[0] = replace(models[0], min_correction_confidence=None)
    return OutlineErrors(name, outline, tolerance_mm, np.mean(outputs, axis=0), models[0], deviation=deviations[0])
