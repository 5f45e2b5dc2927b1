"""Fit an error model to real errors of contours, and measure its findings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import stats
from torch import Tensor
from torch.nn import functional

from bayesqa.core.calibration import DEFAULT_SENSITIVITY, THRESHOLD_RANGE, ErrorModel, OperatingPoint
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.perceptron import Perceptron
from bayesqa.core.prediction import StructurePrediction
from bayesqa.metrics.outline import Deviation, Outline, OutlineCounts, get_error_limit
from bayesqa.qa.corrections import Corrector
from bayesqa.qa.ensemble_errors import apply_lower_bound, compute_ensemble_bound
from bayesqa.qa.error_features import append_organ_features, compute_error_features
from bayesqa.qa.findings import FindingCandidate
from bayesqa.qa.fixes import LEVELS_CORRECTION, TIGHTER, WIDER
from bayesqa.qa.outline_errors import (
    MAX_WRONG_COUNT,
    Opinion,
    OutlineErrors,
    apply_error_model,
    get_common_grid,
    get_generic_model,
    get_tolerance_mm,
)
from bayesqa.qa.outline_findings import find_candidates
from bayesqa.terminology.parser import parse_name
from bayesqa.training.fitting import fit_perceptron

OWN_COVERAGE, CHECKED_COVERAGE, _REFERENCE_COVERAGE = 0.235, 0.12, 0.055
"""The most that the default sensitivity marks of a model's own outline, of a checked one and of an expert's."""
_MIN_CASES_FOR_NETWORK, MIN_CASES_FOR_BIASES = 10, 3
MIN_REPRESENTATIVE_CASES = 10
_MIN_THRESHOLD = 0.08
_FOLD_COUNT = 3
_MAX_OUTLINE_WEIGHT = 3000
_MAX_POINTS_PER_SAMPLE = 1500
_MIN_HELPFUL_FRACTION, _SIGNIFICANCE = 0.75, 0.05


@dataclass(frozen=True)
class ErrorSample:
    """One contour with its reference, and either its own prediction or a second opinion."""

    structure: str
    tolerance_mm: float
    features: np.ndarray
    truth: Deviation
    prediction: StructurePrediction | None = None
    deviation: Deviation | None = None

    @classmethod
    def from_prediction(
        cls, prediction: StructurePrediction, reference: Contour, axial: Grid, modality: str
    ) -> "ErrorSample":
        name, grid = (
            prediction.structure.name,
            axial.crop_to_overlap(prediction.grid, reference.grid),
        )
        tolerance_mm = get_tolerance_mm(prediction.contour.volume_ml, modality)
        # As in `predict_own_errors`. A larger grid keeps the order of the points.
        features = compute_error_features(
            Outline(prediction.mask, prediction.grid), name, tolerance_mm, prediction, None
        )
        outline, probability = (
            Outline(prediction.contour.resample_to(grid), grid),
            resample_array(prediction.probability, prediction.grid, grid),
        )
        unused = np.empty(0)
        compact = StructurePrediction(prediction.structure, grid, outline.mask, probability, unused, unused, unused)
        compact = replace(compact, member_count=prediction.member_count)
        return cls(
            name, tolerance_mm, features, Deviation(outline, Outline(reference.resample_to(grid), grid)), compact
        )

    @classmethod
    def from_opinion(
        cls, name: str, contour: Contour, opinion: Opinion, reference: Contour, axial: Grid, modality: str
    ) -> "ErrorSample":
        grid = get_common_grid(axial, [contour, opinion.contour, reference])
        outline, tolerance_mm = (
            Outline(contour.resample_to(grid), grid),
            get_tolerance_mm(opinion.contour.volume_ml, modality),
        )
        deviation, truth = (
            Deviation(outline, Outline(each.resample_to(grid), grid)) for each in (opinion.contour, reference)
        )
        features = compute_error_features(outline, name, tolerance_mm, opinion.prediction, deviation)
        return cls(name, tolerance_mm, features, truth, deviation=deviation)

    @cached_property
    def is_reference(self) -> bool:
        return np.array_equal(self.truth.outline.mask, self.truth.other.mask)

    @cached_property
    def ensemble_bound(self) -> np.ndarray | None:
        if self.prediction is None:
            return None
        return compute_ensemble_bound(self.truth.outline, self.prediction, self.tolerance_mm)

    def compute_targets(self) -> np.ndarray:
        """(4, points), in the order of the error model's outputs."""
        errors, counts = self.truth.errors, self.truth.count_wrong_voxels(self.tolerance_mm)
        distances = np.minimum(np.abs(errors) / get_error_limit(self.tolerance_mm, self.truth.outline.grid), 6)
        return np.array([counts > 0, distances, np.minimum(counts, MAX_WRONG_COUNT), errors > 0], np.float32)

    def predict_errors(self, model: ErrorModel) -> OutlineErrors:
        outputs = apply_error_model(model, self.features, self.structure, self.tolerance_mm, self.deviation)
        outline, outputs = self.truth.outline, apply_lower_bound(outputs, self.ensemble_bound)
        return OutlineErrors(
            self.structure, outline, self.tolerance_mm, outputs, model, self.prediction, self.deviation
        )


def fit_error_model(
    samples_by_case: Sequence[Sequence[ErrorSample]],
    previous: ErrorModel | None,
    kind: str,
    seed: int,
    is_representative: Sequence[bool] = (),
) -> ErrorModel | None:
    """A new network from many cases; from a few, the `previous` or generic one with new biases and thresholds.

    `is_representative` selects the cases that a new network's threshold is set on. By default those are all.
    """
    samples, case_count = [each for row in samples_by_case for each in row], sum(map(bool, samples_by_case))
    if case_count < MIN_CASES_FOR_BIASES or all(sample.is_reference for sample in samples):
        return previous
    max_coverage = OWN_COVERAGE if kind == "own" else CHECKED_COVERAGE
    if case_count < _MIN_CASES_FOR_NETWORK:
        return choose_operating_point(
            refit_biases(previous or get_generic_model(kind), samples, seed), samples, max_coverage
        )
    organs = tuple(sorted({parse_name(sample.structure).organ for sample in samples}))
    return cross_fit_error_model(samples_by_case, organs, max_coverage, seed, is_representative=is_representative)


def cross_fit_error_model(
    samples_by_case: Sequence[Sequence[ErrorSample]],
    organs: tuple[str, ...],
    max_coverage: float,
    seed: int,
    ignored_rows: Sequence[int] = (),
    is_representative: Sequence[bool] = (),
) -> ErrorModel:
    """The mean of one network for each fold. Every case is measured with the network that was not fitted to it."""
    cases = list(filter(None, samples_by_case))
    folds = [[sample for case in cases[index::_FOLD_COUNT] for sample in case] for index in range(_FOLD_COUNT)]
    networks = [
        fit_error_network(
            [sample for other in folds if other is not fold for sample in other], organs, seed, ignored_rows
        )
        for fold in folds
    ]
    is_measured = list(compress(is_representative, samples_by_case))
    if sum(is_measured) < MIN_REPRESENTATIVE_CASES:
        is_measured = [True] * len(cases)
    pairs = [
        (sample, networks[index % _FOLD_COUNT]) for index in np.flatnonzero(is_measured) for sample in cases[index]
    ]
    samples, held_out_networks = zip(*pairs, strict=True)
    model = ErrorModel(Perceptron.from_mean(networks), organs)
    return choose_operating_point(model, samples, max_coverage, held_out_networks)


def fit_error_network(
    samples: Sequence[ErrorSample], organs: Sequence[str], seed: int, ignored_rows: Sequence[int] = ()
) -> Perceptron:
    """The network does not see the features in `ignored_rows`."""
    features, targets = _draw_points(samples, organs, seed)
    features[list(ignored_rows)] = 0
    # Points of one outline are far from independent, so a longer fit memorizes the cases.
    return fit_perceptron(features, targets, _compute_loss, 4, seed, step_count=500, weight_decay=0.5)


def refit_biases(model: ErrorModel, samples: Sequence[ErrorSample], seed: int) -> ErrorModel:
    """Match the mean of the first three outputs to that of `samples`, which are too few to fit a network."""
    features, targets = _draw_points(samples, model.organs, seed)
    outputs = model.network(features)
    predicted = [1 / (1 + np.exp(-outputs[0])), *np.exp(np.minimum(outputs[1:3], 3))]
    offsets = np.log((targets[:3].mean(1) + 1e-3) / (np.mean(predicted, axis=1) + 1e-3))
    return replace(model, network=model.network.shift_outputs(offsets.tolist()))


def choose_operating_point(
    model: ErrorModel, samples: Sequence[ErrorSample], max_coverage: float, networks: Sequence[Perceptron] = ()
) -> ErrorModel:
    """Set the default threshold, and the confidence from which corrections are suggested, by their real outcome.

    `networks` has one network for each sample, to be measured in place of the model's.
    """
    pairs = list(zip(samples, networks or [model.network] * len(samples), strict=True))
    scores = [s.predict_errors(replace(model, network=network)).scores for s, network in pairs if not s.is_reference]
    pooled = np.concatenate([each[:: max(1, len(each) // 200)] for each in scores])
    model = replace(model, threshold=max(_MIN_THRESHOLD, float(np.quantile(pooled, 1 - 0.75 * max_coverage))))
    settings = np.linspace(0, 1, 5)
    counts, outcomes = zip(
        *(_measure_sample(sample, replace(model, network=network), settings) for sample, network in pairs), strict=True
    )
    # Coverage is pooled, but with a cap, so that a large and easy structure such as the brain cannot hide the others.
    weights = np.minimum([row[0].outline for row in counts], _MAX_OUTLINE_WEIGHT)
    coverages = np.array([[each.coverage for each in row] for row in counts])
    is_reference = np.array([sample.is_reference for sample in samples])
    setting = min(
        float(np.interp(limit, np.maximum.accumulate(np.average(coverages[rows], 0, weights[rows])), settings))
        for limit, rows in ((max_coverage, ~is_reference), (_REFERENCE_COVERAGE, is_reference))
        if rows.any()
    )
    threshold = max(_MIN_THRESHOLD, model.get_threshold(setting))
    offset = np.log(threshold / model.threshold) / np.log(THRESHOLD_RANGE)
    totals = [sum(column, OutlineCounts()) for column in zip(*np.array(counts, object)[~is_reference], strict=True)]
    points = tuple(
        OperatingPoint(round(float(each + offset), 3), round(total.recall, 3), round(total.coverage, 3))
        for each, total in zip(settings, totals, strict=True)
        if total.wrong
    )
    nearest = int(np.abs(settings + offset - DEFAULT_SENSITIVITY).argmin())
    # No correction can improve the reference, since it defines the truth.
    confidence = _find_min_confidence([each for row in compress(outcomes, ~is_reference) for each in row[nearest]])
    return replace(model, threshold=round(threshold, 4), min_correction_confidence=confidence, operating_points=points)


def measure_correction(candidate: FindingCandidate, truth: Deviation) -> int:
    """By how many voxels the candidate's favoured correction reduces the contour's error."""
    voxels = tuple(candidate.indices.T)
    is_inside = truth.outline.mask[voxels]
    choice = candidate.direction if candidate.correction == LEVELS_CORRECTION else TIGHTER | WIDER
    is_changed = candidate.fixes & choice & np.where(is_inside, TIGHTER, WIDER) > 0
    return int(np.where(is_inside != truth.other.mask[voxels], 1, -1)[is_changed].sum())


def _measure_sample(
    sample: ErrorSample, model: ErrorModel, settings: np.ndarray
) -> tuple[list[OutlineCounts], list[list[tuple[float, bool]]]]:
    """For each sensitivity: the outline counts, and each correction's confidence and whether it helps."""
    errors = sample.predict_errors(model)
    corrector, counts, outcomes = Corrector(errors), [], []
    for sensitivity in settings:
        candidates = find_candidates(errors, sensitivity, corrector)
        marked = np.zeros(errors.outline.grid.shape, bool)
        for candidate in candidates:
            marked[tuple(candidate.indices.T)] = True
        counts.append(sample.truth.count_detections(marked, sample.tolerance_mm))
        outcomes.append([(c.confidence, measure_correction(c, sample.truth) > 0) for c in candidates if c.direction])
    return counts, outcomes


def _find_min_confidence(outcomes: Sequence[tuple[float, bool]]) -> float | None:
    ordered = sorted(outcomes, reverse=True)
    helpful_counts = np.cumsum([is_helpful for _, is_helpful in ordered])
    # Clopper-Pearson's lower bound, since the best of many thresholds looks good by chance on a few findings.
    bounds = stats.beta.ppf(_SIGNIFICANCE, helpful_counts, np.arange(1, len(ordered) + 1) - helpful_counts + 1)
    valid = np.flatnonzero(bounds >= _MIN_HELPFUL_FRACTION)
    return round(ordered[valid[-1]][0], 3) if valid.size else None


def _draw_points(samples: Sequence[ErrorSample], organs: Sequence[str], seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng, features, targets = np.random.default_rng(seed), [], []
    for sample in samples:
        points = rng.permutation(sample.features.shape[1])[:_MAX_POINTS_PER_SAMPLE]
        features.append(append_organ_features(sample.features[:, points], sample.structure, organs))
        targets.append(sample.compute_targets()[:, points])
    return np.concatenate(features, 1), np.concatenate(targets, 1)


def _compute_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Poisson losses make the distance and the count expectations. The direction counts by the error's size."""
    binary_loss: Callable[..., Tensor] = functional.binary_cross_entropy_with_logits
    return (
        binary_loss(outputs[:, 0], targets[:, 0])
        + 0.5 * functional.poisson_nll_loss(outputs[:, 1:3].clamp(max=5), targets[:, 1:3])
        + 0.3 * binary_loss(outputs[:, 3], targets[:, 3], targets[:, 1].clamp(max=1.5))
    )
