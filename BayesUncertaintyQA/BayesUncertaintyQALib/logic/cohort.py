"""A case of a cohort's worklist: load it into the scene, and save its review to its result directory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import is_dicom
from bayesqa.output.record import ReviewSnapshot
from bayesqa.output.reopening import compute_revision, open_case
from bayesqa.output.result_directory import read_summary
from bayesqa.output.reviews import OutdatedResultError, save_snapshot
from bayesqa.worker import jobs
from bayesqa.worker.saved_review import SavedReview
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.dicom_case import create_snapshot
from BayesUncertaintyQALib.logic.dose import add_dose
from BayesUncertaintyQALib.logic.patients import add_patient_scan
from BayesUncertaintyQALib.logic.review import Review
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.logic.segments import add_segment, write_contour
from BayesUncertaintyQALib.logic.volumes import get_study_item, remove_node, volume_to_scan


def open_saved(runner: Runner, directory: Path, moved_scan: Path | None = None) -> None:
    runner.start_job(
        jobs.open_saved, (directory, moved_scan), lambda saved: create_case(runner.scene, directory, saved, moved_scan)
    )


def create_case(scene: Any, directory: Path, saved: SavedReview, moved_scan: Path | None = None) -> SceneCase:
    case = SceneCase.create_from_result(
        add_patient_scan(scene, saved.scan), saved.display_result, f"{directory.name} contours"
    )
    if saved.dose:
        add_dose(case, saved.dose)
    _apply_edits(case, saved.edits)
    review = Review(case)
    for finding in review.findings:
        if finding.rank in saved.decisions:
            review.set_mark(finding, saved.decisions[finding.rank])
    review.clear_undone_fixes()
    review.import_notes(saved.flagged, saved.notes)
    digest, path = review.compute_digest(), saved.contour_file
    if saved.approver is not None:
        review.approval = {"reviewer": saved.approver, "digest": digest}
    case.origin = {
        "result": str(directory),
        "scan": moved_scan and str(moved_scan),
        "is_dicom": bool(path and path.is_file() and is_dicom(path)),
        "contour_file": path and str(path),
        "contour_hash": saved.contour_hash,
        "revision": saved.revision,
        "saved": digest,
    }
    return case


def has_unsaved_work(case: SceneCase) -> bool:
    return "result" in case.origin and case.origin["saved"] != Review(case).compute_digest()


@dataclass(frozen=True)
class PendingReview:
    """A review that is about to be saved. Only `write_files` may run in another thread."""

    case: SceneCase
    directory: Path
    revision: str | None
    scan: Scan
    snapshot: ReviewSnapshot
    digest: str

    def write_files(self) -> Path:
        if self.revision not in (None, compute_revision(read_summary(self.directory))):
            raise OutdatedResultError(
                f"The inputs of {self.directory.name} changed and it was checked again after you opened it. Your edits "
                "stay in the scene, where Export writes them to a file. Open the case again to review the new result."
            )
        return save_snapshot(self.directory, open_case(self.directory, self.scan), self.snapshot)

    def mark_saved(self) -> None:
        snapshot = self.snapshot
        Review(self.case).approval = (
            {"reviewer": snapshot.reviewer, "digest": self.digest} if snapshot.is_approved else {}
        )
        self.case.origin = {**self.case.origin, "saved": self.digest}

    def handle_error(self, error: InputError) -> None:
        if isinstance(error, OutdatedResultError):
            self.case.origin = {}


def prepare_review(case: SceneCase, reviewer: str, *, approved: bool = False) -> PendingReview:
    review = Review(case)
    if approved:
        review.require_approvable(reviewer)
    snapshot = replace(create_snapshot(case, reviewer), reviewer=reviewer, is_approved=approved)
    directory, revision = Path(case.origin["result"]), case.origin.get("revision")
    return PendingReview(case, directory, revision, volume_to_scan(case.scan), snapshot, review.compute_digest())


def save_case_review(case: SceneCase, reviewer: str, *, approved: bool = False) -> Path:
    """Save in this process, so that neither Cancel nor the exit of Slicer can interrupt it."""
    pending = prepare_review(case, reviewer, approved=approved)
    try:
        review_directory = pending.write_files()
    except InputError as error:
        pending.handle_error(error)
        raise
    pending.mark_saved()
    return review_directory


def unload_case(case: SceneCase) -> None:
    """Take a saved case out of the scene, so that a long worklist does not fill the memory."""
    hierarchy, nodes = case.scene.GetSubjectHierarchyNode(), (case.segmentation, case.scan)
    item = get_study_item(case.scan)
    case.remove_nodes()
    for node in nodes:
        remove_node(node)
    while item != hierarchy.GetSceneItemID() and not hierarchy.GetNumberOfItemChildren(item):
        empty, item = item, hierarchy.GetItemParent(item)
        hierarchy.RemoveItem(empty)


def _apply_edits(case: SceneCase, edits: Mapping[str, Contour | None]) -> None:
    """Repeat the edits of earlier reviews, so that the case's "original" node holds the unreviewed contours."""
    segmentation = case.segmentation.GetSegmentation()
    segment_ids = {segmentation.GetSegment(key).GetName(): key for key in segmentation.GetSegmentIDs()}
    for name, contour in edits.items():
        if contour is None:
            segmentation.RemoveSegment(segment_ids[name])
        elif name in segment_ids:
            write_contour(case.segmentation, segment_ids[name], contour)
            segmentation.GetSegment(segment_ids[name]).SetName(contour.name)
        else:
            add_segment(case.segmentation, contour)
