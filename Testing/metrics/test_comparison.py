import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.metrics import average_precision_score, roc_auc_score

from bayesqa.core.contour import Contour, masks_to_label_map
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.morphology import dilate_mask
from bayesqa.metrics.comparison import FAILURE, TOLERATED, compare_contours
from bayesqa.metrics.failures import BAND, SURROUND

GRID = Grid((60, 50, 9), (0.5, 0.5, 3.0), (-10.0, 5.0, 30.0))


def compare_classes(classes, uncertainty, grid, reference, tolerance_mm):
    predicted = [Contour.from_mask("", classes == index, grid) for index in range(1, len(reference) + 1)]
    return compare_contours(predicted, uncertainty, grid, reference, tolerance_mm)


def create_block(x, y=(10, 30), z=(3, 6)):
    mask = np.zeros(GRID.shape, bool)
    mask[slice(*z), slice(*y), slice(*x)] = True
    return mask


def compare_masks(classes, references, tolerance_mm=1.5):
    contours = [None if mask is None else Contour.from_mask("organ", mask, GRID) for mask in references]
    return compare_classes(classes.astype(np.uint8), np.zeros(GRID.shape, np.float32), GRID, contours, tolerance_mm)


def create_random_case(seed, grid):
    """Two organs that touch, a prediction that strays from them, and a map that knows a little about it."""
    rng = np.random.default_rng(seed)
    truth, stray, blur = (ndimage.gaussian_filter(rng.normal(size=(2, *grid.shape)), (0, 1, 4, 4)) for _ in range(3))
    reference, classes = (np.where(f.max(0) > 0.03, f.argmax(0) + 1, 0) for f in (truth, truth + 0.5 * stray))
    uncertainty = (0.4 + 6 * blur[0] + 0.1 * (classes != reference)).clip(0, 1).astype(np.float32)
    classes[:, :, 25:] = 0
    return classes.astype(np.uint8), uncertainty, [Contour.from_mask("", reference == k, grid) for k in (1, 2)]


@pytest.mark.parametrize(("width", "kind"), [(2, TOLERATED), (3, FAILURE)])
def test_failure_requires_tolerance_width(width, kind):
    errors = compare_masks(create_block((10, 30 + width)), [create_block((10, 30))]).failure_map()
    assert np.array_equal(errors, create_block((30, 30 + width)) * kind)


def test_tolerance_is_adjustable():
    comparison = compare_masks(create_block((10, 36)), [create_block((10, 30))])
    assert [comparison.with_tolerance(mm).failure_map().max() for mm in (0, 1, 2.4, 6)] == [2, 2, 2, 1]


def test_label_confusion_is_failure():
    left, right = create_block((10, 20)), create_block((20, 30))
    assert np.array_equal(compare_masks(left | right, [left, right]).failure_map() == FAILURE, right)


def test_overlapping_references_accept_either_label():
    classes = create_block((10, 25)) + 2 * create_block((25, 30))
    assert not compare_masks(classes, [create_block((10, 25)), create_block((15, 30))]).failure_map().any()


def test_unlabeled_structure_is_excluded():
    comparison = compare_masks(create_block((10, 20)) + 2 * create_block((20, 40)), [create_block((10, 20)), None])
    assert not comparison.failure_map().any()
    assert [row["name"] for row in comparison.scores(["known", "unknown"])["structures"]] == ["known"]
    assert comparison.histograms().whole.counts.sum() == 14 * 24 * 4 - 2 * 20 * 3


def test_missed_structure_has_zero_dice_and_no_distance():
    [row] = compare_masks(np.zeros(GRID.shape), [create_block((10, 20))]).scores(["organ"])["structures"]
    assert (row["dice"], row["surface_dice"], row["hd95_mm"]) == (0, 0, None)


def test_reference_outside_map_grid_is_scored():
    part = (slice(0, 9), slice(0, 50), slice(0, 20))
    classes = create_block((10, 20))[part].astype(np.uint8)
    reference = [Contour.from_mask("", create_block((10, 40)), GRID)]
    comparison = compare_classes(classes, classes * 0.0, GRID.crop_to_box(part), reference, 1.5)
    assert comparison.pairs[0].dice == 0.5
    assert np.array_equal(comparison.failure_map(GRID) == FAILURE, create_block((20, 40)))


@pytest.mark.parametrize(("spacing", "tolerance_mm"), [(0.5, 1.5), (0.73, 1.5), (1.93, 2.4), (0.41, 2.4)])
@pytest.mark.parametrize("region", [BAND, SURROUND])
def test_auc_matches_naive_implementation(spacing, tolerance_mm, region):
    grid = Grid((64, 56, 7), (spacing, spacing, 3.0))
    classes, uncertainty, reference = create_random_case(1, grid)
    comparison = compare_classes(classes, uncertainty, grid, reference, tolerance_mm)

    fine = comparison.grid.with_spacing((tolerance_mm / 3, tolerance_mm / 3, 3.0))
    ours = np.array([resample_array(classes == k, grid, fine, linear=True) for k in (1, 2)])
    theirs = np.array([resample_array(contour.resample_to(grid), grid, fine, linear=True) for contour in reference])
    failures = ndimage.binary_opening((ours != theirs).any(0), np.ones((1, 3, 3)))
    if region == BAND:
        inside = ndimage.binary_dilation((ours | theirs).any(0), np.ones((2, 5, 5)))
    else:
        inside = ndimage.maximum_filter(ours.any(0), (5, *[{1.5: 41, 2.4: 25}[tolerance_mm]] * 2))
    truth, values = failures[inside], resample_array(uncertainty, grid, fine, linear=True)[inside]

    histogram = comparison.histograms(region).whole
    assert histogram.counts.sum() == pytest.approx(inside.sum(), rel=1e-3)
    assert histogram.chance == pytest.approx(truth.mean(), abs=2e-4)
    assert histogram.roc_auc == pytest.approx(roc_auc_score(truth, values), abs=2e-4)
    assert histogram.prc_auc == pytest.approx(average_precision_score(truth, values), abs=2e-4)


@pytest.mark.parametrize("orientation", ["RAI", "PSL"])
def test_scores_are_independent_of_axis_order(orientation):
    classes, uncertainty, reference = create_random_case(2, GRID)
    other = Grid.from_image(sitk.DICOMOrient(GRID.create_image(classes), orientation))
    first = compare_classes(classes, uncertainty, GRID, reference, 2.0)
    second = compare_classes(
        resample_array(classes, GRID, other), resample_array(uncertainty, GRID, other), other, reference, 2.0
    )
    assert second.scores("ab") == first.scores("ab")
    assert np.array_equal(second.failure_map(), resample_array(first.failure_map(), GRID, other))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=3, max_size=3))
def test_dilation_matches_radius(reach):
    mask, expected = np.zeros((2, 7, 12, 25), bool)
    mask[3, 4, 12] = True
    expected[tuple(slice(max(0, at - a), at + b + 1) for at, (a, b) in zip((3, 4, 12), reach, strict=True))] = True
    assert np.array_equal(dilate_mask(mask, reach), expected)


def test_real_observers_differ_mostly_within_tolerance(data):
    def contours(observer):
        images = map(sitk.ReadImage, sorted((data / "two-observers" / observer).iterdir()))
        return [Contour.from_mask("", sitk.GetArrayFromImage(image) > 0, Grid.from_image(image)) for image in images]

    ours, theirs = contours("radiographer"), contours("oncologist")
    grid = Grid.from_image(sitk.ReadImage(data / "two-observers/oncologist/Brainstem.nrrd"))
    classes = masks_to_label_map(ours, grid)
    comparison = compare_classes(classes, np.zeros(grid.shape, np.float32), grid, theirs, 2.4)
    for index, (pair, contour) in enumerate(zip(comparison.pairs, theirs, strict=True), 1):
        oracle = sitk.LabelOverlapMeasuresImageFilter()
        oracle.Execute(grid.create_image(classes == index), grid.create_image(contour.resample_to(grid)))
        assert pair.dice == pytest.approx(oracle.GetDiceCoefficient())
    errors = comparison.failure_map()
    assert 0 < np.count_nonzero(errors == FAILURE) < np.count_nonzero(errors == TOLERATED)
