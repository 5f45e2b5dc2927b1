"""Pair the contours in a planning system's export with their scan and dose, by UID and never by path."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydicom.dataset import Dataset

from bayesqa.core.case_warnings import collect_warnings, record_warning
from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import identity
from bayesqa.imaging.dicom.contours import CONTOUR_MODALITIES
from bayesqa.imaging.dicom.dose import read_total_dose, warn_of_unusable_dose
from bayesqa.imaging.dicom.dose_selection import select_total_dose
from bayesqa.imaging.dicom.inventory import (
    SCAN_MODALITIES,
    Instance,
    UnreadableEntry,
    read_instance,
    read_instances,
    read_inventory,
    remove_copies,
)
from bayesqa.imaging.dicom.parsing import compute_file_digest, describe_object, get_text
from bayesqa.imaging.dicom.series import Series, find_series
from bayesqa.imaging.dicom.volume import read_series
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan

CONTOURS_UID_KEY, CONTOURS_DIGEST_KEY = "ContoursSOPInstanceUID", "ContoursSHA256"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportCase:
    name: str
    """Safe as a directory name, stable between runs, and free of patient data."""
    patient: str
    """Name and ID, for display only. Never stored."""
    contours_file: Path
    series: Series | None = None
    dose_files: tuple[Path, ...] = ()
    """Their sum is the plan's total dose."""
    uids: dict[str, str] = field(default_factory=dict)
    """Identify the sources in the record of a review."""
    error_message: str | None = None
    """The reason why the case cannot be opened."""
    warnings: tuple[str, ...] = ()
    """From the selection of the dose. `read_inputs` records them."""

    @property
    def files(self) -> list[Path]:
        slices = self.series.slices if self.series else []
        return [*(image.path for image in slices), self.contours_file, *self.dose_files]

    def read_inputs(self) -> tuple[Scan, list[Contour], Dose | None]:
        if self.series is None:
            raise InputError(self.error_message)
        for message in self.warnings:
            record_warning(message)
        directory = Path(os.path.commonpath([image.path.absolute().parent for image in self.series.slices]))
        scan = read_scan(replace(read_series(self.series, self.name), source=directory))
        return scan, read_contours(self.contours_file, scan), read_total_dose(self.dose_files, scan, self.name)


def find_cases(directory: Path, read: Callable[[Path], Instance] = read_instance) -> list[ExportCase]:
    """Return one case for each RTSTRUCT or SEG, and a refused one for each entry that is unreadable or unmatched."""
    inventory = read_inventory(directory, read)
    all_series = find_series(inventory)
    stacks = [series for series in all_series if series.is_stack]
    contour_sets = remove_copies(inventory.get_instances(*CONTOUR_MODALITIES))
    doses, plans = remove_copies(inventory.get_instances("RTDOSE")), inventory.get_instances("RTPLAN")
    uid_counts = Counter(get_text(instance.attributes, "SOPInstanceUID") for instance in contour_sets)
    cases = [_create_case(instance, uid_counts, stacks, doses, plans) for instance in contour_sets]
    used_series = [case.series for case in cases if case.series]
    for entry in inventory.unreadable_entries:
        if not any(entry in series.damaged_slices for series in used_series):
            entry.log_warning()
            # An entry that may hold contours or a scan must appear in the worklist.
            if entry.identifiers.get("Modality", "") in ("", *CONTOUR_MODALITIES, *SCAN_MODALITIES):
                cases.append(_refuse_entry(entry, directory))
    if not cases:
        raise InputError(
            "The directory holds no RTSTRUCT or DICOM SEG. Export the contours too, or give them after the scan."
        )
    for dose in doses:
        try:
            _find_compatible_series(dose.attributes, stacks)
        except InputError as error:
            name = _create_name("RTDOSE", get_text(dose.attributes, "SOPInstanceUID") or compute_file_digest(dose.path))
            cases.append(ExportCase(name, format_patient(dose.attributes), dose.path, error_message=str(error)))
    _warn_of_unused_series(all_series, used_series)
    return sorted(cases, key=lambda case: (case.patient, case.name))


def find_instance(files: Iterable[Path], uid: str) -> Path | None:
    """Return the first of `files` whose SOPInstanceUID is `uid`."""
    return next((each.path for each in read_instances(files) if each.attributes.get("SOPInstanceUID") == uid), None)


def format_patient(attributes: Dataset | Mapping[str, str]) -> str:
    """Format the patient's name and ID for display."""
    name = ", ".join(filter(None, str(attributes.get("PatientName") or "").split("^"))) or "No name"
    return f"{name} ({attributes.get('PatientID') or 'no ID'})"


def _create_case(
    contour_set: Instance, uid_counts: Counter[str], stacks: list[Series], doses: list[Instance], plans: list[Instance]
) -> ExportCase:
    attributes, instance_uid = contour_set.attributes, get_text(contour_set.attributes, "SOPInstanceUID")
    uids = {CONTOURS_UID_KEY: instance_uid} if instance_uid else {}
    if not instance_uid or uid_counts[instance_uid] > 1:
        _logger.warning(
            "%s has an empty or repeated SOPInstanceUID (%r). Its case is identified by the file's content.",
            *(contour_set.path, instance_uid),
        )
        uids[CONTOURS_DIGEST_KEY] = compute_file_digest(contour_set.path)
    key, patient = "".join(uids.values()), format_patient(attributes)
    try:
        series = _select_series(attributes, stacks)
    except InputError as error:
        return ExportCase(_create_name(attributes.Modality, key), patient, contour_set.path, error_message=str(error))
    header = series.header
    name = _create_name(header["Modality"], key)
    uids = {
        each: header.get(each, "") for each in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    } | uids
    selected: list[Instance] = []
    with collect_warnings() as warnings:
        if candidates := [dose for dose in doses if _is_compatible(dose.attributes, series)]:
            try:
                selected = select_total_dose(candidates, plans, instance_uid)
                uids["DoseSOPInstanceUID"] = "\\".join(get_text(each.attributes, "SOPInstanceUID") for each in selected)
            except InputError as error:
                warn_of_unusable_dose(name, error)
    dose_files = tuple(dose.path for dose in selected)
    return ExportCase(name, patient, contour_set.path, series, dose_files, uids, warnings=tuple(warnings))


def _select_series(contour_set: Dataset, stacks: list[Series]) -> Series:
    """Prefer the referenced series. Re-exported files often reference one that is absent: then the frame decides."""
    references = identity.get_image_references(contour_set)
    instance_uids = set().union(*references.values())
    referenced = [series for series in stacks if series.instance_uids & instance_uids] or [
        series for series in stacks if series.header.get("SeriesInstanceUID") in references.keys() - {""}
    ]
    candidates = [series for series in referenced if identity.is_same_frame(contour_set, series.header)]
    candidates = [series for series in candidates if identity.is_same_patient(contour_set, series.header)]
    candidates = candidates or _find_compatible_series(contour_set, referenced or stacks)
    roi_counts = identity.count_frames_of_reference(contour_set)
    counts = [roi_counts[series.header.get("FrameOfReferenceUID", "")] for series in candidates]
    candidates = [series for series, count in zip(candidates, counts, strict=True) if count == max(counts)]
    if len(candidates) > 1:
        raise InputError(
            f"{describe_object(contour_set)} fits {len(candidates)} series ({'; '.join(map(str, candidates))}). "
            "Give the directory of the one that it was drawn on, and then the file."
        )
    return candidates[0]


def _is_in_frame(dataset: Dataset, series: Series) -> bool:
    return series.header.get("FrameOfReferenceUID") in identity.count_frames_of_reference(dataset)


def _is_compatible(dataset: Dataset, series: Series) -> bool:
    return _is_in_frame(dataset, series) and identity.is_same_patient(dataset, series.header)


def _find_compatible_series(dataset: Dataset, stacks: list[Series]) -> list[Series]:
    in_frame = [series for series in stacks if _is_in_frame(dataset, series)]
    if not in_frame:
        frame_uids = ", ".join(identity.count_frames_of_reference(dataset)) or "missing"
        raise InputError(
            f"{describe_object(dataset)} shares its frame of reference (FrameOfReferenceUID {frame_uids}) with no "
            "series of Modality CT, MR or PT in the directory. Export the scan that it was made on with it."
        )
    compatible = [series for series in in_frame if identity.is_same_patient(dataset, series.header)]
    identity.require_same_patient(dataset, (compatible or in_frame)[0].header)
    return compatible


def _warn_of_unused_series(all_series: list[Series], used_series: list[Series]) -> None:
    """A scan whose contours were not exported must not appear to have passed."""
    for series in all_series:
        if series not in used_series:
            _logger.warning("Not checked, since no contours fit it: %s in %s.", series, series.slices[0].path.parent)


def _refuse_entry(entry: UnreadableEntry, directory: Path) -> ExportCase:
    name = _create_name(entry.identifiers.get("Modality") or "UNREADABLE", entry.path.relative_to(directory).as_posix())
    return ExportCase(name, "", entry.path, error_message=entry.message)


def _create_name(prefix: str, key: str) -> str:
    return f"{prefix}-{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:8]}"
