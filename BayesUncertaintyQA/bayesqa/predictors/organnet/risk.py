"""The chance that a voxel lies in a failure, from a small fitted network on the shape of the posterior.

Entropy peaks on every boundary, right or wrong. A failure is an error thicker than the tolerance, so the features are
the width of the uncertain zone, the adjacent slices, the image gradient at the contour and the position in the organ.
"""

import numpy as np
from scipy import ndimage, special

from bayesqa.core.model_card import ModelCard
from bayesqa.predictors.organnet.evidence import Evidence
from bayesqa.predictors.organnet.posterior import compute_entropy

_NEIGHBOR_MM = 3.3
_MIN_ERROR_PROBABILITY = 0.02


def compute_risk_map(evidence: Evidence, card: ModelCard, region_index: int) -> np.ndarray:
    """On the evidence's grid. Without a calibration it is a morphological opening of the error probability."""
    network = card.calibration.risk_networks[region_index] if card.calibration.risk_networks else None
    if network is None:
        return _apply_opening(evidence.error_probability, evidence.grid.spacing_zyx, 2 * card.tolerance_mm)
    risk = np.zeros(evidence.grid.shape, np.float32)
    voxels = evidence.surround | (evidence.error_probability > _MIN_ERROR_PROBABILITY)
    risk[voxels] = special.expit(network(compute_risk_features(evidence, voxels, card.tolerance_mm))[0])
    return risk


def compute_risk_features(evidence: Evidence, voxels: np.ndarray, tolerance_mm: float) -> np.ndarray:
    """(features, voxels), for a boolean mask of voxels. Stored networks depend on their meaning and their order."""
    steps = evidence.grid.spacing_zyx
    chosen = np.flatnonzero(voxels)

    def blur_map(values: np.ndarray, tolerances: float, across_slices: bool = False) -> np.ndarray:
        sigma = tolerances * tolerance_mm / np.array(steps) * (across_slices, 1, 1)
        return ndimage.gaussian_filter(values, sigma, truncate=2, mode="nearest")

    def compute_gradient(values: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(ndimage.correlate1d(values, np.array([-0.5, 0, 0.5]) / steps[axis], axis) for axis in (1, 2))

    side = np.where(evidence.classes > 0, np.float32(1), np.float32(-1))
    organ = 1 - evidence.probabilities[0]
    log_odds = _compute_clipped_log(organ) - _compute_clipped_log(evidence.probabilities[0])
    uncertainty = compute_entropy(evidence.probabilities)
    slices, radius = np.arange(len(side)), max(1, round(_NEIGHBOR_MM / steps[0]))
    above, below = (side * log_odds[np.clip(slices + shift, 0, len(side) - 1)] for shift in (radius, -radius))
    image = blur_map(evidence.image, 0.67)
    (odds_y, odds_x), (image_y, image_x) = compute_gradient(log_odds), compute_gradient(image)
    maps = [
        side,
        _compute_clipped_log(evidence.error_probability),
        *(
            _compute_clipped_log(_apply_opening(evidence.error_probability, steps, tolerances * tolerance_mm))
            for tolerances in (2, 3.3)
        ),
        blur_map(uncertainty, 2),
        blur_map(uncertainty, 3.5, across_slices=True),
        *(side * (blur_map(organ, tolerances) - 0.5) for tolerances in (1, 2)),
        np.hypot(odds_y, odds_x),
        np.minimum(above, below),
        np.maximum(above, below),
        _compute_clipped_log(blur_map(evidence.mutual_information, 2)),
        image,
        blur_map(np.hypot(image_y, image_x), 1),
        blur_map(image_y * odds_y + image_x * odds_x, 1),
    ]
    # Which structure the voxel belongs with, since each errs in its own way.
    foreground_labels = evidence.foreground_labels.ravel()[chosen] == np.arange(1, len(evidence.probabilities))[:, None]
    positions = _compute_relative_positions(evidence.classes, np.argwhere(voxels), foreground_labels)
    return np.concatenate(
        [[values.ravel()[chosen] for values in maps], positions, foreground_labels[1:]], dtype=np.float32
    )


def _compute_relative_positions(classes: np.ndarray, points: np.ndarray, foreground_labels: np.ndarray) -> np.ndarray:
    """Where each point lies in its structure, in about its radii: head to foot, front to back, and off the middle."""
    positions = np.zeros(points.shape, np.float32)
    for index, is_member in enumerate(foreground_labels, 1):
        if len(inside := np.argwhere(classes == index)):
            positions[is_member] = (points[is_member] - inside.mean(0)) / (2 * inside.std(0) + 0.5)
    positions[:, 2] = np.abs(positions[:, 2])
    return positions.T


def _apply_opening(values: np.ndarray, steps: tuple[float, ...], width_mm: float) -> np.ndarray:
    return ndimage.grey_opening(values, (1, *(max(1, round(width_mm / step)) for step in steps[1:])))


def _compute_clipped_log(probability_sums: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probability_sums, 0) + 1e-3)
