"""The posterior as risk and predicted Dice read it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesqa.core.geometry import Grid
from bayesqa.core.morphology import dilate_mask
from bayesqa.metrics.failures import get_surround_radius
from bayesqa.predictors.organnet.posterior import RegionPosterior, compute_label_map, compute_structure_label_map


@dataclass(frozen=True)
class Evidence:
    """On the scan's own slices, since contours are judged there, but no finer in plane than the model sees."""

    grid: Grid
    probabilities: np.ndarray
    mutual_information: np.ndarray
    image: np.ndarray

    @classmethod
    def from_posterior(cls, posterior: RegionPosterior) -> "Evidence":
        region = posterior.scan_box
        grid = region.with_spacing((*np.maximum(region.spacing, posterior.grid.spacing)[:2], region.spacing[2]))
        information, image = (posterior.resample_map(m, grid) for m in (posterior.mutual_information, posterior.image))
        return cls(grid, posterior.resample_probabilities(grid), information, image)

    @cached_property
    def classes(self) -> np.ndarray:
        return compute_label_map(self.probabilities)

    @cached_property
    def foreground_labels(self) -> np.ndarray:
        return compute_structure_label_map(self.probabilities)

    @cached_property
    def error_probability(self) -> np.ndarray:
        """The model's own chance that a voxel's label is wrong."""
        return 1 - np.take_along_axis(self.probabilities, self.classes[None], 0)[0]

    @cached_property
    def surround(self) -> np.ndarray:
        return dilate_mask(self.classes > 0, get_surround_radius(self.grid))
