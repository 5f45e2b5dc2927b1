"""A model and a stopped run of format 1, which every later release must open. Never write the fixture again.

Their cases are synthetic, and their large kernels repeat a few values, so that the archive is small.
"""

import tarfile
from pathlib import Path

import pytest

import bayesqa
from bayesqa.datasets.dataset import read_dataset
from bayesqa.training.checkpoint import Checkpoint
from bayesqa.training.options import TrainingOptions
from bayesqa.training.trainer import train_model


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has none.
        archive.extractall(tmp_path)
    return tmp_path


def test_format_1_model_reproduces_result(stored):
    model = bayesqa.load_model(stored / "model")
    result = bayesqa.segment(stored / "cases/imagesTr/synthetic_01_0000.nii.gz", model, device="cpu")
    (gland,) = result.structures
    # Processors differ in the precision that they compute in.
    assert (gland.volume_ml, gland.predicted_dice) == pytest.approx((5.83, 0.272), rel=0.1)
    assert (result.entropy.mean(), result.risk.mean()) == pytest.approx((0.281, 0.119), rel=0.05)


def test_format_1_checkpoint_resumes(stored):
    before = Checkpoint.from_file(stored / "run/checkpoint.safetensors")
    assert (before.position.stage, before.position.step) == (1, 57)
    model = train_model(
        read_dataset(stored / "cases"), stored / "run", TrainingOptions(), resume=True, calibrated=False
    )
    curves = Checkpoint.from_file(stored / "run/checkpoint.safetensors").position.curves
    assert (curves[: len(before.position.curves)], curves[-1]["step"]) == (before.position.curves, 60)
    assert (model.card.plan, model.card.terms) == (before.card.plan, "Synthetic cases.")
