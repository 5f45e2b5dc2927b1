"""Find the structures in a whole scan with the coarse localizer network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.morphology import dilate_mask
from bayesqa.core.preprocessing_plan import PreprocessingPlan
from bayesqa.imaging.intensity import downsample_by_averaging
from bayesqa.predictors.organnet.cropping import MAX_EXTENT_FACTOR, round_up
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.network import localizer
from bayesqa.predictors.organnet.posterior import compute_label_map

_MAX_DISPLACEMENT_MM = 70.0
"""A structure further than this from where the others put it is a false detection."""
_MIN_SUPPORTED_ML, _SUPPORT_MARGIN_MM = 500.0, 9.0
_ANCHOR_RADIUS_MM = 25.0
_MAX_UNPOOLED_VOTES = 2_000_000


@dataclass(frozen=True)
class Localization:
    plan: PreprocessingPlan
    scan_grid: Grid
    grid: Grid
    """A window that is large enough for all the structures."""
    probabilities: np.ndarray

    @cached_property
    def classes(self) -> np.ndarray:
        return compute_label_map(self.probabilities)

    @cached_property
    def extents(self) -> list[Grid | None]:
        """The bounding box of each structure. None if it was not detected, or not at a plausible position."""
        boxes = ndimage.find_objects(self.classes, len(self.plan.priors))
        extents = [box and self.grid.crop_to_box(box) for box in boxes]
        translations = self._compute_translations(extents)
        if len(translations) > 2:
            median = np.median(list(translations.values()), axis=0)
            for index, translation in translations.items():
                allowed_mm = _MAX_DISPLACEMENT_MM + max(self.plan.priors[index].extent_mm or (0,)) / 2
                if np.linalg.norm(translation - median) > allowed_mm:
                    extents[index] = None
        return extents

    @cached_property
    def expected_centers(self) -> np.ndarray | None:
        """(structures, 3) LPS positions, from the detected structures near each. None without detections or priors."""
        translations = self._compute_translations(self.extents)
        complete = {i: shift for i, shift in translations.items() if not self._reaches_scan_end(self.extents[i])}
        anchors = complete or translations
        if not anchors:
            return None
        offsets = compute_prior_offsets(self.plan, self.grid)
        weights = 1 / (np.square(offsets[:, None] - offsets[list(anchors)]).sum(2) + _ANCHOR_RADIUS_MM**2)
        return offsets + weights @ np.array(list(anchors.values())) / weights.sum(1, keepdims=True)

    def get_distance_outside_mm(self, index: int) -> float:
        """How far the expected center of a structure lies beyond the scan's nearest face; negative if inside."""
        if self.expected_centers is None:
            return -np.inf
        offsets = np.abs(
            self.scan_grid.physical_to_index(self.expected_centers[index]) - (np.array(self.scan_grid.shape) - 1) / 2
        )
        return float(np.max((offsets - np.divide(self.scan_grid.shape, 2)) * self.scan_grid.spacing_zyx))

    def get_support(self, index: int) -> Contour | None:
        """Where a large structure can lie: near its detection. None for one that the localizer resolves poorly.

        A network that sees only a sliver of such a structure at the scan's end takes other soft tissue for it.
        """
        if self.plan.priors[index].volume_ml < _MIN_SUPPORTED_ML or len(self.plan.regions) == 1:
            return None
        radius = int(np.ceil(_SUPPORT_MARGIN_MM / self.plan.locator_spacing_mm))
        return Contour("", dilate_mask(self.classes == index + 1, [(radius, radius)] * 3), self.grid)

    def get_foreground(self, indices: Sequence[int]) -> np.ndarray:
        """The probability of the structures `indices` where one of them is detected, and 0 elsewhere."""
        classes = [index + 1 for index in indices if self.extents[index]]
        return self.probabilities[classes].sum(0) * np.isin(self.classes, classes)

    def _compute_translations(self, extents: Sequence[Grid | None]) -> dict[int, np.ndarray]:
        if self.plan.priors[0].center_mm is None:
            return {}
        offsets = compute_prior_offsets(self.plan, self.grid)
        return {index: extent.center - offsets[index] for index, extent in enumerate(extents) if extent}

    def _reaches_scan_end(self, extent: Grid | None) -> bool:
        assert extent is not None
        slices = self.scan_grid.get_overlap_slices(extent.add_margin(1))[0]
        return slices.start == 0 or slices.stop == self.scan_grid.shape[0]


def compute_prior_offsets(plan: PreprocessingPlan, axial: Grid) -> np.ndarray:
    """(structures, 3) LPS positions of the priors' centers relative to each other, along the axes of `axial`."""
    return np.array([prior.center_mm for prior in plan.priors]) @ np.reshape(axial.direction, (3, 3)).T


@torch.inference_mode()
def localize_structures(image: np.ndarray, grid: Grid, loaded_model: LoadedModel) -> Localization:
    """Choose the window of the normalised `image` that best holds all the structures together."""
    plan = loaded_model.card.plan
    spacing = [plan.locator_spacing_mm] * 3
    whole = grid.with_spacing(spacing)
    coarse_grid = grid.create_centered_grid(grid.center, round_up(np.add(whole.size, 2), localizer.STRIDE), spacing)
    coarse = resample_array(*downsample_by_averaging(image, grid, spacing), coarse_grid, linear=True)
    with loaded_model.device_config.enable_autocast():
        logits = loaded_model.networks.locator(loaded_model.device_config.to_network_input(coarse[None]))[0]
    probabilities = logits.contiguous().float().softmax(0).cpu().numpy()

    extent = np.divide(plan.max_extent_mm[::-1], plan.locator_spacing_mm)
    best = _find_best_window(probabilities[1:], coarse_grid, 0.8 * extent, plan)
    half = MAX_EXTENT_FACTOR * extent / 2
    box = tuple(
        slice(max(0, int(at - h)), min(n, int(at + h) + 1)) for at, h, n in zip(best, half, coarse.shape, strict=True)
    )
    return Localization(plan, grid, coarse_grid.crop_to_box(box), probabilities[(slice(None), *box)])


def _find_best_window(probabilities: np.ndarray, grid: Grid, shape: np.ndarray, plan: PreprocessingPlan) -> np.ndarray:
    """The center index of the window of `shape` voxels that the structures' `probabilities` vote for."""
    stride = 1 if probabilities.size <= _MAX_UNPOOLED_VOTES else 2
    window = np.round(shape / stride).astype(int) | 1
    window_ml = window.prod() * stride**3 * grid.voxel_ml
    votes = 0
    for probability, prior in zip(probabilities, plan.priors, strict=True):
        confident = np.square(np.square(probability))
        pooled, pooled_grid = downsample_by_averaging(confident, grid, np.multiply(grid.spacing, stride))
        volume_ml = ndimage.uniform_filter(pooled, window, mode="constant").clip(0) * window_ml
        # Each structure's vote saturates, so that one large false detection cannot outvote several true ones.
        votes += np.log1p(2 * volume_ml / max(prior.volume_ml, 10 * grid.voxel_ml))
    center = np.mean(np.nonzero(_find_plateau(np.asarray(votes))), axis=1)
    return grid.physical_to_index(pooled_grid.index_to_physical(center))


def _find_plateau(votes: np.ndarray) -> np.ndarray:
    """The connected voxels around the maximum that are within 2% of it."""
    components, _ = ndimage.label(votes >= 0.98 * votes.max())
    return components == components.flat[votes.argmax()]
