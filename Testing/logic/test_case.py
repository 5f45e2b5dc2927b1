import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("slicer_core", reason="the scene's tests need `pip install slicer-core`")

import slicer
import vtk
from sklearn.metrics import roc_auc_score

from bayesqa.core.calibration import Calibration
from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.metrics.overlap import compute_dice
from bayesqa.output.worklist import read_worklist
from bayesqa.worker.display_result import LEVELS, DisplayResult
from BayesUncertaintyQALib.logic import cohort, dicom_case
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.corrections import compute_fixed_contour
from BayesUncertaintyQALib.logic.display import CLASSES, CaseDisplay
from BayesUncertaintyQALib.logic.reference import ReferenceComparison
from BayesUncertaintyQALib.logic.review import Review
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.logic.segments import add_segmentation, write_contour
from BayesUncertaintyQALib.logic.volumes import (
    HELPER,
    add_scan,
    get_image_voxels,
    get_study_item,
    get_volume_voxels,
    set_voxels,
)
from small_results import run_small_batch, write_scan

VERSION_1 = Path(__file__).parent / "format-1.mrb"


@pytest.fixture
def runner(scene):
    runner = Runner(scene)
    yield runner
    runner.stop_worker()


def add_reference(case, result, shift):
    reference_mask = np.roll(result.classes == 1, shift, 2)
    reference = ReferenceComparison(case)
    reference.set_source(add_segmentation(case.scan, "truth", [Contour("PROSTATE", reference_mask, result.grid)]))
    reference.read_contours()
    reference.compare_contours()
    return reference, reference_mask


def test_result_creates_segmentation_and_cropped_layers(scene, result):
    volume, hierarchy = add_scan(scene, result.scan), scene.GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), "study")
    hierarchy.CreateItem(study, volume)
    case = SceneCase.create_from_result(volume, DisplayResult.from_result(result))
    assert get_study_item(case.segmentation) == study
    assert "SCT^41216001^Prostate" in case.get_segment("prostate").GetTerminology()
    assert np.array_equal(case.get_contour("bladder").resample_to(result.grid), result.classes == 2)
    assert case.get_levels("risk").shape == result.grid.shape != result.scan.grid.shape


def test_threshold_updates_color_table_and_counts(case, result):
    display = CaseDisplay(case)
    display.measure = "entropy"
    display.show_layers()
    untouched = case.get_node("entropy").GetImageData().GetMTime()
    display.set_threshold(70)
    table = case.get_node("colours").GetLookupTable()
    assert [table.GetTableValue(level)[3] for level in range(LEVELS)] == [0] * 71 + [1] * 30
    assert display.volume_above_ml == pytest.approx((result.entropy > 0.7).sum() * result.grid.voxel_ml)
    assert case.get_node("entropy").GetImageData().GetMTime() == untouched


def test_default_threshold_comes_from_model_card(scene, result):
    calibrated = replace(result, card=replace(result.card, calibration=Calibration(risk_threshold=0.23)))
    assert (
        CaseDisplay(
            SceneCase.create_from_result(add_scan(scene, result.scan), DisplayResult.from_result(calibrated))
        ).threshold
        == 23
    )


@pytest.mark.parametrize("fix", ["tighter", "wider"])
def test_fix_is_local_and_undo_clears_mark(case, result, fix):
    review, (finding,) = Review(case), result.findings
    before, inside = case.get_contour("prostate"), result.finding_ranks == 1
    review.apply_fix(finding, fix)
    assert np.array_equal(
        case.get_contour("prostate").resample_to(result.grid), np.where(inside, fix == "wider", result.classes == 1)
    )
    assert compute_fixed_contour(case, finding, fix) is None
    assert (review.clear_undone_fixes(), review.marks) == ([], {1: "fixed"})
    write_contour(case.segmentation, case.segment_ids["prostate"], before)
    assert (review.clear_undone_fixes(), review.marks) == ([finding], {})


def test_deleted_segment_has_no_fix_or_surface(case, result):
    case.segmentation.RemoveSegment(case.segment_ids["prostate"])
    assert compute_fixed_contour(case, result.findings[0], "wider") is None
    CaseDisplay(case).update_surface(case.segment_ids["prostate"])
    assert case.get_node("surface") is None


@pytest.mark.parametrize("order", list(itertools.permutations(["scan", "segmentation"])))
def test_finding_follows_hardened_transform(case, result, order):
    review, (finding,) = Review(case), result.findings
    expected = np.add(review.get_finding_position(finding), (0, 7, 0))
    shift, matrix = case.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtk.vtkMatrix4x4()
    matrix.SetElement(1, 3, 7)
    shift.SetMatrixTransformToParent(matrix)
    case.scan.SetAndObserveTransformNodeID(shift.GetID())
    case.sync_parent_transform()
    assert review.get_finding_position(finding) == pytest.approx(expected)
    for role in (*order, "findings"):
        case.get_node(role).HardenTransform()
        case.sync_parent_transform()
        assert review.get_finding_position(finding) == pytest.approx(expected)
        assert compute_fixed_contour(case, finding, "wider").volume_ml == pytest.approx(0.808)
        assert np.array_equal(case.get_structure_contours()[0].resample_to(case.grid), result.classes == 1)


def test_reference_scores_match_scikit_learn_after_edit(case, result):
    reference, reference_mask = add_reference(case, result, shift=3)
    reference.tolerance_override_mm = 3  # Three voxels, so the scan's own grid is the one that is scored.
    reference.score_measure("entropy")
    assert reference.pairing["bladder"] is None
    predicted = result.classes == 1
    band = np.zeros_like(reference_mask)
    band[1:6, 2:16, 2:19] = True
    expected = roc_auc_score((predicted ^ reference_mask)[band], case.get_levels("entropy")[band])
    assert reference.get_score_rows()["prostate"]["roc_auc"] == pytest.approx(expected, abs=0.005)
    assert (
        np.count_nonzero(get_volume_voxels(case.get_node("comparison")) >= 2 * LEVELS)
        == (predicted ^ reference_mask).sum()
    )
    Review(case).apply_fix(result.findings[0], "tighter")
    reference.compare_contours()
    reference.score_measure("entropy")
    assert reference.get_score_rows()["prostate"]["dice"] == pytest.approx(
        compute_dice(predicted & (result.finding_ranks == 0), reference_mask)
    )


def test_confusion_classes_reuse_comparison_layer(case, result):
    reference, _ = add_reference(case, result, shift=3)
    reference.score_measure("entropy")
    display = CaseDisplay(case)
    display.measure, display.layer = "entropy", CLASSES
    display.set_threshold(40)
    names = [case.get_node("comparison_colours").GetColorName(value) for value in (40, 41, 142, 242, 243)]
    assert names == ["accurate, certain", *["accurate, uncertain"] * 2, "inaccurate, certain", "inaccurate, uncertain"]


def test_case_removal_keeps_scan_and_contours(case):
    scan, segmentation = case.scan, case.segmentation
    CaseDisplay(case).update_surface(case.segment_ids["prostate"])
    case.scene.RemoveNode(case.get_node("risk"))
    assert not case.has_required_nodes
    case.remove_nodes()
    assert not any(node.GetAttribute(HELPER) for node in case.scene.GetNodes())
    assert case.scene.IsNodePresent(scan)
    assert case.scene.IsNodePresent(segmentation)


def test_format_1_scene_loads(scene, case, result, tmp_path):
    scene.SetURL(slicer.vtkMRMLScene.UnpackSlicerDataBundle(str(VERSION_1), str(tmp_path)))
    scene.SetRootDirectory(str(Path(scene.GetURL()).parent))
    assert scene.Import()
    _, opened = SceneCase.list_in_scene(scene)
    assert opened.has_required_nodes
    assert opened.segmentation is not case.segmentation
    assert (Review(opened).marks, CaseDisplay(opened).threshold) == ({1: "fixed"}, 33)
    assert opened.get_contour("prostate").volume_ml == pytest.approx(0.808)
    assert opened.summary.findings == result.findings
    assert np.array_equal(opened.get_levels("risk"), case.get_levels("risk"))


def test_result_is_discarded_if_scan_changed(runner, scene, result):
    volume = add_scan(scene, result.scan)
    runner.start_job(callable, (), lambda value: "landed", volume)  # Any job that returns will do.
    set_voxels(volume, get_image_voxels(volume.GetImageData()) + 1, result.scan.grid)
    with pytest.raises(InputError, match="removed or changed"):
        runner.wait_for_result()


def test_case_restores_original_result_after_edits(runner, case, result, tmp_path):
    Review(case).apply_fix(result.findings[0], "wider")
    restored = case.get_display_result().to_result(result.scan)
    assert np.array_equal(restored.classes, result.classes)
    assert np.abs(restored.risk - result.risk).max() < 0.0101
    dicom_case.write_report(runner, case, tmp_path / "page.html")
    runner.wait_for_result()
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]
    assert "data:image/jpeg" in (tmp_path / "page.html").read_text("utf-8")
    dicom_case.write_report(runner, case, tmp_path / "page.html" / "page.html")
    with pytest.raises(InputError, match="Cannot write"):
        runner.wait_for_result()


def test_worklist_case_round_trips_edits(runner, scene, tmp_path):
    run_small_batch([write_scan(tmp_path / "a.nrrd")], tmp_path / "cohort")
    cohort.open_saved(runner, tmp_path / "cohort" / "a")
    case = runner.wait_for_result()
    assert not cohort.has_unsaved_work(case)
    Review(case).apply_fix(case.summary.findings[0], "wider")
    assert cohort.has_unsaved_work(case)
    cohort.save_case_review(case, "someone")
    assert not cohort.has_unsaved_work(case)
    cohort.unload_case(case)
    assert not scene.GetNumberOfNodesByClass("vtkMRMLVolumeNode")
    assert [(entry.state, entry.reviewer) for entry in read_worklist(tmp_path / "cohort")] == [
        ("in progress", "someone")
    ]
    cohort.open_saved(runner, tmp_path / "cohort" / "a")
    case = runner.wait_for_result()
    assert (case.get_contour("prostate").volume_ml, Review(case).marks) == (pytest.approx(0.808), {1: "fixed"})
