import json

import nibabel
import numpy as np
import pytest
from scipy import stats

import bayesqa
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import resample_array
from external_predictions import GRID, LABELS, create_probabilities, get_map, write_image, write_scan

PROBABILITIES = create_probabilities()
LABEL_MAPS = np.array([create_probabilities(seed).argmax(0) for seed in range(3)], np.uint8)


@pytest.fixture
def scan(tmp_path):
    return write_scan(tmp_path / "scan.nii.gz")


def write_vector_image(path, channels=PROBABILITIES, grid=GRID):
    return write_image(path, np.ascontiguousarray(np.moveaxis(channels, 0, -1)), grid)


def write_4d_image(path, dtype="f4"):
    header = nibabel.Nifti1Header(endianness=">" if dtype == "i2" else "<")
    image = nibabel.Nifti1Image(PROBABILITIES.T, np.diag([-1, -1, 1, 1]) @ GRID.affine, header, dtype=dtype)
    nibabel.save(image, path)
    return path


def write_structure_images(directory):
    for name, probability in zip(LABELS, PROBABILITIES, strict=True):
        write_image(directory / f"{name}_prob.nii.gz", probability)
    return directory


@pytest.mark.parametrize(
    "write",
    [
        lambda directory: write_vector_image(directory / "vector.nii.gz"),
        lambda directory: write_vector_image(directory / "vector.nrrd"),
        lambda directory: write_vector_image(directory / "foreground.nii", PROBABILITIES[1:]),
        lambda directory: write_4d_image(directory / "frames.nii.gz"),
        lambda directory: write_4d_image(directory / "scaled_big_endian.nii", "i2"),
        lambda directory: write_structure_images(directory / "structures"),
    ],
)
@pytest.mark.parametrize("has_description", [False, True])
def test_probability_formats_give_one_result(tmp_path, scan, write, has_description):
    path = write(tmp_path)
    if has_description:
        (tmp_path / "dataset.json").write_text(json.dumps({"labels": LABELS}))
    result = bayesqa.assess(scan, path)
    expected_names = ["bladder", "prostate"] if has_description or path.is_dir() else ["label 1", "label 2"]
    assert [structure.name for structure in result.structures] == expected_names
    assert np.array_equal(get_map(result, result.labels), PROBABILITIES.argmax(0))
    assert np.allclose(get_map(result, result.entropy), stats.entropy(PROBABILITIES, base=3), atol=0.01)


def test_saved_probabilities_round_trip(tmp_path, scan):
    names = {"1": "Bladder", "2": "Prostate"}
    first = bayesqa.assess(scan, write_vector_image(tmp_path / "vector.nii.gz"), names=names)
    second = bayesqa.assess(scan, first.save(tmp_path / "result", probabilities=True))
    assert [structure.name for structure in second.structures] == ["Bladder", "Prostate"]
    assert second.structures == first.structures
    assert np.array_equal(get_map(second, second.labels), PROBABILITIES.argmax(0))


def test_probabilities_on_another_grid_are_resampled(tmp_path, scan):
    grid = GRID.with_spacing((1.5, 1.5, 1.5))
    path = write_image(tmp_path / "prostate.nii.gz", resample_array(PROBABILITIES[2], GRID, grid, linear=True), grid)
    [structure] = bayesqa.assess(scan, path).structures
    assert structure.name == "prostate"
    assert structure.volume_ml == pytest.approx(4 / 3 * np.pi * 1.2**3, rel=0.08)


@pytest.mark.parametrize(
    ("channels", "expected_message"),
    [
        (np.log(PROBABILITIES[1:]), "logits"),
        ((255 * PROBABILITIES).astype(np.uint8), "8-bit"),
        (np.where(PROBABILITIES > 0.999, np.float32("nan"), PROBABILITIES)[1:], "nan"),
        (PROBABILITIES[::-1], "background in the first channel"),
        ((PROBABILITIES > 0.5).astype(np.float32), "no uncertainty"),
    ],
)
def test_invalid_probabilities_are_refused(tmp_path, scan, channels, expected_message):
    with pytest.raises(bayesqa.InputError, match=expected_message):
        bayesqa.assess(scan, write_vector_image(tmp_path / "vector.nii.gz", channels))


def test_truncated_and_misplaced_images_are_refused(tmp_path, scan):
    path = write_vector_image(tmp_path / "vector.nii.gz")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(bayesqa.InputError, match="cut off"):
        bayesqa.assess(scan, path)
    distant_grid = GRID.crop_to_box((slice(100, 123), slice(0, 24), slice(0, 24)))
    with pytest.raises(bayesqa.InputError, match="mostly outside"):
        bayesqa.assess(scan, write_vector_image(path, PROBABILITIES[:, 1:], distant_grid))


def test_images_of_different_structures_are_no_ensemble(tmp_path, scan):
    directory = write_structure_images(tmp_path / "structures")
    with pytest.raises(bayesqa.InputError, match="give their directory"):
        bayesqa.assess(scan, [directory / "bladder_prob.nii.gz", directory / "prostate_prob.nii.gz"])


def test_label_maps_and_mask_directories_vote(tmp_path, scan):
    for name, label in (("Bladder", 1), ("Prostate", 2)):
        write_image(tmp_path / "masks" / f"{name}.nii.gz", LABEL_MAPS[0] == label)
    contours = [Contour("prostate", LABEL_MAPS[2] == 2, GRID), Contour("urinary_bladder", LABEL_MAPS[2] == 1, GRID)]
    label_path = write_image(tmp_path / "labels.nrrd", LABEL_MAPS[1].astype(np.float32))
    result = bayesqa.assess(scan, [tmp_path / "masks", label_path, contours])
    votes = np.array([np.mean(label == LABEL_MAPS, axis=0) for label in range(3)])
    assert [structure.name for structure in result.structures] == ["Bladder", "Prostate"]
    assert np.array_equal(get_map(result, result.labels), votes.argmax(0))
    for values in (result.entropy, result.mutual_information):
        assert np.allclose(get_map(result, values), stats.entropy(votes, base=3), atol=1e-4)


def test_first_member_decides_ties_and_absence_is_reported(scan):
    second = LABEL_MAPS[1] * (LABEL_MAPS[1] == 1)
    result = bayesqa.assess(scan, [GRID.create_image(labels) for labels in (LABEL_MAPS[0], second)])
    assert np.array_equal(get_map(result, result.labels), LABEL_MAPS[0])
    assert "only 1 of 2 predictions have it" in result.structures[1].reasons


def test_disagreement_of_label_maps_is_the_first_finding(scan):
    bulge = np.roll(LABEL_MAPS[0] == 2, -6, axis=1)
    label_maps = [LABEL_MAPS[0], LABEL_MAPS[0], np.where(bulge, 2, LABEL_MAPS[0]).astype(np.uint8)]
    result = bayesqa.assess(scan, [GRID.create_image(labels) for labels in label_maps])
    assert {finding.structure for finding in result.findings} == {"label 2"}
    assert bulge[tuple(GRID.physical_to_index(result.findings[0].centre_lps).round().astype(int))]
    assert result.risk[result.finding_ranks == 1].max() == pytest.approx(1 / 3, abs=0.1)
    assert "its prediction has no uncertainty, so its outline was not assessed" in result.structures[0].reasons


@pytest.mark.parametrize("copy_count", [1, 2])
def test_label_map_without_disagreement_is_refused(tmp_path, scan, copy_count):
    paths = [write_image(tmp_path / f"member{index}.nii.gz", LABEL_MAPS[0]) for index in range(copy_count)]
    with pytest.raises(bayesqa.InputError, match=r"no uncertainty.*bayesqa check"):
        bayesqa.assess(scan, paths)


def test_resampling_gives_one_hot_image_no_uncertainty(tmp_path, scan):
    grid = GRID.with_spacing((2.0, 2.0, 1.5))
    labels = resample_array(LABEL_MAPS[0], GRID, grid)
    channels = np.array([labels == label for label in range(3)], np.uint8)
    with pytest.raises(bayesqa.InputError, match="no uncertainty"):
        bayesqa.assess(scan, write_vector_image(tmp_path / "one_hot.nii.gz", channels, grid))


def test_empty_prediction_needs_review(tmp_path, scan):
    channels = np.zeros_like(PROBABILITIES)
    channels[0] = 1
    result = bayesqa.assess(scan, write_vector_image(tmp_path / "vector.nii.gz", channels))
    assert [structure.reasons for structure in result.structures] == [("not found in the scan",)] * 2
    assert (result.save(tmp_path / "result", probabilities=True) / "report.html").is_file()
