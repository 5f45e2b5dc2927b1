"""What one training step minimises, for the locator and for a segmentation network."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bayesqa.core.methods import METHODS
from bayesqa.core.model_card import ModelCard
from bayesqa.core.preprocessing_plan import Region
from bayesqa.predictors.organnet.network.device_config import DeviceConfig
from bayesqa.predictors.organnet.network.localizer import Localizer
from bayesqa.predictors.organnet.network.noise import NoiseSource
from bayesqa.predictors.organnet.network.organnet import OrganNet
from bayesqa.training.avu import compute_patch_avu_loss
from bayesqa.training.losses import VOXEL_LOSSES, compute_cross_entropy, compute_soft_dice, merge_unknown
from bayesqa.training.options import TrainingOptions
from bayesqa.training.patches import Patch, PatchSampler
from bayesqa.training.planning import compute_class_weights
from bayesqa.training.volume_cache import TrainingSubject, select_channels

AVU_START, AVU_FULL = 0.8, 0.85
"""Shares of the run between which the AvU loss is ramped in."""
_MAX_KL_CASE_COUNT = 40
"""More cases would narrow the posterior until its samples are alike, while the errors at other clinics remain."""
_LOCATOR_BATCH = 3
_LOCATOR_DICE_WEIGHT = 0.05
_COARSE_WEIGHT_SCHEDULE = ((0.4, 0.7), (0.5, 0.05))
"""Fractions of the run, and the weights there: coarse scans teach anatomy early, and fine ones the final outline."""


class Objective(nn.Module):
    """`forward(rng, fraction)` draws a batch and returns the loss terms, already weighted, by name."""

    def __init__(
        self,
        network: nn.Module,
        card: ModelCard,
        region: Region | None,
        examples: Sequence[TrainingSubject],
        options: TrainingOptions,
        device_config: DeviceConfig,
    ) -> None:
        super().__init__()
        self.network = network
        self.card, self.examples, self.options, self.device_config = card, examples, options, device_config
        self.patches = PatchSampler(card.plan, region, device_config.device)
        indices = region.structure_indices if region else range(len(card.structures))
        self.parent_classes = region.parent_classes if region else (0,) * (len(indices) + 1)
        volumes_ml = [card.plan.priors[index].volume_ml for index in indices]
        weights = compute_class_weights(volumes_ml, np.prod(self.patches.shape * self.patches.spacing_zyx) / 1000)
        self.weights = torch.tensor(weights, dtype=torch.float32, device=device_config.device)
        source_sizes = Counter(example.source_index for example in examples)
        self._source_weights = np.array([1 / source_sizes[example.source_index] for example in examples])
        self._is_coarse = np.array([example.is_coarse for example in examples])

    def compute_validation_metrics(self, examples: Sequence[TrainingSubject]) -> dict[str, float]:
        return {}

    def _sample_examples(self, rng: np.random.Generator, count: int, coarse_weight: float = 1) -> list[TrainingSubject]:
        """Data sets are drawn equally often, so that a large one does not displace a small, different one."""
        weights = self._source_weights * np.where(self._is_coarse, coarse_weight, 1)
        return [self.examples[index] for index in rng.choice(len(weights), count, p=weights / weights.sum())]

    def _stack_inputs(self, patches: Sequence[Patch]) -> Tensor:
        return self.device_config.to_network_input(torch.stack([patch.image for patch in patches]))


class LocatorObjective(Objective):
    network: Localizer

    def forward(self, rng: np.random.Generator, fraction: float) -> dict[str, Tensor]:
        examples = self._sample_examples(rng, _LOCATOR_BATCH, _COARSE_WEIGHT_SCHEDULE[1][0])
        patches = [self.patches.sample_for_locator(example, rng) for example in examples]
        with self.device_config.enable_autocast():
            batch = self.network(self._stack_inputs(patches))
        losses = []
        for patch, logits in zip(patches, _to_channels_first(batch), strict=True):
            logits, remaining_classes = merge_unknown(logits[None], patch.known, self.parent_classes)
            target = select_channels(patch.target, remaining_classes)[None]
            # The structures are tiny here, so their voxels count more: a miss costs more than a wide box.
            emphasis = patch.scored * (10 - 9 * target[:, 0])
            voxel_loss = (
                compute_cross_entropy(logits, target, select_channels(self.weights, remaining_classes)) * emphasis
            ).mean()
            dice = compute_soft_dice(logits.softmax(1) * patch.scored, target * patch.scored)
            losses.append(voxel_loss + _LOCATOR_DICE_WEIGHT * (1 - dice))
        return {"loss": torch.stack(losses).mean()}


class SegmentationObjective(Objective):
    network: OrganNet

    def forward(self, rng: np.random.Generator, fraction: float) -> dict[str, Tensor]:
        method, options = METHODS[self.card.method], self.options
        examples = self._sample_examples(rng, options.batch_size, np.interp(fraction, *_COARSE_WEIGHT_SCHEDULE))
        patches = [self.patches.sample_for_segmentation(example, rng) for example in examples]
        if method.is_dirichlet:
            for patch in patches:
                _add_measure_points(patch, rng)
        alpha = options.alpha * method.avu * float(np.interp(fraction, (AVU_START, AVU_FULL), (0, 1)))
        sample_count = options.avu_draws if alpha and method.flipout else 1
        finish = self.network.prepare_forward(self._stack_inputs(patches))
        noises = [
            NoiseSource([int(seed)], self.device_config.device) for seed in rng.integers(2**62, size=sample_count)
        ]
        logits = torch.stack([self._compute_logits(finish(noise)) for noise in noises], 1)
        each = [
            self._compute_loss_terms(patch, patch_logits, alpha)
            for patch, patch_logits in zip(patches, logits, strict=True)
        ]
        terms = {name: torch.stack([one[name] for one in each]).mean() for name in each[0]}
        if method.flipout:
            weight = options.kl_weight / min(len(self.examples), _MAX_KL_CASE_COUNT) / math.prod(self.patches.shape)
            terms["kl"] = weight * self.network.compute_kl_divergence()
        return terms

    @torch.no_grad()
    def compute_validation_metrics(self, examples: Sequence[TrainingSubject]) -> dict[str, float]:
        """Loss and Dice of one Monte Carlo sample, on patches at the true center.

        The mean weights would understate a network with a wide posterior, which is trained on samples alone.
        """
        losses, overlaps = [], []
        for example in examples:
            patch = self.patches.sample_centered(example)
            logits = self._compute_logits(
                self.network(self._stack_inputs([patch]), NoiseSource([0], self.device_config.device))
            )
            losses.append(float(self._compute_loss_terms(patch, logits, alpha=0)["loss"]))
            predicted, truth = (values.max(0).indices[patch.scored] for values in (logits[0], patch.target))
            for index in np.flatnonzero(patch.known) + 1:
                predicted_mask, expected_mask = predicted == int(index), truth == int(index)
                overlaps.append(
                    2
                    * int((predicted_mask & expected_mask).sum())
                    / max(1, int(predicted_mask.sum() + expected_mask.sum()))
                )
        return {"validation_loss": float(np.mean(losses)), "validation_dice": float(np.mean(overlaps))}

    def _compute_logits(self, output: Tensor) -> Tensor:
        """For a Dirichlet they are ln(alpha), with alpha = 1 + exp(output)."""
        return (
            functional.softplus(_to_channels_first(output))
            if METHODS[self.card.method].is_dirichlet
            else _to_channels_first(output)
        )

    def _compute_loss_terms(self, patch: Patch, logits: Tensor, alpha: float) -> dict[str, Tensor]:
        """`logits` holds the samples for one patch."""
        logits, remaining_classes = merge_unknown(logits, patch.known, self.parent_classes)
        target = select_channels(patch.target, remaining_classes)[None]
        voxel_loss = VOXEL_LOSSES[METHODS[self.card.method].loss](
            logits, target, select_channels(self.weights, remaining_classes)
        )
        terms = {"loss": (voxel_loss * patch.scored).mean()}
        if self.options.dice_weight or alpha:
            probabilities = logits.softmax(1)
        if self.options.dice_weight:
            terms["dice"] = self.options.dice_weight * (
                1 - compute_soft_dice(probabilities * patch.scored, target * patch.scored)
            )
        if alpha:
            step_mm, tolerance_mm = self.patches.spacing_zyx[2], self.card.tolerance_mm
            terms["avu"] = alpha * compute_patch_avu_loss(
                probabilities.mean(0), target[0], patch.scored, step_mm, tolerance_mm
            )
        return terms


def _to_channels_first(logits: Tensor) -> Tensor:
    """With a handful of classes, voxel-wise arithmetic is fast only when each class is one block of memory."""
    return logits.contiguous().float()


def _add_measure_points(patch: Patch, rng: np.random.Generator) -> None:
    """Fill a box with Gaussian noise, which belongs to no class."""
    size = np.maximum(1, np.array(patch.image.shape) // 4)
    start = rng.integers(np.array(patch.image.shape) - size + 1)
    box = tuple(map(slice, start, start + size))
    patch.image[box] = torch.tensor(rng.normal(1, 0.5, size), device=patch.image.device).float()
    patch.target[(slice(None), *box)] = 0
