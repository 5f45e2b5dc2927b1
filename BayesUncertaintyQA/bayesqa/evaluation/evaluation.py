"""The scores of several models on several cases, and their aggregation."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesqa.core.model_card import ModelCard
from bayesqa.datasets.case import TEST, VAL, DatasetCase
from bayesqa.evaluation.measures import CONTOUR
from bayesqa.evaluation.outline_scores import summarize_outlines
from bayesqa.evaluation.scores import CaseScores
from bayesqa.evaluation.statistics import (
    compute_confidence_interval,
    compute_mean,
    compute_paired_differences,
    compute_spearman,
    compute_wilcoxon_p,
)
from bayesqa.metrics.comparison import replace_nonfinite
from bayesqa.metrics.curves import divide_or_nan
from bayesqa.metrics.failures import BAND


@dataclass(frozen=True)
class ScoredCase:
    model: str
    case: DatasetCase
    seed: int
    scores: CaseScores

    def get_row(self, structure: str | None = None) -> dict[str, float]:
        return self.scores.whole if structure is None else self.scores.structures.get(structure, {})


@dataclass(frozen=True)
class Evaluation:
    data_set: str
    tolerance_mm: float
    scored: list[ScoredCase]
    cards: Mapping[str, ModelCard]
    left_out: Mapping[str, str] = field(default_factory=dict)
    controls: Mapping[str, str] = field(default_factory=dict)
    """The baseline of each model's significance test. The default is the first model."""

    def filter_cases(
        self, *, model: str | None = None, test_set: str | None = None, seed: int | None = None
    ) -> "Evaluation":
        selected = [
            scored_case
            for scored_case in self.scored
            if model in (None, scored_case.model)
            and test_set in (None, scored_case.case.test_set)
            and seed in (None, scored_case.seed)
        ]
        return replace(self, scored=selected)

    @cached_property
    def models(self) -> dict[str, "Evaluation"]:
        return {
            name: self.filter_cases(model=name)
            for name in dict.fromkeys(scored_case.model for scored_case in self.scored)
        }

    @cached_property
    def test_sets(self) -> dict[str, "Evaluation"]:
        return {
            name: self.filter_cases(test_set=name)
            for name in dict.fromkeys(scored_case.case.test_set for scored_case in self.scored)
        }

    @property
    def structures(self) -> list[str]:
        return list(dict.fromkeys(name for scored_case in self.scored for name in scored_case.scores.structures))

    @property
    def case_count(self) -> int:
        return len({scored_case.case.name for scored_case in self.scored})

    @property
    def scope(self) -> str:
        """The case count and split, such as "10 test cases"."""
        splits = {scored_case.case.split for scored_case in self.scored}
        split = {TEST: "test ", VAL: "validation "}.get(splits.pop(), "") if len(splits) == 1 else ""
        return f"{self.case_count} {split}case{'s' * (self.case_count != 1)}"

    def get_control(self, model: str) -> str | None:
        control = self.controls.get(model, next(iter(self.models)))
        return control if control != model and control in self.models else None

    def get_values(self, measure: str, structure: str | None = None, *, by_patient: bool = False) -> dict[str, float]:
        """Return the value of each case or patient, averaged over seeds."""
        groups = defaultdict(list)
        for scored_case in self.scored:
            if measure in (row := scored_case.get_row(structure)):
                groups[scored_case.case.patient_key if by_patient else scored_case.case.name].append(row[measure])
        return {key: compute_mean(values) for key, values in groups.items()}

    def compute_mean(self, measure: str, structure: str | None = None) -> float:
        return compute_mean(self.get_values(measure, structure).values())

    def compute_means(self, structure: str | None = None) -> dict[str, float]:
        names = dict.fromkeys(name for scored_case in self.scored for name in scored_case.get_row(structure))
        means = {name: self.compute_mean(name, structure) for name in names}
        if "predicted_dice_error" in means:
            means["predicted_dice_spearman"] = self.compute_spearman(structure)
        return means | (self.outline_summary if structure is None else {})

    @cached_property
    def outline_summary(self) -> dict[str, float]:
        """Pooled over the cases. Empty where findings were not scored."""
        names = [name for name in self.scored[0].scores.curves if name.startswith("outline_")]
        return summarize_outlines({name: self.compute_mean_curve(name) for name in names}) if names else {}

    def compute_spearman(self, structure: str | None = None) -> float:
        """Correlate predicted and true Dice within `structure`, or average that over all structures."""
        if structure is None:
            return compute_mean(map(self.compute_spearman, self.structures))
        return compute_spearman(*(self.get_values(name, structure).values() for name in ("predicted_dice", "dice")))

    def count_missed_cases(self, structure: str | None = None) -> int:
        """Count the cases in which a labeled structure has an empty prediction."""
        return sum(map(math.isinf, self.get_values("hd95_mm", structure).values()))

    def compare_models(self, model: str, against: str, measure: str) -> dict[str, float]:
        """Wilcoxon's signed-rank test, with one pair for each patient."""
        paired = compute_paired_differences(
            *(self.models[name].get_values(measure, by_patient=True) for name in (model, against))
        )
        low, high = compute_confidence_interval(paired)
        return {
            "patients": len(paired),
            "mean_difference": compute_mean(paired),
            "ci95_low": low,
            "ci95_high": high,
            "p": compute_wilcoxon_p(paired),
        }

    def compute_mean_curve(self, name: str) -> np.ndarray:
        """The mean over the cases."""
        curves = np.array([scored_case.scores.curves[name] for scored_case in self.scored])
        return divide_or_nan(np.nansum(curves, axis=0), np.sum(~np.isnan(curves), axis=0))

    def summarize_for_card(self) -> dict[str, Any]:
        """One model's summary, ready for JSON."""
        return {
            "data_set": self.data_set,
            "cases": self.case_count,
            "scope": self.scope,
            "tolerance_mm": self.tolerance_mm,
            "region": BAND,
            **replace_nonfinite({"lowest_dice": min(self.get_values("dice").values()), **self.compute_means()}),
            "structures": {
                s: replace_nonfinite({name: self.compute_mean(name, s) for name in CONTOUR}) for s in self.structures
            },
        }
