"""The Accuracy-vs-Uncertainty loss of Mody et al. 2024, over all voxels and thresholds at once."""

import torch
from torch import Tensor

from bayesqa.training.morphology import dilate_mask

THRESHOLDS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4)
"""Of the entropy in nats."""
_FAR_MM = 3.0


def compute_avu_loss(probabilities: Tensor, inaccurate: Tensor) -> Tensor:
    """Mean over the thresholds of ln(1 + (n_au + n_ic) / (n_ac + n_iu)), for (classes, voxels) probabilities.

    Equation 8 prints this with a minus sign, which would reward the wrong voxels.
    """
    entropy = -(probabilities * probabilities.clamp(min=1e-12).log()).sum(0)
    confidence = probabilities.amax(0)
    weight = torch.where(inaccurate, 1 - confidence, confidence)
    uncertainty = entropy.tanh()
    # A voxel is certain at every threshold from its bin on, so cumulative sums give all the counts.
    bins = len(THRESHOLDS) + 1
    index = torch.bucketize(entropy.detach(), entropy.new_tensor(THRESHOLDS)) + bins * inaccurate
    certain, uncertain = (
        entropy.new_zeros(2 * bins).index_add(0, index, weight * fraction).view(2, bins).cumsum(1)
        for fraction in (1 - uncertainty, uncertainty)
    )
    (n_ac, n_ic), (n_au, n_iu) = certain[:, :-1], uncertain[:, -1:] - uncertain[:, :-1]
    return ((n_au + n_ic) / (n_ac + n_iu + 1e-6)).log1p().mean()


def compute_patch_avu_loss(
    probabilities: Tensor, target: Tensor, scored: Tensor, step_mm: float, tolerance_mm: float
) -> Tensor:
    """The loss over the structures of one patch and a thin margin. Only failures are inaccurate."""
    predicted, truth = _compute_label_map(probabilities.detach()), _compute_label_map(target)
    wrong = predicted != truth
    width = max(1, round(tolerance_mm / step_mm))
    thick = dilate_mask(~dilate_mask(~wrong, range(width)), range(1 - width, 1))
    edges = (truth != truth.roll(1, 1)) | (truth != truth.roll(1, 2))
    radius = max(1, round(_FAR_MM / step_mm) - 1)
    failures = thick | (wrong & ~dilate_mask(edges, range(-radius, radius)))
    counted = dilate_mask((predicted > 0) | (truth > 0), range(-1, 2)) & scored
    voxels = counted.flatten().nonzero()[:, 0]
    return compute_avu_loss(probabilities.flatten(1).index_select(1, voxels), failures.flatten()[voxels])


def _compute_label_map(probabilities: Tensor) -> Tensor:
    return probabilities.max(0).indices.to(torch.uint8)
