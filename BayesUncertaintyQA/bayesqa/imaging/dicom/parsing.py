"""Parse DICOM files completely when they are opened, so that later exceptions are never mistaken for damage."""

import hashlib
import logging
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import read_file_meta_info, read_partial
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from bayesqa.core.errors import InputError

CONTOUR_DATA_TAG = Tag("ContourData")
_UNDEFINED_LENGTH = 0xFFFFFFFF
_DEFER_SIZE_BYTES = 2**12
_MODALITY_BY_SOP_CLASS = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.PositronEmissionTomographyImageStorage: "PT",
    uid.RTStructureSetStorage: "RTSTRUCT",
    uid.RTDoseStorage: "RTDOSE",
    uid.RTPlanStorage: "RTPLAN",
    uid.RTIonPlanStorage: "RTPLAN",
    uid.SegmentationStorage: "SEG",
    uid.MediaStorageDirectoryStorage: "DICOMDIR",
}
_IDENTIFIERS = ("SOPClassUID", "SOPInstanceUID", "Modality", "SeriesInstanceUID")

# pydicom logs every nonconforming value, and quotes it. Real exports have hundreds, some of them patient data.
logging.getLogger("pydicom").setLevel(logging.ERROR)


class DamagedFileError(InputError):
    """A file that cannot be parsed. `identifiers` holds the identifying attributes that precede the damage."""

    def __init__(self, message: str, identifiers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.identifiers = identifiers or {}


def read_dataset(path: Path, keywords: Collection[str] | None = None) -> Dataset:
    """Parse `path`. With `keywords`, return only those attributes and the identifiers; PixelData is left empty."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise DamagedFileError(f"A DICOM file cannot be read: {error.strerror}. Check its permissions.") from error
    with stream, warnings.catch_warnings():
        # pydicom's warnings quote patient data.
        warnings.simplefilter("ignore")
        try:
            defer_size = None if keywords is None else _DEFER_SIZE_BYTES
            dataset: Dataset = pydicom.dcmread(stream, force=True, defer_size=defer_size)
            dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
            _require_complete_elements(dataset, path.stat().st_size)
            if keywords is not None:
                dataset = _select_attributes(dataset, (*_IDENTIFIERS, *keywords))
            _decode_elements(dataset)
        except MemoryError:
            raise
        except Exception as error:  # pydicom has no common exception type for malformed input.
            raise create_damage_error(_read_leading_identifiers(path)) from error
    if not dataset.get("SOPClassUID"):
        dataset.SOPClassUID = dataset.file_meta.get("MediaStorageSOPClassUID", "")
    if not dataset.get("Modality"):
        dataset.Modality = _MODALITY_BY_SOP_CLASS.get(dataset.SOPClassUID, "")
    return dataset


def create_damage_error(identifiers: dict[str, str]) -> DamagedFileError:
    return DamagedFileError(f"{describe_object(identifiers)} is cut off or damaged. Export it again.", identifiers)


def get_identifiers(dataset: Dataset) -> dict[str, str]:
    return {keyword: get_text(dataset, keyword) for keyword in _IDENTIFIERS}


def describe_object(attributes: Dataset | dict[str, str]) -> str:
    """Return the subject of a sentence, such as "The RTDOSE 1.2.3"."""
    return f"The {attributes.get('Modality') or 'DICOM file'} {attributes.get('SOPInstanceUID') or ''}".strip()


def get_text(dataset: Dataset, keyword: str) -> str:
    """Return the value as text, with a backslash between multiple values, or "" if it is absent."""
    value = dataset.get(keyword)
    return "\\".join(map(str, value)) if isinstance(value, MultiValue) else "" if value is None else str(value)


def get_required(dataset: Dataset, keyword: str, description: str) -> Any:
    """Return a non-empty value. `description` names `dataset` in the error message."""
    value = dataset.get(keyword)
    if value is None or (hasattr(value, "__len__") and not len(value)):
        raise InputError(f"{description} has no {keyword}: it is cut off or incomplete. Export it again.")
    return value


def get_numbers(dataset: Dataset, keyword: str, description: str, count: int | None = None) -> np.ndarray:
    """Return the finite values of a required attribute, exactly `count` of them if that is given."""
    get_required(dataset, keyword, description)
    values = parse_numbers(get_text(dataset, keyword).split("\\"))
    if values is None or count not in (None, len(values)):
        raise InputError(f"{description} has an invalid {keyword}; expected {count or 'only'} finite number(s).")
    return values


def get_integer(dataset: Dataset, keyword: str, description: str) -> int:
    return int(get_numbers(dataset, keyword, description, 1)[0])


def get_optional_number(dataset: Dataset, keyword: str) -> float | None:
    """Return None for an attribute that is absent, empty or not a number."""
    values = parse_numbers([get_text(dataset, keyword)])
    return None if values is None else float(values[0])


def parse_numbers(values: Sequence[Any]) -> np.ndarray | None:
    """Return None unless all `values` are finite numbers."""
    try:
        numbers = np.array(values, float)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def compute_file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _require_complete_elements(dataset: Dataset, file_size: int) -> None:
    """pydicom accepts a file that ends inside an element of defined length, or right after the file meta."""
    if not len(dataset):
        raise EOFError
    is_deflated = dataset.file_meta.TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian
    for element in dataset.values():
        is_raw = isinstance(element, RawDataElement) and element.length != _UNDEFINED_LENGTH
        if is_raw and not is_deflated and element.value_tell + element.length > file_size:  # type: ignore[union-attr]
            raise EOFError


def _select_attributes(dataset: Dataset, keywords: Collection[str]) -> Dataset:
    selection = Dataset()
    selection.file_meta = dataset.file_meta
    for keyword in keywords:
        if keyword == "PixelData" and keyword in dataset:
            selection.add_new(keyword, "OB", b"")
        elif keyword in dataset:
            selection.add(dataset[keyword])
    return selection


def _decode_elements(dataset: Dataset) -> None:
    """pydicom decodes on first access. ContourData and private elements stay raw, and are written back unchanged."""
    for tag in list(dataset.keys()):
        if tag != CONTOUR_DATA_TAG and not tag.is_private and dataset[tag].VR == "SQ":
            for item in dataset[tag].value:
                _decode_elements(item)


def _read_leading_identifiers(path: Path) -> dict[str, str]:
    identifiers = {}
    with suppress(Exception):
        identifiers["SOPClassUID"] = get_text(read_file_meta_info(path), "MediaStorageSOPClassUID")
    for keyword in _IDENTIFIERS:
        with suppress(Exception), path.open("rb") as stream:
            last_tag = Tag(keyword)
            dataset = read_partial(stream, lambda tag, *_, last_tag=last_tag: tag > last_tag, force=True)  # type: ignore[misc]
            _require_complete_elements(dataset, path.stat().st_size)
            identifiers[keyword] = get_text(dataset, keyword) or identifiers.get(keyword, "")
    modality = identifiers.get("Modality") or _MODALITY_BY_SOP_CLASS.get(uid.UID(identifiers.get("SOPClassUID", "")))
    return identifiers | {"Modality": modality or ""}
