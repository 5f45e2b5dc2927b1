"""Reliability diagrams and the expected calibration error."""

from dataclasses import dataclass

import numpy as np

from bayesqa.metrics.curves import BIN_VALUES, Histogram, divide_or_nan

BINS = 10


@dataclass(frozen=True)
class Reliability:
    sums: np.ndarray
    """(3, bins): the voxels in each bin of probability, their summed probability, and how many were right."""

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray, is_correct: np.ndarray, bins: int = BINS) -> "Reliability":
        bin_indices = np.minimum(probabilities * bins, bins - 1).astype(np.intp)
        return cls(np.array([np.bincount(bin_indices, weights, bins) for weights in (None, probabilities, is_correct)]))

    @classmethod
    def from_histogram(cls, histogram: Histogram) -> "Reliability":
        """Treat the histogram's values as probabilities of failure."""
        bin_indices, voxels = (BIN_VALUES * BINS).astype(np.intp), histogram.counts.sum(0)
        return cls(
            np.array([np.bincount(bin_indices, part) for part in (voxels, voxels * BIN_VALUES, histogram.counts[1])])
        )

    @property
    def confidence(self) -> np.ndarray:
        return divide_or_nan(self.sums[1], self.sums[0])

    @property
    def accuracy(self) -> np.ndarray:
        return divide_or_nan(self.sums[2], self.sums[0])

    @property
    def ece(self) -> float:
        """Expected calibration error: |accuracy - confidence| of each bin, weighted by its voxels."""
        return float(divide_or_nan(np.abs(self.sums[2] - self.sums[1]).sum(), self.sums[0].sum()))
