import math

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial.distance import cdist

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.metrics.contour_scores import REGIONS, align_contours, compute_contour_scores, is_unedited
from bayesqa.metrics.overlap import MaskPair
from shapes import create_ball

GRID = Grid((130, 110, 66), (0.4, 0.5, 0.8), (-26.0, -27.0, -26.0))


def score(test, reference, tolerance_mm=1.0, grid=GRID):
    aligned = align_contours(Contour.from_mask("", test, grid), Contour.from_mask("", reference, grid))
    return compute_contour_scores(aligned, tolerance_mm)


def create_box(z, y, x):
    mask = np.zeros(GRID.shape, bool)
    mask[slice(*z), slice(*y), slice(*x)] = True
    return mask


def create_random_masks(seed):
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 8, 24, 28)), (0, 1, 3, 3))
    masks = [field > np.quantile(field, 0.75) for field in (fields[0], fields[0] + fields[1])]
    return [np.pad(mask, 1) for mask in masks]


def test_concentric_spheres_match_closed_forms():
    test, reference = create_ball((0, 0, 0), 21, GRID), create_ball((0, 0, 0), 18, GRID)
    scores = score(test, reference)
    assert scores["dice"] == pytest.approx(2 * 18**3 / (18**3 + 21**3), abs=0.003)
    assert scores["volume_difference_ml"] == pytest.approx(4 / 3 * math.pi * (21**3 - 18**3) / 1000, rel=0.01)
    assert scores["added_path_length_mm"] > 0
    assert (scores["surface_dice"], score(test, reference, 4)["surface_dice"]) == (0, 1)
    for key in ("hd95_mm", "mean_surface_distance_mm", *(f"{region}_offset_mm" for region in REGIONS)):
        assert scores[key] == pytest.approx(3, abs=0.4)


def test_shifted_sphere_matches_closed_forms():
    radius, shift = 18, 6
    scores = score(create_ball((shift, 0, 0), radius, GRID), create_ball((0, 0, 0), radius, GRID), 3)
    overlap = math.pi * (4 * radius + shift) * (2 * radius - shift) ** 2 / 12
    assert scores["dice"] == pytest.approx(overlap / (4 / 3 * math.pi * radius**3), abs=0.003)
    assert (scores["centroid_left_mm"], scores["centroid_distance_mm"]) == pytest.approx((shift, shift), abs=0.01)
    # A unit of area with normal n holds surface voxels in proportion to the largest |n_i| x spacing_i.
    normals = stats.uniform_direction(3).rvs(200_000, random_state=0)
    distances = np.abs(np.linalg.norm(radius * normals - (shift, 0, 0), axis=1) - radius)
    weights = np.abs(normals * GRID.spacing).max(axis=1)
    assert scores["mean_surface_distance_mm"] == pytest.approx(np.average(distances, weights=weights), abs=0.2)
    assert scores["hd95_mm"] == pytest.approx(0.95 * shift, abs=0.4)
    assert scores["surface_dice"] == pytest.approx(np.average(distances <= 3, weights=weights), abs=0.06)
    assert scores["left_offset_mm"] > 4
    assert scores["right_offset_mm"] < -4


def test_boxes_match_closed_forms():
    scores = score(create_box((10, 30), (10, 40), (10, 60)), create_box((10, 30), (10, 40), (10, 50)), 0)
    assert scores["dice"] == pytest.approx(2 * 40 / 90)
    assert scores["hd95_mm"] == pytest.approx(10 * 0.4)
    assert scores["added_path_length_mm"] == pytest.approx(20 * 28 * 0.45)
    assert scores["volume_difference_percent"] == pytest.approx(25)
    assert scores["centroid_distance_mm"] == pytest.approx(5 * 0.4)
    surface_counts = [20 * 30 * length - 18 * 28 * (length - 2) for length in (40, 50)]
    assert scores["surface_dice"] == pytest.approx(2 * (surface_counts[0] - 18 * 28) / sum(surface_counts))
    assert max(REGIONS, key=lambda region: scores[f"{region}_distance_mm"]) == "left"


@given(st.integers(0, 1000), st.tuples(*[st.sampled_from([0.4, 0.9, 1.0, 2.5, 5.0])] * 3))
def test_surface_distances_match_exhaustive_search(seed, spacing):
    masks = create_random_masks(seed)
    distances = cdist(*(np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing for mask in masks))
    for actual, axis in zip(MaskPair(*masks, spacing).distances, (1, 0), strict=True):
        np.testing.assert_allclose(actual, distances.min(axis))


@pytest.mark.parametrize("tolerance_mm", [0, 1.1, 3.3])
def test_path_length_volume_and_centroid_match_simpleitk(tolerance_mm):
    masks = create_random_masks(0)
    grid = Grid(masks[0].shape[::-1], (0.7, 0.9, 2.5), (5.0, -3.0, 8.0), (-1, 0, 0, 0, -1, 0, 0, 0, 1))
    images, scores = [grid.create_image(mask) for mask in masks], score(*masks, tolerance_mm, grid)
    shapes, voxel_count = [sitk.LabelShapeStatisticsImageFilter() for _ in images], 0
    for shape, image in zip(shapes, images, strict=True):
        shape.Execute(image)
    for index in range(grid.size[2]):
        test, reference = (sitk.GetArrayFromImage(sitk.LabelContour(image[:, :, index])) > 0 for image in images)
        distances = ndimage.distance_transform_edt(~test, (0.9, 0.7)) if test.any() else np.inf
        voxel_count += np.count_nonzero(reference & (distances > tolerance_mm))
    assert scores["added_path_length_mm"] == pytest.approx(voxel_count * 0.8)
    assert scores["test_volume_ml"] == pytest.approx(shapes[0].GetPhysicalSize(1) / 1000)
    shift = [scores[f"centroid_{direction}_mm"] for direction in ("left", "posterior", "superior")]
    assert shift == pytest.approx(np.subtract(shapes[0].GetCentroid(1), shapes[1].GetCentroid(1)))


def test_empty_test_contour_has_infinite_distances():
    scores = score(np.zeros(GRID.shape, bool), create_box((0, 2), (0, 10), (0, 10)))
    assert (scores["dice"], scores["surface_dice"], scores["hd95_mm"]) == (0, 0, math.inf)
    assert scores["added_path_length_mm"] == pytest.approx(2 * 36 * 0.45)
    assert math.isnan(scores["centroid_distance_mm"])


def test_stray_voxel_does_not_move_the_regions():
    reference = create_ball((0, -15, 0), 8, GRID)
    test = reference.copy()
    reference[32, 108, 65] = True
    assert score(test, reference)["posterior_distance_mm"] < 0.2


def test_rounding_is_unedited_but_a_small_edit_is_not():
    reference = create_box((10, 30), (10, 40), (10, 50))
    rounded, locally_edited, extended = (reference.copy() for _ in range(3))
    rounded[10:30, 10:40:4, 50] = locally_edited[20, 20:24, 50:56] = extended[30, 10:40, 10:50] = True
    masks = (reference, rounded, locally_edited, extended, create_box((10, 30), (8, 42), (8, 52)))
    assert [is_unedited(MaskPair(mask, reference, GRID.spacing_zyx)) for mask in masks] == [
        True,
        True,
        False,
        False,
        False,
    ]
