"""What DICOM objects share: plane geometry, pixel data, identifiers, codes and saving."""

import io
import warnings
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, generate_uid

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.core.storage import convert_write_errors, write_atomically
from bayesqa.imaging.dicom.parsing import (
    describe_object,
    get_integer,
    get_numbers,
    get_required,
    get_text,
    read_dataset,
)
from bayesqa.terminology.matching import MatchCandidate
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.structures import SIDE_CODES, create_structure
from bayesqa.version import __version__

PRODUCT = "BayesUncertaintyQA"
_INHERITED_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyDate", "StudyTime"),
    *("StudyID", "AccessionNumber", "ReferringPhysicianName", "FrameOfReferenceUID"),
)


def read_instance_uid(path: Path) -> str:
    return get_text(read_dataset(path, ()), "SOPInstanceUID")


def index_by_number(items: Sequence[Dataset], keyword: str, description: str) -> dict[int, Dataset]:
    """Index `items` by their attribute `keyword`, which must be present and unique."""
    indexed: dict[int, Dataset] = {}
    for each in items:
        if (number := get_integer(each, keyword, description)) in indexed:
            raise InputError(
                f"{description} repeats {keyword} {number}, so its contours are ambiguous. Export it again."
            )
        indexed[number] = each
    return indexed


def read_plane_affine(dataset: Dataset, description: str) -> np.ndarray:
    """Return the affine from (column, row, mm along the normal, 1) to LPS."""
    row_direction, column_direction = get_numbers(dataset, "ImageOrientationPatient", description, 6).reshape(2, 3)
    row_spacing, column_spacing = get_numbers(dataset, "PixelSpacing", description, 2)
    normal = np.cross(row_direction, column_direction)
    if abs(np.linalg.norm(normal) - 1) > 0.01 or min(row_spacing, column_spacing) <= 0:
        raise InputError(f"{description} has an invalid ImageOrientationPatient or PixelSpacing. Export it again.")
    # Headers round their direction cosines. Orthonormalize them in the same order as ITK.
    axes = np.array([np.cross(column_direction, normal), column_direction, normal]).T
    affine = np.eye(4)
    affine[:3, :3] = axes / np.linalg.norm(axes, axis=0) * (column_spacing, row_spacing, 1)
    affine[:3, 3] = get_numbers(dataset, "ImagePositionPatient", description, 3)
    return affine


def decode_pixels(dataset: Dataset) -> np.ndarray:
    description = describe_object(dataset)
    get_required(dataset, "PixelData", description)
    try:
        return dataset.pixel_array
    except RuntimeError as error:
        syntax_name = dataset.file_meta.TransferSyntaxUID.name
        raise InputError(f"{description} cannot be decoded from {syntax_name}. Export it uncompressed.") from error
    except (AttributeError, ValueError) as error:
        raise InputError(f"{description} has PixelData that is cut off or damaged. Export it again.") from error


def create_item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def format_decimal_strings(values: Any) -> list[str]:
    """Format `values` as decimal strings (DS), which have at most 16 characters."""
    return [f"{value:.9g}" for value in np.ravel(values)]


def create_instance(scan: Scan, sop_class: str, modality: str, **attributes: Any) -> Dataset:
    """Create a new series of one object in the scan's study."""
    if not scan.slice_uids:
        raise InputError(
            f"The scan was not read from DICOM, and the {modality} must reference its slices. Give its DICOM directory."
        )
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPClassUID"):
        if not scan.header.get(keyword):
            raise InputError(f"The scan has no {keyword}, which the {modality} must reference. Export the scan again.")
    if not create_slice_references(scan):
        raise InputError(
            f"The scan has empty or repeated SOPInstanceUID values, which the {modality} cannot reference."
        )
    with warnings.catch_warnings():
        # The scan's own values must be repeated as they are, even where they break a rule.
        warnings.simplefilter("ignore")
        dataset = create_item(**{keyword: scan.header.get(keyword, "") for keyword in _INHERITED_KEYWORDS})
    dataset.update(
        create_item(SpecificCharacterSet="ISO_IR 192", SOPClassUID=sop_class, Modality=modality, SeriesNumber=900)
    )
    dataset.update(create_item(Manufacturer=PRODUCT, ManufacturerModelName=PRODUCT, SoftwareVersions=__version__))
    dataset.update(create_item(InstanceNumber=1, PositionReferenceIndicator="", **attributes))
    dataset.file_meta = FileMetaDataset()
    # Only an implicit length has room for a long outline.
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if modality == "RTSTRUCT" else ExplicitVRLittleEndian
    assign_new_uids(dataset)
    return dataset


def assign_new_uids(dataset: Dataset) -> None:
    """Also set the creation date and time."""
    dataset.SOPInstanceUID, dataset.SeriesInstanceUID = generate_uid(None), generate_uid(None)
    dataset.InstanceCreationDate, dataset.InstanceCreationTime = datetime.now().strftime("%Y%m%d %H%M%S").split()


def create_slice_references(scan: Scan, selection: slice = slice(None)) -> list[Dataset]:
    """Return a reference to each original slice in `selection`, or none if the UIDs do not identify the slices."""
    uids = scan.slice_uids
    if not all(uids) or len(set(uids)) < len(uids):
        return []
    sop_class_uid = scan.header.get("SOPClassUID", "")
    return [create_item(ReferencedSOPClassUID=sop_class_uid, ReferencedSOPInstanceUID=uid) for uid in uids[selection]]


def write_dataset(dataset: Dataset, path: Path) -> None:
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.get("SOPInstanceUID") or generate_uid(None)
    # Encode in memory, because pydicom re-raises a write error without its errno.
    buffer = io.BytesIO()
    if pydicom.__version__.startswith("2."):
        syntax = dataset.file_meta.TransferSyntaxUID
        dataset.is_little_endian, dataset.is_implicit_VR = syntax.is_little_endian, syntax.is_implicit_VR
        dataset.save_as(buffer, write_like_original=False)
    else:
        dataset.save_as(buffer, enforce_file_format=True)
    with convert_write_errors(path), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def to_long_string(name: str) -> str:
    """Convert `name` to a long string (LO): at most 64 bytes, and no backslash, which separates values."""
    return name.replace("\\", "/").encode()[:64].decode(errors="ignore")


def create_code_item(value: str, meaning: str, scheme: str = "SCT") -> Dataset:
    return create_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def create_organ_code(contour: Contour) -> Dataset | None:
    """Return the code item for `contour.code`, or else for the organ that `contour.name` denotes, if any."""
    implied = create_structure(contour.name, 1)
    code, side = contour.code or implied.code, contour.side or implied.side
    if not code:
        return None
    coded = create_code_item(
        code, next((o.meaning for o in ORGANS.values() if o.code == code), to_long_string(contour.name))
    )
    if side:
        coded.SegmentedPropertyTypeModifierCodeSequence = [create_code_item(SIDE_CODES[side], side.title())]
    return coded


def create_candidate(name: str, codes: Any) -> MatchCandidate:
    """Return `name` with the SNOMED CT code and the side of the code sequence `codes`."""
    coded = codes[0] if codes else Dataset()
    meanings = {
        str(each.get("CodeMeaning")).lower() for each in coded.get("SegmentedPropertyTypeModifierCodeSequence", [])
    }
    code = coded.get("CodeValue") if coded.get("CodingSchemeDesignator") == "SCT" else None
    return MatchCandidate(name, code, next((side for side in SIDE_CODES if side in meanings), None))
