import gzip

import nibabel
import numpy as np
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bayesqa.core.geometry import Grid, resample_array
from bayesqa.output import nifti
from bayesqa.output.sparse_gzip import compress_chunks

turns = st.sampled_from([0, 90, 180, 270]) | st.floats(-180, 180)


@given(st.lists(st.binary(max_size=300) | st.integers(0, 700_000), max_size=8))
def test_sparse_gzip_round_trips_with_valid_checksum(pieces):
    assert gzip.decompress(b"".join(compress_chunks(pieces))) == b"".join(map(bytes, pieces))


@given(angles=st.tuples(turns, turns, turns), flip=st.sampled_from([1, -1]))
def test_nifti_round_trips_through_simpleitk_and_nibabel(tmp_path_factory, angles, flip):
    direction = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * (1, flip, 1)
    scan_grid = Grid((9, 8, 7), (0.6, 0.9, 3.0), (-40.0, 12.5, 300.0), tuple(direction.ravel()))
    grid = scan_grid.reorient_to_lps().crop_to_box((slice(1, 5), slice(2, 6), slice(3, 7)))
    shares = np.random.default_rng(0).random(grid.shape, np.float32).round(1)
    path = tmp_path_factory.mktemp("maps") / "map.nii.gz"
    nifti.write_quantized_map(path, shares, grid, scan_grid)

    expected, image, other = resample_array(shares, grid, scan_grid), sitk.ReadImage(path), nibabel.load(path)
    np.testing.assert_allclose(sitk.GetArrayFromImage(image), expected, atol=1e-5)
    np.testing.assert_allclose(other.get_fdata().T, expected, atol=1e-5)
    assert sitk.GetArrayFromImage(image).max() <= 1
    np.testing.assert_allclose(Grid.from_image(image).affine, scan_grid.affine, atol=1e-4)
    ras = np.diag([-1, -1, 1, 1]) @ scan_grid.affine
    np.testing.assert_allclose(other.get_sform(), ras, atol=1e-4)
    np.testing.assert_allclose(other.get_qform(), ras, atol=5e-3)


def test_empty_map_has_full_size(tmp_path):
    grid = Grid((5, 4, 3), (1, 1, 1))
    nifti.write_labels(tmp_path / "empty.nii.gz", np.zeros(grid.shape, np.uint8), grid, grid)
    assert np.array_equal(nibabel.load(tmp_path / "empty.nii.gz").dataobj, np.zeros(grid.size))
