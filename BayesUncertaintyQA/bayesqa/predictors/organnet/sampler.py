"""The mean over a model's Monte Carlo samples on one crop, in memory that does not grow with their number."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bayesqa.core.methods import Method
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.predictors.organnet.network.device_config import DeviceConfig
from bayesqa.predictors.organnet.network.noise import NoiseSource
from bayesqa.predictors.organnet.network.organnet import OrganNet

_INPUT_NOISE, _INPUT_DROPOUT = 0.1, 1.645  # Test-time augmentation; the second removes 5% of the voxels.


@dataclass(frozen=True)
class MonteCarloSample:
    seed: int
    sign: int = 1
    mirrored: bool = False
    member: int = 0


def plan_samples(count: int, seed: int, *, paired: bool, mirror: bool, members: int = 1) -> list[MonteCarloSample]:
    """Each sample is distributed as the posterior.

    `paired` follows each with its antithetic twin, which cancels the first-order part of the sampling error.
    The members take turns, and with `mirror` each sees the patient mirrored on every other turn.
    """
    group = 2 if paired else 1
    seeds = np.random.SeedSequence(seed).generate_state(count, np.uint32)
    samples = []
    for number in range(count):
        turn, member = divmod(number // group, members)
        mirrored = mirror and (turn + member) % 2 == 1
        samples.append(MonteCarloSample(int(seeds[number // group]), -1 if number % group else 1, mirrored, member))
    return samples


@dataclass(frozen=True)
class SampleSums:
    """Sums over `count` forward passes, on the device."""

    probabilities: Tensor
    entropy: Tensor
    """Of each pass's own probabilities, in nats."""
    count: int

    def __add__(self, other: "SampleSums") -> "SampleSums":
        return SampleSums(
            self.probabilities + other.probabilities, self.entropy + other.entropy, self.count + other.count
        )

    def compute_probabilities(self) -> np.ndarray:
        """The mean, (classes, z, y, x)."""
        return (self.probabilities / self.count).cpu().numpy()

    def compute_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean probabilities, and the mutual information on the scale of the normalised entropy."""
        nats = _compute_entropy(self.probabilities / self.count) - self.entropy / self.count
        return self.compute_probabilities(), (nats.clamp(min=0) / math.log(len(self.probabilities))).cpu().numpy()


@dataclass(frozen=True)
class MonteCarloSampler:
    members: Sequence[OrganNet]
    method: Method
    device_config: DeviceConfig
    mirrored_classes: Sequence[int] | None = None
    batch_size: int = 1

    @torch.inference_mode()
    def compute_sums(
        self, image: np.ndarray, samples: Sequence[MonteCarloSample], progress: Progress = ignore_progress
    ) -> SampleSums:
        """With no `samples`, each member makes one pass with its mean weights."""
        x = self.device_config.to_network_input(image[None])
        total_count, completed_count, sides = len(samples) or len(self.members), 0, []
        for mirrored in sorted({sample.mirrored for sample in samples} or {False}):
            side_samples = [sample for sample in samples if sample.mirrored == mirrored]
            probabilities = entropy = x.new_zeros((), dtype=torch.float32)
            for output in self._iterate_outputs(x.flip(-1) if mirrored else x, side_samples):
                for sample_probabilities, sample_entropy in map(self._decode_output, output):
                    probabilities, entropy = sample_probabilities.add_(probabilities), sample_entropy.add_(entropy)
                completed_count += len(output)
                progress(completed_count / total_count, "Sampling")
            if mirrored:
                probabilities, entropy = probabilities[list(self.mirrored_classes or ())].flip(-1), entropy.flip(-1)
            sides.append(SampleSums(probabilities, entropy, len(side_samples) or total_count))
        return sum(sides[1:], sides[0])

    def _iterate_outputs(self, x: Tensor, samples: Sequence[MonteCarloSample]) -> Iterator[Tensor]:
        for index, member in enumerate(self.members):
            member_samples = [sample for sample in samples if sample.member == index]
            if not samples:
                yield member(x)
            elif self.method.perturbs_input:
                for number, sample in enumerate(member_samples):
                    yield member(_perturb_input(x, self._create_noise([sample]), removes=number // 2 % 2 == 1))
            elif member_samples:
                finish = member.prepare_forward(x)
                for start in range(0, len(member_samples), self.batch_size):
                    yield finish(self._create_noise(member_samples[start : start + self.batch_size]))

    def _create_noise(self, samples: Sequence[MonteCarloSample]) -> NoiseSource:
        return NoiseSource(
            [sample.seed for sample in samples], self.device_config.device, [sample.sign for sample in samples]
        )

    def _decode_output(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """One pass's probabilities, and the entropy that is left once the weights are known."""
        logits = output.contiguous().float()
        if self.method.is_dirichlet:
            alpha = 1 + logits.clamp(max=12).exp()
            probabilities = alpha / alpha.sum(0)
            return probabilities, (probabilities * ((alpha.sum(0) + 1).digamma() - (alpha + 1).digamma())).sum(0)
        log_p = logits.log_softmax(0)
        probabilities = log_p.exp()
        return probabilities, log_p.mul_(probabilities).sum(0).neg_()


def _compute_entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=1e-30).log()).sum(0)


def _perturb_input(x: Tensor, noise: NoiseSource, removes: bool) -> Tensor:
    """The paper's two kinds of test-time augmentation: Gaussian noise, and removed voxels."""
    normal = noise.sample_normal(x.shape[1:])
    return x * (normal < _INPUT_DROPOUT) if removes else x + (_INPUT_NOISE * normal).to(x.dtype)
