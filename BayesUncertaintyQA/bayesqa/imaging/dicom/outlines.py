"""Convert one ROI of an RTSTRUCT between outlines in patient space and masks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import FIRST_VOXEL, Grid
from bayesqa.imaging.dicom.common import create_item
from bayesqa.imaging.dicom.parsing import CONTOUR_DATA_TAG, get_optional_number, get_required, parse_numbers
from bayesqa.imaging.dicom.planes import POSITION_TOLERANCE, Planes
from bayesqa.imaging.polygons import fill_nested, find_contours, rasterize_polygons

XOR_TYPE = "CLOSEDPLANAR_XOR"


@dataclass(frozen=True, eq=False)
class Outline:
    contour_item: Dataset
    points: np.ndarray
    """(row, column) in the slice."""
    position: float
    """Fractional slice index."""


def read_outlines(roi_contour: Dataset, grid: Grid, description: str) -> list[Outline]:
    """Return the closed outlines of an item of ROIContourSequence. `description` names it in error messages."""
    outlines = []
    for contour_item in roi_contour.get("ContourSequence") or []:
        points = _read_points(contour_item, description)
        if len(points) < 3 or "CLOSED" not in str(get_required(contour_item, "ContourGeometricType", description)):
            continue
        indices = grid.physical_to_index(points)
        if np.ptp(indices[:, 0]) > 0.5:
            raise InputError(
                f"{description} has outlines that cut across the scan's slices, so they were drawn on another series. "
                "Give that series."
            )
        outlines.append(Outline(contour_item, indices[:, 1:], float(indices[:, 0].mean())))
    return outlines


def group_by_plane(outlines: Sequence[Outline], planes: Planes) -> dict[int, list[list[Outline]]]:
    """Return the coplanar groups in each plane's slab, the nearest first. Finely sampled ROIs have several."""
    slabs = defaultdict(list)
    for outline in outlines:
        if (plane_index := planes.find_plane(outline.position)) is not None:
            slabs[plane_index].append(outline)
    groups = defaultdict(list)
    for plane_index, remaining in slabs.items():
        while remaining:
            positions = np.array([outline.position for outline in remaining])
            nearest = positions[np.abs(positions - planes.positions[plane_index]).argmin()]
            group = [outline for outline in remaining if abs(outline.position - nearest) < POSITION_TOLERANCE]
            groups[plane_index].append(group)
            remaining = [outline for outline in remaining if outline not in group]
    return dict(groups)


def fill_outlines(
    outlines: Sequence[Outline], shape: Sequence[int], offset: Sequence[int] = (0, 0), *, even_odd: bool = False
) -> np.ndarray:
    """Rasterize coplanar outlines to a mask of `shape` whose first pixel is at (row, column) `offset`."""
    polygons = list({outline.points.tobytes(): outline.points - offset for outline in outlines}.values())
    if even_odd or any(outline.contour_item.ContourGeometricType == XOR_TYPE for outline in outlines):
        return rasterize_polygons(polygons, shape)
    return fill_nested(polygons, shape)


def rasterize_outlines(outlines: Sequence[Outline], planes: Planes, *, even_odd: bool) -> tuple[np.ndarray, Grid]:
    """Return the mask and its grid, which is the bounding box of `outlines` in the grid of `planes`."""
    grid, groups = planes.grid, group_by_plane(outlines, planes)
    if not groups:
        return np.zeros((1, 1, 1), bool), grid.crop_to_box(FIRST_VOXEL)
    points = np.concatenate([outline.points for slab in groups.values() for group in slab for outline in group])
    first_index, last_index = planes.get_slice_indices(min(groups))[0], planes.get_slice_indices(max(groups))[-1]
    start = np.clip([first_index - 1, *np.floor(points.min(0) - 1)], 0, np.subtract(grid.shape, 1)).astype(int)
    stop = np.clip([last_index + 2, *np.ceil(points.max(0) + 2)], start + 1, grid.shape).astype(int)
    mask = np.zeros(stop - start, bool)
    for plane_index, slab in groups.items():
        slice_indices = np.subtract(planes.get_slice_indices(plane_index), start[0])
        mask[slice_indices] = fill_outlines(slab[0], mask.shape[1:], start[1:].tolist(), even_odd=even_odd)
    return mask, grid.crop_to_box(tuple(map(slice, start, stop)))


def trace_outlines(mask: np.ndarray, position: float, grid: Grid, image_references: Sequence[Dataset]) -> list[Outline]:
    """Return the outlines of the whole-slice `mask` at the fractional slice index `position`."""
    outlines = []
    for polygon in find_contours(mask):
        points = grid.index_to_physical(np.insert(polygon, 0, position, axis=1))
        contour_item = create_item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
        value = "\\".join(f"{coordinate:.4f}" for coordinate in points.ravel().tolist()).encode()
        value += b" " * (len(value) % 2)
        contour_item[CONTOUR_DATA_TAG] = RawDataElement(CONTOUR_DATA_TAG, "DS", len(value), value, 0, True, True)
        if image_references:
            contour_item.ContourImageSequence = list(image_references)
        outlines.append(Outline(contour_item, polygon, position))
    return outlines


def _read_points(contour_item: Dataset, description: str) -> np.ndarray:
    """Parse the raw value, which is much faster than pydicom's decimals and leaves the element unchanged."""
    element = contour_item.get_item(CONTOUR_DATA_TAG)
    value = element.value if element is not None and element.value else []
    coordinates = parse_numbers(value.strip(b"\0 ").split(b"\\") if isinstance(value, bytes) else value)
    point_count = get_optional_number(contour_item, "NumberOfContourPoints") or 0
    if coordinates is None or coordinates.size % 3 or coordinates.size < 3 * (point_count - 1):
        raise InputError(
            f"{description} has damaged ContourData; expected {point_count:g} finite (x, y, z) points. Export it again."
        )
    return coordinates.reshape(-1, 3)
