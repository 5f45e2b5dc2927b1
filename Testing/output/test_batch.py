import csv
import shutil

import pytest
import SimpleITK as sitk

from bayesqa.output.batch_item import BatchItem
from bayesqa.output.refusals import save_refusal, update_refusals
from bayesqa.output.reopening import open_case
from bayesqa.output.worklist import read_worklist, write_worklist
from small_results import run_small_batch, write_scan


def read_worklist_rows(cohort):
    return list(csv.DictReader((cohort / "worklist.csv").read_text("utf-8-sig").splitlines()))


def test_rejected_scan_has_no_worklist_score(tmp_path):
    save_refusal(tmp_path / "a", BatchItem("a", {"scan": tmp_path}, None), "It is blank.")
    write_worklist(tmp_path)
    assert "predicted_dice" not in read_worklist_rows(tmp_path)[0]


def test_rerun_processes_only_new_or_incomplete_cases(tmp_path):
    scans = [write_scan(tmp_path / f"{name}.nii.gz", seed) for seed, name in enumerate("abc")]
    run_small_batch(scans[:2], tmp_path / "out")
    (tmp_path / "out" / "b" / "risk.nii.gz").unlink()
    assert [item_result.is_skipped for item_result in run_small_batch(scans, tmp_path / "out")] == [True, False, False]
    assert (tmp_path / "out" / "b" / "risk.nii.gz").exists()


def test_changed_options_or_voxels_require_overwrite(tmp_path):
    scan, cohort = write_scan(tmp_path / "a.mhd"), tmp_path / "out"
    run_small_batch([scan], cohort)
    assert "--overwrite" in str(run_small_batch([scan], cohort, seed=1)[0].error)
    write_scan(scan, seed=5)
    assert "--overwrite" in str(run_small_batch([scan], cohort)[0].error)
    assert run_small_batch([scan], cohort, seed=1, overwrite=True)[0].summary["seed"] == 1


def test_edited_labels_are_preserved_and_reopened(tmp_path):
    scan, labels = write_scan(tmp_path / "a.nii.gz"), tmp_path / "out" / "a" / "labels.nii.gz"
    run_small_batch([scan], tmp_path / "out")
    sitk.WriteImage(sitk.ChangeLabel(sitk.ReadImage(labels), {7: 0}), labels)
    edited = labels.read_bytes()
    assert run_small_batch([scan], tmp_path / "out", overwrite=True)[0].is_skipped
    assert "reviewer's edits" in str(run_small_batch([scan], tmp_path / "out", seed=1, overwrite=True)[0].error)
    assert labels.read_bytes() == edited
    assert [contour.is_empty for contour in open_case(labels.parent).contours] == [False, True]


def test_edited_labels_survive_missing_summary(tmp_path):
    scan, labels = write_scan(tmp_path / "a.nii.gz"), tmp_path / "out" / "a" / "labels.nii.gz"
    run_small_batch([scan], tmp_path / "out")
    sitk.WriteImage(sitk.ChangeLabel(sitk.ReadImage(labels), {7: 0}), labels)
    labels.with_name("result.json").unlink()
    assert "reviewer's edits" in str(run_small_batch([scan], tmp_path / "out", overwrite=True)[0].error)


@pytest.mark.parametrize("length", [0, 100])
def test_truncated_labels_are_detected(tmp_path, length):
    scan, labels = write_scan(tmp_path / "a.nii.gz"), tmp_path / "out" / "a" / "labels.nii.gz"
    run_small_batch([scan], tmp_path / "out")
    whole = labels.read_bytes()
    labels.write_bytes(whole[:length])
    assert "--overwrite" in str(run_small_batch([scan], tmp_path / "out")[0].error)
    run_small_batch([scan], tmp_path / "out", overwrite=True)
    assert labels.read_bytes() == whole


def test_duplicate_scan_names_get_stable_directories(tmp_path):
    scans = [write_scan(tmp_path / day / "CT.nii.gz", seed) for seed, day in enumerate(["mon", "tue", "wed"])]
    assert [item_result.directory.name for item_result in run_small_batch(scans[:1], tmp_path / "out")] == ["CT"]
    assert [item_result.directory.name for item_result in run_small_batch(scans[1:2], tmp_path / "out")] == ["tue_CT"]
    item_results = run_small_batch([*scans[::-1], scans[0]], tmp_path / "out")
    assert [(o.directory.name, o.is_skipped) for o in item_results] == [
        ("wed_CT", False),
        ("tue_CT", True),
        ("CT", True),
    ]


def test_moved_scan_is_skipped_and_relinked(tmp_path):
    run_small_batch([write_scan(tmp_path / "old" / "a.nii.gz")], tmp_path / "out")
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert run_small_batch([tmp_path / "new" / "a.nii.gz"], tmp_path / "out")[0].is_skipped
    assert open_case(tmp_path / "out" / "a").sources["scan"].parent.name == "new"


def test_worklist_sorts_by_priority(tmp_path):
    scans = [write_scan(tmp_path / f"={seed}+1.nii.gz", seed) for seed in range(4)]
    scans[1].write_bytes(scans[1].read_bytes()[:2000])
    item_results = run_small_batch(scans, tmp_path / "out")
    assert [bool(item_result.error) for item_result in item_results] == [False, True, False, False]
    save_refusal(item_results[1].directory, BatchItem("a", {"scan": scans[1]}, None), str(item_results[1].error))
    write_worklist(tmp_path / "out")
    *done, refused = read_worklist_rows(tmp_path / "out")
    scores = [
        item_result.summary["structures"][0]["predicted_dice"] for item_result in item_results if item_result.summary
    ]
    assert [float(row["predicted_dice"]) for row in done] == sorted(scores)
    assert (refused["state"], "cut off" in refused["reasons"]) == ("refused", True)
    assert not any(row["case"].startswith("=") for row in done)
    assert not item_results[1].directory.exists()
    update_refusals(tmp_path / "out", {})
    assert len(read_worklist(tmp_path / "out")) == 4
    scans[1].unlink()
    update_refusals(tmp_path / "out", {})
    assert len(read_worklist(tmp_path / "out")) == 3


def test_corrupt_result_is_listed_with_other_results(tmp_path):
    run_small_batch([write_scan(tmp_path / f"{name}.nii.gz") for name in "ab"], tmp_path / "out")
    (tmp_path / "out" / "a" / "result.json").write_text("{")
    assert [(e.name, e.state) for e in read_worklist(tmp_path / "out")] == [("b", "to review"), ("a", "refused")]


def test_worklist_edits_are_preserved(tmp_path):
    cohort = tmp_path / "out"
    run_small_batch([write_scan(tmp_path / "a.nii.gz")], cohort)
    write_worklist(cohort)
    write_worklist(cohort)
    assert len(list(cohort.glob("*.csv"))) == 1
    (cohort / "worklist.csv").write_text("case,note\na,ask the oncologist\n")
    write_worklist(cohort)
    assert [("oncologist" in path.read_text()) for path in sorted(cohort.glob("*.csv"))] == [True, False]
