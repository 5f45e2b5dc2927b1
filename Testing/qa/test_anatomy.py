from dataclasses import replace

import numpy as np
import pytest

from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.scan import Scan
from bayesqa.qa.anatomy import check_anatomy
from bayesqa.qa.measurements import measure_structures
from bayesqa.qa.measures import MeasurementKey
from bayesqa.qa.protocol import Protocol, Range, read_protocol
from bayesqa.qa.protocol_learner import ProtocolLearner
from shapes import create_ball, create_contour, create_ct

GRID = Grid((70, 48, 44), (2.0, 2.0, 2.0), (-69.0, -47.0, -43.0))
CENTERS = {
    "Parotid_L": (35, 0, 0),
    "Parotid_R": (-35, 0, 0),
    "Brainstem": (0, 15, 20),
    "Mandible": (0, -18, -20),
    "Node box": (0, -18, 22),
}


def create_scan():
    scan = create_ct(GRID)
    return replace(scan, voxels=np.where(create_ball((0, 25, -25), 18, GRID), -100, scan.voxels).astype(np.int16))


SCAN = create_scan()


def create_organ(name, center, radii=12):
    return create_contour(name, create_ball(center, radii, GRID), GRID)


def create_case(**overrides):
    contours = {name: create_organ(name, center) for name, center in CENTERS.items()} | overrides
    return [each for each in contours.values() if each is not None]


def get_reasons(contours, protocol, scan=SCAN):
    result = check_anatomy(scan, contours, protocol)
    pairs = zip(contours, result.contours, strict=True)
    return {each.name: [fault.reason for fault in assessment.faults] for each, assessment in pairs if assessment.faults}


@pytest.fixture(scope="module")
def protocol():
    learner, random = ProtocolLearner(), np.random.default_rng(0)
    for _ in range(20):
        jitter = {name: center + random.normal(0, 0.7, 3) for name, center in CENTERS.items()}
        learner.add_case(SCAN, [create_organ(name, center, random.normal(12, 0.2)) for name, center in jitter.items()])
    return learner.build_protocol()


def test_measurements_match_closed_forms():
    contours = {"lung_left": create_organ("L", (30, 4, -6), (20, 10, 16)), "lung_right": create_organ("R", (-30, 0, 0))}
    values = {key: each.value for key, each in measure_structures(SCAN, contours).items()}
    expected = {
        ("volume_ml", ""): 4 / 3 * np.pi * 3.2,
        ("width_mm", ""): 40,
        ("depth_mm", ""): 20,
        ("height_mm", ""): 32,
        ("hu_median", ""): 40,
        ("distance_mm", "lung_right"): np.linalg.norm((60, 4, 6)),
        ("volume_ratio", "lung_right"): 3200 / 12**3,
        ("posterior_offset_mm", "lung_right"): 4,
        ("superior_offset_mm", "lung_right"): -6,
    }
    assert {key: values[MeasurementKey("lung_left", *key)] for key in expected} == pytest.approx(expected, rel=0.06)


def test_typical_case_passes_and_lists_checks(protocol):
    result = check_anatomy(SCAN, [*create_case(), create_organ("Couch", (0, 44, 0))], protocol)
    assert [each.faults for each in result.contours] == [()] * 6
    assert {"size", "shape", "CT numbers", "position", "symmetry", "overlap"} <= set(result.contours[0].checks)
    assert (result.contours[0].structure, result.contours[-1].checks, result.missing) == ("parotid_left", (), ())


@pytest.mark.parametrize(
    ("name", "mask", "expected_text"),
    [
        ("Brainstem", create_ball(CENTERS["Brainstem"], 17, GRID), "volume"),
        ("Node box", create_ball((25, -10, -22), 12, GRID), "mm from"),
        (
            "Parotid_R",
            create_ball((-35, 0, -4), (12, 12, 17), GRID) & create_ball((-35, 0, 996), 1000, GRID),
            "ends abruptly",
        ),
        ("Parotid_L", create_ball((35, 0, 0), 9, GRID), "volume ratio"),
        ("Parotid_L", create_ball((35, 0, -24), 12, GRID), "superior to"),
    ],
)
def test_error_flags_only_its_own_structure(protocol, name, mask, expected_text):
    reasons = get_reasons(create_case(**{name: create_contour(name, mask, GRID)}), protocol)
    assert list(reasons) == [name]
    assert expected_text in "; ".join(reasons[name])


def test_ct_numbers_are_checked_on_ct_only(protocol):
    scan = replace(SCAN, voxels=np.where(create_ball(CENTERS["Brainstem"], 12, GRID), 700, SCAN.voxels))
    assert list(get_reasons(create_case(), protocol, scan)) == ["Brainstem"]
    result = check_anatomy(replace(scan, header={"Modality": "MR"}), create_case(), protocol)
    assert not any(each.faults or "CT numbers" in each.checks for each in result.contours)


def test_result_is_independent_of_voxel_order(protocol):
    grid = Grid((44, 70, 48), GRID.spacing, (69.0, -47.0, -43.0), (0, -1, 0, 0, 0, 1, 1, 0, 0))
    contours = create_case(Brainstem=create_organ("Brainstem", CENTERS["Brainstem"], (12, 12, 20)))
    expected = get_reasons(contours, protocol)
    assert expected
    assert get_reasons(contours, protocol, Scan(resample_array(SCAN.voxels, GRID, grid), grid)) == expected


@pytest.mark.parametrize("is_padded", [False, True])
def test_truncated_structure_is_not_too_small(protocol, is_padded):
    grid = GRID.crop_to_box((slice(0, 30), slice(0, 48), slice(0, 70)))
    scan = Scan(SCAN.voxels[:30], grid)
    contours = [create_contour(each.name, each.resample_to(grid), grid) for each in create_case()]
    if is_padded:
        scan = Scan(resample_array(scan.voxels, grid, GRID, fill=-1000), GRID)
    result = check_anatomy(scan, contours, protocol)
    assert [each.faults for each in result.contours] == [()] * 5
    assert {"maximum size", "size", "position"} & set(result.contours[2].checks) == {"maximum size"}


def test_only_expected_structures_are_missing(protocol):
    contours = create_case(Parotid_L=None, Mandible=create_contour("Mandible", np.zeros(GRID.shape, bool), GRID))
    assert check_anatomy(SCAN, contours, protocol).missing == ("mandible", "parotid_left")
    assert get_reasons(contours, protocol) == {}
    assert check_anatomy(SCAN, contours).missing == read_protocol().expected == ()


def test_ambiguous_contour_is_neither_missing_nor_measured(protocol):
    contours = create_case(Mandible=create_organ("Mandible_old", CENTERS["Mandible"]))
    result = check_anatomy(SCAN, contours, protocol)
    assert (result.missing, "size" in result.contours[3].checks) == ((), False)
    assert "size" in check_anatomy(SCAN, contours, protocol, names={"Mandible_old": "mandible"}).contours[3].checks


def test_cord_must_lie_in_canal_on_shared_slices():
    canal, cord = (create_ball((0, 0, 0), (radius, radius, 1e6), GRID) for radius in (9, 5))
    canal[:10] = False
    for canal_mask in (canal, canal & ~cord):
        assert (
            get_reasons(
                [create_contour("Cord", cord, GRID), create_contour("SpinalCanal", canal_mask, GRID)], Protocol()
            )
            == {}
        )
    contours = [create_contour("Cord", np.roll(cord, 7, axis=2), GRID), create_contour("SpinalCanal", canal, GRID)]
    assert get_reasons(contours, Protocol()) == {"Cord": ["outside spinal_canal"]}


def test_target_must_lie_in_union_of_next_type():
    targets = [
        create_organ("GTVp", (30, 0, 0), 6),
        create_organ("CTV70", (30, 0, 0)),
        create_organ("PTV", (30, 0, 0), 16),
    ]
    others = [create_organ(name, (-30, 0, 0), 8) for name in ("GTVn", "GTV pre chemo")]
    assert get_reasons(targets + others, Protocol()) == {"GTVn": ["outside every CTV"]}
    assert get_reasons([*targets, *others, create_organ("CTV54", (-30, 0, 0))], Protocol()) == {
        "CTV54": ["outside every PTV"]
    }


def test_overlap_limit_can_be_overridden():
    contours = [create_organ("Bladder", (0, 0, 0)), create_organ("Rectum", (0, 6, 0)), create_organ("PTV", (0, 0, 0))]
    assert get_reasons(contours, Protocol()) == {"Bladder": ["overlaps rectum"], "Rectum": ["overlaps bladder"]}
    assert get_reasons(contours, Protocol((), {MeasurementKey("bladder", "overlap_fraction", "rectum"): Range()})) == {}
