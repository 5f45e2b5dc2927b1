"""An evaluation as CSV tables, and as text."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bayesqa.core.tables import write_table
from bayesqa.evaluation import measures
from bayesqa.evaluation.evaluation import Evaluation, ScoredCase
from bayesqa.evaluation.measures import Measure
from bayesqa.evaluation.scores import CURVE_POINTS
from bayesqa.evaluation.statistics import (
    SIGNIFICANCE_LEVEL,
    compute_confidence_interval,
    compute_standard_deviation,
    drop_nan,
)
from bayesqa.metrics.failures import BAND

_WHOLE_CASE = "(whole case)"


def write_tables(directory: Path, evaluation: Evaluation) -> None:
    def describe_case(each: ScoredCase) -> dict[str, Any]:
        case = each.case
        return {"model": each.model, "seed": each.seed, "test_set": case.test_set, "case": case.name, "site": case.site}

    scoring = {"region": BAND, "tolerance_mm": evaluation.tolerance_mm}
    write_table(
        directory / "case_scores.csv", (describe_case(each) | scoring | each.scores.whole for each in evaluation.scored)
    )
    write_table(
        directory / "structure_scores.csv",
        (
            describe_case(each) | {"structure": name} | scoring | row
            for each in evaluation.scored
            for name, row in each.scores.structures.items()
        ),
    )
    write_table(directory / "summary.csv", _build_summary_rows(evaluation))
    write_table(directory / "curves.csv", _build_curve_rows(evaluation))
    write_table(directory / "wilcoxon.csv", _build_test_rows(evaluation), ("test_set", "model", "against", "measure"))
    left_out = [{"case": case, "reason": reason} for case, reason in evaluation.left_out.items()]
    write_table(directory / "left_out.csv", left_out, ("case", "reason"))


def build_table(evaluation: Evaluation, shown: Mapping[str, Measure]) -> dict[str, list[dict[str, Any]]]:
    """Return a cell for each model and measure: its text, whether it is best, and its test against the control."""
    rows: dict[str, list[dict[str, Any]]] = {model: [] for model in evaluation.models}
    for name, measure in shown.items():
        means = {model: subset.compute_mean(name) for model, subset in evaluation.models.items()}
        is_ranked = len(rows) > 1 and measure.higher_is_better is not None
        best = (max if measure.higher_is_better else min)(drop_nan(means.values()), default=None)
        for model, subset in evaluation.models.items():
            control = evaluation.get_control(model)
            test = evaluation.compare_models(model, control, name) if control and is_ranked else None
            rows[model].append(
                {
                    "text": format_mean_and_deviation(subset.get_values(name), measure),
                    "is_best": is_ranked and means[model] == best,
                    "test": test,
                    "differs": bool(test and test["p"] <= SIGNIFICANCE_LEVEL),
                }
            )
    return rows


def format_mean_and_deviation(values: Mapping[str, float], measure: Measure) -> str:
    """The mean and the standard deviation."""
    defined_values = drop_nan(values.values())
    if not defined_values.size or defined_values.max() == float("inf"):
        return "not found" if defined_values.size else "-"
    mean_text = f"{defined_values.mean():.{measure.digits}f}"
    return (
        f"{mean_text} \N{PLUS-MINUS SIGN} {compute_standard_deviation(defined_values):.{measure.digits}f}"
        if defined_values.size > 1
        else mean_text
    )


def format_markdown_table(evaluation: Evaluation) -> str:
    """The paper's table, in Markdown that also reads well in a terminal."""
    lines = []
    for name, subset in evaluation.test_sets.items():
        rows = [["Model", *(measure.title for measure in measures.PAPER.values())]]
        for model, cells in build_table(subset, measures.PAPER).items():
            rows.append([model, *(cell["text"] + " *" * cell["differs"] for cell in cells)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines += [f"{name or evaluation.data_set}: {subset.scope}, entropy scored in the {BAND}", ""]
        lines += ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows] + [""]
        for model, scored in subset.models.items():
            if summary := scored.outline_summary:
                lines += [f"{model}: {_describe_findings(summary)}", ""]
    if len(evaluation.models) > 1:
        lines += [f"* Differs from its control (Wilcoxon, p <= {SIGNIFICANCE_LEVEL}).", ""]
    return "\n".join(lines)


def _describe_findings(summary: Mapping[str, float]) -> str:
    if math.isnan(summary["outline_coverage"]):
        return "no structure was found, so there is no outline to score."
    coverage = f"findings mark {summary['outline_coverage']:.0%} of the outline"
    if math.isnan(summary["outline_recall"]):
        return f"{coverage}, which has no error beyond the tolerance."
    return (
        f"{coverage} and {summary['outline_recall']:.0%} of its errors; at that coverage, entropy finds "
        f"{summary['entropy_recall']:.0%} and shape alone {summary['shape_recall']:.0%}."
    )


def _iterate_subsets(evaluation: Evaluation) -> Iterator[tuple[dict[str, str], Evaluation]]:
    for test_set, cases in evaluation.test_sets.items():
        for model, subset in cases.models.items():
            yield {"test_set": test_set, "model": model}, subset


def _build_summary_rows(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for keys, subset in _iterate_subsets(evaluation):
        seeds = [subset.filter_cases(seed=seed) for seed in {each.seed for each in subset.scored}]
        for structure in (None, *subset.structures):
            for name, value in subset.compute_means(structure).items():
                values = drop_nan(subset.get_values(name, structure).values())
                low, high = compute_confidence_interval(subset.get_values(name, structure, by_patient=True).values())
                yield keys | {
                    "structure": structure or _WHOLE_CASE,
                    "measure": name,
                    "cases": len(values) or None,
                    "mean": value,
                    "sd": compute_standard_deviation(values),
                    "ci95_low": low,
                    "ci95_high": high,
                    "lowest": min(values, default=None),
                    "highest": max(values, default=None),
                    "sd_between_seeds": compute_standard_deviation(
                        seed.compute_mean(name, structure) for seed in seeds
                    ),
                }


def _build_curve_rows(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for keys, subset in _iterate_subsets(evaluation):
        for name in subset.scored[0].scores.curves:
            if not name.endswith("reliability") and not name.startswith("outline_"):
                ys = subset.compute_mean_curve(name).tolist()
                xs = range(len(ys)) if name.startswith("dice") else CURVE_POINTS.tolist()
                yield from (keys | {"curve": name, "x": x, "y": y} for x, y in zip(xs, ys, strict=True))


def _build_test_rows(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for test_set, subset in evaluation.test_sets.items():
        for against, model in itertools.combinations(subset.models, 2):
            for name, measure in measures.ALL.items():
                if measure.higher_is_better is not None and name in subset.scored[0].get_row():
                    keys = {"test_set": test_set, "model": model, "against": against, "measure": name}
                    yield keys | subset.compare_models(model, against, name)
