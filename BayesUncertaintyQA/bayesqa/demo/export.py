"""A synthetic export from a planning system: a series, its RTSTRUCT and an RTDOSE."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.common import create_instance, create_item, format_decimal_strings, write_dataset
from bayesqa.imaging.dicom.rtstruct import write_rtstruct

_PEAK_GY, _FALL_OFF_MM, _DOSE_SPACING_MM, _GY_PER_UNIT = 70, 40, (3.0, 3.0, 3.0), 0.002


def write_export(
    folder: Path,
    scan: Scan,
    contours: Sequence[Contour],
    patient: str = "Phantom^Synthetic",
    modality: str = "MR",
    dose: bool = True,
) -> None:
    """Write a synthetic DICOM export: `<modality>/*.dcm`, `rtstruct.dcm` and `rtdose.dcm`.

    Args:
        folder: The output directory.
        scan: The image of the series.
        contours: The ROIs of the structure set.
        patient: PatientName, from which PatientID is derived.
        modality: "MR" or "CT".
        dose: Whether to write the RTDOSE, whose maximum lies in the first contour.
    """
    grid = scan.grid.reorient_to_lps()
    header = {key: uid.generate_uid(None) for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    slice_uids = [uid.generate_uid(None) for _ in range(grid.shape[0])]
    sop_class = uid.CTImageStorage if modality == "CT" else uid.MRImageStorage
    attributes = {"PatientName": patient, "PatientID": patient.replace("^", "-").upper(), "SOPClassUID": sop_class}
    series = replace(
        scan,
        voxels=scan.resample_to(grid),
        grid=grid,
        header={**header, **attributes, "SOPInstanceUID": "\\".join(slice_uids)},
    )

    (folder / modality).mkdir(parents=True, exist_ok=True)
    for index, voxels in enumerate(series.voxels):
        pixels = _create_pixel_attributes(np.rint(voxels).clip(-32768, 32767).astype("<i2"), grid, index)
        image = create_instance(
            series, sop_class, modality, SeriesDescription="Synthetic", PatientPosition="HFS", **pixels
        )
        image.update(create_item(SeriesInstanceUID=header["SeriesInstanceUID"], SOPInstanceUID=slice_uids[index]))
        image.update(create_item(SeriesNumber=1, InstanceNumber=index + 1, ImageType=["DERIVED", "SECONDARY", "AXIAL"]))
        if modality == "CT":
            image.update(create_item(RescaleIntercept=0, RescaleSlope=1))
        write_dataset(image, folder / modality / f"{index:04}.dcm")
    write_rtstruct(folder / "rtstruct.dcm", series, contours)
    if dose:
        write_dataset(_create_dose(series, contours[0]), folder / "rtdose.dcm")


def _create_dose(scan: Scan, target: Contour) -> Dataset:
    grid = scan.grid.with_spacing(_DOSE_SPACING_MM)
    offsets = grid.index_to_physical(np.moveaxis(np.indices(grid.shape), 0, -1)) - target.grid.index_to_physical(
        np.argwhere(target.mask).mean(0)
    )
    gray = _PEAK_GY * np.exp(-np.square(offsets / _FALL_OFF_MM).sum(-1))
    return create_instance(
        scan,
        uid.RTDoseStorage,
        "RTDOSE",
        DoseUnits="GY",
        DoseType="PHYSICAL",
        DoseSummationType="PLAN",
        DoseGridScaling=_GY_PER_UNIT,
        NumberOfFrames=grid.shape[0],
        FrameIncrementPointer=Tag("GridFrameOffsetVector"),
        GridFrameOffsetVector=format_decimal_strings(np.arange(grid.shape[0]) * grid.spacing_zyx[0]),
        ReferencedRTPlanSequence=[
            create_item(ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID=uid.generate_uid(None))
        ],
        **_create_pixel_attributes(np.rint(gray / _GY_PER_UNIT).astype("<u2"), grid, 0),
    )


def _create_pixel_attributes(values: np.ndarray, grid: Grid, index: int) -> dict[str, Any]:
    return {
        "ImagePositionPatient": format_decimal_strings(grid.index_to_physical((index, 0, 0))),
        "ImageOrientationPatient": format_decimal_strings(np.reshape(grid.direction, (3, 3)).T[:2]),
        "PixelSpacing": format_decimal_strings(grid.spacing_zyx[1:]),
        "SliceThickness": format_decimal_strings(grid.spacing_zyx[0]),
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": int(values.dtype.kind == "i"),
        "PixelData": values.tobytes(),
    }
