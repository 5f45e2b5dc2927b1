import csv
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import stats

import bayesqa
from bayesqa import cli
from bayesqa.core.errors import InputError
from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.evaluation import evaluator, table_writer


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def run_evaluate(dataset, models, output, *more):
    chosen = [word for model in models for word in ("--model", str(model))]
    return cli.run(["evaluate", str(dataset), *chosen, "-o", str(output), "--device", "cpu", *more])


@pytest.fixture
def without_pages(monkeypatch):
    """Drawing the figures takes longer than all the rest."""
    monkeypatch.setattr("bayesqa.evaluation.reports.model_evaluation.write_page", lambda *arguments, **values: None)


def test_evaluate_compares_models_on_test_split(models, tmp_path):
    local = write_synthetic_dataset(tmp_path / "<b>$local$", 7, splits=["train"] + ["test"] * 6, seed=1)
    returned = run_evaluate(local, models, tmp_path / "out")
    scores = read_rows(tmp_path / "out/structure_scores.csv")
    rough, useless = ([float(row["dice"]) for row in scores if row["model"] == name] for name in ("rough", "useless"))
    assert len(rough) == len(useless) == 6
    assert returned["dice"] == pytest.approx(np.mean(rough), abs=1e-5)

    result = bayesqa.segment(local / "imagesTr/synthetic_01_0000.nii.gz", bayesqa.load_model(models[0]), device="cpu")
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(result.image(result.labels), sitk.ReadImage(local / "labelsTr/synthetic_01.nii.gz"))
    assert rough[0] == pytest.approx(overlap.GetDiceCoefficient(), abs=1e-5)

    [test] = [row for row in read_rows(tmp_path / "out/wilcoxon.csv") if row["measure"] == "dice"]
    assert float(test["p"]) == pytest.approx(stats.wilcoxon(useless, rough).pvalue, rel=1e-4)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "not a medical device" in page
    assert "&lt;b&gt;$local$" in page
    assert "data:image/jpeg" in page


@pytest.mark.usefixtures("without_pages")
def test_training_cases_are_excluded_by_content(home, models, tmp_path):
    local = write_synthetic_dataset(tmp_path / "local", 3, "paired", seed=1)
    trained = read_dataset(home).get_split("train")[0]
    disguised = sitk.DICOMOrient(sitk.Cast(sitk.ReadImage(trained.image), sitk.sitkFloat32) * 3, "RAI")
    sitk.WriteImage(disguised, local / "images/new.nrrd")
    shutil.copy(trained.labels, local / "labels/new.nii.gz")
    (local / "cases.csv").write_text("case,patient\nnew,A\nsynthetic_00,A\n")
    run_evaluate(local, models[:1], tmp_path / "out")
    assert [row["case"] for row in read_rows(tmp_path / "out/case_scores.csv")] == ["synthetic_01", "synthetic_02"]
    assert [row["case"] for row in read_rows(tmp_path / "out/left_out.csv")] == ["new", "synthetic_00"]


@pytest.mark.usefixtures("without_pages")
def test_evaluate_reuses_recorded_test_split(home, models, tmp_path):
    model = shutil.copytree(models[0], tmp_path / "model")
    returned = run_evaluate(home, [model], tmp_path / "out", "--seed", "5", "--store")
    assert [row["case"] for row in read_rows(tmp_path / "out/case_scores.csv")] == [
        read_dataset(home).get_split("test")[0].name
    ]
    assert bayesqa.load_model(model).card.scores["dice"] == pytest.approx(returned["dice"], abs=1e-5)


@pytest.mark.usefixtures("without_pages")
def test_rerun_reuses_cached_scores(models, tmp_path, monkeypatch):
    local = write_synthetic_dataset(tmp_path / "local", 1, seed=1)
    first = run_evaluate(local, models[:1], tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.delattr(evaluator, "run_inference")
        assert run_evaluate(local, models[:1], tmp_path / "out")["dice"] == first["dice"]
    with pytest.raises(InputError, match="other models"):
        run_evaluate(local, models[1:], tmp_path / "out")
    assert run_evaluate(local, models[1:], tmp_path / "out", "--overwrite")["dice"] != first["dice"]
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="already holds report"):
        run_evaluate(local, models[:1], tmp_path)


def test_evaluate_rejects_invalid_input(home, models, tmp_path):
    with pytest.raises(InputError, match="does not sample"):
        run_evaluate(home, models[1:], tmp_path / "out", "--samples", "4")
    with pytest.raises(InputError, match="holds CT"):
        run_evaluate(write_synthetic_dataset(tmp_path / "ct", 1, modality="CT"), models, tmp_path / "out")
    copies = write_synthetic_dataset(tmp_path / "copies", 7)
    (copies / "cases.csv").write_text(f"case,split\n{read_dataset(home).get_split('train')[0].name},test\n")
    with pytest.raises(InputError, match="no case to score: 1 because the model"):
        run_evaluate(copies, models, tmp_path / "out")


@pytest.mark.usefixtures("without_pages")
def test_pddca_layout_trains_and_evaluates(tmp_path):
    six = ["BrainStem", "Mandible", "Parotid_L", "Parotid_R", "Submandibular_L", "Submandibular_R"]
    pddca = write_synthetic_dataset(tmp_path / "pddca", 3, "pddca", [*six, "Chiasm"], "CT", ["train", "train", "test"])
    (pddca / "synthetic_00/structures/Mandible.nrrd").unlink()
    (pddca / "synthetic_02/structures/Submandibular_R.nrrd").unlink()
    grid = ["--spacing", "0.8", "0.8", "2.5", "--patch", "32", "32", "8"]
    cli.run(
        [
            "train",
            str(pddca),
            "-o",
            str(tmp_path / "model"),
            "--method",
            "det",
            "--steps",
            "1",
            "--structures",
            *six,
            *grid,
        ]
    )
    run_evaluate(pddca, [tmp_path / "model"], tmp_path / "out")
    assert [row["structure"] for row in read_rows(tmp_path / "out/structure_scores.csv")] == six[:5]


@pytest.mark.parametrize(("coverage", "expected"), [(np.nan, "no structure was found"), (0.1, "has no error")])
def test_undefined_recall_is_explained(coverage, expected):
    assert expected in table_writer._describe_findings({"outline_coverage": coverage, "outline_recall": np.nan})
