"""Failures, and the regions that maps are scored in, on a grid whose in-plane spacing is a third of the tolerance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import Box, Grid
from bayesqa.core.morphology import Radius, dilate_mask
from bayesqa.metrics.curves import Histogram
from bayesqa.metrics.overlap import MaskPair

BAND, SURROUND = "band", "surround"
SURROUND_MM, SURROUND_SLICES = 10, 2
MIN_TOLERANCE_MM = 0.5
"""Below this nothing is tolerated: every wrong voxel is a failure, and the scan's own voxels are counted."""
_HALF = 0.5 - 1e-5
_BAND_RADIUS = ((1, 0), (2, 2), (2, 2))  # A kernel of 5 x 5 x 2, whose second slice is the lower one.
_OPENING_RADIUS = ((0, 0), (1, 1), (1, 1))


@dataclass(frozen=True)
class Histograms:
    whole: Histogram
    structures: tuple[Histogram | None, ...]
    """Each structure's own region. None for an unknown one."""


def compute_error_mask(pairs: Sequence[MaskPair | None], shape: Sequence[int]) -> np.ndarray:
    """Return the mask of misclassified voxels.

    Where reference contours overlap, either label is correct, unless the prediction nests those structures too.
    """
    known = list(filter(None, pairs))
    error_mask, is_correct = np.zeros((2, *shape), bool)
    counts = np.zeros(shape, np.uint8)
    for pair in known:
        counts[pair.box] += pair.prediction
        is_correct[pair.box] |= pair.prediction & pair.reference
    for pair in known:
        errors = pair.prediction ^ pair.reference
        is_nested = (counts[pair.box][pair.prediction] > 1).any()
        error_mask[pair.box] |= errors if is_nested else errors & ~is_correct[pair.box]
    return error_mask


def get_surround_radius(grid: Grid) -> Radius:
    return [(n, n) for n in (SURROUND_SLICES, *(int(SURROUND_MM / step + 0.499) for step in grid.spacing_zyx[1:]))]


class Failures:
    """`pairs`, `unjudged` and every map lie on `source`, an axial grid. `mask` lies on `grid`, the scoring grid."""

    def __init__(
        self, pairs: Sequence[MaskPair | None], unjudged: np.ndarray, source: Grid, tolerance_mm: float
    ) -> None:
        has_tolerance = tolerance_mm >= MIN_TOLERANCE_MM
        spacing = tolerance_mm / 3
        self.source, self.unjudged = source, unjudged
        self.grid = source.with_spacing((spacing, spacing, source.spacing[2])) if has_tolerance else source
        first = source.physical_to_index(self.grid.origin)
        self._positions = [
            np.clip(
                first[axis] + np.arange(length) * self.grid.spacing_zyx[axis] / source.spacing_zyx[axis], 0, limit - 1
            )
            for axis, (length, limit) in enumerate(zip(self.grid.shape, source.shape, strict=True))
        ]
        self.pairs = [pair and self._resample_pair(pair) for pair in pairs]
        self.mask = errors = compute_error_mask(self.pairs, self.grid.shape)
        if has_tolerance:
            self.mask = np.zeros(self.grid.shape, bool)
            for pair in filter(None, self.pairs):
                box = self.grid.grow_box(pair.box, _BAND_RADIUS)
                self.mask[box] |= _open_mask(errors[box])

    def contains_voxels(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """Return whether the center of each voxel of `source` at `indices` lies in a failure."""
        nearest = (
            np.interp(coordinates, positions, np.arange(len(positions)))
            for coordinates, positions in zip(indices, self._positions, strict=True)
        )
        return self.mask[tuple(np.rint(coordinates).astype(np.intp) for coordinates in nearest)]

    def compute_histograms(self, values: np.ndarray, region: str, *, opening: int = 0) -> Histograms:
        """`opening` is the width of an in-plane gray opening of `values`, as in the paper's code."""
        radius = {BAND: _BAND_RADIUS, SURROUND: get_surround_radius(self.grid)}[region]
        counted = np.zeros(self.grid.shape, bool)
        structure_histograms: list[Histogram | None] = []
        summands = []
        for pair in self.pairs:
            if pair is None:
                structure_histograms.append(None)
                continue
            box = self.grid.grow_box(self.grid.grow_box(pair.box, radius), ((0, 0), *[(opening, opening)] * 2))
            seed = pair.prediction | pair.reference if region == BAND else pair.prediction
            padding = [(a.start - b.start, b.stop - a.stop) for a, b in zip(pair.box, box, strict=True)]
            inside = dilate_mask(np.pad(seed, padding), radius)
            if self.unjudged[box[0]].any():
                inside &= self._sample_map(self.unjudged, box) < _HALF
            sampled = self._sample_map(values, box)
            if opening:
                sampled = ndimage.grey_opening(sampled, (1, opening, opening))
            histogram = Histogram.from_values(sampled[inside], self.mask[box][inside], region)
            shared = inside & counted[box]
            counted[box] |= inside
            structure_histograms.append(histogram)
            summands += [
                histogram,
                Histogram(region, -Histogram.from_values(sampled[shared], self.mask[box][shared], "").counts),
            ]
        return Histograms(Histogram.from_sum(summands, region), tuple(structure_histograms))

    def _resample_pair(self, pair: MaskPair) -> MaskPair:
        box = self.grid.get_overlap_slices(self.source.crop_to_box(pair.box))
        prediction, reference = (self._sample_map(m, box, pair.box) >= _HALF for m in (pair.prediction, pair.reference))
        return MaskPair(prediction, reference, self.grid.spacing_zyx, box)

    def _sample_map(self, values: np.ndarray, box: Box, source_box: Box | None = None) -> np.ndarray:
        """Interpolate bilinearly in plane, as two matrix products. `values` covers `source_box`, or all of `source`."""
        starts = [side.start for side in source_box] if source_box else [0, 0, 0]
        part, weights = [slice(box[0].start - starts[0], box[0].stop - starts[0])], []
        for axis in (1, 2):
            coordinates = self._positions[axis][box[axis]] - starts[axis]
            low, high = max(0, int(coordinates[0]) if coordinates.size else 0), int(coordinates.max(initial=0)) + 2
            part.append(slice(low, high))
            columns = np.arange(values.shape[axis])[low:high]
            weights.append(np.maximum(0, 1 - np.abs(coordinates[:, None] - columns)).astype(np.float32))
        return weights[0] @ (values[tuple(part)].astype(np.float32) @ weights[1].T)


def _open_mask(errors: np.ndarray) -> np.ndarray:
    """Binary opening with a 3 x 3 square in each slice."""
    centers = ~dilate_mask(~errors, _OPENING_RADIUS)
    centers[:, :1] = centers[:, -1:] = centers[:, :, :1] = centers[:, :, -1:] = False
    return dilate_mask(centers, _OPENING_RADIUS)
