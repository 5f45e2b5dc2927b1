"""Data set cases from a DICOM export directory or a reviewed cohort."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.datasets.case import DatasetCase
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.discovery import find_cases
from bayesqa.imaging.files import list_visible_files
from bayesqa.output import reviewed_cases


@dataclass(frozen=True)
class _ExportedCase(DatasetCase):
    export: Any = field(default=None, compare=False, repr=False)

    def read_scan_and_contours(self) -> tuple[Scan, list[Contour]]:
        scan, contours, _ = replace(self.export, dose_files=()).read_inputs()
        # ROI numbers differ from patient to patient, so they cannot be label values.
        return scan, [replace(contour, label=None) for contour in contours]


@dataclass(frozen=True)
class _ReviewedCase(DatasetCase):
    review: Any = field(default=None, compare=False, repr=False)
    values: tuple[int, ...] = ()

    def read_scan_and_contours(self) -> tuple[Scan, list[Contour]]:
        scan, contours = self.review.load_approved_contours()
        return scan, [replace(c, label=value) for c, value in zip(contours, self.values, strict=True) if c]

    def read_contours(self) -> list[Contour]:
        return self.read_scan_and_contours()[1]


def find_exported_cases(directory: Path) -> Iterator[DatasetCase | str]:
    """Yield the cases, paired by UID, and error messages. Patient names and IDs are replaced by numbers."""
    if not any(map(is_dicom, list_visible_files(directory))):
        return
    patients: dict[str, int] = {}
    for export in find_cases(directory):
        if export.error_message:
            yield f"{export.contours_file.relative_to(directory)}: {export.error_message}"
        else:
            number = patients.setdefault(export.patient, len(patients) + 1)
            yield _ExportedCase(
                export.name, directory, export.contours_file, patient=f"patient {number}", export=export
            )


def find_reviewed_cases(cohort: Path) -> Iterator[DatasetCase | str]:
    """Yield the cases with approved contours, or an error message."""
    try:
        card, cases = reviewed_cases.list_reviewed_cases(cohort)
    except InputError as error:
        yield str(error)
        return
    values = tuple(structure.label for structure in card.structures)
    for case in cases:
        yield _ReviewedCase(case.name, case.directory, case.review, review=case, values=values)
