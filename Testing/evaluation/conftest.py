import pytest

from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.training.options import TrainingOptions
from bayesqa.training.trainer import train_model

TINY = {"spacing_mm": (3.0, 3.0, 6.0), "patch": (16, 16, 8)}


@pytest.fixture(autouse=True)
def no_remembered_names(monkeypatch, tmp_path):
    monkeypatch.setenv("BAYESQA_NAMES", str(tmp_path / "names.json"))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Seven synthetic cases with no split given, so five are trained on."""
    return write_synthetic_dataset(tmp_path_factory.mktemp("evaluation") / "home", 7)


@pytest.fixture(scope="session")
def models(home):
    """Folders of a rough Bayesian model and of a deterministic one that has learned nothing."""
    settings = {"rough": TrainingOptions("bayes", 30, **TINY), "useless": TrainingOptions("det", 1, **TINY)}
    return [
        str(train_model(read_dataset(home), home.parent / name, options, device="cpu", calibrated=False).directory)
        for name, options in settings.items()
    ]
