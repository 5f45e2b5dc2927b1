"""The headers of all DICOM files in a directory tree, and every entry that could not be read."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.dataset import Dataset

from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.parsing import DamagedFileError, create_damage_error, get_identifiers, get_text, read_dataset
from bayesqa.imaging.directories import list_directory_tree

SCAN_MODALITIES = ("CT", "MR", "PT")
SCAN_HEADER_KEYWORDS = (
    *("ImageType", "SOPClassUID", "SOPInstanceUID", "StudyDate", "StudyTime", "AccessionNumber", "Modality"),
    *("ReferringPhysicianName", "SeriesDescription", "PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "SeriesInstanceUID", "StudyID", "SeriesNumber", "FrameOfReferenceUID"),
)
_KEYWORDS = (
    *SCAN_HEADER_KEYWORDS,
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "SpacingBetweenSlices"),
    *("InstanceNumber", "Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PhotometricInterpretation"),
    *("ReferencedFrameOfReferenceSequence", "StructureSetROISequence", "ReferencedSeriesSequence", "PixelData"),
    *("ReferencedStructureSetSequence", "ReferencedRTPlanSequence", "FractionGroupSequence"),
    *("DoseSummationType", "DoseType", "DoseUnits"),
)
_DICOM_SUFFIXES = (".dcm", ".ima", ".dicom")
_ARCHIVE_SUFFIXES = (".zip", ".7z", ".rar", ".tar", ".tgz")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Instance:
    path: Path
    attributes: Dataset
    """Those that discovery needs."""


@dataclass(frozen=True)
class UnreadableEntry:
    path: Path
    message: str
    """Free of paths and patient data."""
    identifiers: dict[str, str] = field(default_factory=dict)

    def log_warning(self) -> None:
        _logger.warning("%s: %s", self.path, self.message)


@dataclass(frozen=True)
class Inventory:
    instances: list[Instance]
    unreadable_entries: list[UnreadableEntry]

    def get_instances(self, *modalities: str) -> list[Instance]:
        return [instance for instance in self.instances if instance.attributes.Modality in modalities]


def read_inventory(directory: Path, read: Callable[[Path], Instance] | None = None) -> Inventory:
    """`read` replaces `read_instance`, as with a cache."""
    listing = list_directory_tree(directory)
    inventory = Inventory([], [UnreadableEntry(path, message) for path, message in listing.errors.items()])
    for path in listing.hidden_files:
        if is_dicom(path):
            _logger.warning("%s is a hidden file and is not read. Rename it to include it.", path)
    for path in listing.files:
        if path.suffix.lower() in _ARCHIVE_SUFFIXES:
            _logger.warning("%s is an archive and is not read. Extract it to include its files.", path)
        elif is_dicom(path) or path.suffix.lower() in _DICOM_SUFFIXES:
            try:
                inventory.instances.append((read or read_instance)(path))
            except DamagedFileError as error:
                inventory.unreadable_entries.append(UnreadableEntry(path, str(error), error.identifiers))
    return inventory


def read_instance(path: Path) -> Instance:
    attributes = read_dataset(path, _KEYWORDS)
    # A file that ends between two elements parses without an error.
    lacks_pixels = attributes.Modality in (*SCAN_MODALITIES, "SEG") and "PixelData" not in attributes
    is_image_class = "Image" in attributes.SOPClassUID.name if attributes.SOPClassUID else True
    if not (attributes.Modality or attributes.SOPClassUID) or (lacks_pixels and is_image_class):
        raise create_damage_error(get_identifiers(attributes))
    return Instance(path, attributes)


def read_instances(paths: Iterable[Path]) -> Iterator[Instance]:
    """Yield the readable DICOM files among `paths`, for a search that reports a missing result itself."""
    for path in filter(is_dicom, paths):
        with suppress(DamagedFileError):
            yield read_instance(path)


def remove_copies(instances: Iterable[Instance]) -> list[Instance]:
    """Keep one of the files with equal content. An equal SOPInstanceUID alone does not make a copy."""
    by_uid: dict[str, list[Instance]] = {}
    for instance in instances:
        others = by_uid.setdefault(get_text(instance.attributes, "SOPInstanceUID"), [])
        if not any(_have_equal_content(instance.path, other.path) for other in others):
            others.append(instance)
    return [instance for group in by_uid.values() for instance in group]


def _have_equal_content(first_path: Path, second_path: Path) -> bool:
    try:
        return first_path.read_bytes() == second_path.read_bytes() or (
            list(read_dataset(first_path)) == list(read_dataset(second_path))
        )
    except DamagedFileError:
        return False
