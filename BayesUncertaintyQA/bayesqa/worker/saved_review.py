"""What a front end needs to continue the review of a saved result."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesqa.checking.cases import read_dose_file
from bayesqa.core.contour import Contour, resample_pair
from bayesqa.core.dose import Dose
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.discovery import find_cases
from bayesqa.imaging.dicom.dose import read_total_dose
from bayesqa.output.edits import find_renames
from bayesqa.output.record import ContourNote
from bayesqa.output.reopening import SavedCase
from bayesqa.worker.display_result import DisplayResult


@dataclass(frozen=True)
class SavedReview:
    scan: Scan
    display_result: DisplayResult
    """With the contours as they were before any review."""
    edits: dict[str, Contour | None]
    """By original name, each contour that was changed, renamed or added. None for one that was deleted."""
    decisions: dict[int, str]
    flagged: tuple[str, ...]
    notes: dict[str, ContourNote]
    approver: str | None
    """Who approved the current contours, if anyone did."""
    contour_file: Path | None
    contour_hash: str | None
    """Of `contour_file` when it was checked."""
    revision: str
    dose: Dose | None

    @classmethod
    def from_case(cls, case: SavedCase) -> "SavedReview":
        return cls(
            scan=case.result.scan,
            display_result=DisplayResult.from_result(case.result),
            edits=_list_edits(case),
            decisions=case.decisions,
            flagged=case.flagged,
            notes=case.notes,
            approver=case.reviewer if case.is_done else None,
            contour_file=case.sources.get("contours"),
            contour_hash=case.input_hashes.get("contours"),
            revision=case.revision,
            dose=_read_dose(case) if case.result.doses else None,
        )


def _read_dose(case: SavedCase) -> Dose | None:
    """Return the dose that the case was checked with, or None if its files have moved or changed."""
    scan, directory = case.result.scan, case.sources.get("scan")
    with suppress(InputError):
        if "dose" in case.sources:
            return None if "dose" in case.changed_inputs else read_dose_file(case.sources["dose"], scan)
        for export in find_cases(directory) if directory and directory.is_dir() else ():
            if export.dose_files and export.uids.items() <= case.uids.items():
                return read_total_dose(export.dose_files, scan, scan.name)
    return None


def _list_edits(case: SavedCase) -> dict[str, Contour | None]:
    axial_grid = case.result.scan.grid.reorient_to_lps()
    renames = find_renames(case.original, case.contours, axial_grid)
    original = {contour.name: contour for contour in case.original}
    current = {contour.name: contour for contour in case.contours if contour.name not in renames}
    current |= {renames[contour.name]: contour for contour in case.contours if contour.name in renames}
    edits = {}
    for name in original | current:
        before, after = original.get(name), current.get(name)
        is_paired = before is not None and after is not None and after.name == name
        if not is_paired or not np.array_equal(*resample_pair(before, after, axial_grid)[:2]):
            edits[name] = after
    return edits
