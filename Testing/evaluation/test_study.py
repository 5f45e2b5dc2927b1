import csv
from dataclasses import replace

import pytest
from safetensors.torch import load_file

from bayesqa.core.errors import InputError
from bayesqa.core.methods import METHODS
from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.evaluation import model_family
from bayesqa.evaluation.reports.model_evaluation import write_evaluation_report
from bayesqa.evaluation.study import StudyOptions, run_study
from bayesqa.evaluation.table_writer import format_markdown_table
from bayesqa.predictors.model_directory import WEIGHTS_FILE, hash_file, load_model
from bayesqa.training.options import TrainingOptions
from bayesqa.training.trainer import train_model
from command_output import run_command

OPTIONS = TrainingOptions(steps=10, locator_steps=2, spacing_mm=(3.0, 3.0, 6.0), patch=(16, 16, 8))
DESIGN = StudyOptions(["det", "det-avu", "ensemble", "tta"], [0.1, 1.0], left_out_sites=["b"], samples=2)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    splits, sites = ["train", "train", "val", "test", "train"], ["A", "A", "A", "A", "B"]
    return read_dataset(write_synthetic_dataset(tmp_path_factory.mktemp("sites"), 5, splits=splits, sites=sites))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def study(dataset, directory):
    return run_study(dataset, directory, DESIGN, OPTIONS, device="cpu")


def test_held_out_site_is_excluded_from_training(study, directory):
    sets = {name: list(part.get_values("dice")) for name, part in study.evaluation.test_sets.items()}
    assert sets == {"In distribution": ["synthetic_03"], "Out of distribution (B)": ["synthetic_04"]}
    assert all(len(card.seen_cases) == 2 for card in study.evaluation.cards.values())
    assert "| Det+AvU " in format_markdown_table(study.evaluation)
    page = write_evaluation_report(directory, study.evaluation, "Study", paper=False, trials=study.trials)
    assert "Out of distribution (B): 1 test case" in page.read_text("utf-8")


def test_study_selects_alpha_on_validation(study, directory):
    [chosen] = [
        row
        for row in csv.DictReader((directory / "alpha_scores.csv").read_text().splitlines())
        if row["chosen"] == "True"
    ]
    assert len(study.trials) == 2
    assert study.evaluation.cards["Det+AvU"].training["options"]["alpha"] == float(chosen["alpha"])


def test_shared_prefix_matches_independent_run(study, dataset, directory, tmp_path):
    det, tta, ensemble = (
        load_file(directory / "models/seed-0" / name / WEIGHTS_FILE) for name in ("det", "tta", "ensemble")
    )
    assert all(value.equal(tta[name]) and value.equal(ensemble[name]) for name, value in det.items())
    options = replace(OPTIONS, method="det-avu", alpha=1.0)
    alone = train_model(replace(dataset, cases=dataset.cases[:3]), tmp_path, options, device="cpu", calibrated=False)
    assert alone.card.weights_sha256 == hash_file(directory / "models/seed-0/det-avu-1" / WEIGHTS_FILE)
    assert alone.card.weights_sha256 != load_model(directory / "models/seed-0/det").card.weights_sha256


def test_finished_study_is_not_retrained(study, dataset, directory, monkeypatch):
    monkeypatch.delattr(model_family, "train_model")
    monkeypatch.delattr(model_family, "train_until")
    assert format_markdown_table(
        run_study(dataset, directory, DESIGN, OPTIONS, device="cpu").evaluation
    ) == format_markdown_table(study.evaluation)
    with pytest.raises(InputError, match="other options"):
        run_study(dataset, directory, DESIGN, replace(OPTIONS, steps=20))


def test_paper_protocol_repeats_over_seeds(tmp_path):
    dataset = read_dataset(write_synthetic_dataset(tmp_path / "data", 3, splits=["train", "test near", "test far"]))
    design = StudyOptions(["bayes"], [0.3], seeds=2, samples=2, paper=True)
    evaluation = run_study(dataset, tmp_path / "out", design, replace(OPTIONS, steps=2), device="cpu").evaluation
    assert [(each.seed, each.case.test_set) for each in evaluation.scored] == [
        (0, "near"),
        (0, "far"),
        (1, "near"),
        (1, "far"),
    ]
    near = evaluation.test_sets["near"]
    assert list(near.get_values("dice").values()) == [
        pytest.approx(sum(each.get_row()["dice"] for each in near.scored) / 2)
    ]


def test_command_trains_on_the_given_grid(tmp_path):
    dataset = write_synthetic_dataset(tmp_path / "data", 2, splits=["train", "test"])
    grid = ["--spacing", 3, 3, 4, "--patch", 24, 24, 12]
    assert run_command("study", dataset, "-o", tmp_path / "out", "--steps", 1, "--methods", "det", *grid) == 0
    (region,) = load_model(tmp_path / "out/models/seed-0/det").card.plan.regions
    assert (region.spacing_mm, region.patch) == ((3, 3, 4), (24, 24, 12))


def test_avu_control_is_base_method():
    controls = {name: model_family.get_control_method(name) for name, method in METHODS.items() if method.avu}
    assert controls == {"det-avu": "det", "bayes-avu": "bayes", "bayes-head-avu": "bayes-head"}


def test_unknown_site_is_rejected_before_training(dataset, tmp_path):
    with pytest.raises(InputError, match=r"site C\..*A, B"):
        run_study(dataset, tmp_path, replace(DESIGN, left_out_sites=["C"]), OPTIONS)
