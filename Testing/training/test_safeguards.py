"""Training and calibration never overwrite a user's files, and never score a case that they have used."""

import json

import pytest

import bayesqa
from bayesqa import cli
from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.evaluation.selection import select_cases
from bayesqa.training.options import TrainingOptions, create_options
from bayesqa.training.trainer import train_model

SMALL = {"steps": 5, "locator_steps": 2, "spacing_mm": (3, 3, 3), "patch": (16, 16, 12)}


def test_training_into_the_data_set_is_refused(tmp_path):
    cases = write_synthetic_dataset(tmp_path, 2, splits=["train", "val"], sites=["north", "south"])
    before = (cases / "cases.csv").read_bytes()
    with pytest.raises(bayesqa.InputError, match="holds a data set"):
        cli.run(["train", str(cases), "-o", str(cases), "--steps", "1", "--overwrite"])
    assert (cases / "cases.csv").read_bytes() == before


@pytest.mark.parametrize("command", ["calibrate", "evaluate", "train"])
def test_a_shipped_model_is_not_changed_through_its_path(command, prostate_model, tmp_path):
    cases, shipped = str(write_synthetic_dataset(tmp_path / "cases", 2)), str(prostate_model.directory)
    options = {
        "calibrate": ["--model", shipped],
        "evaluate": ["--model", shipped, "--store", "-o", str(tmp_path / "scores")],
        "train": ["-o", shipped, "--overwrite"],
    }
    with pytest.raises(bayesqa.InputError, match="never changed"):
        cli.run([command, cases, *options[command]])


def test_extra_channels_are_refused(tmp_path):
    path = write_synthetic_dataset(tmp_path, 2) / "dataset.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"channel_names": {"0": "T2", "1": "ADC"}}))
    with pytest.raises(bayesqa.InputError, match="2 channels"):
        read_dataset(tmp_path)


def test_fine_tuning_on_another_modality_plans_anew(tmp_path):
    dataset = read_dataset(write_synthetic_dataset(tmp_path / "cases", 2, modality="CT"))
    card = train_model(
        dataset, tmp_path / "model", TrainingOptions(**SMALL, parent="prostate-mr"), calibrated=False
    ).card
    assert (card.modality, card.calibration.inherited_from) == ("CT", None)
    assert card.plan.window_hu is not None


def test_fine_tuning_inherits_the_recipe_unless_overridden(tmp_path):
    dataset = read_dataset(write_synthetic_dataset(tmp_path / "cases", 2))
    parent = train_model(
        dataset, tmp_path / "model", TrainingOptions("det", **SMALL, dice_weight=0.7, alpha=2), calibrated=False
    )
    options = create_options(parent=str(parent.directory), method=None, dice_weight=None, alpha=TrainingOptions.alpha)
    assert (options.method, options.dice_weight, options.alpha) == ("det", 0.7, TrainingOptions.alpha)


def test_a_structure_without_held_out_labels_needs_review(tmp_path):
    cases = write_synthetic_dataset(
        tmp_path / "cases", 3, "pddca", ["BrainStem", "Mandible"], "CT", ["train", "train", "val"]
    )
    (cases / "synthetic_02/structures/Mandible.nrrd").unlink()
    model = train_model(read_dataset(cases), tmp_path / "model", TrainingOptions(**SMALL))
    assert model.card.calibration.typical_dice[1] is None
    assert bayesqa.segment(cases / "synthetic_00/img.nrrd", model, samples=1).structures[1].needs_review


def test_folds_give_held_out_cases_and_calibration_cases_are_not_scored(tmp_path):
    dataset = read_dataset(write_synthetic_dataset(tmp_path / "cases", 14, splits=["train"] * 12 + ["val", "test"]))
    model = train_model(dataset, tmp_path / "model", TrainingOptions("det", **SMALL))
    folds = [bayesqa.load_model(path).card for path in sorted((model.directory / "folds").iterdir())]
    assert [len(card.seen_cases) for card in folds] == [8, 8, 8]
    assert model.card.calibration.held_out_case_count == 13
    assert [case.name for case in select_cases(dataset, [model], "all").dataset.cases] == ["synthetic_13"]
