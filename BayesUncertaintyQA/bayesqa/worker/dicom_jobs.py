"""The worker's jobs on DICOM files: read a planning system's export directory, and write back to it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesqa.core.case_warnings import collect_warnings
from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.result_summary import ResultSummary
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.discovery import ExportCase, find_cases
from bayesqa.imaging.original_contours import create_changed_input_error
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output.edits import ReviewBaseline
from bayesqa.output.record import ReviewSnapshot
from bayesqa.output.reopening import open_case
from bayesqa.qa.rules import resample_to_scan
from bayesqa.worker.jobs import EventEmitter
from bayesqa.workflows.export import EditedSlices, export_review, find_export_source

_GEOMETRY_TOLERANCE_MM = 0.05


@dataclass(frozen=True)
class SeriesLocation:
    directory: Path
    uid: str


class OpenedExport(NamedTuple):
    scan: Scan
    contours: list[Contour]
    dose: Dose | None
    warnings: list[str]


def list_cases(emit_event: EventEmitter, directory: Path) -> list[ExportCase]:
    emit_event("progress", 0, "Reading the directory")
    return find_cases(directory)


def read_case(emit_event: EventEmitter, case: ExportCase) -> OpenedExport:
    emit_event("progress", 0, "Reading the case")
    with collect_warnings() as warnings:
        return OpenedExport(*case.read_inputs(), warnings)


def write_corrected(
    emit_event: EventEmitter, origin: dict[str, Any], summary: ResultSummary, review: ReviewSnapshot, target: Path
) -> EditedSlices:
    """Export a case that was read from DICOM files. `origin` is that of its `SceneCase`."""
    emit_event("progress", 0, "Writing the RTSTRUCT")
    baseline, source = _reload_inputs(origin, summary)
    return export_review(target, baseline, review, source)


def write_new_set(
    emit_event: EventEmitter,
    series: SeriesLocation,
    grid: Grid,
    summary: ResultSummary,
    original: list[Contour],
    review: ReviewSnapshot,
    target: Path,
) -> None:
    """Export contours that came from no DICOM file. `grid` is that of the scene's copy of `series`."""
    emit_event("progress", 0, "Writing the RTSTRUCT")
    if not series.directory.is_dir():
        raise InputError(f"The DICOM series is no longer in {series.directory}. Restore it, then export again.")
    scan = read_scan(series.directory, series.uid)
    expected, actual = scan.grid.reorient_to_lps(), grid.reorient_to_lps()
    if expected.size != actual.size or not np.allclose(expected.affine, actual.affine, atol=_GEOMETRY_TOLERANCE_MM):
        raise InputError(
            "The scan's geometry in the scene differs from that of its DICOM files, so the contours may be misplaced. "
            "Load the series again, without cropping or transforming it."
        )
    export_review(target, ReviewBaseline(summary, scan, original, {}), review)


def _reload_inputs(origin: dict[str, Any], summary: ResultSummary) -> tuple[ReviewBaseline, Path | None]:
    """The scene keeps no DICOM headers, and the files may have changed since the check."""
    if "result" in origin:
        saved = open_case(origin["result"], origin["scan"])
        return ReviewBaseline(summary, saved.result.scan, saved.original, saved.uids), find_export_source(saved)
    directory = Path(origin["export"])
    cases = find_cases(directory) if directory.is_dir() else []
    case = next((case for case in cases if case.name == origin["name"]), None)
    if case is None:
        raise InputError(f"The files of this case are no longer in {directory}. Restore them, then export again.")
    scan, contours, _ = replace(case, dose_files=()).read_inputs()
    # A scene of the first release has no content hash of the file, only the names and volumes that were checked.
    checked = [(row.name, row.volume_ml) for row in summary.checked if row.status != "missing"]
    current = [
        (each.name, round(resample_to_scan(each, scan.grid.reorient_to_lps()).volume_ml, 2)) for each in contours
    ]
    if not origin.get("contour_hash") and checked != current:
        raise create_changed_input_error()
    return ReviewBaseline(summary, scan, contours, case.uids), case.contours_file
