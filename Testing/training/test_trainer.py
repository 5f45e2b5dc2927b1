import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import bayesqa
from bayesqa import cli
from bayesqa.core.methods import METHODS
from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.synthetic import draw_case, write_synthetic_dataset
from bayesqa.demo.phantom import draw_phantom
from bayesqa.metrics.overlap import compute_dice
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.predictor import SamplingOptions
from bayesqa.training import loop
from bayesqa.training.checkpoint import Checkpoint
from bayesqa.training.options import TrainingOptions
from bayesqa.training.trainer import train_model, train_until

SMALL = TrainingOptions(steps=10, locator_steps=2, spacing_mm=(3, 3, 3), patch=(16, 16, 12))
SMALL_FLAGS = ["--steps", "4", "--locator-steps", "2", "--spacing", "3", "3", "3", "--patch", "16", "16", "12"]
NEW_SCAN, NEW_CLASSES = draw_case(["prostate"], "MR", 99)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("synthetic"), 5, splits=["train"] * 3 + ["val", "test"])


@pytest.fixture(scope="module")
def dataset(directory):
    return read_dataset(directory)


@pytest.fixture(scope="module")
def unbroken(dataset, tmp_path_factory):
    return train_model(dataset, tmp_path_factory.mktemp("unbroken"), SMALL, device="cpu", calibrated=False)


@pytest.fixture(scope="module")
def learned(directory, tmp_path_factory):
    scores = cli.run(["train", str(directory), "-o", str(tmp_path_factory.mktemp("learned")), "--steps", "60"])
    return bayesqa.load_model(scores["model"])


def test_default_training_learns_structure(learned):
    result = bayesqa.segment(NEW_SCAN, learned)
    assert compute_dice(result.contours()[0].resample_to(NEW_SCAN.grid), NEW_CLASSES == 1) > 0.85
    assert {path.name for path in learned.directory.iterdir()} == {
        "card.json",
        "weights.safetensors",
        "checkpoint.safetensors",
        "cases.csv",
        "learning_curves.csv",
        "learning_curves.png",
    }


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_and_segments(method, dataset, tmp_path):
    model = train_model(dataset, tmp_path, replace(SMALL, method=method, steps=6), calibrated=False)
    result = bayesqa.segment(NEW_SCAN, model, samples=2 if model.method.is_sampled else None)
    np.testing.assert_allclose(result.probabilities.sum(0), 1, atol=1e-4)
    has_posterior = model.method.is_sampled or model.method.members > 1 or model.method.is_dirichlet
    assert (result.mutual_information.max() > 1e-5) == has_posterior
    assert ("avu" in (tmp_path / "learning_curves.csv").read_text("utf-8")) == model.method.avu
    if not model.method.is_sampled:
        with pytest.raises(bayesqa.InputError, match="does not sample"):
            bayesqa.segment(NEW_SCAN, model, samples=2)


def test_ensemble_members_are_independent_and_survive_fine_tuning(dataset, tmp_path):
    model = train_model(dataset, tmp_path / "three", replace(SMALL, steps=2, members=3), calibrated=False)
    engine = LoadedModel.from_model(model, "cpu")
    kernels = {network.output.weight.sum().item() for network in engine.networks.get_members(0)}
    assert len(kernels) == 3
    turns = Counter((draw.member, draw.mirrored) for draw in SamplingOptions().plan_samples(engine))
    assert turns == dict.fromkeys(product(range(3), (False, True)), 2)
    assert bayesqa.segment(NEW_SCAN, model, samples=5).run["samples"] == 5
    for method, members in (("bayes-avu", 3), ("det", 1)):
        options = TrainingOptions(method, steps=1, parent=str(model.directory))
        assert train_model(dataset, tmp_path / method, options, calibrated=False).card.members == members


@pytest.mark.parametrize("stop", [0.05, 0.4, 0.85])
def test_resumed_run_matches_uninterrupted_run(stop, dataset, unbroken, tmp_path, monkeypatch):
    def interrupt(fraction, stage):
        if fraction > stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        train_model(dataset, tmp_path, SMALL, device="cpu", progress=interrupt)
    assert Checkpoint.from_file(tmp_path / "checkpoint.safetensors").position.step > 0
    resumed = train_model(dataset, tmp_path, TrainingOptions(), device="cpu", resume=True, calibrated=False)
    assert resumed.card.weights_sha256 == unbroken.card.weights_sha256


def test_forked_avu_run_matches_full_run(dataset, unbroken, tmp_path):
    trunk = train_until(dataset, tmp_path / "trunk", replace(SMALL, method="bayes"), 1.8, device="cpu")
    forked = train_model(dataset, tmp_path / "fork", SMALL, device="cpu", fork=trunk, calibrated=False)
    assert forked.card.weights_sha256 == unbroken.card.weights_sha256


def test_existing_run_rejects_conflicting_options(dataset, unbroken, tmp_path):
    with pytest.raises(bayesqa.InputError, match="already holds"):
        train_model(dataset, unbroken.directory, SMALL)
    with pytest.raises(bayesqa.InputError, match="has method = bayes-avu"):
        train_model(dataset, unbroken.directory, replace(SMALL, method="det"), resume=True)
    others = read_dataset(write_synthetic_dataset(tmp_path, 5, splits=["train"] * 3 + ["val", "test"], seed=1))
    with pytest.raises(bayesqa.InputError, match="other training cases"):
        train_model(others, unbroken.directory, SMALL, resume=True)


def test_time_budget_trains_both_networks(dataset, tmp_path):
    train_model(dataset, tmp_path, replace(SMALL, steps=None, locator_steps=None, minutes=0.01), calibrated=False)
    curves = Checkpoint.from_file(tmp_path / "checkpoint.safetensors").position.curves
    assert {row["network"] for row in curves} == {"locator", "network"}


def test_batch_with_lateral_and_unlabeled_structures_trains(tmp_path):
    organs = ["BrainStem", "Parotid_L", "Parotid_R"]
    cases = write_synthetic_dataset(tmp_path / "cases", 4, "pddca", organs, "CT", splits=["train"] * 3 + ["val"])
    (cases / "synthetic_00/structures/Parotid_L.nrrd").unlink()
    model = train_model(read_dataset(cases), tmp_path / "model", replace(SMALL, batch_size=3), calibrated=False)
    assert model.card.plan.mirrored_classes == (0, 1, 3, 2)
    state = Checkpoint.from_file(model.directory / "checkpoint.safetensors")
    assert all(np.isfinite(row["loss"]) for row in state.position.curves)


def test_fine_tuning_on_few_cases_inherits_terms_and_calibration(dataset, prostate_model, tmp_path):
    parent = prostate_model.card
    card = train_model(dataset, tmp_path, TrainingOptions(steps=2, parent="prostate-mr", terms="Our cases.")).card
    assert card.plan == parent.plan
    assert card.terms.startswith("Our cases.")
    assert parent.terms in card.terms
    assert set(parent.seen_cases) < set(card.seen_cases)
    assert card.calibration.risk_networks == parent.calibration.risk_networks
    assert "keeps the risk and predicted Dice of prostate-mr" in card.calibration_note


def test_calibration_is_refitted_without_training(prostate_model, tmp_path):
    for seed, name in enumerate("ab"):
        scan, gland = draw_phantom(seed)
        shifted = np.roll(gland.resample_to(scan.grid), 12, axis=2)
        for kind, array in (("images", scan.voxels), ("labels", shifted)):
            (tmp_path / "cases" / kind).mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(scan.grid.create_image(array), tmp_path / "cases" / kind / f"{name}.nii")
    (tmp_path / "cases/cases.csv").write_text("case,split\na,train\nb,val\n")
    copy = shutil.copytree(prostate_model.directory, tmp_path / "model")
    cli.run(["calibrate", str(tmp_path / "cases"), "--model", str(copy)])
    card = bayesqa.load_model(copy).card
    assert card.weights_sha256 == prostate_model.card.weights_sha256
    assert (card.calibration.case_count, card.calibration.held_out_case_count) == (2, 2)
    assert card.calibration.typical_dice[0] < 0.85


@pytest.mark.skipif(sys.platform != "linux", reason="torchrun's own store is not built on every platform")
def test_distributed_training_uses_both_processes(directory, prostate_model, tmp_path):
    arguments = ["train", str(directory), *SMALL_FLAGS, "--device", "cpu", "-o"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    package_home = prostate_model.directory.parents[2]
    subprocess.run(
        [*launcher, "-m", "bayesqa", *arguments, tmp_path / "two"], cwd=package_home, check=True, timeout=300
    )
    cli.run([*arguments, str(tmp_path / "one")])
    one, two = (Checkpoint.from_file(tmp_path / name / "checkpoint.safetensors") for name in ("one", "two"))
    assert bayesqa.load_model(tmp_path / "two").card.plan == one.card.plan
    assert two.position.curves[-1]["step"] == 4
    # The first process draws the patches that a lone one does, so only the other's gradients can part the two.
    assert two.position.curves[0]["loss"] == pytest.approx(one.position.curves[0]["loss"], rel=0.01)
    name = "members.0.encoder3.convs.0.weight"
    assert (one.networks[name] - two.networks[name]).abs().max() > 1e-3
    assert torch.isfinite(two.networks[name]).all()
