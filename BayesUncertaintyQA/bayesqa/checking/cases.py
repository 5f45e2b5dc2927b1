"""The inputs of a check: one scan with its contours, or each case of a directory."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import SimpleITK as sitk

from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import Task
from bayesqa.core.scan import Scan
from bayesqa.datasets import layouts
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.discovery import CONTOURS_DIGEST_KEY, ExportCase, find_cases
from bayesqa.imaging.dicom.dose import read_total_dose, warn_of_unusable_dose
from bayesqa.imaging.dicom.dose_selection import select_total_dose
from bayesqa.imaging.dicom.identity import require_same_patient
from bayesqa.imaging.dicom.inventory import Instance, read_instance, read_instances
from bayesqa.imaging.dicom.parsing import DamagedFileError, get_text
from bayesqa.imaging.directories import list_directory_tree
from bayesqa.imaging.files import get_image_extension, get_image_stem, sanitize_file_name
from bayesqa.imaging.read_contours import list_contours, read_contours
from bayesqa.imaging.read_scan import get_scan_name, read_scan
from bayesqa.terminology.matching import AmbiguousMatch, match_structures
from bayesqa.workflows.contour_sources import get_case_name

_LAYOUT_ERROR = re.compile(r"[^:]+: (there |it may |it has |it holds )")
"""Messages of `layouts.find_cases` on files that cannot be paired. Its others concern training."""


@dataclass(frozen=True)
class CheckInput:
    name: str
    sources: dict[str, Path]
    """The paths that a result stores. Files within an export directory are found again by UID."""
    contours: Path
    open: Callable[[], tuple[Scan, list[Contour], Dose | None]]
    identity: str = ""
    uids: dict[str, str] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    """Further names under which a directory of `--against` may hold its set. They may identify the patient."""
    export: ExportCase | None = None

    def find_ambiguous_matches(self, card: Task, names: Mapping[str, str]) -> tuple[AmbiguousMatch, ...]:
        """Match by names only, without reading the scan. Unreadable contours are refused when the case is opened."""
        try:
            return match_structures(card.structures, list_contours(self.contours), names).questions
        except InputError:
            return ()


def list_cases(scan: Path, contours: Path | None, dose: Path | None = None) -> list[CheckInput]:
    """Without `contours`, `scan` is a directory of cases."""
    if contours:
        return [_create_case(get_scan_name(scan), scan, contours, dose)]
    if dose or not scan.is_dir():
        raise InputError(f"There are no contours to check. Give them after {scan}, or give a directory of cases alone.")
    return list_directory_cases(scan)


def list_directory_cases(directory: Path, read: Callable[[Path], Instance] = read_instance) -> list[CheckInput]:
    """The cases of a DICOM export, and those with image files. `read` reads a DICOM file's header."""
    image_cases, messages = _find_image_cases(directory)
    try:
        exports = find_cases(directory, read)
    except InputError:
        if image_cases or messages:
            return image_cases + [_refuse_entry(directory, message) for message in messages]
        raise
    paired_files = {case.contours for case in image_cases}
    cases = [_convert_export(each, directory) for each in exports if each.contours_file not in paired_files]
    if any(each.series for each in exports) and not image_cases:
        return cases  # Image files beside a DICOM export are conversions of it.
    return cases + image_cases + [_refuse_entry(directory, message) for message in messages]


def _create_case(name: str, scan: Path, contours: Path, dose: Path | None = None) -> CheckInput:
    files = {"contours": contours} | ({"dose": dose} if dose else {})
    uids = {
        f"{role.title()}SOPInstanceUID": uid
        for role, path in files.items()
        for instance in read_instances([path])
        if (uid := get_text(instance.attributes, "SOPInstanceUID"))
    }
    return CheckInput(
        name, {"scan": scan, **files}, contours, partial(read_check_inputs, scan, contours, dose), uids=uids
    )


def _convert_export(export: ExportCase, directory: Path) -> CheckInput:
    path = export.contours_file
    # Without a unique SOPInstanceUID, only the path identifies the contours later.
    sources = {"scan": directory} | ({"contours": path} if CONTOURS_DIGEST_KEY in export.uids else {})
    aliases = (get_case_name(path, directory), export.series.header.get("PatientID", "")) if export.series else ()
    return CheckInput(export.name, sources, path, export.read_inputs, export.name, export.uids, aliases, export)


def _find_image_cases(directory: Path) -> tuple[list[CheckInput], list[str]]:
    """The cases in any layout of a data set, and a message for each file that belongs to none."""
    if not any(map(get_image_extension, list_directory_tree(directory).files)):
        return [], []
    found, messages = layouts.find_cases(directory)
    found = [
        case
        for case in found
        if get_image_extension(case.image) or get_image_extension(case.labels) or case.labels.is_dir()
    ]
    cases = [
        replace(
            _create_case(sanitize_file_name(case.name), case.image, case.labels),
            aliases=(case.name, get_image_stem(case.labels), get_case_name(case.labels, directory)),
        )
        for case in found
    ]
    return cases, [message for message in messages if _LAYOUT_ERROR.match(message)]


def _refuse_entry(directory: Path, message: str) -> CheckInput:
    """A scan without contours, or contours without a scan, must appear in the worklist."""
    relative_path, _, reason = message.partition(": ")
    entries = (each for file in list_directory_tree(directory).files for each in (file, file.parent))
    path = next((each for each in entries if each.as_posix().endswith(f"/{relative_path}")), directory)

    def raise_error() -> NoReturn:
        raise InputError(reason[0].upper() + reason[1:])

    name = sanitize_file_name(get_image_stem(Path(relative_path.replace("/", "_"))))
    return CheckInput(name, {"scan": path}, path, raise_error)


def read_check_inputs(
    scan: str | Path | sitk.Image | Scan,
    contours: str | Path | sitk.Image | Sequence[Contour],
    dose: str | Path | Dose | None,
) -> tuple[Scan, list[Contour], Dose | None]:
    """Read those arguments of `check` that are not yet in memory."""
    scan = read_scan(scan)
    dose = read_dose_file(Path(dose), scan) if isinstance(dose, str | Path) else dose
    return scan, read_contours(contours, scan) if isinstance(contours, str | Path | sitk.Image) else [*contours], dose


def read_dose_file(path: Path, scan: Scan) -> Dose | None:
    """Raise `InputError` unless `path` is an RTDOSE of the patient of `scan`. If it is unusable, warn instead."""
    if not is_dicom(path):
        raise InputError("The dose file is missing or is not a DICOM file. Give an RTDOSE.")
    try:
        dose = read_instance(path)
    except DamagedFileError as error:
        warn_of_unusable_dose(scan.name, error)
        return None
    if dose.attributes.Modality != "RTDOSE":
        raise InputError(f"The dose file has Modality {dose.attributes.Modality!r}; expected 'RTDOSE'.")
    require_same_patient(dose.attributes, scan.header)
    siblings = read_instances(list_directory_tree(path.parent, recursive=False).files)
    try:
        select_total_dose([dose], [each for each in siblings if each.attributes.Modality == "RTPLAN"], "")
    except InputError as error:
        warn_of_unusable_dose(scan.name, error)
        return None
    return read_total_dose([path], scan, scan.name)
