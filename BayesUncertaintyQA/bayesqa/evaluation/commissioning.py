"""Commissioning: score a model on a clinic's cases, as shipped and fine-tuned, against the clinic's limits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bayesqa.core import schema
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.core.tables import write_table
from bayesqa.datasets.case import TRAIN, DatasetCase
from bayesqa.datasets.dataset import Dataset
from bayesqa.datasets.splits import create_folds
from bayesqa.evaluation.evaluation import Evaluation
from bayesqa.evaluation.evaluator import EvaluationOptions, Illustrator, Scorer, hash_model
from bayesqa.evaluation.limits import MIN_PATIENTS, Limit, combine_verdicts, summarize_measure
from bayesqa.evaluation.measures import CONTOUR
from bayesqa.evaluation.selection import ALL, select_cases
from bayesqa.evaluation.table_writer import write_tables
from bayesqa.evaluation.workspace import Workspace, hash_json
from bayesqa.predictors.model_directory import CARD_FILE, Model, load_model
from bayesqa.training.options import create_options
from bayesqa.training.trainer import train_model

AS_GIVEN, FINE_TUNED = "as shipped", "fine-tuned"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Commissioning:
    evaluation: Evaluation
    """The fine-tuned scores are cross-validated; their card is that of the model fine-tuned on all the cases."""
    limits: Sequence[Limit]
    folds: int
    steps: int

    def compute_rows(self, model: str) -> list[dict[str, Any]]:
        """Each structure's measures over patients, with the limit and the verdict where there is one."""
        limits = {(limit.structure, limit.measure): limit for limit in self.limits}
        rows = []
        for structure in self.evaluation.cards[model].structures:
            for measure in CONTOUR:
                values = [*self.evaluation.models[model].get_values(measure, structure.name, by_patient=True).values()]
                summary = summarize_measure(measure, values, limits.get((structure.name, measure)))
                rows.append({"model": model, "structure": structure.name, **summary})
        return rows

    def compare_models(self) -> list[tuple[dict[str, Any], ...]]:
        return list(zip(*map(self.compute_rows, self.evaluation.models), strict=True))

    def get_verdict(self, model: str) -> str | None:
        return combine_verdicts([row["verdict"] for row in self.compute_rows(model) if row["verdict"]])


def commission_model(
    dataset: Dataset,
    model: Model,
    directory: Path,
    evaluation_options: EvaluationOptions,
    limits: Sequence[Limit],
    *,
    steps: int,
    fold_count: int = 5,
    device: str = "auto",
    overwrite: bool = False,
    illustrate: Illustrator | None = None,
    progress: Progress = ignore_progress,
) -> Commissioning:
    """Score every case that `model` was not trained on, in any split. `steps=0` skips fine-tuning."""
    if fold_count < 2 or steps < 0:
        raise InputError(f"folds is {fold_count} and steps is {steps}; expected at least 2 and at least 0.")
    selection = select_cases(dataset, [model], ALL, scale_progress(progress, 0, 0.03))
    cases = selection.dataset.cases
    folds = create_folds(cases, fold_count, evaluation_options.seed) if steps else []
    if folds and len({case.patient_key for case in cases}) < MIN_PATIENTS:
        _logger.warning("Nothing is fine-tuned: that takes at least %d patients.", MIN_PATIENTS)
        folds = []
    settings = {
        "cases": hash_json([selection.digests, [case.patient_key for case in cases]]),
        "models": hash_model(model),
        "options": {**schema.EVALUATION_OPTIONS.to_json(evaluation_options), "steps": steps, "folds": fold_count},
    }
    workspace = Workspace(directory, {"command": "commission", **settings}, overwrite)
    scorer = Scorer(selection, evaluation_options, workspace, device, illustrate)
    start = 0.1 if folds else 1
    scored = scorer.score_models({AS_GIVEN: model}, progress=scale_progress(progress, 0.03, start))
    cards = {AS_GIVEN: model.card}

    def fine_tune_model(name: str, held_out: Sequence[DatasetCase], progress: Progress) -> Model:
        target = workspace.models / name
        if not (target / CARD_FILE).exists():
            training_cases = tuple(replace(case, split=TRAIN) for case in cases if case not in held_out)
            view = replace(selection.dataset, cases=training_cases).map_to_structures(model.card.structures)
            options = create_options(steps=steps, parent=str(model.directory), seed=evaluation_options.seed)
            # No cases are held out for calibration, so the parent's is inherited.
            train_model(view, target, options, device=device, resume=True, calibrated=False, progress=progress)
        return load_model(target)

    fold_fraction = (1 - start) / (len(folds) + 1)
    for index, held_out in enumerate(folds):
        fold_progress = scale_progress(progress, start + index * fold_fraction, start + (index + 1) * fold_fraction)
        tuned = fine_tune_model(f"fold-{index + 1}", held_out, scale_progress(fold_progress, 0, 0.9))
        scored += scorer.score_models({FINE_TUNED: tuned}, held_out, scale_progress(fold_progress, 0.9, 1))
    if folds:
        cards[FINE_TUNED] = fine_tune_model(FINE_TUNED, (), scale_progress(progress, 1 - fold_fraction, 1)).card
    evaluation = Evaluation(dataset.name, evaluation_options.tolerance_mm, scored, cards, selection.left_out)
    commissioning = Commissioning(evaluation, limits, len(folds), steps)
    write_tables(directory, evaluation)
    write_table(directory / "verdicts.csv", (row for name in cards for row in commissioning.compute_rows(name)))
    return commissioning
