"""Run models on labeled cases and score the results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from bayesqa.core import schema
from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import write_card
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.core.result import Result
from bayesqa.core.scan import Scan
from bayesqa.core.structure import Structure
from bayesqa.datasets.case import DatasetCase
from bayesqa.datasets.dataset import Dataset
from bayesqa.evaluation.evaluation import Evaluation, ScoredCase
from bayesqa.evaluation.outline_scores import score_outlines
from bayesqa.evaluation.scores import CaseScores, score_result
from bayesqa.evaluation.selection import CaseSelection, select_cases
from bayesqa.evaluation.table_writer import write_tables
from bayesqa.evaluation.workspace import Workspace, hash_json
from bayesqa.metrics.comparison import Comparison, compare_result
from bayesqa.predictors.model_directory import CARD_FILE, Model
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.predictor import SamplingOptions, run_inference
from bayesqa.qa.assessment import assess_prediction

PAPER_SAMPLE_COUNT = 32
Illustrator = Callable[[Result, Comparison], list[dict[str, str]]]


@dataclass(frozen=True)
class EvaluationOptions:
    tolerance_mm: float
    samples: int | None = None
    """The number of Monte Carlo samples, for methods that sample."""
    seed: int = 0
    paper: bool = False
    """Use the paper's protocol: a crop at the reference's center, samples without mirroring, and its scoring."""
    review: bool = True
    """Whether risk, findings and predicted Dice are scored too."""

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance_mm < float("inf"):
            raise InputError(f"tolerance_mm is {self.tolerance_mm}; expected a finite value of at least 0.")

    def get_sampling_options(self, model: Model) -> SamplingOptions:
        samples = PAPER_SAMPLE_COUNT if self.paper and self.samples is None else self.samples
        return SamplingOptions(samples if model.method.is_sampled else None, self.seed, plain=self.paper)


@dataclass(frozen=True)
class Scorer:
    selection: CaseSelection
    protocol: EvaluationOptions
    workspace: Workspace
    device: str = "auto"
    illustrate: Illustrator | None = None

    def score_models(
        self,
        models: Mapping[str, Model],
        cases: Sequence[DatasetCase] | None = None,
        progress: Progress = ignore_progress,
    ) -> list[ScoredCase]:
        """Score each of `models` on each of `cases`. Anatomy validation is skipped, so that no case is dropped."""
        cases = self.selection.dataset.cases if cases is None else cases
        model_hashes = {name: hash_model(model) for name, model in models.items()}
        scored: list[ScoredCase] = []
        for case in cases:
            load = cache(partial(self._load_case, case))
            for name, model in models.items():
                progress(len(scored) / (len(cases) * len(models)), f"Scoring {name} on {case.name}")
                key = (
                    model_hashes[name],
                    self.selection.digests[case.name],
                    schema.EVALUATION_OPTIONS.to_json(self.protocol),
                )
                scores = self.workspace.get_or_compute_scores(key, partial(self._score_case, model, load))
                scored.append(ScoredCase(name, case, self.protocol.seed, scores))
        return scored

    def _load_case(self, case: DatasetCase, structures: tuple[Structure, ...]) -> tuple[Scan, list[Contour | None]]:
        return self.selection.dataset.map_to_structures(structures).load_case(case)

    def _score_case(self, model: Model, load: Callable[..., tuple[Scan, list[Contour | None]]]) -> CaseScores:
        scan, reference = load(model.card.structures)
        protocol = self.protocol
        loaded_model = LoadedModel.from_model(model, self.device)
        inference = run_inference(
            scan, loaded_model, protocol.get_sampling_options(model), reference=reference if protocol.paper else None
        )
        result = assess_prediction(scan, model.card, inference.prediction)
        comparison = compare_result(result, reference).with_tolerance(protocol.tolerance_mm)
        scores = score_result(result, comparison, as_paper=protocol.paper, review=protocol.review)
        if protocol.review:
            scores = replace(scores, curves=scores.curves | score_outlines(result, reference))
        return replace(scores, pictures=self.illustrate(result, comparison)) if self.illustrate else scores


def evaluate_models(
    dataset: Dataset,
    models: Mapping[str, Model],
    directory: Path,
    protocol: EvaluationOptions,
    *,
    split: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    illustrate: Illustrator | None = None,
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Score the models on the same cases, and write the tables. Scores that `directory` already holds are kept."""
    if protocol.samples is not None and not any(model.method.is_sampled for model in models.values()):
        raise InputError(f"The method of {', '.join(models)} does not sample. Omit --samples.")
    selection = select_cases(dataset, list(models.values()), split, scale_progress(progress, 0, 0.1))
    settings = {
        "models": {name: hash_model(model) for name, model in models.items()},
        "options": schema.EVALUATION_OPTIONS.to_json(protocol),
    }
    workspace = Workspace(
        directory, {"command": "evaluate", "cases": hash_json(selection.digests), **settings}, overwrite
    )
    scored = Scorer(selection, protocol, workspace, device, illustrate).score_models(
        models, progress=scale_progress(progress, 0.1, 1)
    )
    cards = {name: model.card for name, model in models.items()}
    evaluation = Evaluation(dataset.name, protocol.tolerance_mm, scored, cards, selection.left_out)
    write_tables(directory, evaluation)
    return evaluation


def hash_model(model: Model) -> str:
    """Hash everything that determines the model's results."""
    return hash_json(replace(model.card, scores={}).to_json())


def store_scores(evaluation: Evaluation, name: str, model: Model) -> None:
    """Write the summary of the model `name` to `model`'s card."""
    write_card(
        model.directory / CARD_FILE,
        replace(model.card, scores=evaluation.filter_cases(model=name).summarize_for_card()),
    )
