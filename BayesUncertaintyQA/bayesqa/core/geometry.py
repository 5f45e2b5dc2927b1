"""Voxel grids in patient space (LPS, mm), and resampling between them.

A grid's `size` and `spacing` are (x, y, z), as in SimpleITK. Arrays, shapes, boxes and margins are (z, y, x).
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

Box = tuple[slice, ...]
Margin = Sequence[int] | Sequence[tuple[int, int]] | np.ndarray
"""For each of z, y and x: a voxel count for both sides, or the counts before and after."""
FIRST_VOXEL: Box = (slice(0, 1),) * 3
"""The box of an empty mask."""
_CORNERS = np.array(list(np.ndindex(2, 2, 2)))
_VOXEL_TOLERANCE = 0.01  # Headers round their geometry; positions within this fraction of a voxel are equal.


@dataclass(frozen=True)
class Grid:
    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    direction: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)

    @classmethod
    def from_image(cls, image: sitk.Image) -> "Grid":
        return cls(image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection())

    @classmethod
    def from_affine(cls, size: Sequence[int] | np.ndarray, affine: np.ndarray) -> "Grid":
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        direction = (affine[:3, :3] / spacing).ravel()
        return cls(tuple(map(int, size)), *(tuple(map(float, part)) for part in (spacing, affine[:3, 3], direction)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[::-1]

    @property
    def spacing_zyx(self) -> tuple[float, ...]:
        """The spacing in array order."""
        return self.spacing[::-1]

    @property
    def affine(self) -> np.ndarray:
        """The 4 x 4 matrix from a homogeneous (x, y, z) index to LPS."""
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(self.direction, (3, 3)) * self.spacing
        affine[:3, 3] = self.origin
        return affine

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine))) / 1000

    def index_to_physical(self, indices: Sequence[float] | np.ndarray) -> np.ndarray:
        """LPS positions of (..., 3) array indices."""
        return np.asarray(indices)[..., ::-1] @ self.affine[:3, :3].T + self.origin

    def physical_to_index(self, points: Sequence[float] | np.ndarray) -> np.ndarray:
        """Fractional array indices of (..., 3) LPS positions."""
        return ((np.asarray(points) - self.origin) @ np.linalg.inv(self.affine[:3, :3]).T)[..., ::-1]

    def create_image(self, array: np.ndarray) -> sitk.Image:
        image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, isVector=array.ndim == 4)
        image.SetSpacing(self.spacing)
        image.SetOrigin(self.origin)
        image.SetDirection(self.direction)
        return image

    def reorient_to_lps(self) -> "Grid":
        """Return the same voxels with axes permuted and flipped so that x points left, y posterior, z superior."""
        direction = np.reshape(self.direction, (3, 3))
        order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(direction[range(3), axes]).sum())
        reorder = np.zeros((4, 4))
        reorder[3, 3] = 1
        for new_axis, old_axis in enumerate(order):
            is_flipped = direction[new_axis, old_axis] < 0
            reorder[old_axis, new_axis] = -1 if is_flipped else 1
            reorder[old_axis, 3] = self.size[old_axis] - 1 if is_flipped else 0
        return Grid.from_affine([self.size[axis] for axis in order], self.affine @ reorder)

    def crop_to_box(self, box: Box) -> "Grid":
        """Return the subgrid of `box`, which may extend beyond this grid."""
        size = tuple(int(side.stop - side.start) for side in box[::-1])
        origin = tuple(map(float, self.index_to_physical([side.start for side in box])))
        return Grid(size, self.spacing, origin, self.direction)

    def crop_to_slices(self, start: int, stop: int) -> "Grid":
        """Return the whole slices from index `start` up to `stop`."""
        return self.crop_to_box((slice(start, stop), slice(0, self.shape[1]), slice(0, self.shape[2])))

    def add_margin(self, margin: int | np.ndarray) -> "Grid":
        """Return this grid with `margin` (z, y, x) more voxels on each side."""
        widths = np.broadcast_to(margin, 3)
        return self.crop_to_box(tuple(map(slice, -widths, self.shape + widths)))

    def grow_box(self, box: Box, margin: Margin) -> Box:
        """`box` with `margin` (z, y, x) more voxels on each side, clipped to this grid."""
        return grow_box(box, margin, self.shape)

    @property
    def center(self) -> np.ndarray:
        return self.index_to_physical((np.array(self.shape) - 1) / 2)

    def with_spacing(self, spacing: Sequence[float]) -> "Grid":
        """Return a grid with the same field of view and center, and `spacing` (x, y, z)."""
        size = np.maximum(1, np.round(np.multiply(self.size, self.spacing) / spacing))
        return self.create_centered_grid(self.center, size, spacing)

    def create_centered_grid(
        self, center: np.ndarray, size: Sequence[int] | np.ndarray, spacing: Sequence[float]
    ) -> "Grid":
        """Return a grid with this direction, `size` and `spacing`, centered on the LPS position `center`."""
        origin = center - np.reshape(self.direction, (3, 3)) @ ((np.asarray(size) - 1) / 2 * spacing)
        return Grid(tuple(map(int, size)), tuple(map(float, spacing)), tuple(map(float, origin)), self.direction)

    def get_overlap_slices(self, *others: "Grid") -> Box:
        """Return the smallest box that contains this grid's overlap with all of `others`. It may be empty."""
        start, stop = self._compute_index_bounds(others)
        start = np.clip(start, 0, self.shape)
        return tuple(map(slice, start.tolist(), np.clip(stop, start, self.shape).tolist()))

    def crop_to_overlap(self, *others: "Grid") -> "Grid":
        """Return the subgrid of `get_overlap_slices`."""
        return self.crop_to_box(self.get_overlap_slices(*others))

    def create_covering_grid(self, *others: "Grid") -> "Grid":
        """Return the smallest grid on this voxel lattice that contains `others`. It is not clipped to this grid."""
        return self.crop_to_box(tuple(map(slice, *self._compute_index_bounds(others))))

    def _compute_index_bounds(self, others: Sequence["Grid"]) -> tuple[np.ndarray, np.ndarray]:
        corners = [other.index_to_physical(_CORNERS * other.shape - 0.5) for other in others]
        indices = self.physical_to_index(np.concatenate(corners)) + 0.5
        start, stop = np.floor(indices.min(0) + _VOXEL_TOLERANCE), np.ceil(indices.max(0) - _VOXEL_TOLERANCE)
        return start.astype(int), stop.astype(int)


def grow_box(box: Box, margin: Margin, shape: Sequence[int]) -> Box:
    """Return `box` extended by `margin` and clipped to an array of `shape`."""
    widths = np.broadcast_to(np.reshape(margin, (3, -1)), (3, 2)).tolist()
    return tuple(
        slice(max(0, int(side.start - before)), min(length, int(side.stop + after)))
        for side, (before, after), length in zip(box, widths, shape, strict=True)
    )


def compute_bounding_box(mask: np.ndarray, margin: Margin = (0, 0, 0)) -> Box | None:
    """Return the bounding box of the nonzero voxels, extended by `margin`, or None if there are none."""
    slices = np.flatnonzero(mask.any(axis=(1, 2)))
    if not slices.size:
        return None
    plane = np.asarray(mask[slices[0] : slices[-1] + 1].any(axis=0))
    occupied = (slices, np.flatnonzero(plane.any(axis=1)), np.flatnonzero(plane.any(axis=0)))
    return grow_box(tuple(slice(indices[0], indices[-1] + 1) for indices in occupied), margin, mask.shape)


def resample_array(
    array: np.ndarray, source: Grid, target: Grid, *, linear: bool = False, fill: float = 0
) -> np.ndarray:
    """Resample `array` from `source` to `target`. Voxels outside `source` take the value `fill`.

    Grids on one voxel lattice (a permutation, a crop, a padding) are copied exactly. Otherwise `linear` interpolates
    trilinearly and thresholds a boolean mask at 0.5; the default is nearest neighbor.
    """
    if source == target:
        return array
    if 0 in source.size or 0 in target.size:
        return np.full(target.shape, fill, array.dtype)
    mapping = (np.linalg.inv(source.affine) @ target.affine)[:3]
    integer_mapping = np.round(mapping).astype(int)
    drift = np.abs(mapping - integer_mapping) @ [*target.size, 1]
    if drift.max() < _VOXEL_TOLERANCE and np.array_equal(np.abs(integer_mapping[:, :3]).sum(1), [1, 1, 1]):
        return _copy_voxels(array, integer_mapping, target, fill)
    # SimpleITK copies its input, so it gets only the part that is read.
    box = source.grow_box(source.get_overlap_slices(target), (1, 1, 1))
    image = source.crop_to_box(box).create_image(array[box])
    resampled = sitk.Resample(
        image,
        target.size,
        sitk.Transform(),
        sitk.sitkLinear if linear else sitk.sitkNearestNeighbor,
        target.origin,
        target.spacing,
        target.direction,
        float(fill),
        sitk.sitkFloat32 if linear else image.GetPixelID(),
    )
    values = sitk.GetArrayFromImage(resampled)
    return values >= 0.5 if array.dtype == bool else values


def _copy_voxels(array: np.ndarray, mapping: np.ndarray, target: Grid, fill: float) -> np.ndarray:
    """`mapping` takes a target index to a source index by a signed permutation and a shift."""
    axes = np.abs(mapping[:, :3]).argmax(0)
    view = array.T.transpose(axes)
    source_slices, target_slices = [], []
    for axis, source_axis in enumerate(axes):
        first, length = mapping[source_axis, 3], view.shape[axis]
        if mapping[source_axis, axis] < 0:
            view, first = np.flip(view, axis), length - 1 - first
        start = max(0, -first)
        stop = max(start, min(target.size[axis], length - first))
        target_slices.append(slice(start, stop))
        source_slices.append(slice(start + first, stop + first))
    if view.shape == target.size and all(
        side == slice(0, n) for side, n in zip(source_slices, target.size, strict=True)
    ):
        return np.ascontiguousarray(view.T)
    # Zeroed pages cost nothing until they are written.
    copy = np.full(target.shape, fill, array.dtype) if fill else np.zeros(target.shape, array.dtype)
    copy[tuple(target_slices[::-1])] = view[tuple(source_slices)].T
    return copy
