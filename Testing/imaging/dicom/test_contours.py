from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from bayesqa import InputError
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.demo.export import write_export
from bayesqa.imaging.dicom.rtstruct import write_rtstruct
from bayesqa.imaging.dicom.seg_writer import write_seg
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from shapes import GRID, create_ball, create_contour, create_ct, create_overlapping_contours

WRITERS = pytest.mark.parametrize("write", [write_rtstruct, write_seg])


@pytest.fixture
def highdicom():
    return pytest.importorskip("highdicom", exc_type=ImportError)  # It does not load beside pydicom 2.


def get_mask_on_grid(path, grid):
    image = sitk.ReadImage(path)
    return resample_array(sitk.GetArrayFromImage(image) > 0, Grid.from_image(image), grid)


@pytest.mark.parametrize(
    ("directory", "name", "answer"),
    [("sarcoma-mr", "rtstruct.dcm", "expected_mask.nii.gz"), ("liver-seg", "seg.dcm", "expected_mask.nrrd")],
)
def test_real_files_match_known_masks(data, directory, name, answer):
    scan = read_scan(data / "dicom" / directory)
    (found,) = read_contours(data / "dicom" / directory / name, scan)
    assert found.volume_ml > 1
    assert np.array_equal(
        found.resample_to(scan.grid), get_mask_on_grid(data / "dicom" / directory / answer, scan.grid)
    )


@WRITERS
@pytest.mark.parametrize("angle", [0, 0.3])
def test_round_trip_preserves_masks_colors_and_codes(tmp_path, write, angle):
    grid = replace(GRID, direction=sitk.VersorTransform((0.6, 0, 0.8), angle).GetMatrix())
    written = create_overlapping_contours(3, grid)
    written[0] = replace(written[0], name="Parotis links")
    written.append(create_contour("Lücke", np.zeros(grid.shape, bool), grid, color=(1, 2, 3)))
    write_export(tmp_path, create_ct(grid), written, dose=False)
    scan = read_scan(tmp_path)
    write(tmp_path / "out.dcm", scan, written)
    read = read_contours(tmp_path / "out.dcm", scan)
    assert [(c.name, c.color) for c in read] == [(c.name, c.color) for c in written]
    assert (read[0].code, read[0].side) == ("45289007", "left")
    assert all(np.array_equal(a.resample_to(grid), b.resample_to(grid)) for a, b in zip(read, written, strict=True))


@WRITERS
def test_dciodvfy_finds_no_error(tmp_path, scan, tool, write):
    write(
        tmp_path / "out.dcm",
        scan,
        [*create_overlapping_contours(2), create_contour("Parotid_L", create_ball((30, 0, 0), 9))],
    )
    verdict = tool("dciodvfy", tmp_path / "out.dcm")
    assert "RTStructureSet" in verdict or "Segmentation" in verdict
    assert "Error" not in verdict


def test_highdicom_reads_written_segments(tmp_path, scan, highdicom):
    written = create_overlapping_contours(3)
    write_seg(tmp_path / "seg.dcm", scan, written)
    masks = highdicom.seg.segread(tmp_path / "seg.dcm").get_pixels_by_source_instance(
        scan.header["SOPInstanceUID"].split("\\"), assert_missing_frames_are_empty=True
    )
    assert np.array_equal(masks, np.stack([each.resample_to(GRID) for each in written], -1))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_highdicom_segments_are_read(tmp_path, export, scan, highdicom, kind):
    masks = [create_ball((0, 0, 15), 9) | create_ball((0, 0, -15), 7), create_ball((30, 0, 0), 9)]
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    segments = [highdicom.seg.SegmentDescription(n, f"S{n}", tissue, tissue, "MANUAL") for n in (1, 2)]
    images = [pydicom.dcmread(path) for path in sorted((export / "CT").iterdir())]
    identity = (highdicom.UID(), 2, highdicom.UID(), 1, "maker", "model", "1", "1")
    highdicom.seg.Segmentation(images, np.stack(masks, -1), kind, segments, *identity).save_as(tmp_path / "seg.dcm")
    assert np.array_equal([each.resample_to(GRID) for each in read_contours(tmp_path / "seg.dcm", scan)], masks)


@WRITERS
@pytest.mark.parametrize(("key", "cause"), [("PatientID", "another patient"), ("FrameOfReferenceUID", "another frame")])
def test_other_patient_or_frame_is_rejected(tmp_path, scan, write, key, cause):
    write(tmp_path / "out.dcm", replace(scan, header=scan.header | {key: "1.2.3"}), create_overlapping_contours(1))
    with pytest.raises(InputError, match=cause):
        read_contours(tmp_path / "out.dcm", scan)


@WRITERS
@pytest.mark.parametrize("has_lengths", [True, False])
@pytest.mark.parametrize("share", [0.02, 0.3, 0.6, 0.9])
def test_truncated_file_is_rejected(tmp_path, scan, write, share, has_lengths):
    path = tmp_path / "out.dcm"
    write(path, scan, create_overlapping_contours(2))
    dataset = pydicom.dcmread(path)
    for element in dataset.iterall():
        element.is_undefined_length = element.VR == "SQ" and not has_lengths
    dataset.save_as(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cut off"):
        read_contours(path, scan)


def test_duplicate_outline_is_ignored(export, scan):
    dataset = pydicom.dcmread(export / "rtstruct.dcm")
    outlines = dataset.ROIContourSequence[0].ContourSequence
    outlines.extend(list(outlines))
    dataset.save_as(export / "rtstruct.dcm")
    assert np.array_equal(
        read_contours(export / "rtstruct.dcm", scan)[0].resample_to(GRID),
        create_overlapping_contours(1)[0].resample_to(GRID),
    )


@WRITERS
def test_dicom_export_requires_dicom_scan(tmp_path, write):
    with pytest.raises(InputError, match="not read from DICOM"):
        write(tmp_path / "out.dcm", create_ct(), create_overlapping_contours(1))


def test_structure_set_outside_scan_is_rejected(export):
    with pytest.raises(InputError, match="mostly outside"):
        read_contours(export / "rtstruct.dcm", create_ct(replace(GRID, origin=(0, 0, 900))))
