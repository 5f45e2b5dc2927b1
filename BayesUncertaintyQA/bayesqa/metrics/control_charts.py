"""Self-starting CUSUM control charts that assume no distribution of the values.

Each value is compared with the baseline: the earlier in-control values, up to `MAX_BASELINE_COUNT`. The CUSUM adds
log-likelihood ratios of a shift against no shift, one sum for each direction.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median

MIN_BASELINE_COUNT, MAX_BASELINE_COUNT = 20, 250
INCREASE, DECREASE = 1, -1
_RANK_THRESHOLDS = {INCREASE: 9.0, DECREASE: 9.0}
_BINARY_THRESHOLDS = {INCREASE: 5.5, DECREASE: 7.5}
"""Fewer edits show only in the binary chart, whereas a worse model also shows in the size of edits."""
_ODDS_RATIO = 3.0
_NORMAL = NormalDist()


@dataclass
class Excursion:
    """A run of values, by index, during which the CUSUM of one direction reached its threshold."""

    direction: int
    start_index: int
    """The estimated change point."""
    signal_index: int
    end_index: int | None = None
    """Where the CUSUM returned to 0. None while the signal is active."""


@dataclass(frozen=True)
class ControlChart:
    values: Sequence[float]
    center: float
    """The baseline's median, or its mean for binary values. NaN without values."""
    cusums: dict[int, list[float]]
    """By direction, as fractions of the threshold."""
    excursions: list[Excursion]

    @property
    def has_baseline(self) -> bool:
        return len(self.values) > MIN_BASELINE_COUNT


def compute_control_chart(values: Sequence[float], *, binary: bool = False) -> ControlChart:
    """`values` are finite and in chronological order; with `binary`, each is 0 or 1."""
    thresholds = _BINARY_THRESHOLDS if binary else _RANK_THRESHOLDS
    compute_ratios = _compute_binary_ratios if binary else _compute_rank_ratios
    baseline: list[float] = []
    baseline_indices: list[int] = []
    cusums: dict[int, list[float]] = {INCREASE: [], DECREASE: []}
    sums, start_indices = dict.fromkeys(cusums, 0.0), dict.fromkeys(cusums, 0)
    active: dict[int, Excursion] = {}
    excursions = []
    for index, value in enumerate(values):
        ratios = compute_ratios(baseline, value) if index >= MIN_BASELINE_COUNT else (0.0, 0.0)
        for direction, ratio in zip((INCREASE, DECREASE), ratios, strict=True):
            threshold = thresholds[direction]
            # The upper bound lets a signal end soon after its cause does.
            total = sums[direction] = min(max(sums[direction] + ratio, 0.0), threshold)
            cusums[direction].append(total / threshold)
            if total == 0:
                start_indices[direction] = index + 1
                if direction in active:
                    active.pop(direction).end_index = index
            elif total == threshold and direction not in active:
                active[direction] = Excursion(direction, start_indices[direction], index)
                excursions.append(active[direction])
                while baseline_indices[-1] >= start_indices[direction]:
                    baseline.remove(values[baseline_indices.pop()])
        if not active and len(baseline) < MAX_BASELINE_COUNT:
            insort(baseline, value)
            baseline_indices.append(index)
    center = (fmean if binary else median)(baseline) if baseline else math.nan
    return ControlChart(values, center, cusums, excursions)


def _compute_rank_ratios(baseline: list[float], value: float) -> tuple[float, float]:
    """For a shift of one standard deviation in the normal score of the mid-rank of `value` in the sorted baseline."""
    rank = (bisect_left(baseline, value) + bisect_right(baseline, value)) / 2
    score = _NORMAL.inv_cdf((rank + 0.5) / (len(baseline) + 1))
    return score - 0.5, -score - 0.5


def _compute_binary_ratios(baseline: list[float], value: float) -> tuple[float, float]:
    """For the odds of a 1 multiplied, and divided, by `_ODDS_RATIO`."""
    probability = (len(baseline) - bisect_left(baseline, 1) + 0.5) / (len(baseline) + 1)
    increase, decrease = (
        value * math.log(ratio) - math.log(1 + probability * (ratio - 1)) for ratio in (_ODDS_RATIO, 1 / _ODDS_RATIO)
    )
    return increase, decrease
