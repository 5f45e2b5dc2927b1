"""Group DICOM images into series by their headers, never by their file names."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from bayesqa.imaging.dicom.inventory import SCAN_HEADER_KEYWORDS, SCAN_MODALITIES, Instance, Inventory, UnreadableEntry
from bayesqa.imaging.dicom.parsing import get_optional_number, get_text


@dataclass(frozen=True, eq=False)
class Series:
    slices: list[Instance]
    damaged_slices: list[UnreadableEntry] = field(default_factory=list)

    @property
    def header(self) -> dict[str, str]:
        attributes = self.slices[0].attributes
        return {keyword: get_text(attributes, keyword) for keyword in SCAN_HEADER_KEYWORDS if keyword in attributes}

    @property
    def is_multi_frame(self) -> bool:
        return (get_optional_number(self.slices[0].attributes, "NumberOfFrames") or 1) > 1

    @property
    def is_stack(self) -> bool:
        return len(self.slices) > 1 or self.is_multi_frame

    @property
    def instance_uids(self) -> set[str]:
        return {get_text(image.attributes, "SOPInstanceUID") for image in self.slices} - {""}

    def __str__(self) -> str:
        """Without the SeriesDescription, which is free text and can name the patient."""
        header = self.header
        label = " ".join(filter(None, [header["Modality"], "series", header.get("SeriesNumber")]))
        return f"{label} [SeriesInstanceUID {header.get('SeriesInstanceUID') or 'missing'}, {len(self.slices)} slices]"


def find_series(inventory: Inventory) -> list[Series]:
    """Return the CT, MR and PET series without localizers, each with the damaged files that belong to it."""
    images = filter(_is_volume_slice, inventory.get_instances(*SCAN_MODALITIES))
    groups = _group_by(images, lambda image: get_text(image.attributes, "SeriesInstanceUID") or image.path.parent)
    all_series = [Series(part) for group in groups for part in _split_repeated_uid(group)]
    for entry in inventory.unreadable_entries:
        if entry.identifiers.get("Modality") in SCAN_MODALITIES:
            for series in _find_parent_series(entry, all_series):
                series.damaged_slices.append(entry)
    return all_series


def _is_volume_slice(image: Instance) -> bool:
    """False for a localizer, and for a secondary capture such as a dose report, which has no position."""
    attributes = image.attributes
    has_position = any(map(attributes.get, ("ImagePositionPatient", "ImageOrientationPatient", "NumberOfFrames")))
    return has_position and "PixelData" in attributes and "LOCALIZER" not in get_text(attributes, "ImageType")


def _split_repeated_uid(images: list[Instance]) -> list[list[Instance]]:
    """Anonymizers can give the series of different patients or studies one SeriesInstanceUID, or none."""
    patient_ids = {get_text(image.attributes, "PatientID") for image in images} - {""}
    positions = {get_text(image.attributes, "ImagePositionPatient") for image in images}
    if len(patient_ids) < 2 and len(positions) == len(images):
        return [images]
    keywords = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "SeriesNumber")
    return _group_by(images, lambda image: tuple(get_text(image.attributes, keyword) for keyword in keywords))


def _find_parent_series(entry: UnreadableEntry, all_series: list[Series]) -> list[Series]:
    if series_uid := entry.identifiers.get("SeriesInstanceUID"):
        return [series for series in all_series if series.header.get("SeriesInstanceUID") == series_uid]
    siblings = [series for series in all_series if series.slices[0].path.parent == entry.path.parent]
    return siblings if len(siblings) == 1 else []


def _group_by(images: Iterable[Instance], get_key: Callable[[Instance], Hashable]) -> list[list[Instance]]:
    groups = defaultdict(list)
    for image in images:
        groups[get_key(image)].append(image)
    return list(groups.values())
