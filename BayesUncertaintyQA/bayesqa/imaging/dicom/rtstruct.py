"""Reading and writing RT structure sets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import RTStructureSetStorage

from bayesqa.core.case_warnings import report_warning
from bayesqa.core.contour import Contour, create_misalignment_error
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import common
from bayesqa.imaging.dicom.common import create_item
from bayesqa.imaging.dicom.identity import count_frames_of_reference, find_referenced_slices
from bayesqa.imaging.dicom.outlines import Outline, rasterize_outlines, read_outlines, trace_outlines
from bayesqa.imaging.dicom.parsing import (
    describe_object,
    get_integer,
    get_optional_number,
    get_required,
    get_text,
    parse_numbers,
)
from bayesqa.imaging.dicom.planes import POSITION_TOLERANCE, Planes, infer_coarse_planes, require_complete_scan
from bayesqa.terminology.matching import MatchCandidate
from bayesqa.terminology.structures import create_structure

_STUDY_SOP_CLASS_UID = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True)
class Roi:
    number: int
    definition: Dataset
    """Its item of StructureSetROISequence."""
    contour_set: Dataset
    """Its item of ROIContourSequence, or a new one if it has none."""
    outlines: list[Outline]
    is_in_scan_frame: bool


def read_rtstruct(dataset: Dataset, scan: Scan, *, as_format_1: bool = False) -> list[Contour]:
    """Return every ROI in order. One that has no closed outline in the scan's frame of reference is empty.

    `as_format_1` rasterizes as the results of format 1 did: even-odd, and each outline on one slice.
    """
    rois, planes = read_rois(dataset, scan)
    positions = [outline.position for roi in rois for outline in roi.outlines]
    if as_format_1:
        planes = Planes(planes.grid, np.arange(planes.grid.shape[0], dtype=float))
    contours = []
    for roi, candidate in zip(rois, list_rois(dataset), strict=True):
        if not roi.is_in_scan_frame:
            report_warning(
                f"ROI {roi.number} ({candidate.name}) is in another frame of reference than the scan. "
                "It is not checked, and is read as empty."
            )
        mask, grid = rasterize_outlines(roi.outlines, planes, even_odd=as_format_1)
        color = parse_numbers(get_text(roi.contour_set, "ROIDisplayColor").split("\\"))
        rgb = tuple(map(int, color)) if color is not None and len(color) == 3 else None
        contours.append(Contour(candidate.name, mask, grid, roi.number, rgb, candidate.code, candidate.side))
    if not as_format_1:
        _require_defined_rois(dataset, rois)
        require_complete_scan(dataset, scan, positions)
    if positions and all(contour.is_empty for contour in contours):
        raise create_misalignment_error("the scan")
    return contours


def read_rois(dataset: Dataset, scan: Scan) -> tuple[list[Roi], Planes]:
    """Return the ROIs in order, and the planes on which the structure set was drawn."""
    description, planes = describe_object(dataset), Planes.from_scan(scan)
    definitions = common.index_by_number(
        get_required(dataset, "StructureSetROISequence", description), "ROINumber", description
    )
    if "ROIContourSequence" not in dataset:
        get_required(dataset, "ROIContourSequence", description)
    drawn_sets = [contour_set for contour_set in dataset.ROIContourSequence if contour_set.get("ContourSequence")]
    contour_sets = _index_by_roi_number(dataset.ROIContourSequence)
    contour_sets |= common.index_by_number(drawn_sets, "ReferencedROINumber", description)
    frame_uid, rois = _get_frame_uid(dataset, scan), []
    for number, definition in definitions.items():
        contour_set = contour_sets.get(number, create_item(ReferencedROINumber=number))
        is_in_frame = get_text(definition, "ReferencedFrameOfReferenceUID") in ("", frame_uid)
        outlines = read_outlines(contour_set, planes.grid, f"{description}, ROI {number},") if is_in_frame else []
        rois.append(Roi(number, definition, contour_set, outlines, is_in_frame))
    # On the series that the set was drawn on, a slice without outlines was skipped and must stay empty.
    if not find_referenced_slices(dataset, scan):
        positions = [outline.position for roi in rois for outline in roi.outlines]
        planes = infer_coarse_planes(planes.grid, positions) or planes
    return rois, planes


def list_rois(dataset: Dataset) -> list[MatchCandidate]:
    description, candidates = describe_object(dataset), []
    observations = _index_by_roi_number(dataset.get("RTROIObservationsSequence") or [])
    for definition in get_required(dataset, "StructureSetROISequence", description):
        number = get_integer(definition, "ROINumber", description)
        codes = observations.get(number, Dataset()).get("RTROIIdentificationCodeSequence")
        candidates.append(common.create_candidate(get_text(definition, "ROIName") or f"ROI {number}", codes))
    return candidates


def write_rtstruct(path: Path, scan: Scan, contours: Sequence[Contour]) -> None:
    """Write a new, unapproved set. To update an existing one, use `update_rtstruct`."""
    dataset = common.create_instance(
        scan, RTStructureSetStorage, "RTSTRUCT", OperatorsName="", StructureSetLabel="BayesQA"
    )
    series = create_item(
        SeriesInstanceUID=scan.header["SeriesInstanceUID"], ContourImageSequence=common.create_slice_references(scan)
    )
    study = create_item(
        ReferencedSOPClassUID=_STUDY_SOP_CLASS_UID,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    dataset.ReferencedFrameOfReferenceSequence = [
        create_item(FrameOfReferenceUID=dataset.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    ]
    dataset.StructureSetROISequence, dataset.ROIContourSequence, dataset.RTROIObservationsSequence = [], [], []
    for contour in contours:
        add_roi(dataset, scan, contour, Planes.from_scan(scan))
    mark_unapproved(dataset)
    common.write_dataset(dataset, path)


def add_roi(dataset: Dataset, scan: Scan, contour: Contour, planes: Planes) -> list[int]:
    """Append `contour` as a new ROI on `planes`. Return the indices of the slices that it occupies."""
    observations = dataset.setdefault("RTROIObservationsSequence", []).value
    used_numbers = [
        get_optional_number(each, keyword) or 0
        for each in (*dataset.StructureSetROISequence, *dataset.ROIContourSequence, *observations)
        for keyword in ("ROINumber", "ReferencedROINumber", "ObservationNumber")
    ]
    number, name = int(max(used_numbers, default=0)) + 1, common.to_long_string(contour.name)
    frame_uid = _get_frame_uid(dataset, scan)
    dataset.StructureSetROISequence.append(
        create_item(ROINumber=number, ReferencedFrameOfReferenceUID=frame_uid, ROIName=name, ROIGenerationAlgorithm="")
    )
    color = contour.color or create_structure(name, number).color
    contour_set, contour_items = create_item(ReferencedROINumber=number, ROIDisplayColor=list(color)), []
    for plane_index, mask in planes.get_plane_masks(contour).items():
        position = planes.positions[plane_index]
        outlines = trace_outlines(mask, position, planes.grid, create_image_references(scan, position))
        contour_items += [outline.contour_item for outline in outlines]
    if contour_items:
        contour_set.ContourSequence = contour_items
    dataset.ROIContourSequence.append(contour_set)
    observation = create_item(
        ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter=""
    )
    if code := common.create_organ_code(contour):
        observation.RTROIIdentificationCodeSequence = [code]
        observation.RTROIInterpretedType = "ORGAN" if create_structure(name, number).code else ""
    observations.append(observation)
    return list(planes.get_slice_masks(contour))


def create_image_references(scan: Scan, position: float) -> list[Dataset]:
    """Return the ContourImageSequence for an outline at `position`, which is empty between the scan's slices."""
    distances = np.abs(Planes.from_scan(scan).positions - position)
    index = int(distances.argmin())
    is_on_slice = distances[index] < POSITION_TOLERANCE
    return common.create_slice_references(scan, slice(index, index + 1)) if is_on_slice else []


def mark_unapproved(dataset: Dataset) -> None:
    dataset.ApprovalStatus = "UNAPPROVED"
    dataset.StructureSetDate, dataset.StructureSetTime = dataset.InstanceCreationDate, dataset.InstanceCreationTime
    for keyword in ("ReviewDate", "ReviewTime", "ReviewerName", "DigitalSignaturesSequence", "MACParametersSequence"):
        dataset.pop(keyword, None)


def _require_defined_rois(dataset: Dataset, rois: Sequence[Roi]) -> None:
    """Outlines that belong to no ROI would be skipped silently."""
    description, roi_numbers = describe_object(dataset), {roi.number for roi in rois}
    for contour_set in filter(lambda each: each.get("ContourSequence"), dataset.ROIContourSequence):
        if (number := get_integer(contour_set, "ReferencedROINumber", description)) not in roi_numbers:
            raise InputError(f"{description} has contours with ReferencedROINumber {number}, but no such ROINumber.")


def _get_frame_uid(dataset: Dataset, scan: Scan) -> str:
    """Return the scan's frame of reference, or for a scan without one, the frame of most ROIs."""
    roi_counts = count_frames_of_reference(dataset) or Counter([""])
    return scan.header.get("FrameOfReferenceUID") or roi_counts.most_common(1)[0][0]


def _index_by_roi_number(items: Sequence[Dataset]) -> dict[int, Dataset]:
    numbers = [get_optional_number(each, "ReferencedROINumber") for each in items]
    return {int(number): each for number, each in zip(numbers, items, strict=True) if number is not None}
