"""Against a posterior that is drawn by hand, so that the right answers are known."""

import re
from dataclasses import replace

import numpy as np
import pytest

from bayesqa.checking.checker import check_contours
from bayesqa.core.check_result import CheckResult
from bayesqa.core.dose import Dose
from bayesqa.core.geometry import Grid
from bayesqa.metrics.overlap import compute_dice
from bayesqa.output.reopening import open_case
from bayesqa.qa.dose_metrics import add_dose_metrics, compute_dose_figures, sort_by_dose
from bayesqa.qa.fixes import TIGHTER, WIDER, apply_fix
from bayesqa.qa.opinions import OpinionSource
from bayesqa.qa.outline_errors import get_generic_model
from bayesqa.qa.protocol import read_protocol
from drawn_predictions import create_prediction, create_task
from shapes import create_ball, create_contour, create_ct

GRID = Grid((140, 80, 36), (1.0, 1.0, 2.0), (-69.5, -39.5, -35.0))
LEFT, RIGHT, ISLAND = (
    create_ball(center, radius, GRID) for center, radius in [((30, 0, 0), 15), ((-30, 0, 0), 15), ((0, 20, 28), 4)]
)
RAMP = Dose(np.fromfunction(lambda z, y, x: x / 2, GRID.shape), GRID)
"""Half a gray more with each mm to the left."""


NO_RANGES = replace(read_protocol(), ranges={})
PREDICTION = create_prediction({"parotid_left": LEFT, "parotid_right": RIGHT}, GRID)


def check(**masks):
    masks = {"Parotid_L": LEFT, "Parotid_R": RIGHT} | masks
    contours = [create_contour(name, mask, GRID) for name, mask in masks.items() if mask is not None]
    return check_contours(create_ct(GRID), contours, create_task(PREDICTION), PREDICTION, protocol=NO_RANGES)


def apply_first_correction(result, name):
    mask = next(each for each in result.segments if each.name == name).resample_to(result.grid)
    corrected = apply_fix(mask, result.finding_ranks == 1, result.fixes, TIGHTER | WIDER)
    return create_contour(name, corrected, result.grid).resample_to(GRID)


def test_check_result_keeps_its_type_with_dose_and_after_reopening(tmp_path):
    result = add_dose_metrics(check(Parotid_R=None, Heart=RIGHT | ISLAND), RAMP)
    reopened = open_case(result.save(tmp_path / "out"), result.scan).result
    for each in (result, reopened):
        assert type(each) is CheckResult
        assert [contour.name for contour in each.segments] == ["Parotid_L", "Heart"]
        assert [(contour.name, contour.is_empty) for contour in each.contours()] == [
            ("parotid_left", False),
            ("parotid_right", True),
        ]
    assert (reopened.heading, reopened.checked, reopened.doses) == (result.heading, result.checked, result.doses)


def test_result_lists_status_of_every_structure():
    result = check(Parotid_R=None, Heart=RIGHT | ISLAND, Lens=LEFT & RIGHT, **{"Parotid_L-PTV": LEFT})
    assert [(entry.name, entry.status, entry.reasons) for entry in result.checked] == [
        ("Parotid_L", "model", ()),
        ("Heart", "rules", ("stray island",)),
        ("Lens", "empty", ()),
        ("Parotid_L-PTV", "rules", ()),
        ("parotid_right", "missing", ()),
    ]
    assert result.heading == "1 of 5 checked by the model"
    assert [(s.predicted_dice, s.needs_review, s.review_order) for s in result.structures] == [
        (1, False, 1),
        (0, False, 2),
    ]
    assert [finding.structure for finding in result.findings] == ["heart"]
    assert np.array_equal(create_contour("", result.labels == 1, result.grid).resample_to(GRID), LEFT)


@pytest.mark.parametrize(
    "mask",
    [
        create_ball((30, 0, 0), 16, GRID),
        create_ball((30, 0, 0), 14, GRID),
        np.roll(LEFT, 2, 2),
    ],
    ids=["wider", "tighter", "moved"],
)
def test_differences_well_within_the_tolerance_raise_nothing(mask):
    result = check(Parotid_L=mask)
    assert (result.needs_review, result.findings) == (False, ())
    assert result.structures[0].predicted_dice == pytest.approx(compute_dice(mask, LEFT), abs=1e-3)


@pytest.mark.parametrize(
    ("mask", "reason", "hint"),
    [
        (LEFT & (np.arange(36) != 16)[:, None, None], "skipped slice", "likely too small"),
        (LEFT | ISLAND, "stray island", "likely too large"),
        (np.roll(LEFT, 10, 1), "shifted about 10 mm posterior", None),
        (LEFT | create_ball((30, 14, 0), 15, GRID), r"about 1\d mm too far posterior", None),
        (LEFT & (np.arange(36) < 18)[:, None, None], r"about 1\d mm short on the superior side", None),
    ],
    ids=["slice", "island", "shift", "bulge", "missing end"],
)
def test_fault_gives_one_finding_with_local_fix(mask, reason, hint):
    result = check(Parotid_L=mask)
    (finding,) = result.findings
    assert (finding.structure, finding.hint, finding.correction) == ("parotid_left", hint, "one step")
    assert re.fullmatch(f"parotid_left: {reason}, slices? .*, z = .* mm", finding.description)
    assert [score.needs_review for score in result.structures] == [True, False]
    assert compute_dice(apply_first_correction(result, "Parotid_L") ^ mask, LEFT ^ mask) > 0.9


def test_swapped_sides_are_reported_without_fix():
    result = check(Parotid_L=RIGHT, Parotid_R=LEFT)
    assert [score.reasons[0][:10] for score in result.structures] == ["named left", "named righ"]
    assert np.count_nonzero(result.finding_ranks) == np.count_nonzero(LEFT | RIGHT)
    assert not result.fixes.any()


@pytest.mark.parametrize(
    "extra",
    [create_ball((30, -25, 0), 4, GRID), create_ball((30, -20, 0), (3, 12, 3), GRID)],
    ids=["accessory lobe", "extension"],
)
def test_no_correction_deletes_a_part_that_may_be_anatomy(extra):
    result = check(Parotid_L=LEFT | extra)
    assert result.needs_review
    assert result.findings
    assert not result.fixes.any()


def test_a_model_without_any_contour_to_check_is_no_pass():
    assert check(Parotid_L=None, Parotid_R=None, Heart=LEFT).needs_review


def test_a_second_contour_set_checks_any_structure_without_a_model():
    cut = LEFT & (np.arange(36) < 18)[:, None, None]
    contours = [
        create_contour("Kidney_L", cut, GRID),
        create_contour("Kidney_R", RIGHT, GRID),
        create_contour("Marker", ISLAND, GRID),
    ]
    source = OpinionSource(
        "vendor", [create_contour("kidney_left", LEFT, GRID), create_contour("Rt Kidney", RIGHT, GRID)]
    )
    result = check_contours(create_ct(GRID), contours, against=[source])
    assert [(row.status, "vendor" in row.checks, bool(row.reasons)) for row in result.checked] == [
        ("second opinion", True, True),
        ("second opinion", True, False),
        ("unchecked", False, False),
    ]
    assert [finding.structure for finding in result.findings] == ["kidney_left"]


def test_higher_sensitivity_marks_more():
    contours = [create_contour("Parotid_L", LEFT | create_ball((30, 10, 0), 11, GRID), GRID)]
    source = OpinionSource("vendor", [create_contour("Parotid_L", LEFT, GRID)])
    low, high = (check_contours(create_ct(GRID), contours, against=[source], sensitivity=s) for s in (0, 1))
    assert np.count_nonzero(low.finding_ranks) < np.count_nonzero(high.finding_ranks)
    assert low.run["measured_recall"] < high.run["measured_recall"]


def test_displaced_contour_needs_review():
    assert check(Parotid_L=create_ball((5, -10, 25), 8, GRID)).structures[0].needs_review


def test_dose_figures_match_linear_gradient():
    # The hottest 0.03 ml of a ball of 15 mm is a cap 0.8 mm high.
    assert compute_dose_figures(RAMP, create_contour("", LEFT, GRID)) == pytest.approx(
        (99.5 / 2, (99.5 + 14.2) / 2), abs=0.2
    )
    assert (
        compute_dose_figures(replace(RAMP, grid=replace(GRID, origin=(30, -39.5, -35))), create_contour("", LEFT, GRID))
        is None
    )


def test_findings_sort_by_dose_and_wider_contour_raises_maximum():
    result = add_dose_metrics(check(Parotid_L=LEFT | create_ball((50, 0, 28), 3, GRID), Parotid_R=RIGHT | ISLAND), RAMP)
    assert [(finding.rank, round(finding.dose_gy)) for finding in sort_by_dose(result.findings)] == [(2, 61), (1, 36)]
    hot_spots = {each.contour: each.d003cc_gy for each in add_dose_metrics(check(), RAMP).doses[:3]}
    assert hot_spots["tighter"] < hot_spots["current"] < hot_spots["wider"]


@pytest.mark.parametrize(("min_confidence", "expected"), [(0.3, "likely too small"), (None, None)])
def test_direction_is_suggested_only_if_validated(min_confidence, expected):
    error_model = replace(get_generic_model("checked"), min_correction_confidence=min_confidence)
    source = OpinionSource("vendor", [create_contour("Parotid_L", LEFT, GRID)], error_model=error_model)
    contours = [create_contour("Parotid_L", LEFT & (np.arange(36) < 18)[:, None, None], GRID)]
    result = check_contours(create_ct(GRID), contours, against=[source], protocol=NO_RANGES)
    assert [finding.hint for finding in result.findings] == [expected]
