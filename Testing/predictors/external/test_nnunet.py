import json
import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import special, stats

import bayesqa
from bayesqa.core.geometry import Grid
from bayesqa.imaging.read_scan import read_scan
from bayesqa.predictors.external.predictor import ExternalPredictor
from external_predictions import (
    GRID,
    LABELS,
    create_logits,
    create_probabilities,
    get_map,
    write_image,
    write_nnunet_output,
    write_scan,
)

SAGITTAL_GRID = Grid.from_affine(
    GRID.size, GRID.affine @ np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, -1, 0, 23], [0, 0, 0, 1]])
)


@pytest.fixture
def scan(tmp_path):
    return write_scan(tmp_path / "case_0000.nii.gz")


@pytest.mark.parametrize("grid", [GRID, SAGITTAL_GRID], ids=["axial", "sagittal"])
@pytest.mark.parametrize("reader", ["SimpleITKIO", "SimpleITKIOWithReorient"])
@pytest.mark.parametrize("deleted_name", ["case.pkl", "plans.json", "case.nii.gz"])
def test_axis_order_follows_label_map_or_plans(tmp_path, grid, reader, deleted_name):
    probabilities = create_probabilities()
    path = write_nnunet_output(tmp_path / "fold", probabilities, reader=reader, grid=grid)
    path.with_name(deleted_name).unlink()
    result = bayesqa.assess(write_scan(tmp_path / "scan.nii.gz", grid), path)
    assert [structure.name for structure in result.structures] == ["bladder", "prostate"]
    assert np.array_equal(get_map(result, result.labels), probabilities.argmax(0))


def test_folds_give_entropy_and_mutual_information(tmp_path, scan):
    folds = np.array([create_probabilities(seed) for seed in range(3)])
    paths = [write_nnunet_output(tmp_path / f"fold_{index}", fold).parent for index, fold in enumerate(folds)]
    result = bayesqa.assess(scan, paths)
    entropy = stats.entropy(folds.mean(0), base=3)
    information = entropy - stats.entropy(folds, base=3, axis=1).mean(0)
    assert information.max() > 0.1
    assert np.array_equal(get_map(result, result.labels), folds.mean(0).argmax(0))
    assert np.allclose(get_map(result, result.entropy), entropy, atol=0.01)
    assert np.allclose(get_map(result, result.mutual_information), information, atol=0.01)


def test_regions_keep_file_order_and_overlap(tmp_path, scan):
    regions = special.expit([create_logits(radius_mm=radius)[0] for radius in (14, 7)])
    description = {"labels": {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}, "regions_class_order": [1, 2]}
    path = write_nnunet_output(tmp_path / "fold", regions, reader="NibabelIOWithReorient", description=description)
    result = bayesqa.assess(scan, path)
    for contour, name, probability in zip(result.contours(), ("whole", "core"), regions, strict=True):
        assert contour.name == name
        assert np.array_equal(contour.resample_to(GRID), probability > 0.5)
    assert np.array_equal(get_map(result, result.labels), (regions > 0.5).sum(0))
    entropy = stats.entropy([regions, 1 - regions], base=2).max(0)
    assert np.allclose(get_map(result, result.entropy), entropy, atol=0.02)
    path.with_name("dataset.json").write_text(json.dumps(description, sort_keys=True))
    with pytest.raises(bayesqa.InputError, match="reordered"):
        bayesqa.assess(scan, path)


@pytest.mark.parametrize("convert", [np.asfortranarray, lambda array: array.astype(np.float16).astype(">f4")])
def test_array_storage_and_label_order_do_not_matter(tmp_path, scan, convert):
    probabilities = convert(create_probabilities())
    description = {"labels": dict(reversed(LABELS.items()))}
    path = write_nnunet_output(tmp_path / "fold", create_probabilities(), description=description)
    np.savez(path, probabilities=probabilities)
    result = bayesqa.assess(scan, path)
    assert [(structure.name, structure.label) for structure in result.structures] == [("bladder", 1), ("prostate", 2)]
    assert np.mean(get_map(result, result.labels) != probabilities.argmax(0)) < 1e-3


def delete_geometry(path):
    path.with_suffix(".nii.gz").unlink()
    path.with_name("plans.json").unlink()


def write_labels(path, labels):
    path.with_name("dataset.json").write_text(json.dumps({"labels": labels}))


@pytest.mark.parametrize(
    ("modify", "expected_message"),
    [
        (delete_geometry, "geometry of the .npz array is unknown"),
        (lambda path: np.savez(path, probabilities=create_probabilities().transpose(0, 3, 2, 1)), "axis order"),
        (lambda path: np.savez(path, probabilities=create_probabilities()[:, 1:]), "shape"),
        (lambda path: np.savez(path, probabilities=np.array([{}], object)), "never loaded"),
        (lambda path: np.savez(path, softmax=create_probabilities()), "expected 'probabilities'"),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "cut off or damaged"),
        (lambda path: path.with_name("dataset.json").unlink(), "no dataset.json"),
        (lambda path: write_labels(path, {"background": 0, "bladder": 1}), "3 channels"),
        (lambda path: write_labels(path, {"background": 0, "whole": [1, 2]}), "regions_class_order"),
        (lambda path: write_labels(path, None), 'needs "labels"'),
    ],
)
def test_invalid_output_is_refused(tmp_path, scan, modify, expected_message):
    path = write_nnunet_output(tmp_path / "fold", create_probabilities())
    modify(path)
    with pytest.raises(bayesqa.InputError, match=expected_message):
        bayesqa.assess(scan, path)


def test_pickle_and_other_scans_are_refused(tmp_path, scan):
    path = write_nnunet_output(tmp_path / "fold", create_probabilities())
    with pytest.raises(bayesqa.InputError, match="never opened"):
        bayesqa.assess(scan, path.with_suffix(".pkl"))
    with pytest.raises(bayesqa.InputError, match="named after the scan"):
        bayesqa.assess(write_scan(tmp_path / "other_0000.nii.gz"), path.parent)
    shifted = sitk.ReadImage(scan)
    shifted.SetOrigin((0, 0, 0))
    with pytest.raises(bayesqa.InputError, match="another spacing, origin or direction"):
        bayesqa.assess(shifted, path)
    path.with_suffix(".nii.gz").unlink()
    with pytest.raises(bayesqa.InputError, match="not the image file that nnU-Net read"):
        bayesqa.assess(sitk.ReadImage(scan), path)


def test_peak_memory_is_under_one_fold(tmp_path):
    grid, class_count = Grid((64, 64, 64), (4.0, 4.0, 4.0)), 30
    fold = np.zeros((class_count + 1, *grid.shape), np.float32)
    for label in range(1, class_count + 1):
        fold[label, 2 * label : 2 * label + 2, 20:26, 20:26] = 0.8
    fold[0] = 1 - fold.sum(0)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {f"organ{n}": n for n in range(1, class_count + 1)}}))
    paths = [tmp_path / f"fold{index}.npz" for index in range(2)]
    for path in paths:
        np.savez_compressed(path, probabilities=fold)
        label_path = write_image(path.with_suffix(".nii.gz"), fold.argmax(0).astype(np.uint8), grid)
    scan = read_scan(label_path)
    tracemalloc.start()
    try:
        _, prediction = ExternalPredictor(paths).predict(scan)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [int(each.mask.sum()) for each in prediction.structures] == [72] * class_count
    assert peak_bytes < fold.nbytes / 3
