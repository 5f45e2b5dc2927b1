import csv
import math

import numpy as np
import pytest
from scipy import stats

from bayesqa import cli
from bayesqa.core.errors import InputError
from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.evaluation.limits import FAIL, PASS, TOO_FEW, Limit, read_limits
from bayesqa.evaluation.statistics import compute_confidence_interval, compute_wilcoxon_p
from bayesqa.imaging.perceptual_hash import compute_perceptual_hash, has_similar_hash
from bayesqa.predictors.model_directory import load_model
from bayesqa.terminology.structures import create_structure

STRUCTURES = [create_structure("brainstem", 1), create_structure("parotid_left", 2)]


def limits(tmp_path, text):
    (tmp_path / "limits.csv").write_bytes(text.encode())
    return read_limits(tmp_path / "limits.csv", STRUCTURES)


def test_intervals_and_tests_match_scipy():
    values = np.random.default_rng(0).normal(0.3, 1, 15)
    assert compute_confidence_interval([*values, math.nan]) == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )
    assert compute_wilcoxon_p(values) == pytest.approx(stats.wilcoxon(values).pvalue)
    assert compute_wilcoxon_p(np.array([1, 2, 3, 4, 5, math.inf])) == 2 / 2**6
    assert compute_wilcoxon_p(np.zeros(4)) == 1


@pytest.mark.parametrize(
    ("measure", "limit", "values", "verdict"),
    [
        ("dice", 0.8, [0.85, 0.9, 0.88, 0.86, 0.91], PASS),
        ("dice", 0.87, [0.85, 0.9, 0.88, 0.86, 0.91], TOO_FEW),
        ("dice", 0.95, [0.85, 0.9, 0.88, 0.86, 0.91], FAIL),
        ("dice", 0.5, [0.9, 0.9, 0.91, 0.9], TOO_FEW),
        ("dice", 0.5, [], TOO_FEW),
        ("hd95_mm", 6, [3, 4, 5, 4, 3], PASS),
        ("hd95_mm", 2, [3, 4, 5, 4, 3], FAIL),
        ("hd95_mm", 6, [3, 4, 5, 4, 3, math.inf], FAIL),
    ],
)
def test_verdict_requires_whole_confidence_interval(measure, limit, values, verdict):
    assert Limit("brainstem", measure, limit).evaluate_values(values) == verdict


def test_limits_read_spreadsheet_export(tmp_path):
    assert limits(
        tmp_path, "\ufeffStructure;Measure;Limit\r\nParotid_L;DSC;0,75\r\n\r\nAll;dice;80%\r\nBrain stem;HD95 (mm);4"
    ) == [
        Limit("brainstem", "dice", 0.8),
        Limit("brainstem", "hd95_mm", 4),
        Limit("parotid_left", "dice", 0.75),
    ]


def test_invalid_limits_are_all_reported(tmp_path):
    with pytest.raises(InputError, match=r"(?s)line 2.*'liver'.*line 3.*'volume'.*line 4.*cannot be 85"):
        limits(tmp_path, "structure,measure,limit\nliver,dice,0.8\nall,volume,1\nall,dice,85")


def test_cross_validation_has_no_patient_leakage(models, tmp_path):
    local, out = write_synthetic_dataset(tmp_path / "local", 6, "slicer", seed=2), tmp_path / "out"
    (local / "cases.csv").write_text("case,patient\nsynthetic_00,A\nsynthetic_01,A\n")
    (tmp_path / "limits.csv").write_text(
        "structure,measure,limit\nprostate,dice,0.999\nprostate,added path length,9999\n"
    )
    options = ["--limits", str(tmp_path / "limits.csv"), "--folds", "2", "--steps", "1", "--samples", "2"]
    returned = cli.run(["commission", str(local), "--model", models[0], "-o", str(out), "--device", "cpu", *options])
    assert returned["as shipped"] == returned["fine-tuned"] == FAIL

    verdicts = {row["measure"]: row for row in csv.DictReader((out / "verdicts.csv").read_text().splitlines())}
    assert [verdicts[name]["verdict"] for name in ("dice", "hd95_mm", "added_path_length_mm")] == [FAIL, "", PASS]
    assert verdicts["dice"]["patients"] == "5"

    dataset = read_dataset(local)
    signatures = {case.name: compute_perceptual_hash(dataset.load_case(case)[0]) for case in dataset.cases}
    cards = [load_model(out / "models" / name).card for name in ("fold-1", "fold-2", "fine-tuned")]
    first, second, final = (
        [name for name, own in signatures.items() if not has_similar_hash(own, card.seen_cases)] for card in cards
    )
    scored = csv.DictReader((out / "case_scores.csv").read_text().splitlines())
    assert [row["case"] for row in scored if row["model"] == "fine-tuned"] == first + second
    assert sorted(first + second) == list(signatures)
    assert ("synthetic_00" in first) == ("synthetic_01" in first)
    assert not final
    page = (out / "report.html").read_text("utf-8")
    assert load_model(models[0]).card.weights_sha256 in page
    assert cards[2].weights_sha256 in page
