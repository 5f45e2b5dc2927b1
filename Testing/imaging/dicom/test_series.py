import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from bayesqa import InputError
from bayesqa.demo.export import write_export
from bayesqa.imaging.dicom.rtstruct import write_rtstruct
from bayesqa.imaging.read_scan import read_scan
from shapes import GRID, create_ct, create_overlapping_contours


def test_real_series_matches_itk(data):
    directory = data / "dicom/sarcoma-mr/series"
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))
    scan = read_scan(directory)
    assert np.array_equal(scan.voxels, sitk.GetArrayFromImage(expected))
    assert scan.grid.origin + scan.grid.spacing == pytest.approx(expected.GetOrigin() + expected.GetSpacing(), abs=1e-3)


def test_series_ignores_order_duplicates_and_unrelated_files(export, edit):
    random = np.random.default_rng(0)
    for path in sorted((export / "CT").iterdir()):
        edit(path, InstanceNumber=int(random.integers(99)))
        last = path.rename(path.with_name(f"Schädel {random.integers(10**9)}"))
    shutil.copy(last, export / "copy.DCM")
    (export / "notes.txt").write_text("hello")
    (export / "empty.dcm").touch()
    scan = read_scan(export)
    assert np.array_equal(scan.voxels, create_ct().voxels)
    assert np.allclose(scan.grid.affine, GRID.affine)
    assert scan.name == "export"


@pytest.mark.parametrize(
    ("position", "cause"),
    [
        (lambda k: [0, 0.5 * k, 3 * k], "gantry tilt"),
        (lambda k: [0, 0, 3 * (k // 2)], "time series"),
        (lambda k: [9 * (k == 5), 0, 3 * k], "shifted"),
    ],
)
def test_irregular_stack_is_rejected(export, edit, position, cause):
    for index, path in enumerate(sorted((export / "CT").iterdir())):
        edit(path, ImagePositionPatient=position(index))
    with pytest.raises(InputError, match=cause):
        read_scan(export)


def test_missing_slice_is_rejected(export):
    (export / "CT/0011.dcm").unlink()
    with pytest.raises(InputError, match="slice is missing"):
        read_scan(export)


@pytest.mark.parametrize("name", ["0000.dcm", "0007.dcm"])
def test_truncated_last_slice_is_rejected(export, name):
    path = export / "CT" / name
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="is cut off"):
        read_scan(export)


def test_multiple_series_are_rejected_and_listed(export):
    write_export(export / "other", create_ct(), create_overlapping_contours(1), dose=False)
    with pytest.raises(InputError, match=r"2 DICOM series \(CT series 1 .*24 slices"):
        read_scan(export)


def test_rescale_is_applied_per_slice(export, edit):
    edit(export / "CT/0003.dcm", RescaleSlope=0.5, RescaleIntercept=10)
    assert np.array_equal(read_scan(export).voxels[3], create_ct().voxels[3] / 2 + 10)


@pytest.mark.parametrize(("character_set", "name"), [("ISO_IR 100", "Müller^X"), ("ISO_IR 144", "Фантом^X")])
def test_patient_name_encoding_is_preserved(export, edit, character_set, name):
    for path in (export / "CT").iterdir():
        edit(path, SpecificCharacterSet=character_set, PatientName=name)
    write_rtstruct(export / "new.dcm", read_scan(export), create_overlapping_contours(1))
    assert pydicom.dcmread(export / "new.dcm").PatientName == name
