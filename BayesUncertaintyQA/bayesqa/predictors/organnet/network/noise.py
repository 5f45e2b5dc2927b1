"""Seeded randomness for the stochastic layers, so that a sample is the same however it is computed."""

from collections.abc import Sequence

import torch


class NoiseSource:
    """One stream for each sample in a batch. A sample with sign -1 is the antithetic twin of the same seed with +1."""

    def __init__(self, seeds: Sequence[int], device: torch.device, signs: Sequence[int] | None = None) -> None:
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._signs = signs or [1] * len(seeds)
        self._device = device

    def __len__(self) -> int:
        return len(self._generators)

    def sample_normal(self, shape: Sequence[int]) -> torch.Tensor:
        """Standard normal values, shaped (samples, *shape)."""
        samples = [torch.randn(shape, generator=generator, device=self._device) for generator in self._generators]
        return torch.stack([sample if sign > 0 else -sample for sample, sign in zip(samples, self._signs, strict=True)])
