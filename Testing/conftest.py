import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The directory of real scans, which is not part of the project."""
    directory = Path(os.environ.get("BAYESQA_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"no real data in {directory}; set BAYESQA_DATA")
    return directory


@pytest.fixture(scope="session")
def prostate_model():
    import bayesqa

    return bayesqa.load_model("prostate-mr")


@pytest.fixture(autouse=True)
def _isolate_stored_answers(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESQA_NAMES", str(tmp_path / "names.json"))
