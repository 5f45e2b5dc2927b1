"""The check command without a model: further contour sets, protocols, directories of cases and conventions."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest

import bayesqa
from bayesqa.checking import check
from bayesqa.core.dose import Dose
from bayesqa.core.geometry import Grid
from bayesqa.demo.export import write_export
from bayesqa.imaging.dicom.rtstruct import write_rtstruct
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output.reopening import open_case
from bayesqa.output.worklist import read_worklist
from bayesqa.qa.protocol import Protocol
from bayesqa.qa.protocol_learner import ProtocolLearner
from command_output import read_output_text, run_command
from shapes import create_ball, create_contour, create_ct, write_image, write_masks

LEFT, RIGHT = create_ball((30, 0, 0), 16), create_ball((-30, 0, 0), 16)
CUT = LEFT & (np.arange(24) < 12)[:, None, None]
CT = create_ct()


def write_case(directory, **masks):
    return write_image(directory / "ct.nrrd", CT.voxels), write_masks(directory / "structures", **masks)


def read_summary(directory):
    (path,) = directory.glob("*/result.json")
    return json.loads(path.read_bytes())


def test_check_against_contour_set_imports_no_torch(tmp_path):
    inputs = write_case(tmp_path / "case", Kidney_L=CUT, Kidney_R=RIGHT, Couch=RIGHT)
    vendor = write_masks(tmp_path / "vendor", kidney_left=LEFT, liver=RIGHT)
    code = "import sys, bayesqa.cli; sys.exit(bayesqa.cli.main() or 'torch' in sys.modules)"
    command = [
        sys.executable,
        "-c",
        code,
        "check",
        *inputs,
        "--against",
        vendor,
        "--probabilities",
        "-o",
        tmp_path / "out",
    ]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(Path(bayesqa.__file__).parents[1])})
    summary = read_summary(tmp_path / "out")
    assert [(row["status"], bool(row["checks"]), bool(row["reasons"])) for row in summary["checked"]] == [
        ("unchecked", False, False),
        ("second opinion", True, True),
        ("rules", True, False),
    ]
    assert (summary["model"], summary["is_calibrated"], summary["warnings"]) == ("none", False, [])
    assert summary["heading"] == "1 of 3 checked against a second opinion, 1 unchecked"
    (entry,) = read_worklist(tmp_path / "out")
    assert (entry.structure, entry.dice) == ("kidney_left", pytest.approx(2 / 3, abs=0.01))
    assert open_case(entry.folder).result.findings[0].structure == "kidney_left"


def test_every_option_is_in_the_fingerprint(tmp_path, capsys):
    inputs = write_case(tmp_path / "case", Kidney_L=LEFT)
    vendor = write_masks(tmp_path / "vendor", kidney_left=create_ball((30, 0, 0), 17))
    (tmp_path / "protocol.csv").write_text("structure,rule,other,min,max\nLiver,expected,,,\n")
    command = ["check", *inputs, "--against", vendor, "-o", tmp_path / "out"]
    assert [run_command(*command) for _ in range(2)] == [0, 0]
    assert "unchanged, skipped" in capsys.readouterr().out
    for option in ("--sensitivity", 1), ("--model", "none"), ("--protocol", tmp_path / "protocol.csv"), command[3:5]:
        assert run_command(*command, *option) == 2
        assert "already holds" in capsys.readouterr().err
    write_masks(vendor, kidney_left=CUT)
    assert run_command(*command) == 0
    assert read_summary(tmp_path / "out")["needs_review"]


def test_directory_of_image_cases_is_paired_with_sources_by_name(tmp_path):
    for name in ("first", "second", "third"):
        write_case(tmp_path / "in" / name, Kidney_L=CUT if name == "second" else LEFT)
    for name in ("first", "second"):
        write_masks(tmp_path / "vendor" / name, kidney_left=create_ball((30, 0, 0), 17))
    scan = write_image(tmp_path / "in/fourth/ct.nrrd", CT.voxels)
    command = ["check", tmp_path / "in", "--against", tmp_path / "vendor", "-o", tmp_path / "out"]
    assert run_command(*command) == 2
    assert [(e.name, e.state, e.needs_review, len(e.warnings)) for e in read_worklist(tmp_path / "out")] == [
        ("second", "to review", True, 0),
        ("first", "to review", False, 0),
        ("third", "to review", False, 1),
        ("fourth_ct", "refused", True, 0),
    ]
    write_masks(scan.parent / "structures", Kidney_L=LEFT)
    assert run_command(*command) == 0
    assert [entry.name for entry in read_worklist(tmp_path / "out")] == ["second", "first", "fourth", "third"]


def test_dicom_source_is_paired_by_frame_and_warnings_are_stored(tmp_path):
    export = tmp_path / "in/Quillfeather"
    write_export(export, CT, [create_contour("Kidney_L", CUT)], "Quillfeather^Ann", "CT")
    vendor = tmp_path / "Quillfeather vendor"
    vendor.mkdir()
    write_rtstruct(vendor / "a.dcm", read_scan(export / "CT"), [create_contour("Left kidney", LEFT)])
    dose = pydicom.dcmread(export / "rtdose.dcm")
    dose.DoseUnits = "RELATIVE"
    dose.save_as(export / "rtdose.dcm")
    assert run_command("check", tmp_path / "in", "--against", vendor, "-o", tmp_path / "out") == 0
    (entry,) = read_worklist(tmp_path / "out")
    assert (entry.structure, "DoseUnits 'RELATIVE'" in entry.warnings[0]) == ("kidney_left", True)
    assert "without a dose" in (entry.folder / "report.html").read_text("utf-8")
    (entry.folder / "sources.private.json").unlink()
    assert "quillfeather" not in read_output_text(entry.folder)


def test_probability_image_is_a_source(tmp_path):
    write_image(tmp_path / "probabilities/kidney_left.nrrd", 0.8 * LEFT.astype(np.float32))
    result = check(CT, [create_contour("Kidney_L", CUT)], against=tmp_path / "probabilities")
    assert "short on the superior side" in result.findings[0].reason


def test_source_that_confirms_nothing_is_reported(tmp_path):
    contours = [create_contour("Kidney_L", LEFT)]
    with pytest.raises(bayesqa.InputError, match="share no structure with other"):
        check(CT, contours, against=write_masks(tmp_path / "other", liver=RIGHT))
    assert "identical" in check(CT, contours, against=write_masks(tmp_path / "copy", Kidney_L=LEFT)).warnings[0]


def test_case_without_any_check_needs_review():
    assert check(CT, [create_contour("Couch", LEFT)]).needs_review


def test_auto_records_the_refusal_of_a_model():
    result = check(replace(CT, voxels=CT.voxels + 1024, header={"Modality": "CT"}), [create_contour("Mandible", LEFT)])
    assert (result.card.name, result.checked[0].status) == ("none", "rules")
    assert "without the model head-neck-ct" in result.warnings[0]


def test_every_contour_has_dose_figures():
    dose = Dose(np.full((3, 3, 3), 20.0), Grid((3, 3, 3), (100.0,) * 3, (-100.0,) * 3))
    result = check(CT, [create_contour("PTV 70", LEFT), create_contour("Couch", RIGHT)], dose=dose)
    assert [(row.structure, row.mean_gy, row.d003cc_gy) for row in result.doses] == [
        ("PTV 70", 20, 20),
        ("Couch", 20, 20),
    ]


@pytest.mark.parametrize(("height_mm", "expected_status"), [(20, "missing"), (70, "outside")])
def test_expected_structure_beyond_the_scan_is_not_missing(height_mm, expected_status):
    heart, learner = create_contour("Heart", create_ball((0, 0, -10), 12)), ProtocolLearner()
    for shift_mm in (0, 90, -300):
        learner.add_case(
            None,
            [shift_contour(heart, shift_mm), shift_contour(replace(heart, name="Larynx"), shift_mm + height_mm + 10)],
        )
    result = check(CT, [heart], None, protocol=learner.build_protocol())
    assert (result.checked[-1].status, result.needs_review) == (expected_status, expected_status == "missing")


def shift_contour(contour, shift_mm):
    return replace(contour, grid=replace(contour.grid, origin=tuple(np.add(contour.grid.origin, (0, 0, shift_mm)))))


def create_column(first_slice, stop_slice=21):
    return create_ball((0, 0, 0), (12, 12, 1e6)) & np.isin(np.arange(24), range(first_slice, stop_slice))[:, None, None]


@pytest.mark.parametrize(("local_slice", "source_slice", "wrong_slice"), [(8, 3, 13), (7, 12, 2)])
def test_calibrated_convention_raises_no_finding_but_an_error_does(tmp_path, local_slice, source_slice, wrong_slice):
    for index in range(5):
        inputs = write_case(tmp_path / f"in/case{index}", Brainstem=create_column(local_slice))
        write_masks(tmp_path / f"vendor/case{index}", brainstem=create_column(source_slice + index % 2))
    path = tmp_path / "vendor.json"
    assert run_command("calibrate", tmp_path / "in", "--against", tmp_path / "vendor", "-o", path) == 0
    (convention,) = json.loads(path.read_bytes())["ends"]
    assert (convention["end"], convention["median_mm"]) == ("inferior", 3 * (local_slice - source_slice))
    options = {"against": tmp_path / "vendor/case0", "protocol": Protocol()}
    assert check(*inputs, None, **options).findings
    assert not check(*inputs, None, calibration=path, **options).findings
    (finding,) = check(
        CT, [create_contour("Brainstem", create_column(wrong_slice))], None, calibration=path, **options
    ).findings
    assert finding.expected_error_mm == pytest.approx(15, abs=1)
    assert run_command("check", *inputs, "--calibration", path, "-o", tmp_path / "out") == 2
