"""Decide whether a DICOM object belongs to a scan: by patient, frame of reference and referenced instances."""

import re
from collections import Counter
from collections.abc import Mapping

from pydicom.dataset import Dataset

from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.parsing import CONTOUR_DATA_TAG, describe_object, get_text

_IMAGE_REFERENCE_SEQUENCES = ("ContourImageSequence", "ReferencedInstanceSequence", "SourceImageSequence")


def count_frames_of_reference(dataset: Dataset) -> Counter[str]:
    """Return the number of ROIs in each frame of reference. Objects other than structure sets have one frame."""
    candidates = (
        [get_text(roi, "ReferencedFrameOfReferenceUID") for roi in dataset.get("StructureSetROISequence") or []],
        [get_text(item, "FrameOfReferenceUID") for item in dataset.get("ReferencedFrameOfReferenceSequence") or []],
        [get_text(dataset, "FrameOfReferenceUID")],
    )
    return Counter(filter(None, next(filter(any, candidates), [])))


def is_same_frame(dataset: Dataset, header: Mapping[str, str]) -> bool:
    """A FrameOfReferenceUID that either side omits is no mismatch."""
    frame_uids = count_frames_of_reference(dataset)
    return not frame_uids or not header.get("FrameOfReferenceUID") or header["FrameOfReferenceUID"] in frame_uids


def is_same_patient(dataset: Dataset, header: Mapping[str, str]) -> bool:
    """An attribute that either side omits is no mismatch, and neither is punctuation."""
    for keyword in ("PatientID", "PatientBirthDate"):
        values = {"".join(_tokenize_name(text)) for text in (get_text(dataset, keyword), header.get(keyword, ""))}
        if all(values) and len(values) > 1:
            return False
    return is_same_name(get_text(dataset, "PatientName"), header.get("PatientName", ""))


def is_same_name(first_name: str, second_name: str) -> bool:
    """Compare PatientName values, ignoring case, punctuation, order, initials, middle names and titles."""
    names = (first_name, second_name)
    # Systems transliterate or corrupt non-ASCII letters in incompatible ways.
    if not all(map(str.isascii, names)):
        return True
    first_parts, second_parts = (
        ["".join(_tokenize_name(part)) for part in re.split("[,^]", name)[:2]] for name in names
    )
    if all(a == b for a, b in zip(first_parts, second_parts, strict=False)):
        return True
    shorter, longer = sorted(map(_tokenize_name, names), key=len)
    if "".join(shorter) == "".join(longer):
        return True
    for token in sorted(shorter, key=len, reverse=True):
        matches = [
            other for other in longer if other == token or _is_initial(token, other) or _is_initial(other, token)
        ]
        if not matches:
            return False
        longer.remove(token if token in matches else matches[0])
    return True


def require_same_patient(dataset: Dataset, header: Mapping[str, str]) -> None:
    if not is_same_patient(dataset, header):
        raise InputError(
            f"{describe_object(dataset)} is of another patient than the scan: PatientID, PatientName or "
            "PatientBirthDate differs. Export the two together again."
        )


def require_matching_scan(dataset: Dataset, header: Mapping[str, str]) -> None:
    """Raise InputError unless `dataset` has the patient and frame of reference of the scan's `header`."""
    require_same_patient(dataset, header)
    if not is_same_frame(dataset, header):
        raise InputError(
            f"{describe_object(dataset)} is in another frame of reference than the scan "
            f"(FrameOfReferenceUID {header['FrameOfReferenceUID']}). Give the scan that it was made on."
        )


def get_image_references(dataset: Dataset) -> dict[str, set[str]]:
    """Return the referenced image UIDs by SeriesInstanceUID. The key is "" where no series is stated."""
    references: dict[str, set[str]] = {}

    def visit(parent: Dataset, series_uid: str) -> None:
        for tag in list(parent.keys()):
            if tag == CONTOUR_DATA_TAG or tag.is_private or parent[tag].VR != "SQ":
                continue
            for item in parent[tag].value:
                if item_series_uid := get_text(item, "SeriesInstanceUID"):
                    references.setdefault(item_series_uid, set())
                if parent[tag].keyword in _IMAGE_REFERENCE_SEQUENCES and item.get("ReferencedSOPInstanceUID"):
                    references.setdefault(series_uid, set()).add(get_text(item, "ReferencedSOPInstanceUID"))
                visit(item, item_series_uid or series_uid)

    visit(dataset, "")
    return references


def find_referenced_slices(dataset: Dataset, scan: Scan) -> set[str]:
    """Return the UIDs of the images of the scan's series that `dataset` references, including absent ones."""
    references, present_uids = get_image_references(dataset), set(scan.slice_uids)
    unassigned_uids = references.pop("", set()).difference(*references.values())
    groups = [*references.values(), unassigned_uids]
    return set().union(*(instance_uids for instance_uids in groups if instance_uids & present_uids))


def _tokenize_name(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold().replace("'", ""))


def _is_initial(initial: str, token: str) -> bool:
    return len(initial) == 1 and initial.isalpha() and token.startswith(initial)
