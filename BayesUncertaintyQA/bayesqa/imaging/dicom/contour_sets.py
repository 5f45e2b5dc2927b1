"""RTSTRUCT and SEG files without their scan: what identifies them, and a grid derived from their outlines."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.identity import count_frames_of_reference
from bayesqa.imaging.dicom.outlines import _read_points
from bayesqa.imaging.dicom.parsing import CONTOUR_DATA_TAG, describe_object, get_optional_number, get_text, read_dataset
from bayesqa.imaging.dicom.rtstruct import read_rtstruct
from bayesqa.imaging.files import require_size_limit

PIXEL_SPACING_MM = 1.0
_PIXEL_PHASE = 0.2
"""Keeps voxel centers off whole and half millimeters, where outlines often lie and rounding would flip voxels."""
_SAME_PLANE_MM, _MAX_PLANE_OFFSET_SLICES = 0.15, 0.2
_PATIENT_KEYWORDS = ("PatientID", "PatientName", "PatientBirthDate", "OtherPatientIDs", "AccessionNumber")
_REFERENCE_KEYWORDS = (
    *("FrameOfReferenceUID", "ReferencedFrameOfReferenceSequence", "ReferencedSeriesSequence"),
    "StructureSetROISequence",
)


@dataclass(frozen=True)
class SetHeader:
    """Identifies an RTSTRUCT, SEG or RTDOSE. Only `frame_key` and `series_key`, which hash UIDs, may be stored."""

    modality: str
    patient: dict[str, str]
    """Identifying attributes by keyword."""
    frame_key: str
    """Of the patient and the frame of reference."""
    series_key: str
    """Of the referenced series. Empty if there is none."""

    @property
    def patient_id(self) -> str:
        return (self.patient["PatientID"] or self.patient["PatientName"]).strip().casefold()


def compute_key(*values: object) -> str:
    """A digest that may be stored, provided that one of `values` cannot be enumerated, as a UID cannot."""
    return hashlib.sha256("\0".join(map(str, values)).encode(errors="replace")).hexdigest()[:32]


def parse_set_header(dataset: Dataset) -> SetHeader:
    patient = {keyword: get_text(dataset, keyword) for keyword in _PATIENT_KEYWORDS}
    series = [
        *dataset.get("ReferencedSeriesSequence", []),
        *(
            each
            for frame in dataset.get("ReferencedFrameOfReferenceSequence", [])
            for study in frame.get("RTReferencedStudySequence", [])
            for each in study.get("RTReferencedSeriesSequence", [])
        ),
    ]
    series_uids = sorted({str(each.SeriesInstanceUID) for each in series if each.get("SeriesInstanceUID")})
    frame_uids = [uid] if (uid := _get_frame_uid(dataset)) else series_uids or [get_text(dataset, "SOPInstanceUID")]
    frame_key = compute_key(
        re.sub(r"[\s^]", "", patient["PatientID"] or patient["PatientName"]).casefold(), *frame_uids
    )
    series_key = compute_key(*series_uids) if series_uids else ""
    return SetHeader(str(dataset.Modality), patient, frame_key, series_key)


def read_set_header(path: Path) -> SetHeader:
    return parse_set_header(read_dataset(path, (*_PATIENT_KEYWORDS, *_REFERENCE_KEYWORDS)))


def compute_content_key(dataset: Dataset) -> str:
    """Equal for copies of a set. Some planning systems keep the SOPInstanceUID when its contours are edited."""
    digest = hashlib.sha256(dataset.get("PixelData") or b"")
    for roi in dataset.get("ROIContourSequence") or []:
        for contour_item in roi.get("ContourSequence") or []:
            digest.update(repr(getattr(contour_item.get_item(CONTOUR_DATA_TAG), "value", None)).encode())
    return compute_key(get_text(dataset, "SOPInstanceUID"), digest.hexdigest())


def create_blank_scan(grid: Grid, header: dict[str, str] | None = None) -> Scan:
    """Stands in for a scan in readers that use only its grid and header. It allocates no voxels."""
    return Scan(np.broadcast_to(np.int16(0), grid.shape), grid, "the other contour set", header or {})


def read_rtstructs_without_scan(paths: Sequence[Path], lattice: Grid | None = None) -> list[list[Contour]]:
    """Rasterize the RTSTRUCT files `paths` on one grid: a part of `lattice`, or else one fitted to their planes."""
    datasets = [read_dataset(path) for path in paths]
    polygons = [polygon for dataset in datasets for polygon in _read_polygons(dataset)]
    if not polygons:
        raise InputError(f"{describe_object(datasets[0])} has no closed outlines. Export it with its contours.")
    lattice = lattice or _fit_lattice(polygons)
    indices = lattice.physical_to_index(np.concatenate(polygons))
    start, stop = np.floor(indices.min(axis=0)).astype(int) - 1, np.ceil(indices.max(axis=0)).astype(int) + 2
    grid = lattice.crop_to_box(tuple(map(slice, start, stop)))
    require_size_limit(grid.size, "The bounding box of the RTSTRUCT's outlines")
    # With SOPInstanceUID in the header, the reader takes the first array axis as the outlines' normal.
    scan = create_blank_scan(grid, {"SOPInstanceUID": ""})
    return [read_rtstruct(dataset, scan) for dataset in datasets]


def _get_frame_uid(dataset: Dataset) -> str:
    """The frame of reference of most ROIs. Empty if none is stated."""
    return next((uid for uid, _ in count_frames_of_reference(dataset).most_common(1)), "")


def _read_polygons(dataset: Dataset) -> list[np.ndarray]:
    """The LPS points of each closed outline in the set's main frame of reference."""
    frame_uids = ("", _get_frame_uid(dataset))
    roi_numbers = {
        get_optional_number(roi, "ROINumber")
        for roi in dataset.get("StructureSetROISequence") or []
        if get_text(roi, "ReferencedFrameOfReferenceUID") in frame_uids
    }
    description = describe_object(dataset)
    return [
        points
        for roi in dataset.get("ROIContourSequence") or []
        if get_optional_number(roi, "ReferencedROINumber") in roi_numbers
        for each in roi.get("ContourSequence") or []
        if "CLOSED" in get_text(each, "ContourGeometricType") and len(points := _read_points(each, description)) >= 3
    ]


def _fit_lattice(polygons: Sequence[np.ndarray]) -> Grid:
    """A grid whose slices are the planes of `polygons`."""
    normal = _fit_normal(polygons)
    row_axis = np.eye(3)[1 if abs(normal[0]) > 0.8 else 0]
    row_axis = row_axis - normal * (row_axis @ normal)
    row_axis /= np.linalg.norm(row_axis)
    axes = np.stack([row_axis, np.cross(normal, row_axis), normal], axis=1)
    first_mm, slice_spacing_mm = _fit_slices(np.sort([polygon.mean(axis=0) @ normal for polygon in polygons]))
    affine = np.eye(4)
    affine[:3, :3] = axes * (PIXEL_SPACING_MM, PIXEL_SPACING_MM, slice_spacing_mm)
    affine[:3, 3] = axes @ (_PIXEL_PHASE, _PIXEL_PHASE, first_mm)
    return Grid.from_affine((1, 1, 1), affine)


def _fit_normal(polygons: Sequence[np.ndarray]) -> np.ndarray:
    centered = np.concatenate([polygon - polygon.mean(axis=0) for polygon in polygons])
    normal = np.linalg.eigh(centered.T @ centered)[1][:, 0]
    return normal * np.sign(normal[np.abs(normal).argmax()])


def _fit_slices(positions_mm: np.ndarray) -> tuple[float, float]:
    """The first position and the spacing of evenly spaced slices that contain the sorted `positions_mm`."""
    planes = positions_mm[np.diff(positions_mm, prepend=-np.inf) > _SAME_PLANE_MM]
    gaps = np.diff(planes)
    if not gaps.size:
        raise InputError("The RTSTRUCT's outlines lie in one plane, so the slice spacing is unknown. Give --scan.")
    # Positions are rounded in the file, so the spacing is averaged over all adjacent planes.
    slice_counts = np.round(gaps / gaps[gaps < 1.4 * gaps.min()].mean())
    spacing_mm = (planes[-1] - planes[0]) / slice_counts.sum()
    if np.abs(planes[1:] - planes[0] - np.cumsum(slice_counts) * spacing_mm).max() > (
        _MAX_PLANE_OFFSET_SLICES * spacing_mm
    ) or (len(gaps) > 3 and np.median(slice_counts) > 1):
        raise InputError(
            f"The RTSTRUCT outlines are not on evenly spaced planes (gaps of {gaps.min():.3g} to {gaps.max():.3g} mm). "
            "Export both sets on the slices of one scan, or give --scan."
        )
    return float(planes[0]), float(spacing_mm)
