"""Segmentation losses. Logits and targets are (batch, classes, z, y, x); a voxel loss is (batch, z, y, x).

The settings of the calibration losses are those that Mody et al. 2024 chose for the prostate.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from bayesqa.training.volume_cache import select_channels

FOCAL_GAMMA = 1.0
LABEL_SMOOTHING = 0.05
SPATIAL_SIGMA = 2.0
LOGIT_MARGIN, MARGIN_WEIGHT = 10.0, 0.1
CONFIDENCE_PENALTY = 0.1
DIRICHLET_KL_WEIGHT = 0.1


def merge_unknown(logits: Tensor, known: Sequence[bool], parent_classes: Sequence[int]) -> tuple[Tensor, list[int]]:
    """Merge each unlabelled class into the nearest labelled class that contains it, or else into the background.

    Returns the merged logits and the remaining classes.
    """
    groups: dict[int, list[int]] = {index: [] for index, is_known in enumerate((True, *known)) if is_known}
    if all(known):
        return logits, list(groups)
    for index in range(logits.shape[1]):
        ancestor = index
        while ancestor not in groups:
            ancestor = parent_classes[ancestor]
        groups[ancestor].append(index)
    return torch.stack([select_channels(logits, group, 1).logsumexp(1) for group in groups.values()], 1), list(groups)


def compute_cross_entropy(logits: Tensor, target: Tensor, weights: Tensor, gamma: float = 0.0) -> Tensor:
    """Equation 3: the mean over classes of w * (-y ln p - (1 - y) ln(1 - p)). With `gamma` it is the focal loss."""
    log_p = logits.log_softmax(1)
    log_not_p = log_p.flip(1) if logits.shape[1] == 2 else (1 + 1e-6 - log_p.exp()).log()
    if gamma:
        log_p, log_not_p = log_p * (gamma * log_not_p).exp(), log_not_p * (gamma * log_p).exp()
    return -(torch.lerp(log_not_p, log_p, target) * weights[:, None, None, None]).mean(1)


def compute_focal_loss(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    return compute_cross_entropy(logits, target, weights, FOCAL_GAMMA)


def compute_label_smoothing_loss(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    return compute_cross_entropy(logits, target * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / target.shape[1], weights)


def compute_spatial_smoothing_loss(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """SVLS (Islam and Glocker 2021): a voxel's own label counts as much as its 26 Gaussian-weighted neighbours."""
    line = (-torch.arange(-1.0, 2, device=target.device).square() / (2 * SPATIAL_SIGMA**2)).exp()
    kernel = line[:, None, None] * line[:, None] * line
    kernel[1, 1, 1] = kernel.sum() - 1
    padded = functional.pad(target, (1,) * 6, mode="replicate")
    smoothed = functional.conv3d(padded, (kernel / kernel.sum()).expand(len(weights), 1, 3, 3, 3), groups=len(weights))
    return compute_cross_entropy(logits, smoothed, weights)


def compute_margin_loss(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """MbLS (Liu et al. 2022): logits pay for lying more than a margin below the largest."""
    excess = (logits.amax(1, keepdim=True) - logits - LOGIT_MARGIN).relu()
    return compute_cross_entropy(logits, target, weights) + MARGIN_WEIGHT * excess.mean(1)


def compute_confidence_penalty_loss(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """ECP (Pereyra et al. 2017): entropy is rewarded."""
    log_p = logits.log_softmax(1)
    return compute_cross_entropy(logits, target, weights) + CONFIDENCE_PENALTY * (log_p.exp() * log_p).sum(1)


def compute_dirichlet_loss(log_alpha: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Functional-space VI (Poduval et al. 2020): the expected cross-entropy under Dir(alpha), and a KL term.

    The KL term leaves out the evidence for the true class. A voxel whose target is all zeros is an
    out-of-distribution measure point: it has no likelihood term, and all its evidence is pulled to the flat prior.
    """
    alpha = log_alpha.clamp(max=12).exp()
    expected = (target * (alpha.sum(1, keepdim=True).digamma() - alpha.digamma())).sum(1)
    return expected + DIRICHLET_KL_WEIGHT * compute_kl_from_flat_dirichlet(target + (1 - target) * alpha)


def compute_kl_from_flat_dirichlet(alpha: Tensor) -> Tensor:
    total = alpha.sum(1)
    normalizer = total.lgamma() - alpha.lgamma().sum(1) - alpha.new_tensor(alpha.shape[1]).lgamma()
    return normalizer + ((alpha - 1) * (alpha.digamma() - total.digamma()[:, None])).sum(1)


def compute_soft_dice(probabilities: Tensor, target: Tensor) -> Tensor:
    """Mean over the structures of 2 sum(p y) / (sum(p^2) + sum(y^2)), which soft targets can bring to 1."""
    p, y = probabilities[:, 1:].flatten(2), target[:, 1:].flatten(2)
    return ((2 * (p * y).sum(2) + 1) / (p.square().sum(2) + y.square().sum(2) + 1)).mean()


VOXEL_LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "cross-entropy": compute_cross_entropy,
    "focal": compute_focal_loss,
    "label-smoothing": compute_label_smoothing_loss,
    "spatial-smoothing": compute_spatial_smoothing_loss,
    "margin": compute_margin_loss,
    "confidence-penalty": compute_confidence_penalty_loss,
    "dirichlet": compute_dirichlet_loss,
}
