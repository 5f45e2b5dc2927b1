"""Finds the contour sets, scans and doses under a path: one set, or a cohort with one set for each case."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.common import read_instance_uid
from bayesqa.imaging.dicom.contour_sets import SetHeader, parse_set_header, read_set_header
from bayesqa.imaging.dicom.contours import CONTOUR_MODALITIES
from bayesqa.imaging.dicom.discovery import find_cases
from bayesqa.imaging.dicom.dose import warn_of_unusable_dose
from bayesqa.imaging.dicom.dose_selection import select_total_dose
from bayesqa.imaging.dicom.inventory import Inventory, read_inventory, remove_copies
from bayesqa.imaging.dicom.series import Series
from bayesqa.imaging.files import get_image_extension, get_image_stem, list_visible_files
from bayesqa.imaging.label_maps import read_label_map, read_mask
from bayesqa.imaging.read_contours import read_contours
from bayesqa.workflows.redaction import find_shared_affix, is_label_name, is_organ_name, is_structure_name

LAYOUTS = ("auto", "set", "cohort")
_SCAN_STEM = re.compile(r"img|image|scan|ct|mri?|t[12]w?", re.IGNORECASE)
_DOSE_STEM = re.compile(r"(rt)?dose", re.IGNORECASE)
_CASE_STEM = re.compile(r"\d\d|^(case|pat|sub)", re.IGNORECASE)


@dataclass(frozen=True)
class ContourSource:
    """Where one contour set is stored. No field may reach an output file: any of them can identify the patient."""

    path: Path
    case_name: str = ""
    """Its entry in a cohort directory. Empty if the set was given directly."""
    mask_files: tuple[Path, ...] = ()
    header: SetHeader | None = None
    scan: Path | Series | None = None
    dose_files: tuple[Path, ...] = ()
    """Their sum is the dose."""
    error: str | None = None

    @property
    def is_rtstruct(self) -> bool:
        return self.header is not None and self.header.modality == "RTSTRUCT"

    def read_contours(self, scan: Scan | None) -> list[Contour]:
        if len(self.mask_files) > 1:
            return [contour for path in self.mask_files for contour in read_mask(path)]
        path = self.mask_files[0] if self.mask_files else self.path
        contours = read_contours(path, scan)
        if self.mask_files and len(contours) <= 1 and is_structure_name(get_image_stem(path)):
            return read_mask(path)
        return contours


def find_contour_sources(path: Path, layout: str = "auto") -> list[ContourSource]:
    """`layout` overrides whether the image files of a directory are one set's masks or a cohort's label maps."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_file():
        header = read_set_header(path) if _is_dicom_file(path) else None
        if header and header.modality not in CONTOUR_MODALITIES:
            raise InputError(f"{path.name} has Modality {header.modality}; expected RTSTRUCT or SEG.")
        return [ContourSource(path, header=header)]
    sources = _find_dicom_sources(path) or _find_image_sources(path, layout)
    if not sources:
        raise InputError(f"{path} contains no RTSTRUCT, DICOM SEG, label map or masks. Check the path.")
    return sources


def get_case_name(path: Path, cohort_directory: Path) -> str:
    """The entry of `cohort_directory` that contains `path`, without a file extension."""
    entry = cohort_directory / path.relative_to(cohort_directory).parts[0]
    return re.sub(r"\.dcm$", "", get_image_stem(entry), flags=re.IGNORECASE)


def _is_dicom_file(path: Path) -> bool:
    return not get_image_extension(path) and is_dicom(path)


def _find_dicom_sources(directory: Path) -> list[ContourSource]:
    exports = []
    if any(map(_is_dicom_file, list_visible_files(directory))):
        with suppress(InputError):  # Only scans are DICOM; the contours may be image files.
            exports = find_cases(directory)
    sources, has_unassigned_dose = [], False
    for export in exports:
        path = export.contours_file
        source = ContourSource(path, get_case_name(path, directory), scan=export.series, dose_files=export.dose_files)
        try:
            header = read_set_header(path)
        except InputError as error:
            sources.append(replace(source, error=str(error)))
            continue
        if header.modality in CONTOUR_MODALITIES:
            sources.append(replace(source, header=header))
        has_unassigned_dose |= header.modality == "RTDOSE"
    if not has_unassigned_dose:
        return sources
    inventory = read_inventory(directory)
    return [source if source.scan else _assign_dose(source, inventory) for source in sources]


def _assign_dose(source: ContourSource, inventory: Inventory) -> ContourSource:
    """`find_cases` assigns doses through scans. Without one, the patient and the frame of reference decide."""
    doses = [
        dose
        for dose in remove_copies(inventory.get_instances("RTDOSE"))
        if source.header and parse_set_header(dose.attributes).frame_key == source.header.frame_key
    ]
    try:
        total = (
            select_total_dose(doses, inventory.get_instances("RTPLAN"), read_instance_uid(source.path)) if doses else []
        )
    except InputError as error:
        warn_of_unusable_dose(str(source.path), error)
        return source
    return replace(source, dose_files=tuple(dose.path for dose in total))


def _find_image_sources(directory: Path, layout: str) -> list[ContourSource]:
    entries: dict[Path, list[Path]] = {}
    for path in filter(get_image_extension, list_visible_files(directory)):
        parts = path.relative_to(directory).parts
        if not any(part.startswith(".") for part in parts):
            entries.setdefault(directory / parts[0], []).append(path)
    top_files = [entry for entry, files in entries.items() if files == [entry]]
    if layout == "set" or (layout == "auto" and top_files and not _is_cohort(top_files, len(entries))):
        return [_create_image_source(directory, [path for files in entries.values() for path in files])]
    return [
        replace(
            ContourSource(entry) if entry in top_files else _create_image_source(entry, files),
            case_name=get_case_name(entry, directory),
        )
        for entry, files in entries.items()
    ]


def _create_image_source(directory: Path, files: Sequence[Path]) -> ContourSource:
    """`files` are one case's images: its masks or label map, and optionally its scan and dose."""
    scan = next((path for path in files if _SCAN_STEM.fullmatch(get_image_stem(path))), None)
    dose = next((path for path in files if _DOSE_STEM.fullmatch(get_image_stem(path))), None)
    masks = [path for path in files if path not in (scan, dose)]
    top_files = [path for path in masks if path.parent == directory]
    if not scan and len(top_files) == 1 < len(masks) and not is_structure_name(get_image_stem(top_files[0])):
        scan = masks.pop(masks.index(top_files[0]))
    set_count = len({path.parent for path in masks})
    error = None if set_count == 1 else f"{directory} has masks in {set_count} directories; expected 1."
    return ContourSource(directory, mask_files=tuple(masks), scan=scan, dose_files=(dose,) if dose else (), error=error)


def _is_cohort(files: Sequence[Path], entry_count: int) -> bool:
    """Whether each of `files`, in a directory of `entry_count` files and subdirectories, is a case of its own."""
    stems = [get_image_stem(path) for path in files]
    if any(_SCAN_STEM.fullmatch(stem) or is_organ_name(stem) for stem in stems) or find_shared_affix(stems):
        return False
    if len(files) == 1 and entry_count == 2:
        return False  # A scan beside its directory of masks.
    has_structure_name = any(map(is_structure_name, stems))
    if not has_structure_name and all(map(_CASE_STEM.search, stems)):
        return True
    # One set's masks are binary and share a voxel lattice. Different patients' files do not.
    first_grid = None
    for path in files if len(files) > 1 else ():
        contours = read_label_map(path)
        if len(contours) > 1 or not all(is_label_name(contour.name) for contour in contours):
            return True
        for contour in contours:
            first_grid = first_grid or contour.grid
            mapping = np.linalg.solve(first_grid.affine, contour.grid.affine)
            if np.abs(mapping - mapping.round()).max() > 0.01:
                return True
    if len(files) > 1 and not has_structure_name:
        # As masks, the files would give their names, which may be patients' names, to the structures.
        raise InputError(
            f"The files in {files[0].parent} are not named after known structures. Give --layout set if they are the "
            "masks of one case, or --layout cohort if each is a case."
        )
    return False
