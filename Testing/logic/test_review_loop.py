"""Corrections, verdicts, framing and background loading in a real MRML scene."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("slicer_core", reason="the scene's tests need `pip install slicer-core`")

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.output.reopening import open_case
from bayesqa.output.reviews import save_review
from bayesqa.worker.display_result import DisplayResult
from BayesUncertaintyQALib.logic import cohort, framing
from BayesUncertaintyQALib.logic.background import BackgroundTasks
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.corrections import compute_fixed_contour, find_emptied_slices, get_correction_kind
from BayesUncertaintyQALib.logic.prefetch import CasePrefetcher
from BayesUncertaintyQALib.logic.review import Review
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.logic.structure_list import list_structure_rows
from BayesUncertaintyQALib.logic.volumes import add_scan
from small_results import run_small_batch, write_scan


def create_case(scene, result, **changes):
    return SceneCase.create_from_result(
        add_scan(scene, result.scan), DisplayResult.from_result(replace(result, **changes))
    )


@pytest.fixture
def runner(scene):
    runner = Runner(scene)
    yield runner
    runner.stop_worker()


@pytest.mark.parametrize("level", [20, 80])
def test_level_moves_outline_within_finding_only(scene, result, level):
    levels = np.random.default_rng(0).integers(0, 101, result.grid.shape).astype(np.uint8)
    case = create_case(scene, result, probability_levels=levels)
    expected = np.where(result.finding_ranks == 1, levels >= level, result.classes == 1)
    assert np.array_equal(compute_fixed_contour(case, result.findings[0], level).resample_to(result.grid), expected)


@pytest.mark.parametrize(
    ("description", "correction", "expected"),
    [
        ("", None, "tighter or wider"),
        ("text", None, None),
        ("text", "one step", "one step"),
        ("text", "levels", "levels"),
    ],
)
def test_correction_kind_covers_format_1(scene, result, description, correction, expected):
    finding = replace(result.findings[0], description=description, correction=correction)
    levels = np.zeros(result.grid.shape, np.uint8) if description else None
    assert get_correction_kind(create_case(scene, result, probability_levels=levels), finding) == expected


def test_emptied_slices_include_that_of_finding(case, result):
    (finding,), mask = result.findings, result.classes == 1
    index = round(result.grid.physical_to_index(finding.centre_lps)[0])
    mask[index] = False
    assert find_emptied_slices(case, finding, Contour("prostate", mask, result.grid)) == (1, True)


@pytest.mark.parametrize(("shape", "expected_axis"), [((6, 12, 3), 0), ((1, 8, 20), 1), ((1, 20, 8), 2)])
def test_plane_cuts_across_finding(shape, expected_axis):
    region = Contour("finding", np.ones(shape, bool), Grid(shape[::-1], (1.0, 1.0, 2.5)))
    assert framing.select_plane_axis(region) == expected_axis


def test_window_ignores_bright_outliers():
    voxels = np.random.default_rng(0).uniform(0, 400, (20, 40, 40))
    voxels[0, :2] = 30_000
    assert framing.compute_percentile_window(voxels) == pytest.approx((0, 400), abs=10)


def test_structure_outside_scan_needs_no_review(scene, result):
    outside = replace(result.structures[1], visibility="outside", volume_ml=0, needs_review=False, reasons=())
    rows = list_structure_rows(create_case(scene, result, structures=(result.structures[0], outside)))
    assert [(row.name, row.status, row.needs_review) for row in rows] == [
        ("prostate", "model", True),
        ("bladder", "outside", False),
    ]


def test_edit_ends_acceptance_and_keeps_comment(case, result):
    review, segment_id = Review(case), case.segment_ids["prostate"]
    review.set_comment(segment_id, "apex")
    review.set_verdict(segment_id, "accepted")
    assert (review.get_verdict(segment_id), review.marks) == ("accepted", {1: "fine"})
    review.apply_fix(result.findings[0], "wider")
    assert (review.get_verdict(segment_id), review.get_comment(segment_id)) == (None, "apex")


def test_verdicts_and_comments_reopen_from_worklist(runner, tmp_path):
    directory = run_small_batch([write_scan(tmp_path / "a.nrrd")], tmp_path / "cohort")[0].directory
    cohort.open_saved(runner, directory)
    review = Review(runner.wait_for_result())
    review.set_comment(review.case.segment_ids["bladder"], "=1+1, é")
    assert cohort.has_unsaved_work(review.case)
    review.set_verdict(review.case.segment_ids["bladder"], "flagged")
    review.set_verdict(review.case.segment_ids["prostate"], "accepted")
    cohort.save_case_review(review.case, "reviewer-1")
    cohort.open_saved(runner, directory)
    assert Review(runner.wait_for_result()).export_notes() == review.export_notes()


def test_prefetched_case_is_read_again_after_another_review(runner, tmp_path):
    directory = run_small_batch([write_scan(tmp_path / "a.nrrd")], tmp_path / "cohort")[0].directory
    prefetcher = CasePrefetcher(runner)
    prefetcher.prefetch_case(directory)
    runner.worker.wait_until_idle()
    assert prefetcher.is_loaded
    saved = open_case(directory)
    save_review(directory, saved, saved.contours, {1: "flagged"}, "reviewer-2")
    prefetcher.open_case(directory)
    assert Review(runner.wait_for_result()).marks == {1: "flagged"}


def test_background_task_reports_full_disk():
    def fill_disk():
        raise OSError(28, "No space left on device")

    tasks, events = BackgroundTasks(), []
    tasks.submit_task(fill_disk, events.append, events.append)
    tasks.submit_task(lambda: "done", events.append, events.append)
    tasks.wait_until_idle()
    assert isinstance(events[0], InputError)
    assert events[1] == "done"
