"""The pages of an evaluation, a study and a commissioning."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.result import Result
from bayesqa.evaluation import measures
from bayesqa.evaluation.evaluation import Evaluation, ScoredCase
from bayesqa.evaluation.limits import MIN_PATIENTS
from bayesqa.evaluation.reports import figures
from bayesqa.evaluation.table_writer import build_table, format_mean_and_deviation
from bayesqa.evaluation.workspace import REPORT_FILE
from bayesqa.metrics.comparison import Comparison
from bayesqa.reports.page import write_page
from bayesqa.reports.slices import Overlay, image_to_data_uri, render_slice

if TYPE_CHECKING:
    from bayesqa.evaluation.commissioning import Commissioning

_REFERENCE_COLOR, _PREDICTION_COLOR = (70, 230, 110), (70, 170, 255)
_WORST_CASES, _WORST_CASES_OF_MANY_MODELS = 3, 1


def render_worst_slice(result: Result, comparison: Comparison) -> list[dict[str, str]]:
    """The slice in which the structure with the lowest Dice is most wrong: with contours, and then with entropy too."""
    known = [
        (pair, structure) for pair, structure in zip(comparison.pairs, result.card.structures, strict=True) if pair
    ]
    pair, structure = min(known, key=lambda each: each[0].dice)
    grid = comparison.grid.crop_to_box(pair.box)
    worst = int((pair.prediction ^ pair.reference).sum((1, 2)).argmax())
    center = grid.index_to_physical((worst, (grid.shape[1] - 1) / 2, (grid.shape[2] - 1) / 2))
    width_mm = max(np.multiply(grid.size, grid.spacing)[:2]) + 30
    reference = Contour("", pair.reference, grid, color=_REFERENCE_COLOR)
    outlines = [reference, replace(reference, mask=pair.prediction, color=_PREDICTION_COLOR)]
    window = result.card.window_hu
    even_odds = np.log(2) / np.log(len(result.structures) + 1)  # The entropy of a voxel torn between two classes.
    return [
        {
            "structure": structure.name,
            "uri": image_to_data_uri(
                render_slice(result.scan, center, width_mm, outlines=outlines, overlay=over, window=window, pixels=256)
            ),
        }
        for over in (None, Overlay(result.entropy, result.grid, even_odds))
    ]


def write_evaluation_report(
    directory: Path, evaluation: Evaluation, title: str, *, paper: bool, trials: Sequence[dict[str, Any]] = ()
) -> Path:
    return _write_report(directory, "evaluation.html", evaluation, title=title, paper=paper, trials=trials)


def write_commissioning_report(directory: Path, commissioning: "Commissioning") -> Path:
    evaluation = commissioning.evaluation
    title = f"Commissioning of {next(iter(evaluation.cards.values())).name} on {evaluation.data_set}"
    values: dict[str, Any] = {
        "commissioning": commissioning,
        "least_patients": MIN_PATIENTS,
        "today": date.today().isoformat(),
    }
    return _write_report(directory, "commissioning.html", evaluation, title=title, **values)


def _write_report(directory: Path, template: str, evaluation: Evaluation, **values: Any) -> Path:
    notice = " ".join(dict.fromkeys(card.notice for card in evaluation.cards.values()))
    helpers: dict[str, Any] = {
        "measures": measures,
        "figures": figures,
        "table": build_table,
        "spread": format_mean_and_deviation,
        "worst": _find_worst_cases,
    }
    write_page(directory / REPORT_FILE, template, notice=notice, evaluation=evaluation, **helpers, **values)
    return directory / REPORT_FILE


def _find_worst_cases(evaluation: Evaluation) -> list[ScoredCase]:
    """For each model, the cases that hold its lowest Dice of any structure."""
    count = _WORST_CASES if len(evaluation.models) <= 3 else _WORST_CASES_OF_MANY_MODELS
    return [
        each
        for part in evaluation.models.values()
        for each in sorted(part.scored, key=lambda each: min(row["dice"] for row in each.scores.structures.values()))[
            :count
        ]
        if each.scores.pictures
    ]
