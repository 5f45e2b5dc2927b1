"""ROC, precision-recall and AvU curves of a map from 0 to 1 against failures, computed from one histogram."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

BINS = 10_000
BIN_VALUES = np.maximum(np.arange(BINS + 1) - 0.5, 0) / BINS


def divide_or_nan(numerator: Any, denominator: Any) -> Any:
    """Divide scalars or arrays. The result is NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


@dataclass(frozen=True)
class ConfusionCounts:
    """Voxels of the paper's four classes: numbers at one threshold, or arrays at many."""

    accurate_certain: Any
    accurate_uncertain: Any
    inaccurate_certain: Any
    inaccurate_uncertain: Any

    @property
    def p_u_given_i(self) -> Any:
        """The fraction of failures that is uncertain: recall, and the ROC curve's y."""
        return divide_or_nan(self.inaccurate_uncertain, self.inaccurate_uncertain + self.inaccurate_certain)

    @property
    def p_u_given_a(self) -> Any:
        """The fraction of accurate voxels that is uncertain: the ROC curve's x."""
        return divide_or_nan(self.accurate_uncertain, self.accurate_uncertain + self.accurate_certain)

    @property
    def precision(self) -> Any:
        """The fraction of uncertain voxels that are failures."""
        return divide_or_nan(self.inaccurate_uncertain, self.inaccurate_uncertain + self.accurate_uncertain)

    @property
    def avu(self) -> Any:
        """Equation 5: the fraction of voxels that are accurate and certain, or inaccurate and uncertain."""
        consistent = self.accurate_certain + self.inaccurate_uncertain
        return divide_or_nan(consistent, consistent + self.accurate_uncertain + self.inaccurate_certain)


@dataclass(frozen=True)
class Histogram:
    region: str
    counts: np.ndarray
    """(2, BINS + 1): accurate voxels, then failures. Bin b holds the values in ((b - 1) / BINS, b / BINS]."""

    @classmethod
    def from_values(cls, values: np.ndarray, is_failure: np.ndarray, region: str) -> "Histogram":
        bins = np.ceil(np.clip(values, 0, 1) * BINS - 1e-3).astype(np.intp)
        bins[is_failure] += BINS + 1
        return cls(region, np.bincount(bins.ravel(), minlength=2 * (BINS + 1)).reshape(2, -1))

    @classmethod
    def from_sum(cls, parts: Iterable["Histogram"], region: str) -> "Histogram":
        return cls(region, sum((histogram.counts for histogram in parts), np.zeros((2, BINS + 1), np.intp)))

    def get_counts(self, threshold: float | np.ndarray) -> ConfusionCounts:
        """A voxel is uncertain above the threshold. An array of thresholds gives the curves."""
        certain = np.pad(self.counts.cumsum(1), ((0, 0), (1, 0)))
        columns = np.clip(np.floor(np.multiply(threshold, BINS) + 1e-3).astype(np.intp) + 1, 0, BINS + 1)
        accurate, inaccurate = certain[:, columns]
        return ConfusionCounts(accurate, certain[0, -1] - accurate, inaccurate, certain[1, -1] - inaccurate)

    def sweep_thresholds(self) -> ConfusionCounts:
        """At every threshold, from none uncertain to all."""
        return self.get_counts(np.arange(BINS, -2, -1) / BINS)

    @property
    def chance(self) -> float:
        """The fraction of failures in the region, which is the PRC-AUC of an uninformative map."""
        return float(divide_or_nan(self.counts[1].sum(), self.counts.sum()))

    @property
    def mean(self) -> float:
        """The map's mean over the region."""
        return float(divide_or_nan(self.counts.sum(0) @ BIN_VALUES, self.counts.sum()))

    @property
    def roc_auc(self) -> float:
        curve = self.sweep_thresholds()
        return _integrate_trapezoid(curve.p_u_given_i, curve.p_u_given_a)

    @property
    def prc_auc(self) -> float:
        """Average precision."""
        curve = self.sweep_thresholds()
        return float(np.diff(curve.p_u_given_i) @ np.nan_to_num(curve.precision[1:]))

    @property
    def prc_trapezoid(self) -> float:
        """The area as the paper takes it, with straight lines between the curve's points."""
        curve = self.sweep_thresholds()
        return _integrate_trapezoid(np.nan_to_num(curve.precision, nan=1), curve.p_u_given_i)

    @property
    def avu_auc(self) -> float:
        """The area under AvU over the thresholds 0 to 1."""
        thresholds = np.arange(BINS + 1) / BINS
        return _integrate_trapezoid(self.get_counts(thresholds).avu, thresholds)

    def compute_scores(self) -> dict[str, float]:
        return {"roc_auc": self.roc_auc, "prc_auc": self.prc_auc, "avu_auc": self.avu_auc, "chance": self.chance}


def _integrate_trapezoid(y: np.ndarray, x: np.ndarray) -> float:
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)
