"""The binary mask of one structure, on its own cropped grid. Contours may overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import FIRST_VOXEL, Grid, compute_bounding_box, resample_array


@dataclass(frozen=True)
class Contour:
    name: str
    mask: np.ndarray
    grid: Grid
    label: int | None = None
    """The value in the source label map, or the DICOM ROI or segment number."""
    color: tuple[int, ...] | None = None
    code: str | None = None
    """SNOMED CT code of the organ, where the file has one."""
    side: str | None = None

    @classmethod
    def from_mask(cls, name: str, mask: np.ndarray, grid: Grid, **attributes: object) -> "Contour":
        """Crop the boolean `mask` to its bounding box, with a margin of one voxel for interpolation."""
        box = compute_bounding_box(mask, (1, 1, 1)) or FIRST_VOXEL
        return cls(name, mask[box].copy(), grid.crop_to_box(box), **attributes)  # type: ignore[arg-type]

    @classmethod
    def create_empty(cls, name: str, grid: Grid) -> "Contour":
        return cls(name, np.zeros((1, 1, 1), bool), grid.crop_to_box(FIRST_VOXEL))

    @property
    def is_empty(self) -> bool:
        return not self.mask.any()

    @property
    def volume_ml(self) -> float:
        return int(np.count_nonzero(self.mask)) * self.grid.voxel_ml

    def resample_to(self, grid: Grid) -> np.ndarray:
        """Return the mask on `grid`: exact on the same voxel lattice, otherwise interpolated and thresholded."""
        return resample_array(self.mask, self.grid, grid, linear=True)


def create_misalignment_error(scan_name: str) -> InputError:
    return InputError(
        f"The contours lie mostly outside {scan_name}. Check that they belong to it and have kept their geometry."
    )


def include_deleted_contours(contours: Sequence[Contour], original: Sequence[Contour]) -> list[Contour]:
    """Return `contours`, plus an empty contour for each name that only `original` has."""
    emptied = {contour.name: replace(contour, mask=np.zeros_like(contour.mask)) for contour in original}
    return list((emptied | {contour.name: contour for contour in contours}).values())


def masks_to_label_map(contours: Sequence[Contour | None], grid: Grid) -> np.ndarray:
    """Return a map with value i + 1 in `contours[i]`. Where contours overlap, the smaller one has priority."""
    classes = np.zeros(grid.shape, np.min_scalar_type(len(contours)))
    for index, contour in sorted(enumerate(contours, 1), key=lambda each: -each[1].volume_ml if each[1] else 0):
        if contour is not None:
            box = grid.get_overlap_slices(contour.grid)
            classes[box][contour.resample_to(grid.crop_to_box(box))] = index
    return classes


def resample_pair(
    before: Contour | None, after: Contour | None, axial_grid: Grid
) -> tuple[np.ndarray, np.ndarray, Grid]:
    """Return both masks on the part of `axial_grid` that covers them, and that part. None is an empty mask."""
    grid = axial_grid.crop_to_overlap(*(contour.grid for contour in (before, after) if contour))
    old_mask, new_mask = (
        contour.resample_to(grid) if contour else np.zeros(grid.shape, bool) for contour in (before, after)
    )
    return old_mask, new_mask, grid
