import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from bayesqa import InputError
from bayesqa.output.reopening import open_case
from bayesqa.output.reviewed_cases import list_reviewed_cases
from bayesqa.output.reviews import save_review
from bayesqa.output.worklist import read_worklist, write_worklist
from bayesqa.workflows.export import create_export_snapshot
from small_results import run_small_batch, write_scan


@pytest.fixture
def cohort(tmp_path):
    run_small_batch([write_scan(tmp_path / f"{name}.nii.gz", seed) for seed, name in enumerate("ab")], tmp_path / "out")
    write_worklist(tmp_path / "out")
    return tmp_path / "out"


def add_slice(contour):
    mask = contour.mask.copy()
    mask[0] = mask[1]
    return replace(contour, mask=mask)


def test_record_has_reviewer_and_edit_metrics(cohort):
    case = open_case(cohort / "a")
    edited = [add_slice(case.contours[0]), case.contours[1]]
    place = save_review(cohort / "a", case, edited, {1: "fixed"}, "reviewer-1", done=True)
    record = json.loads((place / "review.json").read_bytes())
    assert (record["reviewer"], record["model_sha256"], record["state"]) == ("reviewer-1", "ab" * 32, "reviewed")
    assert record["findings"][0]["decision"] == "fixed"
    gland, bladder = record["contours"]
    assert (gland["volume_before_ml"], gland["volume_after_ml"], gland["added_path_length_mm"]) == (0.8, 1.0, 36)
    assert (bladder["changed"], bladder["added_path_length_mm"]) == (False, 0)
    assert np.count_nonzero(sitk.GetArrayFromImage(sitk.ReadImage(place / "labels.nii.gz")) == 3) == 500
    assert "reviewer-1" in (cohort / "worklist.csv").read_text()


def test_review_round_trips_and_saves_are_versioned(cohort):
    case = open_case(cohort / "a")
    first = save_review(cohort / "a", case, case.contours, {}, "reviewer-1")
    edited = [add_slice(case.contours[0]), case.contours[1]]
    save_review(cohort / "a", case, edited, {1: "fine"}, "reviewer-2")
    reopened = open_case(cohort / "a")
    assert reopened.decisions == {1: "fine"}
    assert [reopened.original[0].volume_ml, reopened.contours[0].volume_ml] == pytest.approx([0.8, 1.0])
    assert "reviewer-1" in (first / "review.json").read_text()
    assert {entry.name: entry.state for entry in read_worklist(cohort)} == {"a": "in progress", "b": "to review"}
    assert "reviewer's edits" in str(run_small_batch([cohort.parent / "a.nii.gz"], cohort, 1, overwrite=True)[0].error)


def test_only_approved_unflagged_contours_become_labels(cohort):
    case = open_case(cohort / "a")
    save_review(cohort / "a", case, case.contours, {1: "fine"}, "reviewer-1", done=False)
    with pytest.raises(InputError, match="no approved review"):
        list_reviewed_cases(cohort)

    def known(decisions, flagged=()):
        save_review(cohort / "a", case, case.contours, decisions, "reviewer-1", done=True, flagged=flagged)
        (only,) = list_reviewed_cases(cohort)[1]
        return [contour is not None for contour in only.load_approved_contours()[1]]

    assert known({1: "fine"}) == [True, True]
    assert known({1: "flagged"}) == [False, True]
    assert known({}, flagged=["bladder"]) == [True, False]


def test_export_empties_deleted_and_rejects_unknown_contours(cohort, tmp_path):
    case = open_case(cohort / "a")
    save_review(cohort / "a", case, case.contours[1:], {}, "reviewer-1")
    assert [(c.name, c.is_empty) for c in create_export_snapshot(open_case(cohort / "a")).contours] == [
        ("prostate", True),
        ("bladder", False),
    ]
    sitk.WriteImage(case.result.image(case.result.classes), tmp_path / "edited.nrrd")
    with pytest.raises(InputError, match="no contour called label 1"):
        create_export_snapshot(case, tmp_path / "edited.nrrd")
