"""Paint soft-edged, slightly irregular shapes into a volume. Positions are LPS, in mm."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import interpolate, ndimage

from bayesqa.core.geometry import Box, Grid

Section = tuple[float, ...]
"""An axial ellipse: z, its centre's x and y, its radii along x and y, and optionally a turn in degrees."""
_WARPS = ((1.5, 20), (0.45, 7))
"""The amplitude and the correlation length in mm of each displacement field."""
_MARGIN_MM = 8


@dataclass(frozen=True)
class Shape:
    box: Box
    depth: np.ndarray
    """About the distance from the outline within each slice, positive inside."""

    def erode_by(self, mm: float) -> "Shape":
        return Shape(self.box, self.depth - mm)


class Canvas:
    def __init__(self, grid: Grid, seed: int) -> None:
        self.grid, self.random = grid, np.random.default_rng(seed)
        self.voxels = np.zeros(grid.shape, np.float32)
        self.axes = [
            np.float32(start) + step * np.arange(length, dtype=np.float32)
            for start, step, length in zip(grid.origin[::-1], grid.spacing_zyx, grid.shape, strict=True)
        ]
        z, y, x = np.ix_(*self.axes)
        # Every shape is drawn in warped coordinates, so that none is a perfect ellipse and neighbours still fit.
        self.x, self.y = (
            axis + sum(mm * self.generate_noise(correlation_length) for mm, correlation_length in _WARPS)
            for axis in (x, y)
        )
        self.z = z

    def generate_noise(self, *correlation_lengths_mm: float) -> np.ndarray:
        """Return a smooth random field of about unit variance, with one correlation length or one for each axis."""
        weights = []
        for positions, correlation_length in zip(self.axes, np.broadcast_to(correlation_lengths_mm, 3), strict=True):
            knots = np.arange(
                positions[0] - correlation_length, positions[-1] + 2 * correlation_length, correlation_length
            )
            kernel = np.exp(-1.2 * np.square((positions[:, None] - knots) / correlation_length))
            kernel[kernel < 1e-4] = 0
            weights.append((kernel / np.linalg.norm(kernel, axis=1, keepdims=True)).astype(np.float32))
        along_z, along_y, along_x = weights
        field = self.random.standard_normal([weight.shape[1] for weight in weights], np.float32)
        return along_y @ np.tensordot(along_z, field, 1) @ along_x.T

    def create_tube(self, sections: Sequence[Section], side: int = 1) -> Shape:
        """Interpolate `sections`, ordered from inferior to superior. A `side` of -1 mirrors x."""
        table = np.array([(*section, 0)[:6] for section in sections]) * (1, side, 1, 1, 1, side)
        extents = table[:, 3:5].max(1) + _MARGIN_MM
        limits = [table[[0, -1], 0], *([(table[:, n] - extents).min(), (table[:, n] + extents).max()] for n in (2, 1))]
        box = tuple(slice(*np.searchsorted(axis, limit)) for axis, limit in zip(self.axes, limits, strict=True))
        interpolated = interpolate.pchip_interpolate(table[:, 0], table[:, 1:], self.axes[0][box[0]])
        center_x, center_y, radius_x, radius_y, angle = interpolated.T.astype(np.float32)[..., None, None]
        x, y, cos, sin = (
            self.x[box] - center_x,
            self.y[box] - center_y,
            np.cos(np.radians(angle)),
            np.sin(np.radians(angle)),
        )
        u, v = (x * cos + y * sin) / radius_x + 1e-4, (y * cos - x * sin) / radius_y
        radius = np.sqrt(u * u + v * v)
        return Shape(box, (1 - radius) * radius / np.sqrt(np.square(u / radius_x) + np.square(v / radius_y)))

    def create_tube_pair(self, sections: Sequence[Section]) -> list[Shape]:
        return [self.create_tube(sections, side) for side in (1, -1)]

    def paint_shape(
        self, shape: Shape, tissue: float | np.ndarray, *, edge_mm: float = 0.9, opacity: float | np.ndarray = 1
    ) -> None:
        """`tissue` and `opacity` are numbers or fields over the whole volume."""
        tissue, opacity = (
            np.broadcast_to(np.float32(value), self.grid.shape)[shape.box] for value in (tissue, opacity)
        )
        region = self.voxels[shape.box]
        region += (shape.depth / edge_mm + 0.5).clip(0, 1) * opacity * (tissue - region)

    def compute_mask(self, shape: Shape) -> np.ndarray:
        mask = np.zeros(self.grid.shape, bool)
        mask[shape.box] = shape.depth > 0
        return mask

    def simulate_acquisition(self, noise: float) -> np.ndarray:
        """Apply slice blur, a bias field and Rician noise."""
        mixed = ndimage.gaussian_filter(self.voxels, (0.52, 0.55, 0.55), radius=1)
        shaded = mixed * np.exp(0.06 * self.generate_noise(70) + np.square(self.y / 130))
        real, imaginary = noise * self.random.standard_normal((2, *self.grid.shape), np.float32)
        return np.sqrt(np.square(shaded + real) + np.square(imaginary))
