"""An evaluation directory of format 1, with its synthetic case. Never regenerate the fixture."""

import tarfile
from pathlib import Path

import pytest

from bayesqa.core import schema
from bayesqa.core.errors import InputError
from bayesqa.core.storage import read_json
from bayesqa.datasets.dataset import read_dataset
from bayesqa.evaluation import workspace
from bayesqa.evaluation.commissioning import Commissioning
from bayesqa.evaluation.evaluation import Evaluation, ScoredCase
from bayesqa.evaluation.evaluator import EvaluationOptions
from bayesqa.evaluation.limits import TOO_FEW, Limit
from bayesqa.evaluation.reports.model_evaluation import write_commissioning_report, write_evaluation_report
from bayesqa.evaluation.scores import CaseScores
from bayesqa.evaluation.selection import select_cases
from bayesqa.predictors.model_directory import load_model


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def directory(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Absent in Debian 12's Python.
        archive.extractall(tmp_path)
    return tmp_path / "evaluation"


def test_format_1_scores_are_found_by_their_cache_key(directory, monkeypatch):
    stored = read_json(directory / "settings.json")
    monkeypatch.setattr(workspace, "__version__", stored["version"])
    digests = select_cases(read_dataset(directory.parent / "cases"), [load_model("prostate-mr")], None).digests
    options = schema.EVALUATION_OPTIONS.to_json(EvaluationOptions(1.5))
    settings = {"command": "evaluate", "cases": workspace.hash_json(digests), "models": stored["models"]}

    cache = workspace.Workspace(directory, {**settings, "options": options})
    key = (stored["models"]["run"], digests["synthetic_00"], options)
    scores = cache.get_or_compute_scores(key, lambda: pytest.fail("The stored scores were not found."))

    assert scores.structures["prostate"]["dice"] == pytest.approx(0.144397, abs=1e-6)
    assert scores.whole["roc_auc"] == pytest.approx(0.526254, abs=1e-6)
    assert [picture["structure"] for picture in scores.pictures] == ["prostate", "prostate"]


def test_format_1_directory_is_replaced_only_with_overwrite(directory):
    files = read_files(directory)
    settings = {"command": "evaluate", "models": {"run": "other weights"}}
    with pytest.raises(InputError, match="--overwrite"):
        workspace.Workspace(directory, settings)
    assert read_files(directory) == files

    workspace.Workspace(directory, settings, overwrite=True)
    assert not list((directory / "scored").iterdir())


def test_format_1_scores_render_in_both_reports(directory):
    (cache_path,) = (directory / "scored").iterdir()
    scores = schema.CASE_SCORES.from_json(CaseScores, read_json(cache_path)["scores"])
    (case,) = read_dataset(directory.parent / "cases").cases
    cards = dict.fromkeys(("first", "second"), load_model("prostate-mr").card)
    evaluation = Evaluation("cases", 1.5, [ScoredCase(name, case, 0, scores) for name in cards], cards)

    report_path = write_evaluation_report(directory, evaluation, "Evaluation", paper=False)
    assert "0.144" in report_path.read_text("utf-8")
    commissioning = Commissioning(evaluation, [Limit("prostate", "dice", 0.8)], folds=2, steps=1)
    assert TOO_FEW in write_commissioning_report(directory, commissioning).read_text("utf-8").lower()
