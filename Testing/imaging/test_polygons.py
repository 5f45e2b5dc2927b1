import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib.path import Path

from bayesqa.imaging.polygons import fill_nested, find_contours, rasterize_polygons


@settings(max_examples=200)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=st.nothing()))
def test_contours_round_trip_under_both_fill_rules(mask):
    polygons = find_contours(mask)
    assert np.array_equal(rasterize_polygons(polygons, mask.shape), mask)
    assert np.array_equal(
        sum((rasterize_polygons([polygon], mask.shape) for polygon in polygons), np.zeros(mask.shape)), mask
    )


@given(st.integers(0, 1000))
def test_rasterization_matches_matplotlib(seed):
    polygon = np.random.default_rng(seed).uniform(-5, 25, (7, 2))
    expected = Path(polygon).contains_points(np.argwhere(np.ones((20, 17)))).reshape(20, 17)
    assert np.array_equal(rasterize_polygons([polygon], (20, 17)), expected)


def create_circle(radius, center=(30.2, 30.3)):
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    return radius * np.stack([np.cos(angles), np.sin(angles)], -1) + center


OUTER, HOLE, ISLAND = create_circle(20), create_circle(10), create_circle(4)


@pytest.mark.parametrize(
    "other",
    [
        OUTER[::-1],
        np.insert(OUTER, 1, OUTER[:2].mean(0), axis=0),
        OUTER[8:],
        create_circle(19.95),
        create_circle(20, (30.5, 30.3)),
        create_circle(8, (30, 50)),
    ],
    ids=["reversed", "extra vertex", "fewer vertices", "rounded", "shifted", "overlapping"],
)
def test_repeated_and_overlapping_polygons_are_united_and_keep_their_holes(other):
    outer, second, hole, island = (rasterize_polygons([polygon], (64, 64)) for polygon in (OUTER, other, HOLE, ISLAND))
    actual = fill_nested([ISLAND, other, HOLE, OUTER, HOLE + 0.0001], (64, 64))
    assert np.array_equal(actual, (outer | second) & ~hole | island)


@pytest.mark.parametrize("inner_radius", [19.5, 19, 15])
def test_thin_wall_stays_hollow(inner_radius):
    polygons = [OUTER, create_circle(inner_radius)]
    assert np.array_equal(fill_nested(polygons, (64, 64)), rasterize_polygons(polygons, (64, 64)))
