"""Compares contour sets with a reference: one case or a cohort, one vendor or several. No model is involved."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.core.tables import read_table
from bayesqa.evaluation import vendor_comparison as results
from bayesqa.evaluation.limits import Limit, list_limit_structures, read_limits
from bayesqa.evaluation.vendor_comparison import ComparedCase, Row, VendorComparison
from bayesqa.metrics.contour_scores import align_contours, compute_contour_scores
from bayesqa.output import comparison_tables as tables
from bayesqa.output.result_directory import require_writable
from bayesqa.qa.dose_metrics import compute_dose_figures
from bayesqa.terminology.name_maps import load_known_names
from bayesqa.workflows.case_pairing import (
    CaseReader,
    CaseSources,
    create_redactor,
    find_case_entry,
    find_dose_files,
    group_by_case,
    name_cases,
)
from bayesqa.workflows.contour_sources import LAYOUTS, find_contour_sources
from bayesqa.workflows.redaction import is_organ_name
from bayesqa.workflows.structure_pairs import StructureMatcher, StructurePairs, create_structures

PathLike = str | Path
DEFAULT_TOLERANCE_MM = 2.0
_logger = logging.getLogger(__name__)


def compare(
    test: PathLike | Mapping[str, PathLike],
    reference: PathLike,
    output_directory: PathLike | None = None,
    *,
    limits: PathLike | None = None,
    scan: PathLike | None = None,
    dose: PathLike | None = None,
    names: PathLike | None = None,
    structures: Sequence[str] = (),
    tolerance_mm: float = DEFAULT_TOLERANCE_MM,
    layout: str = "auto",
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> VendorComparison:
    """Score every structure of `test` against the matching structure of `reference`.

    Args:
        test: A contour set or a cohort directory; for several vendors, one of these by vendor name.
        reference: A contour set or a cohort directory.
        output_directory: Where to write report.html and the CSV files. Nothing is written without it.
        limits: A table with the columns structure, measure and limit.
        scan: The scan, or for a cohort a directory with one scan for each case, under the case's name.
        dose: An RTDOSE or an image in Gy, or for a cohort a directory of them.
        names: A name map.
        structures: Compare only these. By default, all.
        tolerance_mm: Of surface Dice and added path length.
        layout: "set" or "cohort" declares what a directory of image files is.
        overwrite: Replace earlier results in `output_directory`.
        progress: Called with the completed fraction and the current stage.

    Returns:
        The scores, the unmatched structures and the verdicts. A case that cannot be read is listed in `errors`.

    Raises:
        InputError: If an argument is invalid or no structure can be compared.
    """
    if not 0 <= tolerance_mm < math.inf:
        raise InputError(f"tolerance_mm (--tolerance) is {tolerance_mm}; expected a finite value of at least 0.")
    if layout not in LAYOUTS:
        raise InputError(f"layout is {layout!r}; expected one of {', '.join(LAYOUTS)}.")
    if missing := [path for path in (scan, dose) if path and not Path(path).exists()]:
        raise InputError(f"{missing[0]} does not exist. Check the path.")
    if output_directory and not overwrite:
        tables.require_no_results(Path(output_directory), tables.COMPARISON_COLUMNS)
    matcher = StructureMatcher(load_known_names(Path(names) if names else None))
    if limits:
        # Validates the table before the cases are read.
        names_in_table = map(StructureMatcher().get_canonical_name, list_limit_structures(Path(limits)))
        read_limits(Path(limits), create_structures(list(names_in_table)))
    vendors = test if isinstance(test, Mapping) else {"test": test}
    cases = group_by_case(
        find_contour_sources(Path(reference), layout),
        {vendor: find_contour_sources(Path(path), layout) for vendor, path in vendors.items()},
    )
    scorer = _CohortScorer(
        name_cases(cases),
        matcher,
        tolerance_mm,
        Path(scan) if scan else None,
        Path(dose) if dose else None,
    )
    for index, case_name in enumerate(scorer.cases):
        progress(0.9 * index / len(cases), f"Comparing {case_name}")
        scorer.score_case(case_name, list(vendors), structures)
    scorer.require_scores(structures)
    listed_cases = _list_cases(scorer.cases, Path(reference))
    comparison = VendorComparison(
        list(vendors), tolerance_mm, listed_cases, scorer.scores, scorer.unmatched, scorer.errors
    )
    if limits:
        comparison = replace(comparison, limits=_select_limits(Path(limits), comparison, matcher, structures))
    if output_directory:
        progress(0.9, "Writing the report")
        _write_results(Path(output_directory), comparison, scorer)
    return comparison


@dataclass
class _CohortScorer:
    cases: dict[str, CaseSources]
    matcher: StructureMatcher
    tolerance_mm: float
    scan_path: Path | None
    dose_path: Path | None
    scores: list[Row] = field(default_factory=list)
    unmatched: list[Row] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def create_reader(self, case_name: str) -> CaseReader:
        """`scan_path` and `dose_path` take precedence over what was found beside the contours."""
        case = self.cases[case_name]
        scan, dose = (
            find_case_entry(path, case, is_cohort=len(self.cases) > 1) if path else None
            for path in (self.scan_path, self.dose_path)
        )
        for option, path, entry in (("--scan", self.scan_path, scan), ("--dose", self.dose_path, dose)):
            if path and not entry:
                raise InputError(f"{option} {path} has no entry with the name of {case.sources[0].path}.")
        return CaseReader(
            scan or next((source.scan for source in case.sources if source.scan), None),
            find_dose_files(dose) if dose else next((each.dose_files for each in case.sources if each.dose_files), ()),
        )

    def read_pairs(self, reader: CaseReader, case_name: str, vendor: str) -> StructurePairs:
        case = self.cases[case_name]
        test, reference = reader.read_pair(case.tests[vendor][0], case.references[0])
        return self.matcher.pair_structures(test, reference, create_redactor(case.sources))

    def score_case(self, case_name: str, vendors: Sequence[str], structures: Sequence[str]) -> None:
        case, reader = self.cases[case_name], None
        for vendor in vendors if case.references else case.tests:
            keys, tests = {"case": case_name, "vendor": vendor}, case.tests.get(vendor, [])
            reason = results.NO_TEST_SET if case.references else results.NO_REFERENCE_SET
            try:
                if len(tests) > 1 or len(case.references) > 1:
                    reason = results.SEVERAL_SETS
                    paths = ", ".join(str(source.path) for source in (tests if len(tests) > 1 else case.references))
                    raise InputError(f"Several contour sets belong to this case; expected 1: {paths}")
                if error := next((source.error for source in (*tests, *case.references) if source.error), None):
                    reason = results.INVALID_INPUT
                    raise InputError(error)
                if tests and case.references:
                    reason, reader = results.INVALID_INPUT, reader or self.create_reader(case_name)
                    pairs = self.read_pairs(reader, case_name, vendor)
                    self._score_pairs(keys, pairs, reader.read_dose(case.references[0]), structures)
                    continue
            except InputError as refusal:
                self.errors.append(f"{case_name}, {vendor}: {refusal}")
            self.unmatched.append({**keys, "structure": "", "reason": reason})

    def require_scores(self, structures: Sequence[str]) -> None:
        found = {row["structure"] for row in (*self.scores, *self.unmatched)}
        unknown = [name for name in structures if self.matcher.get_canonical_name(name) not in found]
        if self.errors and not self.scores:
            raise InputError("\n".join(self.errors))
        if unknown:
            raise InputError(f"--structures names {', '.join(unknown)}, which no contour set contains.")
        if not self.scores and not any(found):
            raise InputError(
                "No case is in both the test and the reference. DICOM sets are paired by PatientID and "
                "FrameOfReferenceUID, others by file or directory name; --layout declares what a directory is."
            )
        if not self.scores:
            listed = "; ".join(sorted({f"{row['structure']} ({row['reason']})" for row in self.unmatched}))
            raise InputError(f"No structure is in both sets: {listed}. Match the names with --names.")

    def _score_pairs(self, keys: Row, pairs: StructurePairs, dose: Dose | None, structures: Sequence[str]) -> None:
        selected = set(map(self.matcher.get_canonical_name, structures))
        self.scores += [
            {**keys, "structure": name}
            | compute_contour_scores(align_contours(test, reference), self.tolerance_mm)
            | (_compute_dose_scores(dose, test, reference) if dose else {})
            for name, (test, reference) in pairs.matched.items()
            if not selected or name in selected
        ]
        self.unmatched += [
            {**keys, "structure": name, "reason": reason}
            for name, reason in pairs.unmatched
            if not selected or name in selected
        ]


def _compute_dose_scores(dose: Dose, test: Contour, reference: Contour) -> dict[str, float]:
    """NaN for a contour that is empty or extends beyond the dose grid."""
    (test_mean, test_max), (reference_mean, reference_max) = (
        compute_dose_figures(dose, contour) or (math.nan, math.nan) for contour in (test, reference)
    )
    return {
        "reference_mean_dose_gy": reference_mean,
        "mean_dose_difference_gy": round(test_mean - reference_mean, 2),
        "reference_d003cc_gy": reference_max,
        "d003cc_difference_gy": round(test_max - reference_max, 2),
    }


def _select_limits(
    path: Path, comparison: VendorComparison, matcher: StructureMatcher, structures: Sequence[str]
) -> list[Limit]:
    """`all` also covers the reference's organs that no vendor delivered, so that their absence cannot pass."""
    unscored = {
        row["structure"] for row in comparison.unmatched if row["reason"] in (results.NO_TEST, results.AMBIGUOUS)
    }
    named = map(matcher.get_canonical_name, list_limit_structures(path))
    names = sorted({*comparison.structures, *filter(is_organ_name, unscored), *named})
    selected = set(map(matcher.get_canonical_name, structures)) or set(names)
    limits = [limit for limit in read_limits(path, create_structures(names)) if limit.structure in selected]
    if not limits:
        raise InputError(f"{path} has no limit for the selected structures. Add one, or omit --limits.")
    return limits


def _list_cases(cases: Mapping[str, CaseSources], reference: Path) -> list[ComparedCase]:
    """Cases share a patient by PatientID, or by the `patient` column of the reference's cases.csv."""
    case_list = reference / "cases.csv"
    declared = {row["case"]: row["patient"] for row in read_table(case_list, ["case"])} if case_list.is_file() else {}
    patient_indices: dict[str, int] = {}
    listed = []
    for name, case in cases.items():
        source = case.sources[0]
        patient = declared.get(source.case_name) or (source.header and source.header.patient_id) or name
        index = patient_indices.setdefault(patient, len(patient_indices))
        listed.append(ComparedCase(name, index, tuple(each.path for each in case.sources)))
    return listed


def _write_results(output_directory: Path, comparison: VendorComparison, scorer: _CohortScorer) -> None:
    from bayesqa.evaluation.reports.comparison import render_planes, select_worst_scores, write_comparison_report

    require_writable(output_directory)
    worst_scores, images = select_worst_scores(comparison), {}
    for case_name, vendor in dict.fromkeys((row["case"], row["vendor"]) for row in worst_scores):
        reader = scorer.create_reader(case_name)
        pairs = scorer.read_pairs(reader, case_name, vendor)
        try:
            scan = reader.scan
        except InputError as error:
            _logger.warning("%s is shown without its scan: %s", case_name, error)
            scan = None
        for row in worst_scores:
            if (row["case"], row["vendor"]) == (case_name, vendor):
                images[id(row)] = render_planes(align_contours(*pairs.matched[row["structure"]]), scan)
    tables.write_tables(
        output_directory,
        {
            tables.SCORES_FILE: comparison.scores,
            tables.UNMATCHED_FILE: comparison.unmatched,
            tables.VERDICTS_FILE: comparison.summary,
            tables.PAIRED_TESTS_FILE: comparison.paired_tests,
        },
    )
    worst_cases = [(row, images[id(row)]) for row in worst_scores]
    write_comparison_report(output_directory / tables.REPORT_FILE, comparison, worst_cases)
