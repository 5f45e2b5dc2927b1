"""Update the structure set that was read: new UIDs, and new outlines only where a mask was edited."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pydicom.charset import convert_encodings
from pydicom.dataset import Dataset
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import common
from bayesqa.imaging.dicom.common import create_item
from bayesqa.imaging.dicom.identity import require_matching_scan
from bayesqa.imaging.dicom.outlines import XOR_TYPE, Outline, fill_outlines, group_by_plane, trace_outlines
from bayesqa.imaging.dicom.parsing import describe_object, read_dataset
from bayesqa.imaging.dicom.planes import POSITION_TOLERANCE, Planes, merge_positions
from bayesqa.imaging.dicom.rtstruct import (
    Roi,
    add_roi,
    create_image_references,
    mark_unapproved,
    read_rois,
    read_rtstruct,
)
from bayesqa.imaging.polygons import rasterize_polygons
from bayesqa.terminology.matching import make_names_unique

_MAX_FINE_SPACING_RATIO = 0.9


def update_rtstruct(
    source: Path, scan: Scan, contours: Sequence[Contour], target: Path, original: Sequence[Contour] | None = None
) -> dict[str, list[int]]:
    """Write `source` to `target` with the edits in `contours`, and return the edited slice indices by ROI name.

    `original` holds the masks that were read from `source`, one for each ROI. An edit is a difference from them.
    A contour with a new name is added, and ROIs that `contours` omits are kept.
    """
    if target.exists() and target.samefile(source):
        raise InputError(f"{target} is the original structure set, which is never replaced. Choose another file.")
    dataset = read_dataset(source)
    if dataset.Modality != "RTSTRUCT":
        raise InputError(f"{describe_object(dataset)} is not an RTSTRUCT. Write a new structure set instead.")
    require_matching_scan(dataset, scan.header)
    rois, planes = read_rois(dataset, scan)
    original = read_rtstruct(dataset, scan) if original is None else original
    index_by_name = {name: index for index, name in enumerate(make_names_unique([each.name for each in original]))}
    edited_slices = {}
    for contour in contours:
        if (index := index_by_name.get(contour.name)) is not None:
            edited_slices[contour.name] = _update_roi(dataset, rois[index], scan, planes, original[index], contour)
        else:
            _ensure_encodable(contour.name, dataset)
            edited_slices[contour.name] = add_roi(dataset, scan, contour, planes)
    if dataset.get("SOPInstanceUID"):
        dataset.PredecessorStructureSetSequence = [
            create_item(ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID)
        ]
    common.assign_new_uids(dataset)
    mark_unapproved(dataset)
    common.write_dataset(dataset, target)
    return {name: indices for name, indices in edited_slices.items() if indices}


def _update_roi(dataset: Dataset, roi: Roi, scan: Scan, planes: Planes, before: Contour, after: Contour) -> list[int]:
    """Redraw the planes on which `after` differs from `before`. Return the indices of the edited slices."""
    old_slices, new_slices = planes.get_slice_masks(before), planes.get_slice_masks(after)
    empty = np.zeros(planes.grid.shape[1:], bool)
    edited_indices = [
        index
        for index in sorted(old_slices.keys() | new_slices.keys())
        if not np.array_equal(old_slices.get(index, empty), new_slices.get(index, empty))
    ]
    if not edited_indices:
        return []
    if not roi.is_in_scan_frame:
        raise InputError(
            f"{after.name} was edited, but ROI {roi.number} is in another frame of reference than the scan. "
            "Undo the edit, or draw it under a new name."
        )
    groups = group_by_plane(roi.outlines, planes)
    removed: list[Outline] = []
    added: list[Outline] = []
    new_plane_masks = {}
    for plane_index in np.unique(np.searchsorted(planes.bounds, edited_indices, "right") - 1).tolist():
        # A plane that spans several slices takes the edits of all of them.
        indices = planes.get_slice_indices(plane_index)
        old, new = (np.array([masks.get(index, empty) for index in indices]) for masks in (old_slices, new_slices))
        mask, changed = (old | new).any(0) & ~(old & ~new).any(0), (old ^ new).any(0)
        if plane_index not in groups:
            new_plane_masks[plane_index] = mask
        for group in groups.get(plane_index, []):
            kept, traced = _redraw_outlines(group, mask, changed, planes)
            removed += [outline for outline in group if outline not in kept]
            added += traced
    for position, mask in _get_new_positions(roi, planes, new_plane_masks, new_slices).items():
        added += trace_outlines(mask, position, planes.grid, create_image_references(scan, position))
    _replace_outlines(roi.contour_set, removed, added)
    if not any(contour_set is roi.contour_set for contour_set in dataset.ROIContourSequence):
        dataset.ROIContourSequence.append(roi.contour_set)
    if "ROIVolume" in roi.definition:
        roi.definition.ROIVolume = f"{after.volume_ml:.3f}"
    return edited_indices


def _redraw_outlines(
    outlines: list[Outline], mask: np.ndarray, changed: np.ndarray, planes: Planes
) -> tuple[list[Outline], list[Outline]]:
    """Make coplanar `outlines` equal `mask` in the components that have `changed` pixels. Return (kept, new)."""
    if not mask.any():
        return [], []
    current = fill_outlines(outlines, mask.shape)
    components = ndimage.label(current | mask | changed)[0]
    expected = np.where(np.isin(components, components[changed]), mask, current)
    affected = (expected ^ current) | ndimage.binary_dilation(expected & ~current)
    position = float(np.mean([outline.position for outline in outlines]))
    references = outlines[0].contour_item.get("ContourImageSequence") or []
    kept = [outline for outline in outlines if not (rasterize_polygons([outline.points], mask.shape) & affected).any()]
    traced = trace_outlines(expected ^ fill_outlines(kept, mask.shape), position, planes.grid, references)
    if np.array_equal(fill_outlines(kept + traced, mask.shape), expected):
        return kept, traced
    # Overlapping outlines cannot be replaced one at a time.
    return [], trace_outlines(expected, position, planes.grid, references)


def _get_new_positions(
    roi: Roi, planes: Planes, new_plane_masks: Mapping[int, np.ndarray], slice_masks: Mapping[int, np.ndarray]
) -> dict[float, np.ndarray]:
    """Return the mask for each position at which the ROI needs outlines and has none, on the ROI's own lattice."""
    existing = merge_positions([outline.position for outline in roi.outlines])
    # With mixed slice thickness, an ROI on the thin slices is finer than the thick ones, but has no lattice of its own.
    has_separate_lattice = (np.abs(existing[:, None] - planes.positions).min(axis=1) >= POSITION_TOLERANCE).any()
    spacing = np.median(np.diff(existing)) if has_separate_lattice and len(existing) > 1 else np.inf
    masks = {}
    for plane_index, mask in new_plane_masks.items():
        lower, upper = planes.bounds[plane_index : plane_index + 2]
        if spacing > _MAX_FINE_SPACING_RATIO * (upper - lower):
            masks[float(planes.positions[plane_index])] = mask
            continue
        # Continue into the adjacent slabs, which the existing outlines may cover only in part.
        center, bounds = planes.positions[plane_index], np.pad(planes.bounds, 1, "edge")
        start = existing[existing < lower].max(initial=-np.inf)
        stop = existing[existing >= upper].min(initial=np.inf)
        start = start + spacing / 2 if start >= bounds[plane_index] else lower
        stop = stop - spacing / 2 if stop < bounds[plane_index + 3] else upper
        anchor = existing[np.abs(existing - center).argmin()]
        for position in anchor + spacing * np.arange(*np.ceil((np.array([start, stop]) - anchor) / spacing)):
            is_duplicate = any(abs(position - other) < POSITION_TOLERANCE for other in masks)
            if not is_duplicate and (lower <= position < upper or round(position) in slice_masks):
                masks[float(position)] = mask if lower <= position < upper else slice_masks[round(position)]
    return masks


def _replace_outlines(contour_set: Dataset, removed: Sequence[Outline], added: Sequence[Outline]) -> None:
    removed_ids = {id(outline.contour_item) for outline in removed}
    old_items = list(contour_set.get("ContourSequence") or [])
    # An ROI must not mix the two closed geometric types.
    if any(each.get("ContourGeometricType") == XOR_TYPE for each in old_items):
        for outline in added:
            outline.contour_item.ContourGeometricType = XOR_TYPE
    contour_set.pop("ContourSequence", None)
    if items := [each for each in old_items if id(each) not in removed_ids] + [each.contour_item for each in added]:
        contour_set.ContourSequence = items


def _ensure_encodable(name: str, dataset: Dataset) -> None:
    """Convert `dataset` to UTF-8 if `name` is not ASCII."""
    if not name.isascii() and convert_encodings(dataset.get("SpecificCharacterSet")) != ["UTF8"]:
        dataset.decode()
        dataset.SpecificCharacterSet = "ISO_IR 192"
