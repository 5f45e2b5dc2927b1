"""Contours whose planes are not the scan's slices: missing slices, mixed thickness, coarser and finer planes."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest

from bayesqa import InputError
from bayesqa.demo.export import write_export
from bayesqa.imaging.dicom.rtstruct import write_rtstruct
from bayesqa.imaging.dicom.rtstruct_update import update_rtstruct
from bayesqa.imaging.dicom.seg_writer import write_seg
from bayesqa.imaging.dicom.slice_spacing import find_missing_slice
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from shapes import GRID, create_ball, create_contour, create_ct

WRITERS = pytest.mark.parametrize("write", [write_rtstruct, write_seg])
FINE_GRID = replace(GRID, size=(75, 61, 72), spacing=(2.0, 1.5, 1.0), origin=(-74.0, -45.0, -35.5))


def create_cylinder(first_index, last_index, grid=GRID):
    mask = create_ball((0, 0, 0), (15, 15, 1e6), grid)
    mask[:first_index] = mask[last_index + 1 :] = False
    return create_contour("Cylinder", mask, grid)


def read_z_positions(path):
    items = pydicom.dcmread(path).ROIContourSequence[0].ContourSequence
    return sorted({float(item.ContourData[2]) for item in items})


def write_second_series(directory, scan, grid):
    """Return a scan on `grid` with the patient and frame of reference of `scan`."""
    write_export(directory, create_ct(grid), [create_cylinder(2, 4, grid)], modality="CT", dose=False)
    second = read_scan(directory / "CT")
    return replace(second, header=second.header | {"FrameOfReferenceUID": scan.header["FrameOfReferenceUID"]})


@WRITERS
@pytest.mark.parametrize("removed", [range(6), range(18, 24), range(1, 24, 2)], ids=["first", "last", "alternate"])
def test_missing_slices_with_contours_are_refused(export, scan, write, removed):
    write(export / "contours.dcm", scan, [create_cylinder(4, 19)])
    for index in removed:
        (export / f"CT/{index:04}.dcm").unlink()
    with pytest.raises(InputError, match="missing from the scan"):
        read_contours(export / "contours.dcm", read_scan(export))


def test_missing_slices_without_contours_do_not_change_the_mask(export, scan):
    write_rtstruct(export / "contours.dcm", scan, [create_cylinder(4, 19)])
    (export / "CT/0023.dcm").unlink()
    (actual,) = read_contours(export / "contours.dcm", read_scan(export))
    assert actual.volume_ml == create_cylinder(4, 19).volume_ml


def test_contours_beyond_a_series_with_new_uids_are_refused(export, scan):
    write_rtstruct(export / "contours.dcm", scan, [create_cylinder(4, 19)])
    short_scan = write_second_series(export / "short", scan, replace(GRID, size=(75, 61, 18)))
    with pytest.raises(InputError, match="beyond the first or last slice"):
        read_contours(export / "contours.dcm", short_scan)


@WRITERS
def test_contours_on_coarser_planes_fill_their_slabs(export, scan, write):
    mask = create_cylinder(4, 19).resample_to(GRID)
    mask[10] = False
    write(export / "contours.dcm", scan, [create_contour("Cylinder", mask)])
    if write is write_seg:
        dataset = pydicom.dcmread(export / "contours.dcm")
        dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = 0
        dataset.save_as(export / "contours.dcm")
    (actual,) = read_contours(export / "contours.dcm", write_second_series(export / "fine", scan, FINE_GRID))
    assert np.array_equal(actual.resample_to(FINE_GRID).any(axis=(1, 2)), np.repeat(mask.any(axis=(1, 2)), 3))
    assert actual.volume_ml == pytest.approx(create_contour("Cylinder", mask).volume_ml)


def test_alternate_slices_of_the_referenced_series_stay_empty(export, scan):
    mask = create_cylinder(4, 19).resample_to(GRID)
    mask[::2] = False
    write_rtstruct(export / "contours.dcm", scan, [create_contour("Cylinder", mask)])
    assert np.array_equal(read_contours(export / "contours.dcm", scan)[0].resample_to(GRID), mask)


def test_edit_returns_on_the_coarser_planes(export, scan):
    write_rtstruct(export / "contours.dcm", scan, [create_cylinder(4, 19)])
    fine_scan = write_second_series(export / "fine", scan, FINE_GRID)
    update_rtstruct(export / "contours.dcm", fine_scan, [create_cylinder(12, 62, FINE_GRID)], export / "back.dcm")
    assert np.array_equal(
        read_contours(export / "back.dcm", scan)[0].resample_to(GRID), create_cylinder(4, 20).resample_to(GRID)
    )
    assert read_z_positions(export / "back.dcm") == pytest.approx(-34.5 + 3 * np.arange(4, 21))


@pytest.mark.parametrize(("first_index", "last_index"), [(12, 59), (13, 58), (14, 57)])
def test_edited_structure_on_finer_planes_has_no_gaps(export, scan, first_index, last_index):
    fine_scan = write_second_series(export / "fine", scan, FINE_GRID)
    write_rtstruct(export / "contours.dcm", fine_scan, [create_cylinder(first_index, last_index, FINE_GRID)])
    mask = create_cylinder(2, 21).resample_to(GRID)
    mask[10, :30] = False
    update_rtstruct(export / "contours.dcm", scan, [create_contour("Cylinder", mask)], export / "back.dcm")
    assert np.array_equal(
        read_contours(export / "back.dcm", fine_scan)[0].resample_to(FINE_GRID), np.repeat(mask, 3, axis=0)
    )


@WRITERS
@pytest.mark.parametrize(("thin_mm", "thick_mm"), [(2.5, 5), (2, 3), (1.25, 3)])
def test_mixed_slice_thickness_round_trip(export, edit, write, thin_mm, thick_mm):
    thicknesses = np.repeat([thick_mm, thin_mm, thick_mm], 8)
    z_positions = np.cumsum(thicknesses) - thicknesses / 2
    for path, z, thickness in zip(sorted((export / "CT").iterdir()), z_positions, thicknesses, strict=True):
        edit(path, ImagePositionPatient=[-74, -45, float(z)], SliceThickness=float(thickness))
    scan = read_scan(export / "CT")
    assert np.array_equal(scan.voxels[[0, -1]], create_ct().voxels[[0, -1]])
    expected = create_contour("Ball", create_ball((0, 0, z_positions[12]), 20, scan.grid), scan.grid)
    write(export / "contours.dcm", scan, [expected])
    (actual,) = read_contours(export / "contours.dcm", scan)
    assert actual.volume_ml == pytest.approx(4 / 3 * np.pi * 2**3, rel=0.05)
    assert (np.diff(np.flatnonzero(actual.resample_to(scan.grid).any(axis=(1, 2)))) == 1).all()
    if write is write_rtstruct:
        edited = create_contour("Ball", create_ball((0, 0, z_positions[12]), 24, scan.grid), scan.grid)
        update_rtstruct(export / "contours.dcm", scan, [edited], export / "back.dcm")
        written = read_z_positions(export / "back.dcm")
        start = np.abs(z_positions - written[0]).argmin()
        assert written == pytest.approx(z_positions[start : start + len(written)], abs=1e-3)


@pytest.mark.parametrize(
    ("gaps", "thicknesses", "instance_numbers", "expected"),
    [
        ([2, 2, 4, 2], [2] * 5, [1, 2, 3, 4, 5], 2),
        ([2, 2, 4, 4, 4], [2] * 6, [1, 2, 3, 5, 7, 9], 2),
        ([2, 2, 4, 4, 2], [None] * 6, [1, 2, 3, 5, 7, 8], 2),
        ([2, 2, 5, 10, 5], [2, 2, 2, 5, 5, 5], [None] * 6, 3),
        ([2, 2, 3.5, 5, 5], [2, 2, 2, 5, 5, 5], [None] * 6, None),
        ([2, 2, 3.5, 5, 5], [None] * 6, [1, 2, 3, 4, 5, 6], None),
    ],
)
def test_find_missing_slice(gaps, thicknesses, instance_numbers, expected):
    assert find_missing_slice(np.array(gaps), thicknesses, instance_numbers) == expected
