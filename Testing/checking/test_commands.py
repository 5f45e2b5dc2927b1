"""From an export directory, through a correction, to the RTSTRUCT that goes back, with the shipped model."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from bayesqa.cli import main
from bayesqa.demo.phantom import draw_phantom
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from small_results import write_scan

pytest.importorskip("pydicom")


@pytest.fixture(scope="module")
def phantom():
    return draw_phantom()


def export(directory, scan, *contours):
    from bayesqa.demo.export import write_export

    write_export(directory, scan, contours)
    return directory


def check(*arguments, output):
    return main(["check", *map(str, arguments), "--model", "prostate-mr", "--samples", "2", "-o", str(output)])


def test_skipped_slice_is_reported_with_dose_and_exported_fixed(tmp_path, phantom, capsys):
    scan, gland = phantom
    mask = gland.mask.copy()
    mask[len(mask) // 2] = False
    directory = tmp_path / "in"
    original = directory / "PHANTOM-SYNTHETIC/rtstruct.dcm"
    export(original.parent, scan, replace(gland, name="PROSTATE", mask=mask), replace(gland, name="CTV"))
    assert check(directory, output=tmp_path / "out") == 0
    (path,) = (tmp_path / "out").glob("*/result.json")
    summary = json.loads(path.read_bytes())
    assert summary["heading"] == "1 of 2 checked by the model"
    assert summary["structures"][0]["needs_review"]
    assert summary["findings"][0]["reason"] == "skipped slice"
    assert summary["findings"][0]["dose_gy"] == pytest.approx(70, abs=2)
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert not any(b"phantom" in file.read_bytes().lower() for file in files)

    sitk.WriteImage(gland.grid.create_image(gland.mask), tmp_path / "edited.nrrd")
    command = ["export", str(path.parent), "--edited", str(tmp_path / "edited.nrrd"), "-o"]
    assert main([*command, str(tmp_path / "back.dcm")]) == 0
    assert f"PROSTATE: redrawn on slice {summary['findings'][0]['slice']}\nWritten" in capsys.readouterr().out
    assert main([*command, str(tmp_path / "seg.dcm"), "--seg"]) == 0
    for name in ("back.dcm", "seg.dcm"):
        back = read_contours(tmp_path / name, read_scan(directory))
        assert np.array_equal([each.resample_to(scan.grid) for each in back], [gland.resample_to(scan.grid)] * 2)
    record = json.loads((tmp_path / "back.review.json").read_bytes())
    assert (record["scan"], "ExportedSOPInstanceUID" in record["source_uids"]) == (path.parent.name, True)
    assert main(["export", str(tmp_path / "out"), "-o", str(tmp_path / "all.dcm")]) == 2
    assert "is a cohort directory" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "back.dcm")]) == 2
    assert main([*command, str(original), "--overwrite"]) == 2
    assert main([*command, str(tmp_path / "back.dcm/within-a-file.dcm")]) == 2
    original.unlink()
    assert main([*command, str(tmp_path / "again.dcm")]) == 2
    assert "original contours are no longer at" in capsys.readouterr().err


def test_export_rejects_replaced_structure_set(tmp_path, phantom, capsys):
    from bayesqa.imaging.dicom.rtstruct import write_rtstruct

    directory = export(tmp_path / "in", *phantom)
    assert check(directory / "MR", directory / "rtstruct.dcm", output=tmp_path) == 0
    assert main(["export", str(tmp_path / "MR"), "-o", str(tmp_path / "first.dcm")]) == 0
    write_rtstruct(directory / "rtstruct.dcm", read_scan(directory), [phantom[1]])
    assert main(["export", str(tmp_path / "MR"), "-o", str(tmp_path / "second.dcm")]) == 2
    assert "original contours are no longer at" in capsys.readouterr().err
    assert check(directory / "MR", directory / "rtstruct.dcm", "--overwrite", output=tmp_path) == 0
    assert main(["export", str(tmp_path / "MR"), "-o", str(tmp_path / "second.dcm")]) == 0


def test_unnamed_label_map_is_matched_by_value(tmp_path, phantom):
    scan, gland = phantom
    sitk.WriteImage(scan.grid.create_image(scan.voxels), tmp_path / "scan.nrrd")
    sitk.WriteImage(scan.grid.create_image(gland.resample_to(scan.grid)), tmp_path / "mask.nrrd")
    assert check(tmp_path / "scan.nrrd", tmp_path / "mask.nrrd", output=tmp_path) == 0
    assert np.array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "scan/labels.nii.gz")), gland.resample_to(scan.grid)
    )


def test_non_dicom_dose_is_rejected(tmp_path, capsys):
    scan = write_scan(tmp_path / "scan.nrrd")
    assert check(scan, scan, "--dose", scan, output=tmp_path) == 2
    assert "not a DICOM file" in capsys.readouterr().err


def test_ambiguous_name_prompts_only_in_terminal(tmp_path, phantom, monkeypatch, capsys):
    scan, gland = phantom
    directory = export(tmp_path / "in", scan, replace(gland, name="Prostate_AI"), replace(gland, name="Prostate old"))
    assert check(directory, output=tmp_path / "out") == 2
    assert "'Prostate_AI' or 'Prostate old'" in capsys.readouterr().err
    typed = iter(["what?", "2"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert [check(directory, output=tmp_path / "out") for _ in range(2)] == [0, 0]
    (path,) = (tmp_path / "out").glob("*/result.json")
    assert [entry["status"] for entry in json.loads(path.read_bytes())["checked"]] == ["rules", "model"]


def test_checking_imports_without_torch():
    modules = "bayesqa.qa.dose_metrics, bayesqa.imaging.dicom.discovery, bayesqa.imaging.dicom.contours"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)"], check=True)
