import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bayesqa
from bayesqa import cli
from bayesqa.output.reopening import open_case
from bayesqa.output.worklist import read_worklist
from external_predictions import LABELS, create_probabilities, get_map, write_image, write_nnunet_output, write_scan

CASE_COUNT = 4


def run_command(*arguments):
    return cli.main(list(map(str, arguments)))


def read_summary(directory):
    return json.loads((directory / "result.json").read_text(encoding="utf-8"))


def write_cases(directory, case_count):
    """Two folds that agree with each other, and draw balls of 12 mm where the reference has 14 mm."""
    for index in range(case_count):
        write_scan(directory / "data" / "imagesTr" / f"case{index}_0000.nii.gz")
        reference = create_probabilities(index, radius_mm=14).argmax(0).astype(np.uint8)
        write_image(directory / "data" / "labelsTr" / f"case{index}.nii.gz", reference)
        for fold, radius_mm in enumerate((11.8, 12.2)):
            probabilities = create_probabilities(index, radius_mm=radius_mm)
            write_nnunet_output(directory / f"fold_{fold}", probabilities, f"case{index}")
    (directory / "data" / "dataset.json").write_text(json.dumps({"labels": LABELS, "channel_names": {"0": "CT"}}))
    return directory / "data" / "imagesTr", [directory / "fold_0", directory / "fold_1"]


def test_assess_writes_uncalibrated_result_without_torch(tmp_path):
    scans, folds = write_cases(tmp_path, 1)
    code = "import sys, bayesqa.cli; status = bayesqa.cli.main(); sys.exit(status or 'torch' in sys.modules)"
    arguments = ["assess", scans / "case0_0000.nii.gz", tmp_path / "fold_*", "-o", tmp_path / "out"]
    arguments += ["--reference", tmp_path / "data" / "labelsTr" / "case0.nii.gz"]
    environment = os.environ | {"PYTHONPATH": str(Path(bayesqa.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", code, *arguments], env=environment, check=True)
    directory = tmp_path / "out" / "case0_0000"
    summary = read_summary(directory)
    assert (summary["is_calibrated"], summary["samples"]) == (False, len(folds))
    assert "measured_recall" not in summary
    assert all(row["needs_review"] for row in summary["structures"])
    assert summary["reference"]["dice"] == pytest.approx(2 * 12**3 / (12**3 + 14**3), abs=0.03)
    assert "Uncalibrated" in (directory / "report.html").read_text(encoding="utf-8")
    reopened = open_case(directory).result
    assert np.mean(get_map(reopened, reopened.labels) != create_probabilities(0).argmax(0)) < 1e-3


def test_cohort_lists_missing_predictions_and_recomputes_changes(tmp_path, capsys):
    scans, folds = write_cases(tmp_path, 2)
    write_scan(scans / "case0_0001.nii.gz")
    for path in folds[1].glob("case1.*"):
        path.unlink()
    arguments = ("assess", scans, *folds, "-o", tmp_path / "out")
    assert run_command(*arguments) == 2
    assessed, refused = read_worklist(tmp_path / "out")
    assert (assessed.name, refused.name, refused.state) == ("case0_0000", "case1_0000", "refused")
    assert "[2] lack this case" in refused.reasons[0]
    write_nnunet_output(folds[1], create_probabilities(1), "case1")
    capsys.readouterr()
    assert run_command(*arguments) == 0
    assert "case0_0000: unchanged, skipped" in capsys.readouterr().out
    assert [entry.state for entry in read_worklist(tmp_path / "out")] == ["to review"] * 2
    write_nnunet_output(folds[1], create_probabilities(7), "case0")
    assert run_command(*arguments, "--overwrite") == 0
    assert "case0_0000: updated" in capsys.readouterr().out


def test_cross_validation_directories_are_pooled(tmp_path):
    scans, folds = write_cases(tmp_path, 2)
    for path in (*folds[0].glob("case1.*"), *folds[1].glob("case0.*")):
        path.unlink()
    assert run_command("assess", scans, *folds, "-o", tmp_path / "out") == 0
    assert [read_summary(tmp_path / "out" / f"case{index}_0000")["samples"] for index in range(2)] == [1, 1]


@pytest.fixture(scope="module")
def calibrated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("calibrated")
    _, folds = write_cases(directory, CASE_COUNT)
    assert run_command("calibrate", directory / "data", "--predictions", *folds, "-o", directory / "local.json") == 0
    return directory


def assess_new_case(directory, calibration, fold_count=2, description=None, **options):
    probabilities = create_probabilities(99, **options)
    paths = [write_nnunet_output(directory / str(n), probabilities, description=description) for n in range(fold_count)]
    return bayesqa.assess(write_scan(directory / "scan.nii.gz"), paths, calibration=calibration)


def test_calibration_corrects_predicted_dice(calibrated_directory, tmp_path):
    true_dice = 2 * 12**3 / (12**3 + 14**3)
    before, after = (assess_new_case(tmp_path, path) for path in (None, calibrated_directory / "local.json"))
    assert all(structure.predicted_dice > true_dice + 0.04 for structure in before.structures)
    assert [structure.predicted_dice for structure in after.structures] == pytest.approx([true_dice] * 2, abs=0.03)
    assert after.run["is_calibrated"]
    assert f"calibrated on {CASE_COUNT} local cases" in after.card.notice
    assert not any("calibrated" in reason for structure in after.structures for reason in structure.reasons)


def test_calibration_covers_only_its_own_structures_and_ensemble(calibrated_directory, tmp_path):
    path = calibrated_directory / "local.json"
    description = {"labels": {"background": 0, "rectum": 1, "prostate": 2}}
    rectum, prostate, bladder = assess_new_case(tmp_path, path, description=description, radius_mm=6).structures
    assert "has not been calibrated" in rectum.reasons[0]
    assert any("volume is far from the usual" in reason for reason in prostate.reasons)
    assert (bladder.name, bladder.reasons) == ("bladder", ("not found in the scan",))
    with pytest.raises(bayesqa.InputError, match="same number of predictions"):
        assess_new_case(tmp_path, path, fold_count=1)


def test_calibrate_refuses_few_cases_and_existing_file(calibrated_directory, tmp_path, capsys):
    _, folds = write_cases(tmp_path, 2)
    arguments = ("calibrate", calibrated_directory / "data", "--predictions", *folds, "-o")
    assert run_command(*arguments, tmp_path / "local.json") == 2
    assert "calibration needs 3" in capsys.readouterr().err
    assert run_command(*arguments, calibrated_directory / "local.json") == 2
    assert "--overwrite" in capsys.readouterr().err
