"""Edits, approval and records in a real MRML scene."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("slicer_core", reason="the scene's tests need `pip install slicer-core`")

import slicer

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.storage import read_json
from bayesqa.output.reopening import open_case
from bayesqa.output.sources import compute_content_hash
from bayesqa.worker.display_result import DisplayResult
from bayesqa.worker.saved_review import SavedReview
from BayesUncertaintyQALib.logic import cohort, dicom_case
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.corrections import compute_fixed_contour
from BayesUncertaintyQALib.logic.patients import add_patient_scan, get_public_scan
from BayesUncertaintyQALib.logic.review import Review
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.logic.segments import LABELMAP, add_segment, add_segmentation, write_contour
from BayesUncertaintyQALib.logic.volumes import add_scan
from small_results import run_small_batch, write_scan


def read_record(case, directory):
    dicom_case.save_review(case, "reviewer-2", directory / "contours.seg.nrrd")
    return read_json(directory / "contours.review.json")


def get_masks(case, grid):
    return {contour.name: contour.resample_to(grid) for contour in case.get_contours()}


@pytest.mark.parametrize("is_collapsed", [False, True])
@pytest.mark.parametrize("tool", ["segment editor", "fix"])
def test_editing_one_segment_changes_no_other(scene, result, tool, is_collapsed):
    grid, (prostate, bladder) = result.grid, result.contours()
    nested = Contour("BODY", np.ones(grid.shape, bool), grid), Contour("rim", result.classes == 0, grid)
    case = SceneCase.create_from_result(
        add_scan(scene, result.scan), DisplayResult.from_result(replace(result, segments=(prostate, bladder, *nested)))
    )
    if is_collapsed:  # Saving makes disjoint segments share one label map.
        case.segmentation.GetSegmentation().CollapseBinaryLabelmaps(False)
    expected, region = get_masks(case, grid), result.finding_ranks == 1
    assert expected["BODY"].all()
    if tool == "fix":
        Review(case).apply_fix(result.findings[0], "wider")
    else:
        settings = scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
        settings.SetAndObserveSegmentationNode(case.segmentation)
        settings.SetAndObserveSourceVolumeNode(case.scan)
        settings.SetSelectedSegmentID(case.segment_ids["prostate"])
        logic = slicer.vtkSlicerSegmentEditorLogic()
        logic.SetMRMLScene(scene)
        logic.SetSegmentEditorNode(settings)
        brush = add_segmentation(case.scan, "brush", [Contour("brush", region, grid)]).GetSegmentation()
        image = brush.GetNthSegment(0).GetRepresentation(LABELMAP)
        arguments = case.segment_ids["prostate"], image, logic.ModificationModeAdd, False, False
        logic.ModifySegmentByLabelmap(case.segmentation, *arguments)
    np.testing.assert_equal(get_masks(case, grid), expected | {"prostate": expected["prostate"] | region})


def test_edit_state_follows_undo_and_rename_but_not_marks(case, result):
    history = slicer.vtkSegmentationHistory()
    history.SetSegmentation(case.segmentation.GetSegmentation())
    history.SaveState()
    Review(case).apply_fix(result.findings[0], "wider")
    state = case.get_edit_state()
    Review(case).set_mark(result.findings[0], "flagged")
    assert case.get_edit_state() == state
    history.RestorePreviousState()
    assert state != (state := case.get_edit_state())
    assert case.get_contour("prostate").volume_ml == pytest.approx(0.8)
    case.get_segment("prostate").SetName("gland")
    assert case.get_edit_state() != state


def test_case_without_findings_is_not_approved(scene, result, tmp_path):
    display_result = DisplayResult.from_result(
        replace(result, findings=(), finding_ranks=np.zeros_like(result.finding_ranks))
    )
    record = read_record(SceneCase.create_from_result(add_scan(scene, result.scan), display_result), tmp_path)
    assert (record["state"], [row["approved"] for row in record["contours"]]) == ("in progress", [False, False])


def test_approval_names_approver_and_ends_with_edit(case, result, tmp_path):
    review = Review(case)
    with pytest.raises(InputError, match="undecided"):
        review.approve_review("reviewer-1")
    review.set_mark(result.findings[0], "fine")
    review.approve_review("reviewer-1")
    record = read_record(case, tmp_path)
    assert (record["reviewer"], record["contours"][0]["approved"]) == ("reviewer-1", True)
    write_contour(
        case.segmentation, case.segment_ids["prostate"], compute_fixed_contour(case, result.findings[0], "wider")
    )
    record = read_record(case, tmp_path)
    assert (record["reviewer"], record["contours"][0]["approved"]) == ("reviewer-2", False)
    assert record["findings"][0]["decision"] == "fixed"


def test_fixed_mark_without_edit_is_withdrawn(case, result):
    review = Review(case)
    review.set_mark(result.findings[0], "fixed")
    assert (review.clear_undone_fixes(), review.marks) == (list(result.findings), {})


def test_node_named_after_patient_gets_pseudonym(scene, result):
    scan = replace(result.scan, name="Phantom_MR", header={"PatientName": "Phantom^Synthetic", "Modality": "MR"})
    assert get_public_scan(add_patient_scan(scene, scan)).name.startswith("MR-")


def test_export_refuses_changed_structure_set(case, tmp_path):
    path = tmp_path / "rtstruct.dcm"
    path.write_bytes(b"checked")
    case.origin = {"is_dicom": True, "contour_file": str(path), "contour_hash": compute_content_hash(path)}
    path.write_bytes(b"changed")
    with pytest.raises(InputError, match="changed since the check"):
        dicom_case.export_rtstruct(None, case, "reviewer-1", tmp_path / "corrected.dcm")


@pytest.fixture
def open_worklist_case(scene, tmp_path):
    directory = run_small_batch([write_scan(tmp_path / "a.nrrd")], tmp_path / "cohort")[0].directory
    runner = Runner(scene)

    def open_in_scene():
        cohort.open_saved(runner, directory)
        return runner.wait_for_result()

    yield open_in_scene
    runner.stop_worker()


def test_renamed_added_and_deleted_segments_reopen(open_worklist_case, result, tmp_path):
    case = open_worklist_case()
    Review(case).apply_fix(case.summary.findings[0], "wider")
    case.get_segment("prostate").SetName("Gland final")
    case.segmentation.RemoveSegment(case.segment_ids["bladder"])
    add_segment(case.segmentation, Contour("BODY", np.ones(result.grid.shape, bool), result.grid))
    cohort.save_case_review(case, "reviewer-1", approved=True)
    assert list(SavedReview.from_case(open_case(tmp_path / "cohort" / "a")).edits) == ["prostate", "bladder", "BODY"]
    reopened = open_worklist_case()
    np.testing.assert_equal(get_masks(reopened, result.grid), get_masks(case, result.grid))
    assert reopened.get_contour("prostate").name == "Gland final"
    assert (Review(reopened).marks, Review(reopened).get_approver()) == ({1: "fixed"}, "reviewer-1")


def test_edits_stay_in_scene_when_result_is_replaced(open_worklist_case, tmp_path):
    case = open_worklist_case()
    Review(case).apply_fix(case.summary.findings[0], "wider")
    run_small_batch([write_scan(tmp_path / "a.nrrd", seed=1)], tmp_path / "cohort", overwrite=True)
    with pytest.raises(InputError, match="Your edits stay"):
        cohort.save_case_review(case, "reviewer-1")
    assert read_record(case, tmp_path)["contours"][0]["added_ml"] == pytest.approx(0.008)
