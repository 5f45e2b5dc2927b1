from dataclasses import replace

import numpy as np
import pytest

from bayesqa.core.contour import Contour
from bayesqa.core.scan import Scan
from bayesqa.evaluation.scores import score_result
from bayesqa.metrics.comparison import compare_result
from small_results import GRID, create_small_result


@pytest.fixture
def case():
    """The first box of 400 voxels lacks a slab of 160. Two findings hold 40 and 80 of those."""
    result = create_small_result(Scan(np.full(GRID.shape, 500), GRID))
    truth = result.classes == 1
    truth[2:6, 4:14, 14:18] = True
    ranks = np.zeros_like(result.finding_ranks)
    ranks[2, 4:14, 14:18], ranks[3:5, 4:14, 14:18] = 1, 2
    result = replace(result, finding_ranks=ranks, findings=result.findings * 2, entropy=ranks / np.float32(2))
    return result, compare_result(result, [Contour.from_mask("prostate", truth, result.grid), None])


def test_scores_match_closed_forms(case):
    scores = score_result(*case)
    assert list(scores.structures) == ["prostate"]
    assert scores.whole["dice"] == pytest.approx(800 / 960)
    assert scores.whole["ece"] == pytest.approx(1 - 0.8)
    assert scores.whole["failures_in_findings"] == 0.75
    assert scores.whole["predicted_dice_error"] == pytest.approx(800 / 960 - 0.75)


def test_corrections_increase_dice_by_finding_volume(case):
    def dice(added):
        return (800 + 2 * added) / (960 + added)

    curves = score_result(*case).curves
    assert curves["dice_by_rank"] == pytest.approx([dice(0), dice(40), *[dice(120)] * 9])
    assert curves["dice_by_entropy"] == pytest.approx([dice(0), dice(80), *[dice(120)] * 9])
    assert dice(40) < curves["dice_at_random"][1] < dice(80)


def test_paper_scoring_removes_thin_entropy_lines(case):
    result, comparison = case
    line = np.zeros_like(comparison.uncertainty)
    line[:, :, np.nonzero(comparison.failure_map(comparison.grid))[2].max() - 1] = 1
    comparison = replace(comparison, uncertainty=line)
    plain, papers = (
        score_result(result, comparison, as_paper=flag, review=False).curves["avu"] for flag in (False, True)
    )
    assert plain[50] != plain[100]
    assert papers[50] == papers[100]
