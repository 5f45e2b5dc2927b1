from dataclasses import replace

import numpy as np
import pytest

from bayesqa.core.geometry import resample_array
from bayesqa.core.scan import Scan
from bayesqa.imaging.read_contours import read_contours
from bayesqa.metrics.overlap import compute_dice
from bayesqa.qa.rules import run_rules
from shapes import GRID, create_ball, create_contour, create_ct

LEFT, RIGHT, ISLAND = create_ball((30, 0, 0), 18), create_ball((-30, 0, 0), 18), create_ball((0, 10, 28), 4)


def collect_reasons(scan=None, **masks):
    results = run_rules(scan or create_ct(), [create_contour(name, mask) for name, mask in masks.items()])
    return [[fault.reason for fault in result.faults] for result in results]


def test_valid_contours_are_not_flagged():
    body, lungs = create_ct().voxels > -500, LEFT | RIGHT
    assert (
        collect_reasons(Lung_L=LEFT, Lung_R=RIGHT, Lungs=lungs, BODY=body, PTV=LEFT | ISLAND, Couch=~body) == [[]] * 6
    )


@pytest.mark.parametrize("skipped", [[11], [16], [9, 10, 11, 12]])
def test_skipped_slices_are_flagged_with_interpolated_region(skipped):
    mask = LEFT.copy()
    mask[skipped] = False
    (fault,) = run_rules(create_ct(), [create_contour("Kidney", mask)])[0].faults
    assert fault.reason == "skipped slice"
    assert compute_dice(fault.region.resample_to(GRID), LEFT & ~mask) > 0.8


def test_gap_rule_uses_axial_slices_in_any_axis_order():
    mask = LEFT.copy()
    mask[11] = False
    permuted = replace(GRID, size=(24, 75, 61), spacing=(3.0, 2.0, 1.5), direction=(0, 1, 0, 0, 0, 1, 1, 0, 0))
    assert collect_reasons(Scan(resample_array(create_ct().voxels, GRID, permuted), permuted), Kidney=mask) == [
        ["skipped slice"]
    ]


def test_islands_are_flagged_without_gap_finding():
    islands = np.logical_or.reduce([create_ball((x, 0, 31), 3) for x in (-30, -15, 0, 15, 30)])
    faults = run_rules(create_ct(), [create_contour("Kidney", LEFT | islands)])[0].faults
    assert [fault.reason for fault in faults] == ["stray island"] * 3
    assert np.array_equal(sum(fault.region.resample_to(GRID) for fault in faults), islands)


@pytest.mark.parametrize(("gap", "expected"), [(1, []), (2, ["stray island"])])
def test_adjacent_voxel_on_coarse_grid_is_not_island(gap, expected):
    coarse = GRID.with_spacing((4, 4, 3))
    mask = np.zeros(coarse.shape, bool)
    mask[8:14, 8:14, 14:20] = mask[10, 10, 20 + gap] = True
    faults = run_rules(create_ct(coarse), [create_contour("Mandible", mask, coarse)])[0].faults
    assert [fault.reason for fault in faults] == expected


def test_predicted_component_is_not_island():
    whole = create_contour("Mandible", LEFT | ISLAND)
    assert run_rules(create_ct(), [whole], {0: whole})[0].faults == ()


def test_laterality_uses_contralateral_or_midline():
    wrong_left, wrong_right = "named left, but on the patient's right", "named right, but on the patient's left"
    assert collect_reasons(Lung_L=RIGHT, Lung_R=LEFT) == [[wrong_left], [wrong_right]]
    assert collect_reasons(Lung_L=LEFT, Lung_R=LEFT, Lens_L=RIGHT) == [[], [wrong_right], [wrong_left]]


@pytest.mark.parametrize("offset", [0, 1000], ids=["CT", "MR"])
def test_body_rule_flags_organs_but_not_margins(offset):
    scan, outside = replace(create_ct(), voxels=create_ct().voxels + offset), create_ball((62, 32, 0), 9)
    assert collect_reasons(scan, Lens=outside, PTV=outside, Heart=create_ball((45, 0, 0), 16)) == [
        ["outside the body"],
        [],
        [],
    ]


@pytest.mark.parametrize("observer", ["oncologist", "radiographer"])
def test_real_contours_are_not_flagged(data, observer):
    contours = read_contours(data / "two-observers" / observer)
    grid = contours[0].grid.create_covering_grid(*(each.grid for each in contours))
    assert [result.faults for result in run_rules(Scan(np.zeros(grid.shape, np.int16), grid), contours)] == [()] * 6


@pytest.mark.parametrize(
    "name",
    ["Urethra", "Airway", "Rectal_Wall", "Aortic wall", "Cribriform plate", "External carotid", "Vertebral body"],
)
def test_substring_does_not_disable_rules(name):
    mask = LEFT | ISLAND
    mask[11] = False
    assert collect_reasons(**{name: mask}) == [["skipped slice", "stray island"]]
    assert collect_reasons(**{name: create_ball((62, 32, 0), 9)}) == [["outside the body"]]


def test_result_lists_only_checks_that_ran():
    results = run_rules(
        create_ct(), [create_contour(name, LEFT) for name in ("Kidney_L", "GTVp", "BODY", "Cord_PRV", "Couch")]
    )
    assert [result.checks for result in results] == [
        ("side", "skipped slices", "islands", "inside the body"),
        ("skipped slices",),
        ("skipped slices",),
        (),
        (),
    ]
