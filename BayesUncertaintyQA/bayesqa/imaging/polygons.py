"""Convert between a slice's mask and its outlines. Rasterizing the outlines reproduces the mask exactly.

Points are (row, column), with voxel centers at integer coordinates.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

_MIN_WALL_THICKNESS, _VERTEX_TOLERANCE = 0.2, 0.05
"""In voxels."""
_MAX_PROTRUSION_FRACTION = 0.1
_Point = tuple[int, int]
"""In half voxels, so that the midpoint of a voxel's edge has integer coordinates."""


def rasterize_polygons(polygons: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Return a mask of `shape` with the pixels whose centers lie within an odd number of `polygons`."""
    crossings = np.zeros((shape[0], shape[1] + 1), np.uint8)
    if polygons:
        ends = np.stack([np.concatenate(polygons), np.concatenate([np.roll(p, 1, axis=0) for p in polygons])])
        top, bottom = np.where((ends[0, :, 0] <= ends[1, :, 0])[:, None], ends, ends[::-1])
        first, stop = (np.ceil(end[:, 0]).clip(0, shape[0]).astype(int) for end in (top, bottom))
        counts = stop - first
        edges = np.repeat(np.arange(len(counts)), counts)
        rows = np.arange(counts.sum()) - (np.cumsum(counts) - stop)[edges]
        top, run = top[edges], (bottom - top)[edges]
        columns = top[:, 1] + (rows - top[:, 0]) * run[:, 1] / run[:, 0]
        np.bitwise_xor.at(crossings, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), 1)
    return np.bitwise_xor.accumulate(crossings[:, :-1], axis=1).view(bool)


def fill_nested(polygons: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Like `rasterize_polygons`, but only a nested polygon is a hole: overlapping ones are united."""
    if len(polygons) < 2:
        return rasterize_polygons(polygons, shape)
    regions = sorted((_Region(polygon, shape) for polygon in polygons), key=lambda region: -region.pixel_count)
    roots: list[_Region] = []
    distinct: list[_Region] = []
    for region in filter(lambda region: region.pixel_count, regions):
        # The smallest candidate is the direct parent.
        for other in reversed(distinct):
            if other.is_repeated_by(region):
                other.merge(region)
                break
            if other.contains(region):
                other.holes.append(region)
                distinct.append(region)
                break
        else:
            roots.append(region)
            distinct.append(region)
    mask = np.zeros(shape, bool)
    for region in roots:
        mask |= region.subtract_holes()
    return mask


class _Region:
    """A polygon with its mask and the regions directly inside it."""

    def __init__(self, polygon: np.ndarray, shape: Sequence[int]) -> None:
        self.polygon, self.mask = polygon, rasterize_polygons([polygon], shape)
        start, stop = np.array([np.floor(polygon.min(0)), np.ceil(polygon.max(0)) + 1]).clip(0).astype(int)
        self.box = tuple(map(slice, start, stop))
        self.pixel_count = int(np.count_nonzero(self.mask[self.box]))
        successors = np.roll(polygon, -1, axis=0)
        self.signed_area = float((polygon[:, 0] * successors[:, 1] - polygon[:, 1] * successors[:, 0]).sum() / 2)
        self.perimeter = float(np.linalg.norm(successors - polygon, axis=1).sum())
        self.holes: list[_Region] = []

    def count_shared_pixels(self, other: "_Region") -> int:
        return int(np.count_nonzero(self.mask[other.box] & other.mask[other.box]))

    def contains(self, smaller: "_Region") -> bool:
        """Allow a small protrusion, since the two outlines of a thin wall can cross."""
        shared_count = self.count_shared_pixels(smaller)
        limit = _MAX_PROTRUSION_FRACTION * min(smaller.pixel_count, self.pixel_count - shared_count)
        return smaller.pixel_count - shared_count <= limit

    def is_repeated_by(self, smaller: "_Region") -> bool:
        """Whether the two leave no wall between them, or run through mostly the same vertices in one direction."""
        if 2 * self.count_shared_pixels(smaller) <= self.pixel_count:
            return False
        if abs(abs(self.signed_area) - abs(smaller.signed_area)) < _MIN_WALL_THICKNESS * smaller.perimeter:
            return True
        is_shared = KDTree(self.polygon).query(smaller.polygon)[0] < _VERTEX_TOLERANCE
        return bool(is_shared.mean() > 0.5 and self.signed_area * smaller.signed_area > 0) or not self.contains(smaller)

    def merge(self, other: "_Region") -> None:
        self.mask |= other.mask

    def subtract_holes(self) -> np.ndarray:
        for hole in self.holes:
            self.mask &= ~hole.subtract_holes()
        return self.mask


def find_contours(mask: np.ndarray) -> list[np.ndarray]:
    """Return one polygon for each component of `mask`. Holes are joined by DICOM's keyhole technique."""
    successors = _find_successors(mask)
    polygons: list[list[_Point]] = []
    polygon_by_point: dict[_Point, list[_Point]] = {}
    for start in sorted(successors):
        if start in polygon_by_point:
            continue
        loop = [start]
        while successors[loop[-1]] != start:
            loop.append(successors[loop[-1]])
        row, column = start
        if mask[(row + 1) // 2, column // 2]:
            polygon = loop
            polygons.append(polygon)
        else:
            anchor = next((above, column) for above in range(row - 2, -2, -2) if (above, column) in polygon_by_point)
            polygon = polygon_by_point[anchor]
            anchor_index = polygon.index(anchor)
            polygon[anchor_index:anchor_index] = [anchor, *loop, start]
        polygon_by_point.update(dict.fromkeys(loop, polygon))
    return [_remove_collinear_points(np.array(polygon)) / 2 for polygon in polygons]


def _find_successors(mask: np.ndarray) -> dict[_Point, _Point]:
    """Marching squares: for the middle of each edge between a voxel inside and one outside, the next such point."""
    padded = np.pad(mask, 1)
    corners = np.stack([padded[:-1, :-1], padded[:-1, 1:], padded[1:, 1:], padded[1:, :-1]], -1)
    sides = ((-2, -1), (-1, 0), (0, -1), (-1, -2))
    successors = {}
    for row, column, side in np.argwhere(~corners & np.roll(corners, -1, -1)).tolist():
        inside = corners[row, column]
        leaving = next(each % 4 for each in range(side + 1, side + 4) if not inside[(each + 1) % 4])
        (entry_row, entry_column), (exit_row, exit_column) = sides[side], sides[leaving]
        successors[2 * row + entry_row, 2 * column + entry_column] = (2 * row + exit_row, 2 * column + exit_column)
    return successors


def _remove_collinear_points(points: np.ndarray) -> np.ndarray:
    headings = np.sign(np.roll(points, -1, axis=0) - points)
    return points[(headings != np.roll(headings, 1, axis=0)).any(axis=1)]
