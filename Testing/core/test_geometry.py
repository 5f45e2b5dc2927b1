import itertools

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bayesqa.core.geometry import Grid, compute_bounding_box, grow_box, resample_array
from bayesqa.imaging.intensity import downsample_by_averaging
from bayesqa.predictors.organnet.posterior import interpolate_separable

ORIENTATIONS = [
    "".join(code) for axes in itertools.permutations(("LR", "PA", "SI")) for code in itertools.product(*axes)
]


@st.composite
def generate_grids(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    direction = Rotation.from_rotvec(rng.uniform(-0.3, 0.3, 3)).as_matrix()
    parts = rng.integers(6, 12, 3), rng.uniform(0.3, 4, 3), rng.uniform(-200, 200, 3), direction.ravel()
    return Grid(*(tuple(part.tolist()) for part in parts))


def create_ramp(grid):
    """A linear function of position, which linear and cubic interpolation and averaging all keep."""
    return (grid.index_to_physical(np.moveaxis(np.indices(grid.shape), 0, -1)) @ (0.01, -0.02, 0.03)).astype(np.float32)


@given(generate_grids())
def test_coordinate_transforms_match_simpleitk(grid):
    point = grid.create_image(create_ramp(grid)).TransformContinuousIndexToPhysicalPoint((1.5, 2, 3))
    np.testing.assert_allclose(grid.index_to_physical((3, 2, 1.5)), point)
    np.testing.assert_allclose(grid.physical_to_index(point), (3, 2, 1.5))


@given(generate_grids(), st.sampled_from(ORIENTATIONS))
def test_reorientation_is_independent_of_axis_order(grid, orientation):
    stored = sitk.DICOMOrient(grid.create_image(create_ramp(grid)), orientation)
    voxels, stored_grid = sitk.GetArrayFromImage(stored), Grid.from_image(stored)
    np.testing.assert_allclose(stored_grid.reorient_to_lps().affine, grid.affine, atol=1e-6)
    np.testing.assert_array_equal(resample_array(voxels, stored_grid, stored_grid.reorient_to_lps()), create_ramp(grid))
    np.testing.assert_array_equal(resample_array(create_ramp(grid), grid, stored_grid), voxels)


@given(generate_grids(), st.sampled_from(ORIENTATIONS), st.tuples(*[st.integers(-8, 12)] * 3))
def test_out_of_bounds_crop_matches_simpleitk(grid, orientation, start):
    stored = sitk.DICOMOrient(grid.create_image(create_ramp(grid)), orientation)
    crop = grid.crop_to_box(tuple(slice(first, first + 7) for first in start))
    expected = sitk.Resample(
        stored, crop.create_image(np.zeros(crop.shape)), sitk.Transform(), sitk.sitkNearestNeighbor, -9
    )
    actual = resample_array(sitk.GetArrayFromImage(stored), Grid.from_image(stored), crop, fill=-9)
    np.testing.assert_array_equal(actual, sitk.GetArrayFromImage(expected))


@given(generate_grids())
def test_overlap_slices_invert_crop(grid):
    box = (slice(1, 4), slice(0, 6), slice(2, 3))
    assert grid.get_overlap_slices(grid.crop_to_box(box)) == box


@given(generate_grids(), st.tuples(*[st.integers(0, 4)] * 3))
def test_covering_grid_extends_beyond_lattice_bounds(grid, margin):
    padded = grid.add_margin(np.array(margin))
    assert padded.shape == tuple(np.add(grid.shape, 2 * np.array(margin)))
    np.testing.assert_allclose(padded.center, grid.center, atol=1e-9)
    covering = grid.create_covering_grid(padded.crop_to_slices(0, 1), padded.crop_to_slices(1, padded.shape[0]))
    assert covering == padded
    assert grid.crop_to_overlap(padded).size == grid.size


@given(generate_grids())
def test_resampling_preserves_physical_positions(grid):
    finer = grid.crop_to_box(tuple(slice(2, length - 2) for length in grid.shape)).with_spacing(
        np.multiply(grid.spacing, 0.7)
    )
    np.testing.assert_allclose(
        resample_array(create_ramp(grid), grid, finer, linear=True), create_ramp(finer), atol=1e-4
    )
    np.testing.assert_allclose(interpolate_separable(create_ramp(grid), grid, finer), create_ramp(finer), atol=1e-4)
    shrunk, coarse = downsample_by_averaging(create_ramp(grid), grid, np.multiply(grid.spacing, (2, 3, 1)))
    assert coarse.size == (grid.size[0] // 2, grid.size[1] // 3, grid.size[2])
    np.testing.assert_allclose(shrunk, create_ramp(coarse), atol=1e-4)


@pytest.mark.parametrize(("margin", "expected"), [((0, 0, 0), np.s_[1:2, 2:4, 0:3]), ((5, 1, 1), np.s_[0:4, 1:5, 0:4])])
def test_bounding_box_margin_is_clipped(margin, expected):
    mask = np.zeros((4, 6, 6), bool)
    assert compute_bounding_box(mask) is None
    mask[1, 2, 0] = mask[1, 3, 2] = True
    assert compute_bounding_box(mask, margin) == expected


def test_grow_box_applies_margins_and_clips():
    box = (slice(1, 3), slice(4, 6), slice(0, 9))
    assert grow_box(box, (2, 1, 3), (4, 10, 10)) == (slice(0, 4), slice(3, 7), slice(0, 10))
    assert grow_box(box, ((1, 0), (0, 2), (0, 0)), (4, 10, 10)) == (slice(0, 3), slice(4, 8), slice(0, 9))
