"""The planes on which contours are drawn, and their relation to the slices of the scan's regular grid.

A position is a fractional slice index of that grid. Each slice takes its mask from the nearest plane.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydicom.dataset import Dataset

from bayesqa.core.case_warnings import report_warning
from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.identity import find_referenced_slices
from bayesqa.imaging.dicom.parsing import describe_object

POSITION_TOLERANCE = 0.1
_TIE_BREAK = 0.001
_MIN_COARSE_SPACING = 1.05


@dataclass(frozen=True)
class Planes:
    grid: Grid
    positions: np.ndarray
    """Ascending. Each plane represents the slab that reaches halfway to its neighbors."""

    @classmethod
    def from_scan(cls, scan: Scan) -> "Planes":
        """The planes of the original slices, or axial ones for a scan that is not DICOM."""
        grid = scan.grid if "SOPInstanceUID" in scan.header else scan.grid.reorient_to_lps()
        return cls(grid, np.array(scan.slice_positions or range(grid.shape[0]), float))

    @property
    def bounds(self) -> np.ndarray:
        """The limits of the slabs, one more than there are planes."""
        padded = np.pad(self.positions, 1, "reflect", reflect_type="odd")
        return (padded[:-1] + padded[1:]) / 2 - _TIE_BREAK

    def find_plane(self, position: float) -> int | None:
        """Return the index of the slab that contains `position`, or None if that slab has no slice."""
        index = int(np.searchsorted(self.bounds, position, "right")) - 1
        return index if 0 <= index < len(self.positions) and self.get_slice_indices(index) else None

    def get_slice_indices(self, plane_index: int) -> range:
        start, stop = np.ceil(self.bounds[plane_index : plane_index + 2]).clip(0, self.grid.shape[0]).astype(int)
        return range(start, stop)

    def get_slice_masks(self, contour: Contour) -> dict[int, np.ndarray]:
        """Return the non-empty whole slices of `contour`, by slice index."""
        slab = self.grid.get_overlap_slices(contour.grid)[0]
        masks = contour.resample_to(self.grid.crop_to_slices(slab.start, slab.stop))
        return {index: mask for index, mask in enumerate(masks, slab.start) if mask.any()}

    def get_plane_masks(self, contour: Contour) -> dict[int, np.ndarray]:
        """Return the non-empty masks of `contour` by plane index, each from the nearest non-empty slice of its slab."""
        slice_masks, plane_masks = self.get_slice_masks(contour), {}
        for plane_index, position in enumerate(self.positions):
            if indices := [index for index in self.get_slice_indices(plane_index) if index in slice_masks]:
                plane_masks[plane_index] = slice_masks[indices[np.abs(np.subtract(indices, position)).argmin()]]
        return plane_masks


def merge_positions(positions: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the distinct values of `positions` in ascending order, within POSITION_TOLERANCE."""
    distinct: list[float] = []
    for position in np.sort(positions):
        if not distinct or position - distinct[-1] >= POSITION_TOLERANCE:
            distinct.append(position)
    return np.array(distinct)


def infer_coarse_planes(grid: Grid, positions: Sequence[float]) -> Planes | None:
    """Return the planes of the series on which outlines at `positions` were drawn, if it is coarser than `grid`."""
    distinct = merge_positions(positions)
    gaps = np.diff(distinct)
    # A spacing repeats. An isolated gap is a skipped slice or the distance between two structures.
    is_repeated = np.abs(np.diff(gaps)) < POSITION_TOLERANCE
    is_spacing = np.append(is_repeated, False) | np.append(False, is_repeated)
    if not is_repeated.any() or np.median(gaps) < _MIN_COARSE_SPACING:
        return None
    spacing = float(np.sort(gaps[is_spacing])[(is_spacing.sum() - 1) // 2])
    if spacing < _MIN_COARSE_SPACING:
        return None
    counts = np.where(is_spacing, 1, np.maximum(1, np.round(gaps / spacing))).astype(int)
    inner = [np.linspace(distinct[i], distinct[i + 1], count, endpoint=False) for i, count in enumerate(counts)]
    before = np.arange(distinct[0] - spacing, -1 - spacing, -spacing)[::-1]
    after = np.arange(distinct[-1], max(distinct[-1], grid.shape[0]) + spacing, spacing)
    return Planes(grid, np.concatenate([before, *inner, after]))


def require_complete_scan(dataset: Dataset, scan: Scan, positions: Sequence[float]) -> None:
    """Raise InputError if `dataset` has outlines at `positions` on slices that `scan` lacks."""
    planes, description = Planes.from_scan(scan), describe_object(dataset)
    referenced_uids = find_referenced_slices(dataset, scan)
    missing_count = len(referenced_uids - set(scan.slice_uids))
    distinct = merge_positions(positions)
    outside_count = int(((distinct < planes.bounds[0]) | (distinct > planes.bounds[-1] + 2 * _TIE_BREAK)).sum())
    distances = np.abs(distinct[:, None] - planes.positions).min(axis=1)
    if missing_count and (distances > 2 * POSITION_TOLERANCE).any():
        raise InputError(
            f"{description} references {missing_count} slice(s) that are missing from the scan, and has contours "
            "there. Export the whole series again."
        )
    is_verified_complete = not missing_count and referenced_uids >= set(scan.slice_uids)
    if outside_count and scan.slice_uids and not is_verified_complete:
        raise InputError(
            f"{description} has contours on {outside_count} plane(s) beyond the first or last slice of the scan: "
            "slices are missing, or it was drawn on a longer series. Export the whole series that it was drawn on."
        )
    if missing_count:
        report_warning(f"{description} references {missing_count} missing slice(s), on which it has no contours.")
    if outside_count:
        report_warning(f"{description} has contours on {outside_count} plane(s) beyond the scan, which are not read.")
