"""A case of a DICOM export directory in the scene, and the files that a review is exported to."""

from pathlib import Path

import slicer

from bayesqa.core.errors import InputError
from bayesqa.core.storage import convert_write_errors, write_atomically, write_json
from bayesqa.imaging.dicom.discovery import ExportCase
from bayesqa.output.edits import ReviewBaseline
from bayesqa.output.record import ReviewSnapshot, build_review_record
from bayesqa.output.sources import compute_content_hash, describe_changed_input, has_changed
from bayesqa.terminology.name_maps import load_known_names
from bayesqa.worker import dicom_jobs, jobs
from bayesqa.worker.dicom_jobs import OpenedExport
from bayesqa.worker.display_result import DisplayResult
from bayesqa.worker.jobs import RunOptions
from bayesqa.workflows.export import EditedSlices, get_record_path
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.dose import add_dose
from BayesUncertaintyQALib.logic.patients import add_patient_scan, find_series_location, get_public_scan
from BayesUncertaintyQALib.logic.review import Review
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.logic.volumes import get_volume_grid


def check_export(
    runner: Runner, directory: Path, export: ExportCase, opened: OpenedExport, options: RunOptions
) -> None:
    """Nothing enters the scene until the check is done."""
    scan, contours, dose, warnings = opened
    contour_hash = compute_content_hash(export.contours_file)

    def handle_result(display_result: DisplayResult) -> SceneCase:
        case = SceneCase.create_from_result(
            add_patient_scan(runner.scene, scan), display_result, f"{scan.name} contours"
        )
        case.origin = {
            "export": str(directory),
            "name": export.name,
            "is_dicom": True,
            "contour_file": str(export.contours_file),
            "contour_hash": contour_hash,
        }
        if dose:
            add_dose(case, dose)
        return case

    runner.start_job(jobs.check_contours, (scan, contours, options, load_known_names(), dose, warnings), handle_result)


def can_export_rtstruct(case: SceneCase) -> bool:
    return bool(case.origin.get("is_dicom") or find_series_location(case.scan))


def export_rtstruct(runner: Runner, case: SceneCase, reviewer: str, target: Path) -> None:
    """The run's value is a sentence on what was written."""

    def handle_result(edited: EditedSlices) -> str:
        changes = "; ".join(f"{name}, {len(slices)} slice(s)" for name, slices in (edited or {}).items())
        summary = "It is a new structure set." if edited is None else f"Changed: {changes or 'nothing'}."
        return f"Exported {target.name}, unapproved, with the record of the review beside it. {summary}"

    _require_initial_geometry(case)
    if not case.origin.get("is_dicom"):
        if not (series := find_series_location(case.scan)):
            raise InputError("An RTSTRUCT needs the scan's DICOM files, and this scan was not loaded from DICOM.")
        grid, original = get_volume_grid(case.scan), case.get_contours("original")
        arguments = series, grid, case.summary, original, create_snapshot(case, reviewer), target
        runner.start_job(dicom_jobs.write_new_set, arguments, handle_result)
        return
    contour_file = Path(case.origin.get("contour_file") or "")
    if has_changed(contour_file, case.origin.get("contour_hash")):
        raise InputError(describe_changed_input("contours", contour_file))
    review = create_snapshot(case, reviewer)
    runner.start_job(dicom_jobs.write_corrected, (case.origin, case.summary, review, target), handle_result)


def write_report(runner: Runner, case: SceneCase, target: Path) -> None:
    """The page that the command writes, of the contours as they were before the review."""
    _require_initial_geometry(case)
    arguments = get_public_scan(case.scan), case.get_display_result(), target
    runner.start_job(jobs.write_report, arguments, lambda _: f"Saved {target.name}. Open it in a browser.")


def save_review(case: SceneCase, reviewer: str, target: Path) -> None:
    """The contours as a .seg.nrrd, and the record beside them."""
    hierarchy = case.scene.GetSubjectHierarchyNode()
    series = hierarchy.GetItemUID(hierarchy.GetItemByDataNode(case.scan), "DICOM")
    uids = {"SeriesInstanceUID": series} if series else {}
    baseline = ReviewBaseline(case.summary, get_public_scan(case.scan), case.get_contours("original"), uids)
    record = build_review_record(baseline, create_snapshot(case, reviewer))
    Review(case).update_segment_statuses()
    writer = slicer.vtkMRMLSegmentationStorageNode()
    with convert_write_errors(target):
        with write_atomically(target) as temporary_path:
            writer.SetFileName(str(temporary_path))
            if not writer.WriteData(case.segmentation):
                raise OSError(0, "Slicer could not save the contours")
        write_json(get_record_path(target), record)


def _require_initial_geometry(case: SceneCase) -> None:
    if not case.has_initial_geometry:
        raise InputError("A transform was hardened on the scan since this case was made. Check its contours again.")


def create_snapshot(case: SceneCase, reviewer: str) -> ReviewSnapshot:
    """An approved review is recorded under the name of whoever approved it, not of whoever exports it."""
    review = Review(case)
    review.clear_undone_fixes()
    approver, (flagged, notes) = review.get_approver(), review.export_notes()
    return ReviewSnapshot(case.get_contours(), review.marks, approver or reviewer, approver is not None, flagged, notes)
