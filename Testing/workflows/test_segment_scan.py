import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import stats
from scipy.spatial.transform import Rotation

import bayesqa
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.scan import Scan
from bayesqa.demo.phantom import draw_phantom
from bayesqa.imaging.perceptual_hash import compute_perceptual_hash, has_similar_hash
from bayesqa.metrics.overlap import compute_dice
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.predictor import SamplingOptions, run_inference


@pytest.fixture(scope="module")
def phantom():
    return draw_phantom()


@pytest.fixture(scope="module")
def result(phantom, prostate_model):
    return bayesqa.segment(phantom[0], prostate_model)


def reorder_axes(scan, orientation):
    image = sitk.DICOMOrient(scan.grid.create_image(scan.voxels), orientation)
    return Scan(sitk.GetArrayFromImage(image), Grid.from_image(image))


def pad_image(scan, fill):
    grid = scan.grid.crop_to_box(
        tuple(slice(-a, n + b) for a, n, b in zip((9, 131, 7), scan.grid.shape, (2, 3, 90), strict=True))
    )
    return Scan(resample_array(scan.voxels.astype(np.float32), scan.grid, grid, fill=fill), grid)


SAVED_OTHERWISE = {
    "sagittal and flipped": lambda scan: reorder_axes(scan, "AIR"),
    "scaled and shifted": lambda scan: replace(scan, voxels=(scan.voxels - scan.voxels.mean()) / 3e4),
    "eight bits": lambda scan: replace(scan, voxels=np.uint8(scan.voxels / scan.voxels.max() * 255)),
    "padded with zeros": lambda scan: pad_image(scan, 0),
    "padded with -2000": lambda scan: pad_image(scan, -2000),
}


def test_segment_finds_gland_with_consistent_maps(phantom, result):
    assert compute_dice(result.classes == 1, phantom[1].resample_to(result.grid)) > 0.8
    np.testing.assert_allclose(result.probabilities.sum(0), 1, atol=1e-5)
    np.testing.assert_allclose(result.entropy, stats.entropy(result.probabilities, base=2), atol=0.05)
    assert 0 < result.mutual_information.max() <= result.entropy.max()
    assert 0 <= result.risk.min() < result.risk.max() <= 1
    assert Grid.from_image(result.image(result.labels)) == phantom[0].grid
    assert result.needs_review or not result.findings


def test_network_predictor_gives_result_of_segment(phantom, prostate_model, result):
    assessed = bayesqa.assess(phantom[0], bayesqa.NetworkPredictor(prostate_model))
    assert (assessed.structures, assessed.findings) == (result.structures, result.findings)
    assert np.array_equal(assessed.risk, result.risk)


def test_too_few_samples_are_a_reason_for_review(phantom, prostate_model, result):
    (score,) = bayesqa.segment(phantom[0], prostate_model, samples=2).structures
    assert any("too few samples" in reason for reason in score.reasons)
    assert not any("too few samples" in reason for reason in result.structures[0].reasons)


def test_segment_is_deterministic_for_seed(phantom, prostate_model, result):
    assert np.array_equal(bayesqa.segment(phantom[0], prostate_model).entropy, result.entropy)
    assert not np.array_equal(bayesqa.segment(phantom[0], prostate_model, seed=1).entropy, result.entropy)


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_segment_is_independent_of_storage_layout(way, phantom, prostate_model, result):
    scan = SAVED_OTHERWISE[way](phantom[0])
    other = bayesqa.segment(scan, prostate_model)
    assert compute_dice(other.contours()[0].resample_to(result.grid), result.classes == 1) >= 0.97
    assert Grid.from_image(other.image(other.labels)) == scan.grid
    assert has_similar_hash(compute_perceptual_hash(scan), [compute_perceptual_hash(phantom[0])])


def test_contour_rotates_with_oblique_scan(phantom, prostate_model, result):
    direction = tuple(Rotation.from_euler("xz", (25, 10), degrees=True).as_matrix().ravel())
    other = bayesqa.segment(replace(phantom[0], grid=replace(phantom[0].grid, direction=direction)), prostate_model)
    assert compute_dice(*(sitk.GetArrayFromImage(one.image(one.classes)) > 0 for one in (other, result))) >= 0.97


def test_noise_image_is_rejected(phantom, prostate_model):
    noise = np.random.default_rng(0).rayleigh(100, phantom[0].grid.shape)
    with pytest.raises(bayesqa.InputError, match="did not find"):
        bayesqa.segment(replace(phantom[0], voxels=noise), prostate_model)


def test_ct_model_rejects_mr(phantom):
    with pytest.raises(bayesqa.InputError, match="is for CT"):
        bayesqa.segment(phantom[0], bayesqa.load_model("head-neck-ct"))


@pytest.mark.parametrize(
    ("scan", "cause"),
    [
        ("head-neck-ct/imagesTr/kbp_001_0000.nii.gz", "looks like a CT"),
        ("dicom/liver-seg/series", "CT series"),
        ("dicom/sarcoma-mr/series", "did not find"),
    ],
)
def test_other_anatomy_is_rejected(scan, cause, data, prostate_model):
    with pytest.raises(bayesqa.InputError, match=cause):
        bayesqa.segment(data / scan, prostate_model)


def test_samples_differ_on_real_scan(data, prostate_model):
    from bayesqa.imaging.read_scan import read_scan

    scan, engine = (
        read_scan(data / "prostate-mr/imagesTr/promise_16_0000.nii.gz"),
        LoadedModel.from_model(prostate_model),
    )
    first, second = (
        run_inference(scan, engine, SamplingOptions(1, seed, plain=True))
        .prediction.structures[0]
        .contour.resample_to(scan.grid)
        for seed in (0, 1)
    )
    assert 0.9 < compute_dice(first, second) < 0.995


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("weights.safetensors", lambda content: content[:-9], "damaged"),
        ("card.json", lambda content: content[:99], "not valid JSON"),
        ("card.json", lambda content: content.replace(b'"plan"', b'"plot"'), "damaged"),
        ("card.json", lambda content: content.replace(b'"format_version": ', b'"format_version": 9'), "newer release"),
    ],
)
def test_corrupt_or_newer_model_is_rejected(file, damage, cause, prostate_model, tmp_path):
    directory = shutil.copytree(prostate_model.directory, tmp_path / "model")
    (directory / file).write_bytes(damage((directory / file).read_bytes()))
    with pytest.raises(bayesqa.InputError, match=cause):
        bayesqa.load_model(directory)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
def test_gpu_out_of_memory_falls_back_to_cpu(phantom, result):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        fallen_back = bayesqa.segment(phantom[0], bayesqa.load_model("prostate-mr"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert fallen_back.run["device"].startswith("CPU")
    assert compute_dice(fallen_back.contours()[0].resample_to(result.grid), result.classes == 1) >= 0.97


def test_metrics_and_qa_import_without_torch(prostate_model):
    code = "import sys, bayesqa.metrics.comparison, bayesqa.qa.assessment; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=prostate_model.directory.parents[2], check=True)
