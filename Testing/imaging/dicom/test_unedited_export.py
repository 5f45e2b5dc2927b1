"""An export changes only what was edited, and never reverts an input that changed after the check."""

import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from bayesqa import InputError
from bayesqa.imaging.dicom.common import create_item, format_decimal_strings
from bayesqa.imaging.dicom.contours import read_dicom_contours
from bayesqa.imaging.dicom.rtstruct_update import update_rtstruct
from bayesqa.imaging.original_contours import find_original_contours
from bayesqa.imaging.read_contours import read_contours
from shapes import GRID, create_ball, create_contour


def write_random_polygons(path, seed):
    """Self-intersecting, overlapping and repeated polygons, with vertices on voxel centers, edges or anywhere."""
    random, dataset = np.random.default_rng(seed), pydicom.dcmread(path)
    for contour_set, step in zip(dataset.ROIContourSequence, (1, 0.5, 1e-3), strict=True):
        items = []
        for position in random.choice([8, 9, 9.5, 10, 10.25, 11], 12):
            vertices = np.round(random.uniform(-5, 70, (random.integers(3, 9), 2)) / step) * step
            points = GRID.index_to_physical(np.insert(vertices, 0, position, axis=1))
            items.append(create_item(ContourGeometricType="CLOSED_PLANAR", ContourData=format_decimal_strings(points)))
        contour_set.ContourSequence = items + items[:2]
    dataset.save_as(path)


@pytest.mark.parametrize("seed", range(8))
def test_any_polygons_return_identical_without_an_edit_and_as_edited_with_one(export, scan, seed):
    source, target = export / "rtstruct.dcm", export / "back.dcm"
    write_random_polygons(source, seed)
    for as_format_1 in (False, True):
        original = read_dicom_contours(source, scan, as_format_1=as_format_1)
        assert find_original_contours({"contours": source}, {}, scan, original) == source
        assert update_rtstruct(source, scan, original, target, original) == {}
        assert pydicom.dcmread(target).ROIContourSequence == pydicom.dcmread(source).ROIContourSequence
    mask = read_contours(source, scan)[2].resample_to(GRID) ^ create_ball((0, 0, -6), 9)
    update_rtstruct(source, scan, [create_contour("Organ 2", mask)], target)
    assert np.array_equal(read_contours(target, scan)[2].resample_to(GRID), mask)


@pytest.mark.parametrize("change", ["outline", "name", "deletion"])
def test_input_changed_under_the_same_uid_is_refused(export, scan, change):
    path = export / "rtstruct.dcm"
    original, dataset = read_contours(path, scan), pydicom.dcmread(path)
    shutil.copy(path, export.parent / "backup.dcm")
    if change == "outline":
        dataset.ROIContourSequence[0].ContourSequence.pop(3)
    elif change == "name":
        dataset.StructureSetROISequence[0].ROIName = "Renamed"
    else:
        del dataset.StructureSetROISequence[2], dataset.ROIContourSequence[2]
    dataset.save_as(path)
    arguments = {"contours": path}, {"ContoursSOPInstanceUID": dataset.SOPInstanceUID}, replace(scan, source=export)
    with pytest.raises(InputError, match="changed since the check"):
        find_original_contours(*arguments, original)
    shutil.copy(export.parent / "backup.dcm", export / "restored.dcm")
    assert find_original_contours(*arguments, original) == export / "restored.dcm"


def test_write_error_is_an_input_error(export, scan):
    with pytest.raises(InputError, match="Cannot write"):
        update_rtstruct(export / "rtstruct.dcm", scan, [], export / "rtdose.dcm" / "back.dcm")
