"""The result of comparing vendors' contours with a reference: scores, summaries, verdicts and paired tests."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

from bayesqa.evaluation.limits import FAIL, INCOMPLETE, Limit, combine_verdicts, summarize_measure
from bayesqa.evaluation.measures import CONTOUR, DIFFERENCE
from bayesqa.evaluation.statistics import (
    adjust_p_values,
    compute_confidence_interval,
    compute_mean,
    compute_paired_differences,
    compute_wilcoxon_p,
    drop_nan,
)

Row = dict[str, Any]
NO_TEST, NO_REFERENCE = "not in the test set", "not in the reference set"
EMPTY_REFERENCE, AMBIGUOUS, EXCLUDED = "empty in the reference set", "ambiguous name", "excluded by the name map"
NO_TEST_SET, NO_REFERENCE_SET = "no test set", "no reference set"
INVALID_INPUT, SEVERAL_SETS = "unreadable or inconsistent input", "several sets for one case"


@dataclass(frozen=True)
class ComparedCase:
    name: str
    """A sequence number, since file and directory names may identify the patient."""
    patient_index: int
    paths: tuple[Path, ...]
    """Of its contour sets, the reference first. Never written to a file."""


@dataclass(frozen=True)
class VendorComparison:
    """Rows are dictionaries with the columns of the CSV files in docs/compare.md."""

    vendors: Sequence[str]
    tolerance_mm: float
    cases: Sequence[ComparedCase]
    scores: Sequence[Row]
    unmatched: Sequence[Row]
    """Structures without scores, and with an empty `structure` whole cases, each with its `reason`."""
    errors: Sequence[str] = ()
    """Why input was refused. The messages contain paths, and are never written to a file."""
    limits: Sequence[Limit] = field(default_factory=tuple)

    @cached_property
    def structures(self) -> list[str]:
        """Those with a score or a limit."""
        names = {row["structure"] for row in self.scores} | {limit.structure for limit in self.limits}
        return sorted(names, key=str.casefold)

    @cached_property
    def measures(self) -> list[str]:
        return [name for name in CONTOUR | DIFFERENCE if any(name in row for row in self.scores)]

    @cached_property
    def summary(self) -> list[Row]:
        """For each structure, measure and vendor: the mean over patients, its interval, and the verdict."""
        limits = {(limit.structure, limit.measure): limit for limit in self.limits}
        missing_counts = Counter(
            (row["vendor"], row["structure"])
            for row in self.unmatched
            if row["reason"] in (NO_TEST, AMBIGUOUS, NO_TEST_SET, INVALID_INPUT, SEVERAL_SETS)
        )
        rows = []
        for structure in self.structures:
            for measure in self.measures:
                for vendor in self.vendors:
                    values = list(self.get_patient_values(vendor, structure, measure).values())
                    row = summarize_measure(measure, values, limits.get((structure, measure)))
                    missing_count = missing_counts[vendor, structure] + missing_counts[vendor, ""]
                    # A vendor must not pass by omitting its difficult cases.
                    if missing_count and row["verdict"] not in (None, FAIL):
                        row["verdict"] = INCOMPLETE
                    rows.append({"vendor": vendor, "structure": structure, "missing_cases": missing_count, **row})
        return rows

    @cached_property
    def verdicts(self) -> dict[str, str | None]:
        """Each vendor's worst verdict. None without limits."""
        return {
            vendor: combine_verdicts(
                [row["verdict"] for row in self.summary if row["vendor"] == vendor and row["verdict"]]
            )
            if self.limits
            else None
            for vendor in self.vendors
        }

    @cached_property
    def paired_tests(self) -> list[Row]:
        """Each two vendors on the patients that both contoured. Holm's correction spans the structures."""
        rows = []
        for vendor, other in combinations(self.vendors, 2):
            for measure in CONTOUR:
                family = [self._test_pair(vendor, other, structure, measure) for structure in self.structures]
                adjusted = adjust_p_values([row["p"] for row in family])
                rows += [row | {"p_holm": p_value} for row, p_value in zip(family, adjusted, strict=True)]
        return rows

    def get_patient_values(self, vendor: str, structure: str, measure: str) -> dict[str, float]:
        """The mean of `measure` over each patient's cases."""
        return {
            patient: compute_mean(values)
            for patient, rows in self._rows_by_patient[vendor, structure].items()
            if (values := drop_nan(row[measure] for row in rows if measure in row)).size
        }

    @cached_property
    def _rows_by_patient(self) -> dict[tuple[str, str], dict[str, list[Row]]]:
        patients = {case.name: str(case.patient_index) for case in self.cases}
        groups: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(dict)
        for row in self.scores:
            groups[row["vendor"], row["structure"]].setdefault(patients[row["case"]], []).append(row)
        return groups

    def _test_pair(self, vendor: str, other: str, structure: str, measure: str) -> Row:
        paired = compute_paired_differences(
            *(self.get_patient_values(name, structure, measure) for name in (vendor, other))
        )
        low, high = compute_confidence_interval(paired)
        return {
            "vendor": vendor,
            "other_vendor": other,
            "structure": structure,
            "measure": measure,
            "patients": len(paired),
            "mean_difference": compute_mean(paired),
            "ci95_low": low,
            "ci95_high": high,
            "p": compute_wilcoxon_p(paired),
        }
