"""Means, intervals and tests. NaN stands for a score that is not defined, and is left out."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import special

CONFIDENCE = 0.95
SIGNIFICANCE_LEVEL = 0.05


def drop_nan(values: Iterable[float]) -> np.ndarray:
    return np.array([value for value in values if not math.isnan(value)], float)


def compute_mean(values: Iterable[float]) -> float:
    """Infinite if any value is, so that a structure that was not found does not lower a mean distance."""
    samples = drop_nan(values)
    return sum(samples.tolist()) / samples.size if samples.size else math.nan


def compute_standard_deviation(values: Iterable[float]) -> float:
    samples = drop_nan(values)
    return float(samples.std(ddof=1)) if samples.size > 1 and np.isfinite(samples).all() else math.nan


def compute_confidence_interval(values: Iterable[float]) -> tuple[float, float]:
    """Student's confidence interval of the mean. NaN with one value, or an infinite one."""
    samples = drop_nan(values)
    margin = (
        float(special.stdtrit(samples.size - 1, (1 + CONFIDENCE) / 2))
        * compute_standard_deviation(samples)
        / math.sqrt(samples.size or 1)
    )
    return compute_mean(samples) - margin, compute_mean(samples) + margin


def compute_paired_differences(first: Mapping[str, float], second: Mapping[str, float]) -> np.ndarray:
    """First minus second, where both are defined."""
    return drop_nan(value - second[key] for key, value in first.items() if key in second)


def compute_wilcoxon_p(paired_differences: np.ndarray) -> float:
    """The two-sided signed-rank test. Pairs that do not differ are dropped."""
    from scipy import stats  # Importing it takes longer than comparing a case.

    differing = paired_differences[paired_differences != 0]
    if not differing.size:
        return 1.0 if paired_differences.size else math.nan
    # Only ranks count, and infinities have them too.
    return float(stats.wilcoxon(np.sign(differing) * stats.rankdata(np.abs(differing))).pvalue)


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction. A NaN stays NaN and does not count as a test."""
    adjusted, running_max = list(p_values), 0.0
    ranked = sorted((p_value, index) for index, p_value in enumerate(p_values) if not math.isnan(p_value))
    for rank, (p_value, index) in enumerate(ranked):
        adjusted[index] = running_max = max(running_max, min(1.0, p_value * (len(ranked) - rank)))
    return adjusted


def compute_spearman(first: Iterable[float], second: Iterable[float]) -> float:
    """NaN with fewer than three pairs, or where one side is constant."""
    from scipy import stats

    first_values, second_values = list(first), list(second)
    if len(first_values) < 3 or len(set(first_values)) == 1 or len(set(second_values)) == 1:
        return math.nan
    return float(stats.spearmanr(first_values, second_values).statistic)
