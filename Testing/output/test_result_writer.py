import errno
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from bayesqa import InputError
from bayesqa.core.check_result import CheckedContour
from bayesqa.core.geometry import Grid
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output import nifti
from bayesqa.output.reopening import open_case
from small_results import GRID, convert_to_check_result, create_small_result, write_scan


@pytest.fixture
def result(tmp_path):
    return create_small_result(read_scan(write_scan(tmp_path / "scans" / "a.nii.gz")))


def read_voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def test_maps_are_written_on_scan_grid(result, tmp_path):
    directory = result.save(tmp_path / "out")
    maps = {"labels": result.labels, "entropy": result.entropy, "risk": result.risk, "findings": result.finding_ranks}
    for name, values in maps.items():
        assert Grid.from_image(sitk.ReadImage(directory / f"{name}.nii.gz")) == GRID
        expected = sitk.GetArrayFromImage(result.image(values))
        np.testing.assert_allclose(read_voxels(directory / f"{name}.nii.gz"), expected, atol=1e-5)
    assert set(np.unique(read_voxels(directory / "labels.nii.gz"))) == {0, 3, 7}
    assert not (directory / "probabilities.nii.gz").exists()
    summary = json.loads((directory / "result.json").read_bytes())
    assert (summary["model"], summary["seed"], summary["device"]) == ("boxes", 0, "CPU")
    assert [row["name"] for row in summary["structures"]] == ["prostate", "bladder"]


def test_probabilities_sum_to_one(result, tmp_path):
    probabilities = read_voxels(result.save(tmp_path / "out", probabilities=True) / "probabilities.nii.gz")
    assert probabilities.shape == (*GRID.shape, 3)
    np.testing.assert_allclose(probabilities.sum(-1), 1, atol=1e-4)
    assert np.array_equal(probabilities.argmax(-1), sitk.GetArrayFromImage(result.image(result.classes)))


def test_reference_gives_dice_and_failure_map(result, tmp_path):
    reference = result.labels
    reference[2] = 0
    sitk.WriteImage(result.image(reference), tmp_path / "truth.nrrd")
    directory = result.save(tmp_path / "out", reference=tmp_path / "truth.nrrd")
    scores = json.loads((directory / "result.json").read_bytes())["reference"]
    assert [row["dice"] for row in scores["structures"]] == pytest.approx([2 * 300 / 700, 1], abs=1e-4)
    assert np.count_nonzero(read_voxels(directory / "failures.nii.gz")) == 100


def test_overwrite_is_explicit_and_keeps_user_files(result, tmp_path):
    directory = result.save(tmp_path / "out", probabilities=True)
    (directory / "notes.txt").write_text("mine")
    other = replace(result, classes=np.roll(result.classes, 1, 2))
    with pytest.raises(InputError, match="overwrite"):
        other.save(directory)
    other.save(directory, overwrite=True)
    assert np.array_equal(open_case(directory).result.classes, other.classes)
    assert (directory / "notes.txt").read_text() == "mine"
    assert not (directory / "probabilities.nii.gz").exists()


def test_full_disk_preserves_previous_result(result, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    old = result.save(tmp_path / "out" / "old")
    before = {path: path.read_bytes() for path in old.iterdir()}
    monkeypatch.setattr(nifti, "write_quantized_map", fail)
    for directory in (old, tmp_path / "out" / "new"):
        with pytest.raises(InputError, match="No space"):
            result.save(directory, probabilities=True, overwrite=True)
    assert list((tmp_path / "out").iterdir()) == [old]
    assert {path: path.read_bytes() for path in old.iterdir()} == before


def test_moved_result_reopens(result, tmp_path, tmp_path_factory):
    result.save(tmp_path / "out")
    moved = tmp_path_factory.mktemp("elsewhere") / "all"
    shutil.move(tmp_path, moved)
    reopened = open_case(moved / "out").result
    assert (reopened.findings, reopened.structures, reopened.grid) == (result.findings, result.structures, result.grid)
    assert reopened.card.structures == result.card.structures
    assert np.array_equal(reopened.fixes, result.fixes)
    np.testing.assert_allclose(reopened.risk, result.risk, atol=0.003)


def test_label_edit_preserves_overlaps(result, tmp_path):
    gland, bladder = result.contours()
    overlapping = replace(gland, name="GLAND", mask=result.classes > 0, grid=result.grid)
    checked = CheckedContour("GLAND", "model", "prostate", 0.864), CheckedContour("bladder", "model", "bladder", 0.064)
    directory = convert_to_check_result(result, checked=checked, segments=(overlapping, bladder)).save(tmp_path / "out")
    labels = result.labels
    labels[2] = 0
    sitk.WriteImage(result.image(labels), directory / "labels.nii.gz")
    assert [contour.volume_ml for contour in open_case(directory).contours] == pytest.approx([0.664, 0.064])


def test_reopening_rejects_different_scan(result, tmp_path):
    directory = result.save(tmp_path / "out")
    write_scan(tmp_path / "scans" / "a.nii.gz", seed=1)
    with pytest.raises(InputError, match="is not the scan"):
        open_case(directory)
    assert open_case(directory, write_scan(tmp_path / "found.nii.gz")).result.findings == result.findings


def test_review_imports_without_torch_or_matplotlib():
    # pydicom imports tqdm where it is installed, so block the imports instead of listing them.
    block = "import sys; sys.modules.update(dict.fromkeys(['torch', 'jinja2', 'matplotlib', 'tqdm']))"
    code = f"{block}; import bayesqa.output.reviews, bayesqa.output.reviewed_cases"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
