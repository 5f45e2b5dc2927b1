import re
import shlex
from dataclasses import fields
from pathlib import Path

import bayesqa
from bayesqa import cli
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.predictors.model_directory import list_shipped_models
from bayesqa.training.options import TrainingOptions

DOCS = Path(__file__).parents[2] / "docs"


def read_recipe(page, dataset):
    text = (DOCS / page).read_text("utf-8").replace("\\\n", " ")
    return shlex.split(re.search(rf"^bayesqa (train {dataset} .*)$", text, re.MULTILINE)[1])


def test_pddca_recipe_trains_six_organs(tmp_path, monkeypatch):
    organs = ["BrainStem", "Chiasm", "Mandible", "Parotid_L", "Parotid_R", "Submandibular_L", "Submandibular_R"]
    monkeypatch.chdir(tmp_path)
    write_synthetic_dataset(Path("PDDCA"), 3, "pddca", organs, "CT", splits=["train", "val", "test"])
    cli.run([*read_recipe("training.md", "PDDCA"), "--steps", "2"])
    card = bayesqa.load_model("pddca-model").card
    assert [(r.spacing_mm, r.patch) for r in card.plan.regions] == [((0.8, 0.8, 2.5), (140, 140, 40))]
    assert [(s.code, s.side) for s in card.structures[-2:]] == [("54019009", "left"), ("54019009", "right")]
    assert len(card.structures) == 6
    assert 0 <= cli.run(["evaluate", "PDDCA", "--model", "pddca-model", "-o", "scores", "--samples", "1"])["dice"] <= 1


def test_shipped_model_options_match_recipe():
    assert list_shipped_models() == ["head-neck-ct", "prostate-mr"]
    for name, first_dataset in (("head-neck-ct", "head-neck-oars"), ("prostate-mr", "prostatex")):
        options = cli.build_parser().parse_args(read_recipe("models.md", first_dataset))
        given = {field.name: getattr(options, field.name) for field in fields(TrainingOptions)}
        expected = TrainingOptions(**{key: value for key, value in given.items() if value is not None})
        assert bayesqa.load_model(name).card.training["options"] == expected.to_card_json()
