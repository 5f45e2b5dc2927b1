"""Planning, training and inference with several regions and with nested structures, on synthetic cases."""

import tempfile
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import bayesqa
from bayesqa import cli
from bayesqa.core.geometry import Grid
from bayesqa.datasets.combination import read_datasets
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.metrics.overlap import compute_dice
from bayesqa.output.reopening import open_case
from bayesqa.predictors.organnet.tracking import blend_tiles, track_tiles
from bayesqa.terminology.structures import create_structure
from bayesqa.training.fingerprint import compute_fingerprint
from bayesqa.training.options import TrainingOptions
from bayesqa.training.planning import make_plan
from bayesqa.training.preparation import prepare_case
from shapes import create_ball, create_contour, create_ct

LARGE_GRID = Grid((120, 90, 70), (2.0, 2.0, 3.0), (-119.0, -89.0, -103.5))
SMALL_GRID = Grid((48, 40, 16), (2.0, 2.0, 3.0), (-47.0, -39.0, -22.5))


def plan_for(masks, grid=LARGE_GRID):
    contours = [create_contour(name, mask, grid) for name, mask in masks.items()]
    structures = [create_structure(name, label) for label, name in enumerate(masks, 1)]
    return make_plan([compute_fingerprint(create_ct(grid), contours)], structures, "CT", TrainingOptions())


def draw_nested_case(seed):
    center = np.random.default_rng(seed).uniform(-4, 4, 3)
    masks = {
        "outer": create_ball(center, (22, 18, 14), SMALL_GRID),
        "inner": create_ball(np.add(center, (6, 0, 0)), 9, SMALL_GRID),
    }
    scan = create_ct(SMALL_GRID)
    return replace(
        scan, voxels=(scan.voxels - 90 + 100 * masks["outer"] + 100 * masks["inner"]).astype(np.int16)
    ), masks


def test_distant_small_structures_get_their_own_fine_regions():
    masks = {"top": create_ball((0, -30, 85), 8, LARGE_GRID), "bottom": create_ball((0, 60, -85), 8, LARGE_GRID)}
    masks["large"] = create_ball((0, 0, 0), (110, 80, 60), LARGE_GRID)
    regions = plan_for(masks).regions
    assert (2,) in [region.structure_indices for region in regions]
    assert [region.spacing_mm[0] for region in regions if 2 not in region.structure_indices] == [1.8] * (
        len(regions) - 1
    )


def test_nested_structures_share_a_network_and_partly_overlapping_ones_do_not():
    masks = {"ptv": create_ball((0, 0, 0), 30, LARGE_GRID), "prostate": create_ball((0, -4, 0), 20, LARGE_GRID)}
    plan = plan_for(masks | {"rectum": create_ball((0, 32, 0), 15, LARGE_GRID)})
    assert [(r.structure_indices, r.parent_classes) for r in plan.regions] == [((0, 1), (0, 0, 1)), ((2,), (0, 0))]
    assert [prior.overlapping_indices for prior in plan.priors] == [(1, 2), (0,), (0,)]


def test_case_without_any_structure_of_a_region_trains_it_if_they_are_absent():
    masks = {
        "gland": create_ball((0, -30, 85), 8, LARGE_GRID),
        "large": create_ball((0, 0, -20), (110, 80, 60), LARGE_GRID),
    }
    plan, contours = plan_for(masks), [None, create_contour("large", np.roll(masks["large"], -3, 0), LARGE_GRID)]
    with tempfile.TemporaryFile() as cache:
        unknown, absent = (prepare_case(create_ct(LARGE_GRID), contours, plan, cache, indices) for indices in ([], [0]))
    assert unknown.regions[0] is None
    assert absent.regions[0].known == (True,)
    expected = LARGE_GRID.physical_to_index((0, -30, 85 - 9)) * LARGE_GRID.spacing_zyx
    np.testing.assert_allclose(absent.regions[0].centers, [expected], atol=3)


def test_components_and_length_follow_from_the_labels():
    nodes = create_ball((0, 0, 0), 20, LARGE_GRID) | create_ball((0, 40, 0), 7, LARGE_GRID)
    plan = plan_for({"nodes": nodes, "cord": create_ball((0, -40, 0), (6, 6, 1e6), LARGE_GRID)})
    assert [prior.is_connected for prior in plan.priors] == [False, True]
    assert [region.is_tracked for region in plan.regions] == [False, True]


@pytest.mark.parametrize("last_slice", [199, 120])
def test_tiles_follow_a_curved_tube_to_its_end(last_slice):
    grid = Grid((60, 200, 200), (1.0, 1.0, 2.0))
    z, y, x = np.indices(grid.shape)
    tube = create_contour("tube", (np.hypot(x - 30, y - 100 - 45 * np.sin(z / 40)) < 5) & (z <= last_slice), grid)
    tiles = track_tiles(grid.crop_to_box((slice(50, 80), slice(110, 170), slice(10, 50))), grid, tube.resample_to)
    blended, blended_grid = blend_tiles(tiles, [tube.resample_to(tile)[None].astype(np.float32) for tile in tiles])
    assert np.array_equal(create_contour("", blended[0] > 0.5, blended_grid).resample_to(grid), tube.resample_to(grid))
    assert max(grid.physical_to_index(tile.origin)[0] for tile in tiles) <= last_slice


def test_nested_structures_are_learned_and_stored_whole(tmp_path):
    for seed in range(3):
        scan, masks = draw_nested_case(seed)
        (tmp_path / f"cases/{seed}/structures").mkdir(parents=True)
        sitk.WriteImage(SMALL_GRID.create_image(scan.voxels), tmp_path / f"cases/{seed}/img.nrrd")
        for name, mask in masks.items():
            sitk.WriteImage(SMALL_GRID.create_image(mask), tmp_path / f"cases/{seed}/structures/{name}.nrrd")
    options = ["--steps", "90", "--locator-steps", "25", "--spacing", "3", "3", "3", "--patch", "24", "20", "14"]
    options += ["--kl-weight", "0.01"]
    model = bayesqa.load_model(
        cli.run(["train", str(tmp_path / "cases"), "-o", str(tmp_path / "model"), *options])["model"]
    )
    scan, masks = draw_nested_case(9)
    result = bayesqa.segment(scan, model, samples=4)
    reopened = open_case(result.save(tmp_path / "result"), scan)
    for contours in (result.contours(), reopened.contours):
        inner, outer = (each.resample_to(SMALL_GRID) for each in contours)
        assert min(compute_dice(inner, masks["inner"]), compute_dice(outer, masks["outer"])) > 0.8
        assert not (inner & ~outer).any()
    assert np.array_equal(sitk.GetArrayFromImage(result.image(result.labels)) == 1, inner)
    np.testing.assert_allclose(result.probabilities.sum(0), 1, atol=1e-4)


def test_data_sets_are_combined_by_structure_name(tmp_path):
    first = write_synthetic_dataset(tmp_path / "a", 2, "nnunet", ["BrainStem", "Mandible"], "CT")
    second = write_synthetic_dataset(tmp_path / "b", 2, "nnunet", ["Bone_Mandible", "Parotid_L"], "CT", seed=1)
    dataset = read_datasets([first, second], 0, None, {})
    assert [(s.name, s.label) for s in dataset.structures] == [("BrainStem", 1), ("Mandible", 2), ("Parotid_L", 3)]
    assert len({case.name for case in dataset.cases}) == 4
    assert [each and each.name for each in dataset.load_case(dataset.cases[-1])[1]] == [None, "Mandible", "Parotid_L"]
    with pytest.raises(bayesqa.InputError, match="one modality"):
        read_datasets([first, write_synthetic_dataset(tmp_path / "c", 2)], 0, None, {})
