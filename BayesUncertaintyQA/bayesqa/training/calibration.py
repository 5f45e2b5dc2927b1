"""The last stage of training: fit the error models, risk and predicted Dice to errors that were really made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special

from bayesqa.core.calibration import Calibration, ErrorModel
from bayesqa.core.contour import Contour
from bayesqa.core.model_card import ModelCard, write_card
from bayesqa.core.perceptron import Perceptron
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.core.scan import Scan
from bayesqa.datasets.dataset import Dataset
from bayesqa.imaging.perceptual_hash import compute_perceptual_hash, has_similar_hash
from bayesqa.metrics.comparison import FAILURE, compare_contours
from bayesqa.predictors.model_directory import CARD_FILE, Model, load_model
from bayesqa.predictors.organnet.assembly import split_posterior
from bayesqa.predictors.organnet.evidence import Evidence
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.predictor import InferenceResult, SamplingOptions, run_inference
from bayesqa.predictors.organnet.risk import compute_risk_features
from bayesqa.qa.assessment import predict_structure_errors
from bayesqa.qa.outline_errors import get_generic_model
from bayesqa.qa.quality import REFUSAL_MARGIN, compute_dice_features
from bayesqa.training.calibration_cases import CalibrationCase, select_calibration_cases
from bayesqa.training.checked_samples import collect_checked_samples
from bayesqa.training.error_fitting import MIN_REPRESENTATIVE_CASES, ErrorSample, fit_error_model
from bayesqa.training.fitting import fit_dice, fit_risk

MIN_CASES_TO_REFIT = (10, 3)
"""A fine-tuned model keeps its parent's calibration with fewer cases in all, or fewer held out."""
RISK_THRESHOLD_RECALL = 0.5
_VOXELS_PER_REGION = 12_000
_RELIABLE_DICE = 0.65
_MIN_LOCATOR_AGREEMENT = 0.5


@dataclass(frozen=True)
class Observation:
    """A prediction for one labelled case."""

    scan: Scan
    reference: Sequence[Contour | None]
    inference: InferenceResult
    is_held_out: bool
    other_contours: Sequence[Sequence[Contour | None]] = ()
    """From other sources, in the order of `reference`."""
    is_out_of_fold: bool = False
    """Whether a fold's model made the prediction. With its shorter training it is less certain than the final one."""


def calibrate_model(
    model: Model,
    dataset: Dataset,
    *,
    contour_directories: Sequence[Path] = (),
    seed: int = 0,
    device: str = "auto",
    progress: Progress = ignore_progress,
) -> Model:
    """Fit on the training and validation cases, never the test cases, and rewrite the model's card.

    Each of `contour_directories` holds another source's contours of those cases, for the error model of `check`.
    """
    card, dataset = model.card, dataset.map_to_structures(model.card.structures)
    cases, observations = select_calibration_cases(model, dataset, contour_directories), []
    for number, case in enumerate(cases):
        progress(0.7 * number / len(cases), "Calibrating")
        observations.append(_observe_case(case, dataset, seed, device))
    counts = (len(observations), sum(observation.is_held_out for observation in observations))
    if card.calibration.inherited_from and np.less(counts, MIN_CASES_TO_REFIT).any():
        return model
    calibration = fit_calibration(observations, card, seed, scale_progress(progress, 0.7, 1))
    signatures = [compute_perceptual_hash(observation.scan) for observation in observations]
    unseen = [each for each in signatures if not has_similar_hash(each, card.seen_cases)]
    training = card.training | {"calibration_cases": sorted({*card.training.get("calibration_cases", ()), *unseen})}
    write_card(model.directory / CARD_FILE, replace(card, calibration=calibration, training=training))
    return load_model(model.directory)


def fit_calibration(
    observations: Sequence[Observation], card: ModelCard, seed: int, progress: Progress = ignore_progress
) -> Calibration:
    held_out = [observation for observation in observations if observation.is_held_out]
    is_final = [not observation.is_out_of_fold for observation in held_out]
    progress(0, "Fitting the risk")
    networks, failure_risks = zip(
        *(_fit_region_risk(observations, card, index, seed) for index in range(len(card.plan.regions))), strict=True
    )
    card = replace(card, calibration=replace(card.calibration, risk_networks=networks))
    progress(0.3, "Fitting the error model")
    own_samples = [_collect_own_samples(observation, card) for observation in held_out]
    own_errors = fit_error_model(own_samples, card.calibration.own_errors, "own", seed, is_final)
    checked_samples = [
        collect_checked_samples(
            each.scan, each.inference.prediction, each.reference, each.other_contours, card.modality
        )
        for each in held_out
    ]
    checked_errors = fit_error_model(checked_samples, card.calibration.checked_errors, "checked", seed, is_final)
    progress(0.8, "Fitting the predicted Dice")
    error_model = own_errors or get_generic_model("own")
    dice_features = np.array([_compute_dice_features(each, card, error_model) for each in observations])
    dice = np.array([_compute_dice(observation) for observation in observations])
    is_held_out = np.array([observation.is_held_out for observation in observations])
    if sum(is_final) >= MIN_REPRESENTATIVE_CASES:
        is_held_out[is_held_out] = is_final
    scored_dice = np.ma.masked_invalid(dice[is_held_out] if held_out else dice)
    min_agreement = min(each.inference.prediction.locator_agreement for each in observations) / REFUSAL_MARGIN
    risks = np.concatenate(failure_risks)
    return Calibration(
        case_count=len(observations),
        held_out_case_count=len(held_out),
        typical_dice=tuple(np.ma.median(scored_dice, axis=0).round(3).tolist()),
        min_locator_agreement=round(min(_MIN_LOCATOR_AGREEMENT, min_agreement), 3)
        * bool(scored_dice.mean() > _RELIABLE_DICE),
        risk_threshold=round(float(np.quantile(risks, 1 - RISK_THRESHOLD_RECALL)), 2) if risks.size else None,
        risk_threshold_recall=RISK_THRESHOLD_RECALL if risks.size else None,
        dice=fit_dice(dice_features, dice, is_held_out),
        risk_networks=networks,
        own_errors=own_errors,
        checked_errors=checked_errors,
    )


def _observe_case(case: CalibrationCase, dataset: Dataset, seed: int, device: str) -> Observation:
    scan, reference = dataset.load_case(case.case)
    scan_signature = compute_perceptual_hash(scan)
    # A fold's model gives the errors that the final one would make, had it not been trained on this case.
    unseen = next((model for model in case.models if not has_similar_hash(scan_signature, model.card.seen_cases)), None)
    inference = run_inference(
        scan, LoadedModel.from_model(unseen or case.models[0], device), SamplingOptions(seed=seed)
    )
    others = [dataset.load_other_contours(path, scan) for path in case.contour_paths]
    return Observation(scan, reference, inference, unseen is not None, others, unseen not in (None, case.models[0]))


def _fit_region_risk(
    observations: Sequence[Observation], card: ModelCard, region_index: int, seed: int
) -> tuple[Perceptron | None, np.ndarray]:
    """The network, and the risk that it gives the failure voxels of the held-out cases."""
    rng, indices = np.random.default_rng(seed), card.plan.regions[region_index].structure_indices
    features, failures, is_held_out = [], [], []
    for observation in observations:
        reference, posterior = (
            [observation.reference[i] for i in indices],
            observation.inference.posteriors.get(region_index),
        )
        if posterior is None or not any(reference):
            continue
        evidence = Evidence.from_posterior(posterior)
        predicted = [observation.inference.prediction.structures[index].contour for index in indices]
        no_map = np.zeros(posterior.scan_box.shape, np.uint8)
        comparison = compare_contours(
            predicted, no_map, posterior.scan_box, reference, card.tolerance_mm, scan_grid=observation.scan.grid
        )
        # In the surround alone: any region that the reference helps to shape would give the answer away.
        known = [index for index, contour in enumerate(reference, 1) if contour is not None]
        candidates = np.flatnonzero(evidence.surround & np.isin(evidence.foreground_labels, known))
        voxels = np.zeros(evidence.grid.shape, bool)
        voxels.flat[rng.permutation(candidates)[:_VOXELS_PER_REGION]] = True
        features.append(compute_risk_features(evidence, voxels, card.tolerance_mm))
        failures.append(comparison.failure_map(evidence.grid)[voxels] == FAILURE)
        is_held_out.append(np.full(len(failures[-1]), observation.is_held_out))
    if not any(each.any() for each in failures):
        previous = card.calibration.risk_networks
        return previous[region_index] if previous else None, np.empty(0)
    all_features, is_failure, is_unseen = (np.concatenate(each, -1) for each in (features, failures, is_held_out))
    network = fit_risk(all_features, is_failure, is_unseen, seed)
    return network, special.expit(network(all_features[:, is_failure & (is_unseen == is_unseen.any())])[0])


def _collect_own_samples(observation: Observation, card: ModelCard) -> list[ErrorSample]:
    axial = observation.scan.grid.reorient_to_lps()
    return [
        ErrorSample.from_prediction(structure, reference, axial, card.modality)
        for structure, reference in zip(observation.inference.prediction.structures, observation.reference, strict=True)
        if reference and structure.mask.any()
    ]


def _compute_dice_features(observation: Observation, card: ModelCard, error_model: ErrorModel) -> np.ndarray:
    """With the risk of `card`, which was fitted after the prediction was made."""
    prediction = observation.inference.prediction
    structures = list(prediction.structures)
    for region_index, posterior in observation.inference.posteriors.items():
        indices = card.plan.regions[region_index].structure_indices
        for index, structure in zip(indices, split_posterior(posterior, card, region_index), strict=True):
            structures[index] = replace(structures[index], risk=structure.risk)
    prediction = replace(prediction, structures=tuple(structures))
    task = replace(card, calibration=replace(card.calibration, own_errors=error_model))
    return compute_dice_features(prediction, predict_structure_errors(prediction, task))


def _compute_dice(observation: Observation) -> list[float]:
    """NaN for an unlabelled structure."""
    prediction = observation.inference.prediction
    predicted, no_map = [each.contour for each in prediction.structures], np.zeros(prediction.grid.shape, np.uint8)
    comparison = compare_contours(
        predicted, no_map, prediction.grid, observation.reference, 0, scan_grid=observation.scan.grid
    )
    return [pair.dice if pair else np.nan for pair in comparison.pairs]
