import gzip
import struct
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from bayesqa import InputError
from bayesqa.imaging.files import sanitize_file_name
from bayesqa.imaging.read_scan import read_scan
from shapes import GRID, create_ct

VOXELS = create_ct().voxels
FORMATS = pytest.mark.parametrize("extension", [".nii.gz", ".nii", ".nrrd", ".mha"])


def write_image(path, image=None, packed=True):
    sitk.WriteImage(GRID.create_image(VOXELS) if image is None else image, path, packed)
    return path


def write_patched_nifti(path, *fields):
    content = bytearray(write_image(path).read_bytes())
    for offset, layout, *values in fields:
        struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("extension", [".NII.GZ", ".Nii.gz", ".NII", ".NRRD", ".MHA"])
def test_uppercase_extension_and_non_ascii_path_are_read(tmp_path, extension):
    path = write_image(tmp_path / f"a{extension.lower()}").rename(tmp_path / f"Müller 前立腺 v1.2{extension}")
    scan = read_scan(str(path))
    assert (scan.name, scan.source, scan.grid) == ("Müller 前立腺 v1.2", path, GRID)
    assert np.array_equal(scan.voxels, VOXELS)


@FORMATS
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int32, np.int64, np.float32, np.float64])
def test_pixel_values_are_preserved_for_every_type(tmp_path, extension, dtype):
    voxels = (VOXELS % 100).astype(dtype)
    assert np.array_equal(read_scan(write_image(tmp_path / f"a{extension}", GRID.create_image(voxels))).voxels, voxels)


@FORMATS
def test_single_frame_is_read_and_time_series_is_rejected(tmp_path, extension):
    scan = read_scan(write_image(tmp_path / f"a{extension}", sitk.JoinSeries([GRID.create_image(VOXELS)])))
    assert scan.grid == GRID
    assert np.array_equal(scan.voxels, VOXELS)
    with pytest.raises(InputError, match="time series"):
        read_scan(write_image(tmp_path / f"b{extension}", sitk.JoinSeries([GRID.create_image(VOXELS)] * 2)))


@FORMATS
@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (GRID.create_image(np.full(GRID.shape, 7, np.int16)), "blank"),
        (GRID.create_image(np.full(GRID.shape, np.nan, np.float32)), "blank"),
        (GRID.create_image(VOXELS[:1]), "one slice"),
        (sitk.GetImageFromArray(VOXELS[0]), "one slice"),
        (GRID.create_image(np.stack([VOXELS.astype(np.uint8)] * 3, -1)), "colour"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_non_3d_image_is_rejected(tmp_path, extension, image, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(write_image(tmp_path / f"a{extension}", image))


@FORMATS
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99])
def test_truncated_file_is_rejected(tmp_path, extension, packed, share):
    path = write_image(tmp_path / f"a{extension}", packed=packed)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cut off"):
        read_scan(path)


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".mha"])
def test_corrupt_compressed_file_is_rejected(tmp_path, extension):
    path = write_image(tmp_path / f"a{extension}")
    content = path.read_bytes()
    path.write_bytes(content[:5000] + bytes(3000) + content[8000:])
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)


def test_multi_member_gzip_is_read(tmp_path):
    content = write_patched_nifti(tmp_path / "a.nii", (112, "<2f", 2, 5)).read_bytes()
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(content[:9000]) + gzip.compress(content[9000:]))
    assert np.array_equal(read_scan(tmp_path / "b.nii.gz").voxels, 2 * VOXELS + 5)


def test_compressed_file_is_not_shadowed_by_uncompressed_file(tmp_path):
    write_image(tmp_path / "a.nii", GRID.create_image(VOXELS + 1))
    assert np.array_equal(read_scan(write_image(tmp_path / "a.nii.gz")).voxels, VOXELS)


def test_oversized_header_is_rejected(tmp_path):
    with pytest.raises(InputError, match="size limit"):
        read_scan(write_patched_nifti(tmp_path / "a.nii", (42, "<3h", 30000, 30000, 30000)))


def test_implausible_voxel_count_is_rejected_before_reading(tmp_path, monkeypatch):
    header = "NRRD0004\ntype: double\ndimension: 3\nsizes: 2000 2000 200\nendian: little\nencoding: raw\n\n12345678"
    (tmp_path / "a.nrrd").write_text(header)
    monkeypatch.delattr(sitk.ImageFileReader, "Execute")
    with pytest.raises(InputError, match="cut off"):
        read_scan(tmp_path / "a.nrrd")


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_implausible_spacing_is_rejected(unit):
    with pytest.raises(InputError, match="true spacing"):
        read_scan(replace(GRID, spacing=(unit, unit, unit)).create_image(VOXELS))


def test_in_memory_image_is_copied():
    image = GRID.create_image(VOXELS)
    scan = read_scan(image)
    scan.voxels[0, 0, 0], image[1, 0, 0] = 7, 8
    assert (image[0, 0, 0], scan.voxels[0, 0, 1]) == tuple(VOXELS[0, 0, :2])


def test_nifti_2_is_reported(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    nibabel.Nifti2Image(VOXELS, np.eye(4)).to_filename(tmp_path / "a.nii.gz")
    with pytest.raises(InputError, match="NIfTI-2"):
        read_scan(tmp_path / "a.nii.gz")


def test_small_skew_is_accepted_and_shear_is_rejected(tmp_path, capfd):
    no_qform = (252, "<h", 0)
    scan = read_scan(write_patched_nifti(tmp_path / "a.nii", no_qform, (284, "<f", 0.01)))
    assert np.allclose(scan.grid.affine, GRID.affine, atol=0.02)
    assert capfd.readouterr().err == ""
    with pytest.raises(InputError, match="tilt or shear"):
        read_scan(write_patched_nifti(tmp_path / "b.nii", no_qform, (304, "<f", 1.0)))
    with pytest.raises(InputError, match="tilt or shear"):
        read_scan(replace(create_ct(), grid=replace(GRID, direction=(1, 0, 0, 0, 1, 0.3, 0, 0, 0.95))))


def test_nan_voxels_are_replaced():
    voxels = VOXELS.astype(np.float32)
    voxels[12, 30, 37], voxels[5, 31, 30], voxels[:, :, :4] = np.nan, np.inf, np.nan
    read = read_scan(GRID.create_image(voxels)).voxels
    assert 0 <= read[12, 30, 37] < 80
    assert 0 <= read[5, 31, 30] < 80
    assert (read[:, :, :4] == -1000).all()
    assert np.array_equal(read[np.isfinite(voxels)], VOXELS[np.isfinite(voxels)])


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.nii", "does not exist"), ("a.png", "not a NIfTI"), ("", "no DICOM")]
)
def test_missing_path_is_reported(tmp_path, name, cause):
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path / name)


@pytest.mark.parametrize(("text", "name"), [("..", "scan"), ("a/b:c?", "a_b_c_"), ("NUL", "_NUL"), (".x. ", "x")])
def test_sanitized_name_is_portable(text, name):
    assert sanitize_file_name(text) == name


@pytest.mark.parametrize(
    ("fields", "cause"), [([(252, "<2h", 0, 0)], "no orientation"), ([(80, "<3f", 1, 1, 1)], "contradicts")]
)
def test_unreliable_nifti_geometry_is_refused_except_for_a_stored_result(tmp_path, fields, cause):
    path = write_patched_nifti(tmp_path / "a.nii", *fields)
    with pytest.raises(InputError, match=cause):
        read_scan(path)
    assert np.array_equal(read_scan(path, as_format_1=True).voxels, VOXELS)


@pytest.mark.parametrize("extension", [".nii", ".nii.gz"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_padding_in_nifti_becomes_air(tmp_path, extension, dtype):
    voxels = VOXELS.astype(dtype)
    voxels[:, :, :4] = np.nan
    scan = read_scan(write_image(tmp_path / f"a{extension}", GRID.create_image(voxels)))
    assert scan.grid == GRID
    assert np.array_equal(scan.voxels, np.nan_to_num(voxels, nan=-1000))
