"""A plan's dose in memory."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import Grid


@dataclass(frozen=True)
class Dose:
    gray: np.ndarray
    grid: Grid

    def sample_at(self, points: np.ndarray) -> np.ndarray:
        """Return the dose in Gy at (n, 3) LPS `points`, and NaN outside the dose grid."""
        indices = self.grid.physical_to_index(np.reshape(points, (-1, 3)))
        is_covered = ((indices >= -0.5) & (indices <= np.subtract(self.grid.shape, 0.5))).all(axis=1)
        return np.where(is_covered, ndimage.map_coordinates(self.gray, indices.T, order=1, mode="nearest"), np.nan)
