"""Augmented patches. Everything random comes from the generator that is passed in, so a step can be repeated."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from bayesqa.core.preprocessing_plan import PreprocessingPlan, Region
from bayesqa.training.intensity_augmentation import augment_intensity
from bayesqa.training.morphology import dilate_mask
from bayesqa.training.volume_cache import TrainingSubject, select_channels, to_device

LOCATOR_PATCH_SHAPE = (24, 40, 40)
_LATTICE_SHAPE = (4, 5, 5)
_NEGATIVE_PROBABILITY = 0.12
_NEGATIVE_NOISE_PROBABILITY = 0.2
_SCAN_SLICES_PROBABILITY = 0.55
_TRUNCATION_PROBABILITY = 0.15


@dataclass(frozen=True)
class Patch:
    image: Tensor
    target: Tensor
    """Class fractions, (classes, z, y, x), background first."""
    scored: Tensor
    """All but a rim just outside the scan, where an organ that is cut off may go on. Beyond it lies background."""
    known: tuple[bool, ...]


@dataclass(frozen=True)
class PatchSampler:
    """The patches of `region`, or without one those of the localizer."""

    plan: PreprocessingPlan
    region: Region | None
    device: torch.device

    @property
    def shape(self) -> tuple[int, ...]:
        return self.region.patch[::-1] if self.region else LOCATOR_PATCH_SHAPE

    @property
    def spacing_zyx(self) -> np.ndarray:
        return np.array(self.region.spacing_mm[::-1] if self.region else [self.plan.locator_spacing_mm] * 3)

    def sample_centered(self, example: TrainingSubject) -> Patch:
        """The patch at the structures' center without augmentation, for validation."""
        lattice = self._build_lattice(
            np.mean(example.masks.bounds, 0), np.eye(3), self._can_use_slices(example), example
        )
        (image,), inside = example.image.sample_lattice(lattice, self.shape, self.device)
        return self._attach_target(example, image, inside, lattice)

    def sample_for_segmentation(self, example: TrainingSubject, rng: np.random.Generator) -> Patch:
        size_mm, center = self.shape * self.spacing_zyx, rng.choice(example.centers)
        if self.region and self.region.is_tracked:
            center = center + rng.normal(0, 0.09, 3) * size_mm
        else:
            low, high = example.masks.bounds
            # Where the structures are larger than the patch, it moves over them.
            slack, middle = np.maximum(0, high - low - np.multiply(0.8, size_mm)) / 2, (low + high) / 2
            center = np.clip(center + rng.uniform(-slack, slack), middle - slack, middle + slack)
            center += rng.normal(0, 0.06, 3) * size_mm
        uses_slices = self._can_use_slices(example) and rng.random() < _SCAN_SLICES_PROBABILITY
        rotation = _sample_rotation(rng, 9, tilt_probability=0 if uses_slices else 0.8)
        return self._sample_augmented(example, center, rotation, rng, uses_slices)

    def sample_for_locator(self, example: TrainingSubject, rng: np.random.Generator) -> Patch:
        """Some lie anywhere. A few are rotated far, or are noise, and count as background, so that context matters."""
        center = rng.choice(example.centers) + rng.uniform(-0.3, 0.3, 3) * self.spacing_zyx * self.shape
        if rng.random() < 0.4:
            center = rng.uniform(*example.image.bounds)
        rotation = _sample_rotation(rng, 14, tilt_probability=0.6)
        if rng.random() > _NEGATIVE_PROBABILITY:
            return self._sample_augmented(example, center, rotation, rng)
        turn = Rotation.from_euler(rng.choice(["x", "z"]), rng.uniform(90, 270), degrees=True)
        patch = self._sample_augmented(example, center, turn * rotation, rng)
        patch.target[0], patch.target[1:] = 1, 0
        if rng.random() < _NEGATIVE_NOISE_PROBABILITY:
            patch.image.copy_(to_device(rng.normal(1, rng.uniform(0, 0.3), self.shape).clip(0), self.device))
        return Patch(patch.image, patch.target, patch.scored, (True,) * len(patch.known))

    def _can_use_slices(self, example: TrainingSubject) -> bool:
        return self.region is not None and self.plan.can_use_slices(self.region, example.image.spacing_zyx[0])

    def _sample_augmented(
        self,
        example: TrainingSubject,
        center: np.ndarray,
        rotation: Rotation,
        rng: np.random.Generator,
        uses_slices: bool = False,
    ) -> Patch:
        is_mr = self.plan.window_hu is None
        zoom = np.exp(rng.normal(0, 0.13 if is_mr else 0.07) + rng.normal(0, 0.06 if is_mr else 0.05, 3))
        lattice = self._build_lattice(center, rotation.as_matrix() * zoom, uses_slices, example)
        displacements = rng.normal(0, 2.0, lattice.shape) * (rng.random() < 0.6)
        displacements[0] *= not uses_slices
        lattice += displacements
        (image,), inside = example.image.sample_lattice(lattice, self.shape, self.device)
        if rng.random() < _TRUNCATION_PROBABILITY:  # Scans often end within or just beyond an organ.
            slice_count = 1 + int(0.7 * self.shape[0] * rng.random() ** 1.5)
            inside[slice(slice_count) if rng.random() < 0.5 else slice(-slice_count, None)] = False
        patch = self._attach_target(example, augment_intensity(image, rng, is_mr), inside, lattice)
        order = self.plan.get_mirrored_classes(self.region) if self.region else self.plan.mirrored_classes
        if order and rng.random() < 0.5:
            known = tuple(patch.known[index - 1] for index in order[1:])
            return Patch(
                patch.image.flip(-1), select_channels(patch.target, order).flip(-1), patch.scored.flip(-1), known
            )
        return patch

    def _build_lattice(
        self, center: np.ndarray, matrix: np.ndarray, uses_slices: bool, example: TrainingSubject
    ) -> np.ndarray:
        """Positions in mm, (3, z, y, x), of a few points that span a patch from corner to corner."""
        half = (np.array(self.shape) - 1) * self.spacing_zyx / 2
        offsets = np.meshgrid(*map(np.linspace, -half, half, _LATTICE_SHAPE), indexing="ij")
        lattice = np.tensordot(matrix, offsets, 1) + center[:, None, None, None]
        if uses_slices:
            origin, step = example.image.origin[0], example.image.spacing_zyx[0]
            first = round((center[0] - origin) / step - (self.shape[0] - 1) / 2)
            slice_indices = np.linspace(first, first + self.shape[0] - 1, _LATTICE_SHAPE[0])
            lattice[0] = origin + step * slice_indices[:, None, None]
        return lattice

    def _attach_target(self, example: TrainingSubject, image: Tensor, inside: Tensor, lattice: np.ndarray) -> Patch:
        near = dilate_mask(inside, range(-1, 2), axes=(0, 1, 2))
        fractions = example.masks.sample_lattice(lattice, image.shape, self.device)[0] * near
        total = fractions.sum(0, keepdim=True)
        target = torch.cat([(1 - total).clamp(min=0), fractions / total.clamp(min=1)])
        return Patch(image * inside, target, inside | ~near, example.known)


def _sample_rotation(rng: np.random.Generator, in_plane_degrees: float, tilt_probability: float) -> Rotation:
    """The angles are about the array's axes: z, y, x."""
    tilts = rng.normal(0, (3, 8)) * (rng.random() < tilt_probability)
    return Rotation.from_euler("xyz", (rng.normal(0, in_plane_degrees), *tilts), degrees=True)
