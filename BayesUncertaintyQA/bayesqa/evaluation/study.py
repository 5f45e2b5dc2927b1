"""Train many methods at one budget, choose alpha on the validation cases, and score them all on the test sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesqa.core import schema
from bayesqa.core.errors import InputError
from bayesqa.core.methods import METHODS, find_method
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.core.tables import write_table
from bayesqa.datasets.case import TEST, VAL
from bayesqa.datasets.dataset import Dataset
from bayesqa.evaluation.evaluation import Evaluation, ScoredCase
from bayesqa.evaluation.evaluator import EvaluationOptions, Illustrator, Scorer
from bayesqa.evaluation.model_family import ModelFamily, get_control_method
from bayesqa.evaluation.selection import ALL, select_cases
from bayesqa.evaluation.statistics import compute_mean
from bayesqa.evaluation.table_writer import write_tables
from bayesqa.evaluation.workspace import Workspace, hash_json
from bayesqa.predictors.model_directory import Model
from bayesqa.training.options import TrainingOptions

_PAPER_GRIDS = {"MR": ((0.5, 0.5, 3.0), (200, 200, 28)), "CT": ((0.8, 0.8, 2.5), (140, 140, 40))}
_MAX_DICE_LOSS = 0.02
"""An alpha whose validation Dice is lower than the best by more than this is not selected."""


@dataclass(frozen=True)
class StudyOptions:
    methods: Sequence[str]
    alphas: Sequence[float]
    seeds: int = 1
    left_out_sites: Sequence[str] = ()
    samples: int | None = None
    paper: bool = False


@dataclass(frozen=True)
class Study:
    evaluation: Evaluation
    trials: list[dict[str, Any]]
    """Each alpha's scores on the validation cases."""


def run_study(
    dataset: Dataset,
    directory: Path,
    study_options: StudyOptions,
    options: TrainingOptions,
    *,
    device: str = "auto",
    overwrite: bool = False,
    illustrate: Illustrator | None = None,
    progress: Progress = ignore_progress,
) -> Study:
    """Train and score the methods. A second call resumes, and may add methods and seeds."""
    dataset = _hold_out_sites(dataset, study_options.left_out_sites)
    _validate_options(study_options, dataset, options)
    if study_options.paper:
        spacing_mm, patch = _PAPER_GRIDS[dataset.modality]
        options = replace(options, spacing_mm=options.spacing_mm or spacing_mm, patch=options.patch or patch)
    checked = select_cases(dataset, [], ALL, scale_progress(progress, 0, 0.01))
    cases = hash_json([checked.digests, [(case.name, case.split, case.test_set) for case in dataset.cases]])
    settings = {
        "cases": cases,
        "options": {
            **schema.TRAINING_OPTIONS.to_json(options),
            "samples": study_options.samples,
            "paper": study_options.paper,
        },
    }
    workspace = Workspace(directory, {"command": "study", **settings}, overwrite)
    training = replace(dataset, cases=tuple(case for case in dataset.cases if case.split != TEST))

    scored: list[ScoredCase] = []
    trials: list[dict[str, Any]] = []
    cards, held_out = {}, None
    rows = [
        (seed, method)
        for seed in range(options.seed, options.seed + study_options.seeds)
        for method in study_options.methods
    ]
    families = {
        seed: ModelFamily(training, workspace.models / f"seed-{seed}", replace(options, seed=seed), device)
        for seed, _ in rows
    }
    for index, (seed, method) in enumerate(rows):
        title = METHODS[method].title

        def report_progress(fraction: float, stage: str, done: int = index, title: str = title) -> None:
            progress(0.01 + 0.99 * done / len(rows), f"{title}: {stage[:1].lower()}{stage[1:]} ({fraction:.0%})")

        alphas = study_options.alphas if METHODS[method].avu else [None]
        candidates = {alpha: families[seed].get_or_train_model(method, alpha, report_progress) for alpha in alphas}
        model = next(iter(candidates.values()))
        # All models have the same training cases, so the first identifies the duplicates among the test cases.
        held_out = held_out or select_cases(dataset, [model], TEST, report_progress)
        protocol = EvaluationOptions(
            model.card.tolerance_mm, study_options.samples, seed, study_options.paper, review=False
        )
        if len(candidates) > 1:
            model = _select_alpha(
                method, candidates, Scorer(checked, protocol, workspace, device), trials, report_progress
            )
        cards[title] = model.card
        scored += Scorer(held_out, protocol, workspace, device, illustrate).score_models(
            {title: model}, progress=report_progress
        )
    assert held_out is not None
    controls = {METHODS[method].title: METHODS[get_control_method(method)].title for method in study_options.methods}
    evaluation = Evaluation(dataset.name, protocol.tolerance_mm, scored, cards, held_out.left_out, controls)
    write_tables(directory, evaluation)
    write_table(directory / "alpha_scores.csv", trials, ("method", "seed", "alpha"))
    return Study(evaluation, trials)


def _select_alpha(
    method: str, candidates: dict[float | None, Model], scorer: Scorer, trials: list[dict[str, Any]], progress: Progress
) -> Model:
    """The alpha with the best PRC-AUC on the validation cases."""
    method_trials: list[dict[str, Any]] = []
    for alpha, model in candidates.items():
        scored = scorer.score_models({f"alpha {alpha}": model}, scorer.selection.dataset.get_split(VAL), progress)
        scores = {
            name: compute_mean(each.get_row()[name] for each in scored)
            for name in ("dice", "ece", "roc_auc", "prc_auc")
        }
        method_trials.append({"method": method, "seed": scorer.protocol.seed, "alpha": alpha, **scores})
    min_dice = max(trial["dice"] for trial in method_trials) - _MAX_DICE_LOSS
    best = max(method_trials, key=lambda trial: (trial["dice"] >= min_dice, np.nan_to_num(trial["prc_auc"])))
    trials += [trial | {"chosen": trial is best} for trial in method_trials]
    return candidates[best["alpha"]]


def _hold_out_sites(dataset: Dataset, sites: Sequence[str]) -> Dataset:
    """Make a test set of each of `sites`, with all cases of its patients."""
    known = {case.site.casefold(): case.site for case in dataset.cases if case.site}
    if missing := [site for site in sites if site.casefold() not in known]:
        raise InputError(
            f"{dataset.name} has no case from the site {missing[0]}. "
            f"Name one in the column 'site' of its cases.csv: {', '.join(known.values()) or 'it has none'}."
        )
    left_out = {site.casefold() for site in sites}
    site_by_patient = {
        case.patient_key: known[case.site.casefold()] for case in dataset.cases if case.site.casefold() in left_out
    }
    inside = [
        replace(case, test_set=case.test_set or "In distribution") if sites and case.split == TEST else case
        for case in dataset.cases
        if case.patient_key not in site_by_patient
    ]
    outside = [
        replace(case, split=TEST, test_set=f"Out of distribution ({site_by_patient[case.patient_key]})")
        for case in dataset.cases
        if case.patient_key in site_by_patient
    ]
    return replace(dataset, cases=(*inside, *outside))


def _validate_options(study_options: StudyOptions, dataset: Dataset, options: TrainingOptions) -> None:
    """Raise `InputError` before training for options that would fail later."""
    uses_avu = [find_method(method).avu for method in study_options.methods]
    for alpha in study_options.alphas:
        replace(options, alpha=alpha)
    if study_options.seeds < 1 or (study_options.samples is not None and study_options.samples < 1):
        raise InputError(
            f"seeds is {study_options.seeds} and samples is {study_options.samples}; each must be at least 1."
        )
    if not dataset.get_split(TEST):
        raise InputError(f"{dataset.name} has no test case. Give some the split 'test' in its cases.csv.")
    if any(uses_avu) and len(study_options.alphas) > 1 and not dataset.get_split(VAL):
        raise InputError(f"{dataset.name} has no validation case to choose alpha on. Add some, or give one alpha.")
