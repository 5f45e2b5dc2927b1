"""The record of a review states what happened to the contours."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from bayesqa import InputError
from bayesqa.output.record import ReviewSnapshot, build_review_record
from bayesqa.output.reopening import open_case
from bayesqa.output.reviewed_cases import list_reviewed_cases
from bayesqa.output.reviews import OutdatedResultError, save_review
from bayesqa.output.worklist import read_worklist
from bayesqa.workflows.export import create_export_snapshot
from small_results import run_small_batch, write_scan


@pytest.fixture
def directory(tmp_path):
    return run_small_batch([write_scan(tmp_path / "a.nii.gz")], tmp_path / "out")[0].directory


@pytest.mark.parametrize(
    ("decision", "edit", "expected"),
    [
        ("fixed", None, None),
        ("fixed", "inside", "fixed"),
        ("fixed", "outside", "fixed"),
        ("fixed", "other contour", None),
        ("fine", None, "fine"),
        ("fine", "inside", "fixed"),
        ("fine", "outside", "fine"),
        ("flagged", "inside", "flagged"),
    ],
)
def test_decision_agrees_with_edits(directory, decision, edit, expected):
    case = open_case(directory)
    result, contours = case.result, list(case.contours)
    if edit:
        index = int(edit == "other contour")
        mask = contours[index].resample_to(result.grid).copy()
        mask[(3, 4, 6) if edit == "inside" else (0, 0, 0)] ^= True
        contours[index] = replace(contours[index], mask=mask, grid=result.grid)
    record = build_review_record(case.baseline, ReviewSnapshot(contours, {1: decision}, "reviewer-1"))
    assert record["findings"][0]["decision"] == expected


def test_edit_after_approval_withdraws_it(directory):
    case = open_case(directory)
    save_review(directory, case, case.contours, {1: "fine"}, "reviewer-1", done=True)

    def export_record():
        saved = open_case(directory)
        record = build_review_record(saved.baseline, create_export_snapshot(saved))
        return record["reviewer"], record["contours"][0]["approved"], read_worklist(directory.parent)[0].state

    assert export_record() == ("reviewer-1", True, "reviewed")
    labels = case.result.labels
    labels[2] = 0
    sitk.WriteImage(case.result.image(labels), directory / "labels.nii.gz")
    assert export_record() == ("reviewer-1", False, "in progress")


def test_approval_needs_reviewer_name(directory):
    case = open_case(directory)
    with pytest.raises(InputError, match="reviewer's name"):
        save_review(directory, case, case.contours, {1: "fine"}, " ", done=True)


def test_renamed_contour_keeps_structure_and_findings(directory):
    case = open_case(directory)
    contours = [replace(case.contours[0], name="Gland final"), case.contours[1]]
    review_directory = save_review(directory, case, contours, {1: "fine"}, "reviewer-1", done=True)
    assert np.count_nonzero(sitk.GetArrayFromImage(sitk.ReadImage(review_directory / "labels.nii.gz")) == 3) == 400
    assert list_reviewed_cases(directory.parent)[1][0].load_approved_contours()[1][0].volume_ml == pytest.approx(0.8)
    saved = open_case(directory)
    rows = build_review_record(saved.baseline, create_export_snapshot(saved))["contours"]
    assert [(row["name"], row["renamed_from"], row["structure"], row["changed"]) for row in rows] == [
        ("Gland final", "prostate", "prostate", False),
        ("bladder", None, "bladder", False),
    ]
    record = build_review_record(case.baseline, ReviewSnapshot(contours, {1: "flagged"}, "reviewer-1", True))
    assert [row["approved"] for row in record["contours"]] == [False, True]


def test_new_contour_elsewhere_is_not_a_rename(directory):
    case = open_case(directory)
    contours = [replace(case.contours[1], name="Marker"), case.contours[1]]
    rows = build_review_record(case.baseline, ReviewSnapshot(contours, {}, "reviewer-1"))["contours"]
    assert [(row["name"], row["renamed_from"], row["volume_after_ml"]) for row in rows] == [
        ("prostate", None, 0),
        ("bladder", None, 0.064),
        ("Marker", None, 0.064),
    ]


def test_review_of_replaced_result_is_refused(directory, tmp_path):
    case = open_case(directory)
    run_small_batch([write_scan(tmp_path / "a.nii.gz", seed=1)], directory.parent, overwrite=True)
    with pytest.raises(OutdatedResultError):
        save_review(directory, case, case.contours, {1: "fine"}, "reviewer-1")
