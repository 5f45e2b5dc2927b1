"""The inputs of the error model, for each voxel of a contour's outline.

Stored error models depend on the meaning and the order of the rows. Lengths are in units of the error limit, so that
one model serves structures of any size. Size itself is no input: with few cases, a network would recognize each by it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.prediction import StructurePrediction
from bayesqa.imaging.intensity import downsample_by_averaging
from bayesqa.metrics.outline import Deviation, Outline, get_error_limit
from bayesqa.terminology.parser import parse_name

_POSTERIOR_FEATURE_COUNT, _DEVIATION_FEATURE_COUNT = 11, 11
_FINE, _MEDIUM, _COARSE = 0.5, 1.2, 2.5


@dataclass(frozen=True)
class _SurfaceSampler:
    """Smooths maps on a coarser grid, and reads them at the outline's points."""

    outline: Outline
    limit_mm: float

    @cached_property
    def grid(self) -> Grid:
        return self._downsample(self.outline.mask)[1]

    @cached_property
    def coordinates(self) -> np.ndarray:
        indices = self.grid.physical_to_index(self.outline.grid.index_to_physical(self.outline.indices))
        return np.clip(indices, 0, np.array(self.grid.shape) - 1).T

    def smooth_map(self, values: np.ndarray, *scales: float) -> list[np.ndarray]:
        coarse = self._downsample(values)[0]
        return [self._apply_gaussian(coarse, scale) for scale in scales]

    def sample_map(self, values: np.ndarray, *scales: float) -> list[np.ndarray]:
        return [self.read_points(smoothed) for smoothed in self.smooth_map(values, *scales)]

    def read_points(self, coarse: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(coarse, self.coordinates, order=1, mode="nearest")

    def smooth_points(self, rows: Sequence[np.ndarray], scale: float) -> list[np.ndarray]:
        """The Gaussian-weighted mean of each row over the neighbouring points of the outline."""
        cells = np.ravel_multi_index(tuple(self.coordinates.round().astype(int)), self.grid.shape)
        weights, *sums = (
            self._apply_gaussian(np.bincount(cells, row, np.prod(self.grid.shape)).reshape(self.grid.shape), scale)
            for row in (np.ones(len(cells)), *rows)
        )
        return [total.ravel()[cells] / weights.ravel()[cells] for total in sums]

    def _downsample(self, values: np.ndarray) -> tuple[np.ndarray, Grid]:
        return downsample_by_averaging(values, self.outline.grid, [self.limit_mm * 0.6] * 3)

    def _apply_gaussian(self, coarse: np.ndarray, scale: float) -> np.ndarray:
        sigma = scale * self.limit_mm / np.array(self.grid.spacing_zyx)
        return ndimage.gaussian_filter(coarse, sigma, output=np.float32, mode="constant", truncate=2.5)


def compute_error_features(
    outline: Outline,
    structure_name: str,
    tolerance_mm: float,
    prediction: StructurePrediction | None,
    deviation: Deviation | None,
) -> np.ndarray:
    """(features, points): shape and position, then the posterior of `prediction`, then the distance to an opinion."""
    sampler = _SurfaceSampler(outline, get_error_limit(tolerance_mm, outline.grid))
    zeros = [np.zeros(len(outline.indices))]
    rows = _compute_shape_features(sampler, parse_name(structure_name).side)
    rows += _compute_posterior_features(sampler, prediction) if prediction else zeros * _POSTERIOR_FEATURE_COUNT
    rows += (
        _compute_deviation_features(sampler, deviation, tolerance_mm) if deviation else zeros * _DEVIATION_FEATURE_COUNT
    )
    return np.array(np.broadcast_arrays(*rows), np.float32)


def append_organ_features(features: np.ndarray, structure_name: str, organs: Sequence[str]) -> np.ndarray:
    """One more row for each of `organs`, which is 1 for the organ of `structure_name`, on either side."""
    one_hot = np.array([organ == parse_name(structure_name).organ for organ in organs], np.float32)
    return np.concatenate([features, np.broadcast_to(one_hot[:, None], (len(organs), features.shape[1]))])


def _compute_shape_features(sampler: _SurfaceSampler, side: str | None) -> list[np.ndarray]:
    outline, limit_mm = sampler.outline, sampler.limit_mm
    positions = outline.positions
    offsets = (positions - positions.mean(0)) / (2 * positions.std(0) + 1)
    smoothed = sampler.smooth_map(outline.mask, _FINE, _MEDIUM, _COARSE)
    slopes = [
        ndimage.correlate1d(smoothed[1], np.array([1, 0, -1]) / step, axis)
        for axis, step in enumerate(sampler.grid.spacing_zyx)
    ]
    normals = np.array([sampler.read_points(slope) for slope in slopes])
    normals /= np.linalg.norm(normals, axis=0) + 1e-3
    # Positive is lateral, so that both sides share what they learn.
    lateral = {"left": 1, "right": -1}.get(side or "", np.sign(offsets[:, 2]))
    return [
        offsets[:, 0],
        offsets[:, 1],
        offsets[:, 2] * lateral,
        normals[0],
        np.abs(normals[0]),
        normals[1],
        normals[2] * lateral,
        *map(sampler.read_points, smoothed),
        np.exp((positions[:, 0].min() - positions[:, 0]) / limit_mm),
        np.exp((positions[:, 0] - positions[:, 0].max()) / limit_mm),
    ]


def _compute_posterior_features(sampler: _SurfaceSampler, prediction: StructurePrediction) -> list[np.ndarray]:
    grid, mask = sampler.outline.grid, sampler.outline.mask
    probability = resample_array(prediction.probability, prediction.grid, grid)
    variance = 4 * probability * (1 - probability)
    rows = [
        *sampler.sample_map(variance, _FINE, _MEDIUM, _COARSE),
        *sampler.sample_map(np.sqrt(variance.clip(0)), _MEDIUM),
        *sampler.sample_map(probability * ~mask, _FINE, _MEDIUM, _COARSE),
        *sampler.sample_map((1 - probability) * mask, _FINE, _MEDIUM),
        *sampler.sample_map(10 * resample_array(prediction.mutual_information, prediction.grid, grid), _MEDIUM),
        *sampler.sample_map(variance > 0.5, _MEDIUM),
    ]
    return [np.log(np.maximum(row, 0) + 0.01) for row in rows]


def _compute_deviation_features(
    sampler: _SurfaceSampler, deviation: Deviation, tolerance_mm: float
) -> list[np.ndarray]:
    distances, errors = deviation.distances / sampler.limit_mm, deviation.errors / sampler.limit_mm
    magnitudes, counts = np.log1p(np.abs(errors)), deviation.count_wrong_voxels(tolerance_mm)
    fine_magnitudes, fine_counts = sampler.smooth_points([magnitudes, counts], _FINE)
    return [
        np.log1p(distances.clip(0)),
        np.log1p((-distances).clip(0)),
        magnitudes,
        np.tanh(errors),
        np.log1p(counts),
        fine_magnitudes,
        np.log1p(fine_counts),
        *sampler.smooth_points([magnitudes, np.tanh(errors)], _MEDIUM),
        magnitudes.mean(),
        np.tanh(errors).mean(),
    ]
