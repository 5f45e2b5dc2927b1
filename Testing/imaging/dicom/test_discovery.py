"""Nothing in an export directory is skipped silently, and unusual identifiers give a result or a precise message."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from bayesqa import InputError
from bayesqa.demo.export import write_export
from bayesqa.imaging.dicom.discovery import find_cases
from bayesqa.imaging.dicom.identity import is_same_name
from bayesqa.imaging.dicom.rtstruct_update import update_rtstruct
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from shapes import GRID, create_ct, create_overlapping_contours

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_linked_directories_are_read_once_and_a_broken_link_is_refused(tmp_path, export):
    write_export(tmp_path / "archive", create_ct(), create_overlapping_contours(1), "Phantom^Second", "CT", dose=False)
    try:
        for name, target in {"a": "archive", "b": "archive", "cycle": "", "broken": "absent"}.items():
            (export / name).symlink_to(tmp_path / target, target_is_directory=True)
    except OSError:
        pytest.skip("Symbolic links are not permitted")
    assert sorted(bool(case.error_message) for case in find_cases(export)) == [False, False, True]


@pytest.mark.skipif(os.name == "nt" or os.geteuid() == 0, reason="Needs POSIX permissions")
def test_unreadable_directory_is_refused(export):
    (export / "locked").mkdir(mode=0)
    assert any("Permission denied" in str(case.error_message) for case in find_cases(export))
    (export / "locked").rmdir()


@pytest.mark.parametrize("name", ["rtstruct.dcm", "rtdose.dcm", "CT/0023.dcm"])
@pytest.mark.parametrize("length", [0, 100, 140, 400, 900, -10])
def test_truncated_file_is_reported_without_its_path_in_a_refusal(export, caplog, name, length):
    path = (export / name).rename((export / name).with_name("MRN4711.dcm"))
    path.write_bytes(path.read_bytes()[:length])
    messages = []
    for case in find_cases(export):
        try:
            case.read_inputs()
        except InputError as error:
            messages.append(f"{case.name} {error}")
    assert messages or (name == "rtdose.dcm" and "RTDOSE" in caplog.text)
    assert "MRN4711" not in str(messages)


def test_internal_error_is_not_reported_as_damage(export, scan, monkeypatch):
    monkeypatch.setattr("bayesqa.imaging.dicom.rtstruct.rasterize_outlines", lambda *args, **kwargs: [][0])
    with pytest.raises(IndexError):
        read_contours(export / "rtstruct.dcm", scan)


def test_equal_uid_is_a_copy_only_with_equal_content(export, edit):
    shutil.copy(export / "rtstruct.dcm", export / "copy.dcm")
    assert len(find_cases(export)) == 1
    edit(export / "copy.dcm", StructureSetLabel="Edited")
    assert len({case.name for case in find_cases(export) if not case.error_message}) == 2
    shutil.copy(export / "CT/0003.dcm", export / "slice.dcm")
    edit(export / "slice.dcm", RescaleIntercept=5)
    with pytest.raises(InputError, match="different images with SOPInstanceUID"):
        read_scan(export)


@pytest.mark.parametrize(
    "attributes",
    [
        {"Modality": ""},
        {"SOPInstanceUID": ""},
        {"SOPInstanceUID": "1.2.3"},
        {"SeriesInstanceUID": ""},
        {"FrameOfReferenceUID": ""},
        {"PatientID": ""},
        {"SpacingBetweenSlices": 0},
    ],
    ids=str,
)
def test_degenerate_attribute_does_not_change_the_case(export, edit, attributes):
    (export / "rtdose.dcm").unlink()
    for path in export.rglob("*.dcm"):
        edit(path, **attributes)
    (case,) = find_cases(export)
    scan, contours, _ = case.read_inputs()
    assert np.array_equal(scan.voxels, create_ct().voxels)
    assert np.array_equal(contours[0].resample_to(GRID), create_overlapping_contours(1)[0].resample_to(GRID))


def test_patients_with_one_series_uid_stay_separate(export, edit):
    second_scan = replace(create_ct(), voxels=create_ct().voxels + 1)
    write_export(export / "second", second_scan, create_overlapping_contours(1), "Phantom^Second", "CT", dose=False)
    for path in export.rglob("CT/*.dcm"):
        edit(path, SeriesInstanceUID="1.2.3")
    assert [case.read_inputs()[0].voxels.min() for case in find_cases(export)] == [-999, -1000]


@pytest.mark.parametrize("value", [1, 9, None])
@pytest.mark.parametrize(
    ("sequence", "keyword"), [("StructureSetROISequence", "ROINumber"), ("ROIContourSequence", "ReferencedROINumber")]
)
def test_repeated_dangling_or_empty_roi_number_is_named(export, scan, sequence, keyword, value):
    dataset = pydicom.dcmread(export / "rtstruct.dcm")
    setattr(dataset[sequence][1], keyword, value)
    dataset.save_as(export / "rtstruct.dcm")
    with pytest.raises(InputError, match=keyword):
        read_contours(export / "rtstruct.dcm", scan)


def test_roi_in_another_frame_is_reported_and_returned_unchanged(export, caplog):
    dataset = pydicom.dcmread(export / "rtstruct.dcm")
    dataset.StructureSetROISequence[1].ReferencedFrameOfReferenceUID = "1.2.3"
    dataset.save_as(export / "rtstruct.dcm")
    scan, contours, _ = find_cases(export)[0].read_inputs()
    assert [each.is_empty for each in contours] == [False, True, False]
    assert "another frame of reference" in caplog.text
    update_rtstruct(export / "rtstruct.dcm", scan, contours, export / "back.dcm")
    assert pydicom.dcmread(export / "back.dcm").ROIContourSequence == dataset.ROIContourSequence


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[
            (name, True)
            for name in ("O'NEIL, jane", "ONeil^Jane^^", "O-Neil^Jane^Ann", "Jane A. O'Neil", "ONeil^J", "")
        ],
        *[(name, False) for name in ("O'Neil^John^Ann", "Roe^Jane^Ann", "O'Neil^Janet")],
    ],
)
def test_is_same_name(name, expected):
    assert is_same_name("O'Neil^Jane^Ann", name) == is_same_name(name, "O'Neil^Jane^Ann") == expected
