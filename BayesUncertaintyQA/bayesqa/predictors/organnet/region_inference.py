"""Run one region's networks on one scan."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.methods import METHODS
from bayesqa.core.preprocessing_plan import Region
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.predictors.organnet.cropping import Cropper
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.posterior import RegionPosterior, compute_label_map
from bayesqa.predictors.organnet.sampler import MonteCarloSample, MonteCarloSampler, SampleSums
from bayesqa.predictors.organnet.tracking import blend_tiles, track_tiles

_GPU_BATCH_SIZE = 32
_MAX_FIRST_PASS_SAMPLES = 4
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RegionInference:
    loaded_model: LoadedModel
    region_index: int
    samples: Sequence[MonteCarloSample]
    scan_grid: Grid
    image: np.ndarray
    """Normalised intensities, averaged down for this region."""
    image_grid: Grid
    supports: Sequence[Contour | None] = ()
    """For each structure, the mask outside which its probability is 0, or None."""
    _first_passes: dict[Grid, tuple[np.ndarray, SampleSums]] = field(default_factory=dict)
    """The image and the sums of each crop that had a first pass."""

    @property
    def region(self) -> Region:
        return self.loaded_model.card.plan.regions[self.region_index]

    @cached_property
    def cropper(self) -> Cropper:
        uses_scan_slices = self.loaded_model.card.plan.can_use_slices(self.region, self.image_grid.spacing[2])
        return Cropper(self.region, self.image_grid, uses_scan_slices)

    @cached_property
    def _first_samples(self) -> list[MonteCarloSample]:
        """They share one run of the encoder."""
        return [each for each in self.samples if each.member == 0 and not each.mirrored][:_MAX_FIRST_PASS_SAMPLES]

    def run_first_pass(self, crop: Grid) -> RegionPosterior:
        """The mean of the first few samples, without mutual information. `sample_posterior` reuses them."""
        image = self._resample_image(crop)
        sums = self._compute_sums(image, self._first_samples, ignore_progress)
        self._first_passes[crop] = image, sums
        return self._build_posterior(crop, image, sums.compute_probabilities(), np.zeros_like(image))

    def find_tiles(self, first: Grid) -> list[Grid]:
        return track_tiles(
            first, self.image_grid, lambda tile: compute_label_map(self.run_first_pass(tile).probabilities) > 0
        )

    def sample_posterior(self, crops: Sequence[Grid], progress: Progress = ignore_progress) -> RegionPosterior:
        """Several `crops` are tiles on one voxel lattice, and are blended."""
        outputs = []
        for index, crop in enumerate(crops):
            image, sums = self._sample_crop(
                crop, scale_progress(progress, index / len(crops), (index + 1) / len(crops))
            )
            outputs.append(sums.compute_maps())
        if len(crops) == 1:
            return self._build_posterior(crop, image, *outputs[0])
        maps, grid = blend_tiles(crops, [np.concatenate([info[None], each[1:]]) for each, info in outputs])
        mutual_information = maps[0].copy()
        maps[0] = np.maximum(1 - maps[1:].sum(0), 0)
        return self._build_posterior(grid, self._resample_image(grid), maps, mutual_information)

    def _resample_image(self, grid: Grid) -> np.ndarray:
        return resample_array(self.image, self.image_grid, grid, linear=True)

    def _build_posterior(
        self, grid: Grid, image: np.ndarray, probabilities: np.ndarray, mutual_information: np.ndarray
    ) -> RegionPosterior:
        for class_index, support in enumerate(self.supports, 1):
            if support is not None:
                is_supported = resample_array(support.mask, support.grid, grid)
                probabilities[0] += probabilities[class_index] * ~is_supported
                probabilities[class_index] *= is_supported
        scan_box = self.scan_grid.crop_to_overlap(grid)
        return RegionPosterior(grid, image, scan_box, probabilities, mutual_information)

    def _sample_crop(self, crop: Grid, progress: Progress) -> tuple[np.ndarray, SampleSums]:
        if crop not in self._first_passes:
            image = self._resample_image(crop)
            return image, self._compute_sums(image, self.samples, progress)
        image, sums = self._first_passes.pop(crop)
        remaining = [sample for sample in self.samples if sample not in self._first_samples]
        return image, sums + self._compute_sums(image, remaining, progress) if remaining else sums

    def _compute_sums(self, image: np.ndarray, samples: Sequence[MonteCarloSample], progress: Progress) -> SampleSums:
        """A GPU takes many samples at once, and fewer when its memory runs out."""
        card, device_config = self.loaded_model.card, self.loaded_model.device_config
        members = self.loaded_model.networks.get_members(self.region_index)
        batch_size = min(_GPU_BATCH_SIZE, max(1, len(samples))) if device_config.device.type == "cuda" else 1
        mirrored_classes = card.plan.get_mirrored_classes(self.region)
        while True:
            try:
                sampler = MonteCarloSampler(members, METHODS[card.method], device_config, mirrored_classes, batch_size)
                return sampler.compute_sums(image, samples, progress)
            except torch.cuda.OutOfMemoryError:
                if batch_size == 1:
                    raise
                batch_size //= 2
                _logger.warning("The GPU is out of memory. Retrying with a batch of %d samples.", batch_size)
