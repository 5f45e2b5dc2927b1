import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

from bayesqa.metrics.outline import Deviation, Outline, OutlineCounts
from shapes import GRID, create_ball

IN_PLANE_CROSS = ndimage.generate_binary_structure(2, 1)[None]


def count_by_brute_force(contour, reference, findings, tolerance_mm):
    def get_points(mask, structure):
        return np.argwhere(mask & ~ndimage.binary_erosion(mask, structure))

    limit_mm, marks = max(tolerance_mm, GRID.spacing_zyx[0]) + 0.1, ndimage.maximum_filter(findings, (1, 3, 3))
    own, other = (get_points(mask, IN_PLANE_CROSS) for mask in (contour, reference))
    misplaced = own[cdist(own * GRID.spacing_zyx, get_points(reference, None) * GRID.spacing_zyx).min(1) > limit_mm]
    missed = other[cdist(other * GRID.spacing_zyx, get_points(contour, None) * GRID.spacing_zyx).min(1) > limit_mm]
    nearest = own[cdist(missed * GRID.spacing_zyx, own * GRID.spacing_zyx).argmin(1)]
    detected = marks[tuple(misplaced.T)].sum() + (marks[tuple(missed.T)] | marks[tuple(nearest.T)]).sum()
    return OutlineCounts(len(own), marks[tuple(own.T)].sum(), len(misplaced) + len(missed), detected)


@pytest.mark.parametrize("seed", range(4))
def test_counts_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    contour, reference, findings = (create_ball(rng.uniform(-8, 8, 3), rng.uniform(10, 22, 3)) for _ in range(3))
    counts = Deviation(Outline(contour, GRID), Outline(reference, GRID)).count_detections(findings, 3)
    expected = count_by_brute_force(contour, reference, findings, 3)
    assert (counts.outline, counts.marked, counts.wrong) == (expected.outline, expected.marked, expected.wrong)
    # Equidistant nearest points may be chosen differently.
    assert counts.detected == pytest.approx(expected.detected, rel=0.03)


@pytest.mark.parametrize(("radius_mm", "expected_mm"), [(26, 8), (10, -8)])
def test_errors_of_concentric_balls_equal_their_signed_gap(radius_mm, expected_mm):
    deviation = Deviation(Outline(create_ball((0, 0, 0), radius_mm), GRID), Outline(create_ball((0, 0, 0), 18), GRID))
    assert np.median(deviation.distances) == pytest.approx(expected_mm, abs=1.2)
    assert deviation.count_wrong_voxels(3).sum() == len(deviation.distances) + len(deviation.reverse_distances)
