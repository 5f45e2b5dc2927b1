"""Changes of contrast, shading, sharpness and noise, as between scanners."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bayesqa.training.volume_cache import to_device, upsample_trilinear


def augment_intensity(image: Tensor, rng: np.random.Generator, is_mr: bool) -> Tensor:
    """`image` is (z, y, x), in normalised intensities. CT values have a unit, so they change much less."""
    strength = 1.0 if is_mr else 0.25
    if rng.random() < 0.08:
        image = _reduce_resolution(image, rng.uniform(1.5, 2.5 if is_mr else 5))
    elif rng.random() < 0.4:
        image = _blur_in_plane(image, rng.uniform(-0.15, 0.3))
    if rng.random() < 0.7:
        image = (image.clamp(min=1e-4).log_() * float(np.exp(rng.normal(0, 0.25 * strength)))).exp_()
    if rng.random() < 0.5:  # Another sequence or contrast agent moves tissues against each other.
        frequency = rng.uniform(3, 8)
        image = image + (image * frequency).sin_() * (rng.uniform(-0.7, 0.7) * strength / frequency)
    if is_mr:
        shading = np.exp(rng.normal(0, 0.06) + rng.normal(0, rng.uniform(0, 0.15), (3, 4, 4)))
        image = image * upsample_trilinear(to_device(shading, image.device), image.shape)
    if rng.random() < 0.5:
        generator = torch.Generator(image.device).manual_seed(int(rng.integers(2**62)))
        noise = torch.randn(image.shape, generator=generator, device=image.device)
        image = image + noise * (rng.uniform(0, 0.1 if is_mr else 0.05)) * (image > 0.01)
    return image.clamp(min=0)


def _reduce_resolution(image: Tensor, factor: float) -> Tensor:
    """Simulate a scan whose in-plane voxels are `factor` times as large."""
    size = [max(2, round(length / factor)) for length in image.shape[1:]]
    coarse = functional.interpolate(image[None], size, mode="bilinear", antialias=True)
    return functional.interpolate(coarse, image.shape[1:], mode="bilinear")[0]


def _blur_in_plane(image: Tensor, amount: float) -> Tensor:
    """Mix each voxel with its neighbours in plane. A negative amount sharpens."""
    for axis in (1, 2):
        image = torch.lerp(image, (image.roll(1, axis) + image.roll(-1, axis)) / 2, 2 * amount)
    return image
