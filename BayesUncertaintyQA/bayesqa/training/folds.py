"""Short cross-validation runs, whose out-of-fold predictions show a model's errors on cases that it has not seen."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from bayesqa.core.model_card import ModelCard
from bayesqa.datasets.case import TRAIN, DatasetCase
from bayesqa.datasets.dataset import Dataset
from bayesqa.datasets.splits import create_folds
from bayesqa.training.checkpoint import Checkpoint, TrainingProgress
from bayesqa.training.initialization import create_initial_networks
from bayesqa.training.options import DEFAULT_STEPS, TrainingOptions

_MIN_PATIENT_COUNT = 12
_BUDGET_FRACTION = 0.25


def needs_folds(dataset: Dataset, options: TrainingOptions) -> bool:
    """A fine-tuned model has none, since its parent may have seen the cases."""
    patient_count = len({case.patient_key for case in dataset.get_split(TRAIN)})
    return not options.parent and options.folds > 1 and patient_count >= _MIN_PATIENT_COUNT


def plan_folds(
    dataset: Dataset, final: Checkpoint, signatures: Mapping[str, str], options: TrainingOptions
) -> Iterator[tuple[Dataset, Checkpoint, TrainingOptions]]:
    """The cases, starting state and options of each fold. Folds keep the final model's plan and localizer."""
    training = dataset.get_split(TRAIN)
    steps = None if options.minutes else max(1, round(_BUDGET_FRACTION * (options.steps or DEFAULT_STEPS)))
    minutes = options.minutes and _BUDGET_FRACTION * options.minutes
    fold_count, options = options.folds, replace(options, steps=steps, minutes=minutes, members=1, folds=0)
    for held_out in split_by_source(training, fold_count, options.seed):
        cases = tuple(case for case in training if case not in held_out)
        card = _create_fold_card(final.card, [signatures[case.name] for case in cases], options)
        localizer = {name: value for name, value in final.networks.items() if name.startswith("locator.")}
        networks = create_initial_networks(card, options.seed, None).state_dict() | localizer
        yield (
            replace(dataset, cases=cases).map_to_structures(card.structures),
            Checkpoint(card, TrainingProgress(1), networks, {}),
            options,
        )


def split_by_source(cases: list[DatasetCase], fold_count: int, seed: int) -> list[list[DatasetCase]]:
    """The held-out cases of each fold. Each data set is divided on its own, and a patient lies in one fold."""
    fold_indices: dict[str, int] = {}
    for source_index in sorted({case.source_index for case in cases}):
        remaining = [
            case for case in cases if case.source_index == source_index and case.patient_key not in fold_indices
        ]
        for index, held_out in enumerate(create_folds(remaining, fold_count, seed)):
            fold_indices |= {case.patient_key: index for case in held_out}
    return [[case for case in cases if fold_indices[case.patient_key] == index] for index in range(fold_count)]


def _create_fold_card(card: ModelCard, signatures: list[str], options: TrainingOptions) -> ModelCard:
    training = card.training | {"cases": {"train": len(signatures)}, "options": options.to_card_json()}
    return replace(card, members=1, seen_cases=tuple(signatures), training=training)
