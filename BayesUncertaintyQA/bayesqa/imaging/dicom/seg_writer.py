"""Writing DICOM segmentation objects."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import SegmentationStorage, generate_uid

from bayesqa.core.contour import Contour
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import common
from bayesqa.imaging.dicom.color import rgb_to_lab
from bayesqa.imaging.dicom.common import create_code_item, create_item, format_decimal_strings
from bayesqa.imaging.dicom.planes import Planes
from bayesqa.terminology.structures import create_structure

_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
)
_IMAGE_ATTRIBUTES = {
    "ImageType": ["DERIVED", "PRIMARY"],
    "SegmentationType": "BINARY",
    "ContentLabel": "BAYESQA",
    "ContentDescription": "",
    "ContentCreatorName": "",
    "DeviceSerialNumber": "0",
    "LossyImageCompression": "00",
    "SamplesPerPixel": 1,
    "PhotometricInterpretation": "MONOCHROME2",
    "PixelRepresentation": 0,
    "BitsAllocated": 1,
    "BitsStored": 1,
    "HighBit": 0,
}


def write_seg(path: Path, scan: Scan, contours: Sequence[Contour]) -> None:
    """Binary segments on the scan's slices. They may overlap."""
    grid, planes, references = scan.grid, Planes.from_scan(scan), common.create_slice_references(scan)
    dataset = common.create_instance(
        scan, SegmentationStorage, "SEG", **_IMAGE_ATTRIBUTES, Rows=grid.shape[1], Columns=grid.shape[2]
    )
    frames, packed, remainder = [], [], np.zeros(0, bool)
    for number, contour in enumerate(contours, 1):
        # Some readers reject a segment without a frame.
        for index, mask in (planes.get_plane_masks(contour) or {0: np.zeros(grid.shape[1:], bool)}).items():
            frames.append(_create_frame(number, index, planes, references[index]))
            # Frames follow each other without regard to byte boundaries.
            bits, remainder = np.split(np.append(remainder, mask), [(remainder.size + mask.size) // 8 * 8])
            packed.append(np.packbits(bits, bitorder="little").tobytes())
    data = b"".join([*packed, np.packbits(remainder, bitorder="little").tobytes()])
    dataset.add_new("PixelData", "OB", data + b"\0" * (len(data) % 2))

    organization_uid = generate_uid(None)
    measures = create_item(PixelSpacing=format_decimal_strings(grid.spacing_zyx[1:]))
    measures.SliceThickness = format_decimal_strings(grid.spacing_zyx[0])
    if not scan.is_resampled:
        measures.SpacingBetweenSlices = measures.SliceThickness
    orientation = create_item(ImageOrientationPatient=format_decimal_strings(np.reshape(grid.direction, (3, 3)).T[:2]))
    dataset.update(
        create_item(
            ContentDate=dataset.InstanceCreationDate,
            ContentTime=dataset.InstanceCreationTime,
            SegmentSequence=[_create_segment(number, contour) for number, contour in enumerate(contours, 1)],
            NumberOfFrames=len(frames),
            PerFrameFunctionalGroupsSequence=frames,
            SharedFunctionalGroupsSequence=[
                create_item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
            ],
            DimensionOrganizationSequence=[create_item(DimensionOrganizationUID=organization_uid)],
            DimensionIndexSequence=[
                create_item(
                    DimensionOrganizationUID=organization_uid,
                    DimensionIndexPointer=Tag(index),
                    FunctionalGroupPointer=Tag(group),
                )
                for index, group in _DIMENSIONS
            ],
            ReferencedSeriesSequence=[
                create_item(SeriesInstanceUID=scan.header["SeriesInstanceUID"], ReferencedInstanceSequence=references)
            ],
        )
    )
    common.write_dataset(dataset, path)


def _create_segment(number: int, contour: Contour) -> Dataset:
    return create_item(
        SegmentNumber=number,
        SegmentLabel=common.to_long_string(contour.name),
        SegmentAlgorithmType="SEMIAUTOMATIC",
        SegmentAlgorithmName=common.PRODUCT,
        RecommendedDisplayCIELabValue=rgb_to_lab(contour.color or create_structure(contour.name, number).color),
        SegmentedPropertyCategoryCodeSequence=[create_code_item("123037004", "Anatomical Structure")],
        SegmentedPropertyTypeCodeSequence=[common.create_organ_code(contour) or create_code_item("85756007", "Tissue")],
    )


def _create_frame(number: int, index: int, planes: Planes, reference: Dataset) -> Dataset:
    purpose = create_code_item("121322", "Source image for image processing operation", "DCM")
    source = create_item(PurposeOfReferenceCodeSequence=[purpose], SpatialLocationsPreserved="YES")
    source.update(reference)
    derivation = create_item(
        SourceImageSequence=[source], DerivationCodeSequence=[create_code_item("113076", "Segmentation", "DCM")]
    )
    return create_item(
        DerivationImageSequence=[derivation],
        FrameContentSequence=[create_item(DimensionIndexValues=[number, index + 1])],
        PlanePositionSequence=[
            create_item(
                ImagePositionPatient=format_decimal_strings(
                    planes.grid.index_to_physical((planes.positions[index], 0, 0))
                )
            )
        ],
        SegmentIdentificationSequence=[create_item(ReferencedSegmentNumber=number)],
    )
