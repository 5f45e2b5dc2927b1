"""Simulate a reviewer who corrects the findings one at a time."""

import numpy as np

from bayesqa.core.geometry import resample_array
from bayesqa.core.result import Result
from bayesqa.metrics.comparison import Comparison

CORRECTED = 10
_PERMUTATION_COUNT = 100


def compute_dice_after_corrections(result: Result, comparison: Comparison) -> dict[str, list[float]]:
    """Mean Dice after 0 to 10 findings: in their rank order, by their mean entropy, and in random order."""
    count = len(result.findings)
    ranks = resample_array(result.finding_ranks, result.grid, comparison.grid)

    def sum_per_finding(voxel_ranks: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(voxel_ranks, weights, count + 1)[1:]

    pairs = list(filter(None, comparison.pairs))
    false_negatives = np.array([sum_per_finding(ranks[p.box][p.reference & ~p.prediction]) for p in pairs])
    false_positives = np.array([sum_per_finding(ranks[p.box][p.prediction & ~p.reference]) for p in pairs])
    intersections = np.array([[np.count_nonzero(p.prediction & p.reference)] for p in pairs])
    sizes = np.array([[np.count_nonzero(p.prediction) + np.count_nonzero(p.reference)] for p in pairs])

    def compute_curve(order: np.ndarray) -> np.ndarray:
        corrected_counts = np.minimum(np.arange(CORRECTED + 1), count)
        added, erased = (
            np.pad(part[:, order].cumsum(1), ((0, 0), (1, 0)))[:, corrected_counts]
            for part in (false_negatives, false_positives)
        )
        return np.mean(2 * (intersections + added) / np.maximum(1, sizes + added - erased), axis=0)

    is_finding = result.finding_ranks > 0
    finding_ranks = result.finding_ranks[is_finding]
    mean_entropy = sum_per_finding(finding_ranks, result.entropy[is_finding]) / np.maximum(
        1, sum_per_finding(finding_ranks)
    )
    rng = np.random.default_rng(0)
    return {
        "dice_by_rank": compute_curve(np.arange(count)).tolist(),
        "dice_by_entropy": compute_curve(np.argsort(-mean_entropy, kind="stable")).tolist(),
        "dice_at_random": np.mean(
            [compute_curve(rng.permutation(count)) for _ in range(_PERMUTATION_COUNT)], axis=0
        ).tolist(),
    }
