"""The output of one region's networks, on that region's own grid around its structures."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import Grid

_ISLAND_FRACTION = 0.2


@dataclass(frozen=True)
class RegionPosterior:
    grid: Grid
    image: np.ndarray
    """The normalised intensities that the network saw."""
    scan_box: Grid
    """The voxels of the scan that `grid` covers, in axial order and without the scan's padding."""
    probabilities: np.ndarray
    """The mean over the samples, (classes, z, y, x), background first."""
    mutual_information: np.ndarray

    def resample_probabilities(self, grid: Grid) -> np.ndarray:
        """On another grid with the same axes. Cubic in the logarithm, so that contours come back without facets."""
        logits = np.log(self.probabilities + 1e-4)
        logits = interpolate_separable(logits[1:] - logits[0], self.grid, grid)
        odds = np.concatenate([np.ones_like(logits[:1]), np.exp(logits, out=logits)])
        # Take the floor out again, so that certain voxels have no entropy.
        probability_sums = np.maximum(odds / odds.sum(0) - 1.2e-4, 0, out=odds)
        return np.divide(probability_sums, probability_sums.sum(0), out=probability_sums)

    def resample_map(self, values: np.ndarray, grid: Grid) -> np.ndarray:
        """A map of values that are not negative, on another grid with the same axes."""
        return interpolate_separable(values, self.grid, grid).clip(0)


def compute_entropy(probabilities: np.ndarray) -> np.ndarray:
    """Equation 4: -sum(p ln p) / ln(classes), over the first axis."""
    nats = -(probabilities * np.log(np.maximum(probabilities, 1e-12))).sum(0)
    return np.clip(nats / np.float32(np.log(len(probabilities))), 0, 1)


def compute_structure_label_map(probabilities: np.ndarray) -> np.ndarray:
    """The most probable class of each voxel but for the background. Many times faster than argmax over this axis."""
    classes, best = np.ones(probabilities.shape[1:], np.uint8), probabilities[1]
    for index, candidate in enumerate(probabilities[2:], 2):
        np.putmask(classes, candidate > best, index)
        best = np.maximum(best, candidate)
    return classes


def compute_label_map(probabilities: np.ndarray) -> np.ndarray:
    """The most probable class of each voxel, without components far smaller than their structure's largest."""
    classes = compute_structure_label_map(probabilities) * (probabilities[1:].max(0) > probabilities[0])
    for index, box in enumerate(ndimage.find_objects(classes), 1):
        if box is not None:
            mask = classes[box] == index
            classes[box][mask & ~remove_small_components(mask)] = 0
    return classes


def remove_small_components(mask: np.ndarray) -> np.ndarray:
    components, count = ndimage.label(mask, np.ones((3, 3, 3)))
    if count < 2:
        return mask
    sizes = np.bincount(components.ravel())[1:]
    return np.append(False, sizes >= _ISLAND_FRACTION * sizes.max())[components]


def interpolate_separable(values: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Between grids with the same axes: Catmull-Rom along each of the last three, as small matrix products."""
    first = source.physical_to_index(target.origin)
    matrices = []
    for axis in range(3):
        positions = first[axis] + np.arange(target.shape[axis]) * target.spacing_zyx[axis] / source.spacing_zyx[axis]
        gap = np.abs(positions.clip(0, source.shape[axis] - 1)[:, None] - np.arange(source.shape[axis]))
        weights = np.select([gap < 1, gap < 2], [1 - gap**2 * (2.5 - 1.5 * gap), -0.5 * (gap - 1) * (gap - 2) ** 2])
        matrices.append((weights / weights.sum(1, keepdims=True)).astype(np.float32))
    along_z, along_y, along_x = matrices
    slices = (along_z @ values.reshape(*values.shape[:-2], -1)).reshape(*values.shape[:-3], -1, *values.shape[-2:])
    return along_y @ slices @ along_x.T
