from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from bayesqa import InputError
from bayesqa.imaging.dicom.common import create_item
from bayesqa.imaging.dicom.rtstruct import write_rtstruct
from bayesqa.imaging.dicom.rtstruct_update import update_rtstruct
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from shapes import GRID, create_ball, create_contour, create_overlapping_contours

RENEWED = {
    *("SOPInstanceUID", "SeriesInstanceUID", "InstanceCreationDate", "InstanceCreationTime", "StructureSetDate"),
    *("StructureSetTime", "ApprovalStatus", "ReviewDate", "ReviewTime", "ReviewerName"),
    "PredecessorStructureSetSequence",
}


@pytest.fixture
def vendors_set(tmp_path, scan):
    """Forty overlapping structures and a point, approved, with points that lie on no voxel's edge."""
    path = tmp_path / "vendor.dcm"
    write_rtstruct(
        path, scan, [*create_overlapping_contours(40), create_contour("Isocentre", np.zeros(GRID.shape, bool))]
    )
    dataset = pydicom.dcmread(path)
    for roi in dataset.ROIContourSequence[:40]:
        for outline in roi.ContourSequence:
            points = np.reshape(outline.ContourData, (-1, 3)) + np.array([0.123456, 0.054321, 0])
            outline["ContourData"] = pydicom.DataElement("ContourData", "DS", [f"{v:.6f}" for v in points.ravel()])
    point = create_item(ContourGeometricType="POINT", NumberOfContourPoints=1, ContourData=[1, 2, 1.5])
    dataset.ROIContourSequence[40].ContourSequence = [point]
    dataset.update(create_item(ApprovalStatus="APPROVED", ReviewDate="20200101", ReviewTime="1200", ReviewerName="A^B"))
    dataset.private_block(0x3249, "VENDOR", create=True).add_new(1, "LO", "kept")
    dataset.save_as(path)
    return path


def find_differences(first, second):
    return {
        (first.get(tag) or second[tag]).keyword
        for tag in {*first.keys(), *second.keys()}
        if first.get(tag) != second.get(tag)
    }


def remove_corner(original, index):
    mask = original.resample_to(GRID)
    mask[index, : np.flatnonzero(mask[index].any(axis=1))[2]] = False
    return create_contour(original.name, mask)


def test_update_changes_only_edited_outline(tmp_path, scan, vendors_set, tool):
    contours = read_contours(vendors_set, scan)
    contours[7] = remove_corner(contours[7], 12)
    assert update_rtstruct(vendors_set, scan, contours, tmp_path / "back.dcm") == {"Organ 7": [12]}

    before, after = pydicom.dcmread(vendors_set), pydicom.dcmread(tmp_path / "back.dcm")
    assert {"SOPInstanceUID", "SeriesInstanceUID"} < find_differences(before, after) <= RENEWED | {"ROIContourSequence"}
    assert after.ApprovalStatus == "UNAPPROVED"
    assert after.PredecessorStructureSetSequence[0].ReferencedSOPInstanceUID == before.SOPInstanceUID
    old, new = before.ROIContourSequence.pop(7), after.ROIContourSequence.pop(7)
    assert before.ROIContourSequence == after.ROIContourSequence
    assert find_differences(old, new) == {"ContourSequence"}
    (lost,) = [outline for outline in old.ContourSequence if outline not in new.ContourSequence]
    assert lost.ContourData[2] == GRID.index_to_physical((12, 0, 0))[2]
    reloaded = read_contours(tmp_path / "back.dcm", scan)
    assert all(
        np.array_equal(a.resample_to(GRID), b.resample_to(GRID)) for a, b in zip(reloaded, contours, strict=True)
    )
    assert "Error" not in tool("dciodvfy", tmp_path / "back.dcm")


def test_plastimatch_reads_updated_set(tmp_path, export, scan, tool):
    contours = read_contours(export / "rtstruct.dcm", scan)
    contours[1] = remove_corner(contours[1], 12)
    update_rtstruct(export / "rtstruct.dcm", scan, contours, tmp_path / "back.dcm")
    sitk.WriteImage(GRID.create_image(scan.voxels), tmp_path / "scan.mha")
    tool(
        "plastimatch",
        "convert",
        "--input",
        tmp_path / "back.dcm",
        "--fixed",
        tmp_path / "scan.mha",
        "--output-prefix",
        tmp_path / "masks",
    )
    for actual, expected_contour in zip(contours, read_contours(tmp_path / "masks"), strict=True):
        assert np.array_equal(actual.resample_to(GRID), expected_contour.resample_to(GRID))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_unedited_real_set_changes_only_uids(tmp_path, data):
    scan, original = read_scan(data / "dicom/sarcoma-mr"), data / "dicom/sarcoma-mr/rtstruct.dcm"
    assert update_rtstruct(original, scan, read_contours(original, scan), tmp_path / "back.dcm") == {}
    assert find_differences(pydicom.dcmread(original), pydicom.dcmread(tmp_path / "back.dcm")) <= RENEWED


def test_update_adds_new_roi_and_keeps_emptied_roi(tmp_path, export, scan, edit):
    edit(export / "rtstruct.dcm", SpecificCharacterSet="ISO_IR 100", StructureSetLabel="Hälfte")
    first = read_contours(export / "rtstruct.dcm", scan)[0]
    changes = [
        create_contour("耳下腺", create_ball((0, 0, 0), 9), label=2),
        replace(first, mask=np.zeros_like(first.mask)),
    ]
    update_rtstruct(export / "rtstruct.dcm", scan, changes, tmp_path / "back.dcm")
    reloaded = read_contours(tmp_path / "back.dcm", scan)
    assert [(c.name, c.label, c.is_empty) for c in reloaded] == [
        ("Organ 0", 1, True),
        ("Organ 1", 2, False),
        ("Organ 2", 3, False),
        ("耳下腺", 4, False),
    ]
    assert pydicom.dcmread(tmp_path / "back.dcm").StructureSetLabel == "Hälfte"


def test_original_file_is_not_overwritten(export, scan):
    with pytest.raises(InputError, match="never replaced"):
        update_rtstruct(export / "rtstruct.dcm", scan, [], export / "rtstruct.dcm")
