"""Synthetic RTSTRUCT exports of automatic and approved contours, for the tests and benchmarks of `monitor`."""

from datetime import datetime, timedelta

import numpy as np
from pydicom.dataelem import RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from bayesqa.imaging.dicom.common import create_item, write_dataset

ORGANS = {"Brainstem": (0, 10, 11), "Parotid_L": (45, 0, 14), "Parotid_R": (-45, 0, 14)}
"""Center x, center y and radius in mm."""
ANGLES = np.linspace(0, 2 * np.pi, 36, endpoint=False)
SLICE_SPACING_MM = 2.5
FIRST_TIME = datetime(2025, 1, 1, 8)


def create_outlines(organ, radial_offsets_mm=0.0, shift_mm=(0, 0), slice_count=7):
    """A barrel, as (slice, point, xyz). `radial_offsets_mm` broadcasts to (slice, point)."""
    x, y, radius = ORGANS[organ]
    heights = np.linspace(-0.7, 0.7, slice_count)[:, None]
    radii = np.maximum(1, radius * np.sqrt(1 - heights**2) + radial_offsets_mm + 0 * ANGLES)
    z = np.broadcast_to(SLICE_SPACING_MM * np.arange(slice_count)[:, None], radii.shape)
    return np.stack([x + shift_mm[0] + radii * np.cos(ANGLES), y + shift_mm[1] + radii * np.sin(ANGLES), z], -1)


def draw_organ(rng, organ, edit_probability=0.6, edit_scale=1.0, drift_mm=0.0, slice_count=7):
    """The automatic and the approved outlines.

    A reviewer edits with `edit_probability`, by correcting a local error of log-normal depth and width, and always
    corrects a drift. `edit_scale` scales the width of the corrected arc.
    """
    anatomy = rng.normal(0, 1.2) + rng.normal(0, 0.8) * np.cos(2 * ANGLES + rng.uniform(0, np.pi))
    position = rng.normal(0, 3, 2)
    approved = create_outlines(organ, anatomy, position, slice_count)
    angles = np.angle(np.exp(1j * (ANGLES - rng.normal(-np.pi / 2, 0.6))))
    width, depth_mm = edit_scale * rng.lognormal(np.log(0.8), 0.35), 2 + rng.lognormal(np.log(2), 0.5)
    error = depth_mm * np.exp(-((angles / width) ** 4)) * (rng.random() < edit_probability)
    return create_outlines(organ, anatomy + error, np.add(position, (drift_mm, 0)), slice_count), approved


def write_structure_set(path, outlines, case_number, *, approved, **attributes):
    """`outlines` holds arrays by ROI name. `attributes` override the defaults."""
    frame_uid, series_uid, instance_uid = (f"2.25.{kind}{case_number:08}" for kind in (1, 2, 3 + approved))
    time = FIRST_TIME + timedelta(days=365 / 500 * case_number)
    study = create_item(
        RTReferencedSeriesSequence=[create_item(SeriesInstanceUID=attributes.pop("series_uid", series_uid))]
    )
    defaults = {
        "SOPClassUID": RTStructureSetStorage,
        "SOPInstanceUID": instance_uid,
        "Modality": "RTSTRUCT",
        "PatientName": "Quillfeather^Synthetic",
        "PatientID": f"MRN{case_number:08}",
        "Manufacturer": "Planner" if approved else "Vendor",
        "SoftwareVersions": "1.0",
        "StructureSetLabel": "Final" if approved else "AI",
        "StructureSetDate": f"{time:%Y%m%d}",
        "StructureSetTime": f"{time:%H%M%S}",
        "ApprovalStatus": "APPROVED" if approved else "UNAPPROVED",
        "ReferencedFrameOfReferenceSequence": [
            create_item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])
        ],
        "StructureSetROISequence": [
            create_item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
            for number, name in enumerate(outlines, 1)
        ],
        "ROIContourSequence": [
            create_item(
                ReferencedROINumber=number, ContourSequence=[_create_contour_item(points) for points in polygons]
            )
            for number, polygons in enumerate(outlines.values(), 1)
        ],
    }
    dataset = create_item(**defaults | attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    write_dataset(dataset, path)
    return path


def write_case(directory, case_number, organs, **automatic_attributes):
    """`organs` holds the result of `draw_organ` by name. Returns the automatic and the approved set's path."""
    return [
        write_structure_set(
            directory / f"Quillfeather_MRN{case_number:08}" / file_name,
            {name: pair[index] for name, pair in organs.items()},
            case_number,
            approved=bool(index),
            **({} if index else automatic_attributes),
        )
        for index, file_name in enumerate(("auto.dcm", "final.dcm"))
    ]


def _create_contour_item(points):
    text = "\\".join(f"{value:.2f}" for value in points.ravel().tolist()).encode()
    text += b" " * (len(text) % 2)
    contour = create_item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
    contour[Tag("ContourData")] = RawDataElement(Tag("ContourData"), "DS", len(text), text, 0, True, True)
    return contour
