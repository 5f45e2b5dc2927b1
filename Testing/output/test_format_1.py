"""A synthetic cohort of format 1, which every later release must open. Never write the fixture again."""

import shutil
from pathlib import Path

import pytest

from bayesqa.datasets.dataset import read_dataset
from bayesqa.output import result_directory
from bayesqa.output.reopening import open_case
from bayesqa.output.reviews import save_review
from bayesqa.output.worklist import read_worklist


@pytest.fixture
def cohort(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path / "cohort"


def test_format_1_worklist_opens_with_valid_checksums(cohort):
    assert [(entry.name, entry.state, entry.dice) for entry in read_worklist(cohort)] == [
        ("segmented", "reviewed", 0.5),
        ("checked", "to review", 0.857),
        ("blank", "refused", None),
    ]
    for directory in result_directory.list_result_directories(cohort):
        files = result_directory.read_summary(directory)["files"]
        assert len(files) == 7
        assert files == {name: result_directory.compute_checksum(directory / name) for name in files}


def test_format_1_result_opens_with_maps_and_review(cohort):
    case = open_case(cohort / "segmented")
    assert (case.result.card.name, case.decisions, case.is_done) == ("boxes", {1: "fixed"}, True)
    assert [contour.volume_ml for contour in case.original] == pytest.approx([0.8, 0.064])
    assert [contour.volume_ml for contour in case.contours] == pytest.approx([1.0, 0.064])
    assert (case.result.finding_ranks == case.result.findings[0].rank).sum() == 12
    assert case.result.risk == pytest.approx(case.result.entropy / 2, abs=0.005)
    assert case.result.entropy.mean() == pytest.approx(0.5, abs=0.02)


def test_format_1_check_opens_and_accepts_review(cohort):
    case = open_case(cohort / "checked")
    result = case.result
    assert [(entry.name, entry.status) for entry in result.checked] == [
        ("Prostata", "model"),
        ("PTV", "rules"),
        ("bladder", "missing"),
    ]
    assert [(f.reason, f.dose_gy) for f in result.findings] == [("skipped slice", 60)]
    assert result.doses[0].mean_gy == 60
    save_review(cohort / "checked", case, case.contours, {1: "flagged"}, "reviewer-2")
    assert "flagged" in (cohort / "worklist.csv").read_text()
    assert len(list(cohort.glob("*.csv"))) == 1


def test_format_1_reviews_become_training_cases(cohort):
    dataset = read_dataset(cohort)
    (case,) = dataset.cases
    assert [contour.volume_ml for contour in dataset.load_case(case)[1]] == pytest.approx([1.0, 0.064])
