"""Fit the error model and the predicted Dice to the errors that someone else's model makes on local cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bayesqa.core.calibration import Calibration, ErrorModel
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import Task
from bayesqa.core.prediction import Prediction
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.datasets.case import DatasetCase
from bayesqa.datasets.dataset import Dataset
from bayesqa.metrics.overlap import compute_dice
from bayesqa.predictors.external.calibration_file import CalibrationFile, require_same_predictor
from bayesqa.predictors.external.cases import PredictionDirectories, get_case_key
from bayesqa.predictors.external.ensemble import require_uncertainty
from bayesqa.predictors.external.predictor import ExternalPredictor
from bayesqa.qa.quality import compute_dice_features
from bayesqa.terminology.matching import match_structures
from bayesqa.training.error_fitting import MIN_CASES_FOR_BIASES, ErrorSample, fit_error_model
from bayesqa.training.fitting import fit_dice

_MAX_CASE_COUNT = 80


@dataclass(frozen=True)
class _Observation:
    """One case. `prediction` has only the structures that were found and have a reference, as have the sequences."""

    task: Task
    prediction: Prediction
    samples: Sequence[ErrorSample]
    reference_volumes_ml: Sequence[float]


def calibrate_predictions(
    dataset: Dataset,
    prediction_directories: Sequence[Path],
    *,
    dataset_json: Path | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> CalibrationFile:
    """Fit on the cases of `dataset` that have predictions, which the model must not have been trained on."""
    directories = PredictionDirectories(prediction_directories)
    cases = [case for case in dataset.cases if get_case_key(case.name) in directories.case_keys][:_MAX_CASE_COUNT]
    observations: list[_Observation] = []
    for index, case in enumerate(cases):
        progress(0.8 * index / len(cases), "Calibrating")
        try:
            predictor = ExternalPredictor(directories.find_paths(case.name), dataset_json, dataset.names)
            observations.append(_observe_case(case, dataset, predictor))
            require_same_predictor(observations[-1].task, observations[0].task)
        except InputError as error:
            raise InputError(f"{case.name}: {error}") from error
    observations = [observation for observation in observations if observation.samples]
    if len(observations) < MIN_CASES_FOR_BIASES:
        raise InputError(
            f"{len(cases)} cases of {dataset.name} have a prediction of the same name, and {len(observations)} of them "
            f"share a structure with it; calibration needs {MIN_CASES_FOR_BIASES}. Add cases, or give --names."
        )
    progress(0.8, "Fitting the error model")
    error_model = fit_error_model([observation.samples for observation in observations], None, "own", seed)
    if error_model is None:
        raise InputError(
            "Every reference contour equals its prediction, so there are no errors to fit. "
            "Give contours that were drawn or corrected independently."
        )
    return _fit_structure_scores(observations, error_model)


def _observe_case(case: DatasetCase, dataset: Dataset, predictor: ExternalPredictor) -> _Observation:
    scan, contours = dataset.load_case(case)
    task, prediction = predictor.predict(scan)
    require_uncertainty(prediction)
    references = match_structures(task.structures, dataset.structures, dataset.names).select_matched(contours)
    pairs = [(s, r) for s, r in zip(prediction.structures, references, strict=True) if r and s.mask.any()]
    scan_grid, unused = scan.grid.reorient_to_lps(), np.empty(0)
    samples = [ErrorSample.from_prediction(each, reference, scan_grid, task.modality) for each, reference in pairs]
    structures = tuple(replace(each, entropy=unused, mutual_information=unused) for each, _ in pairs)
    volumes_ml = [reference.volume_ml for _, reference in pairs]
    return _Observation(task, replace(prediction, structures=structures), samples, volumes_ml)


def _fit_structure_scores(observations: Sequence[_Observation], error_model: ErrorModel) -> CalibrationFile:
    """A structure with fewer than `MIN_CASES_FOR_BIASES` cases gets no typical Dice, and so stays uncalibrated."""
    structures = {s.structure.name: s.structure for each in observations for s in each.prediction.structures}
    names = list(structures)
    dice, volumes_ml = np.full((2, len(observations), len(names)), np.nan)
    rows = [
        compute_dice_features(each.prediction, [sample.predict_errors(error_model) for sample in each.samples])
        for each in observations
    ]
    features = np.zeros((*dice.shape, rows[0].shape[1]))
    for index, observation in enumerate(observations):
        columns = [names.index(sample.structure) for sample in observation.samples]
        features[index, columns] = rows[index]
        dice[index, columns] = [compute_dice(s.truth.outline.mask, s.truth.other.mask) for s in observation.samples]
        volumes_ml[index, columns] = observation.reference_volumes_ml

    def compute_medians(values: np.ndarray) -> tuple[float | None, ...]:
        columns = [column[np.isfinite(column)] for column in values.T]
        return tuple(round(float(np.median(c)), 3) if len(c) >= MIN_CASES_FOR_BIASES else None for c in columns)

    calibration = Calibration(
        case_count=len(observations),
        held_out_case_count=len(observations),
        typical_dice=compute_medians(dice),
        dice=fit_dice(features, dice, np.ones(len(observations), bool)),
        own_errors=error_model,
    )
    description = f"The findings, risk and predicted Dice are calibrated on {len(observations)} local cases."
    task = replace(
        observations[0].task, structures=tuple(structures.values()), description=description, calibration=calibration
    )
    return CalibrationFile(task, compute_medians(volumes_ml))
