"""The cases that a model is calibrated on, with the fold models and other sources' contours that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.core.preprocessing_plan import is_coarse
from bayesqa.datasets.case import TRAIN, VAL, DatasetCase
from bayesqa.datasets.dataset import Dataset
from bayesqa.imaging.files import get_image_stem
from bayesqa.imaging.read_scan import read_scan
from bayesqa.predictors.model_directory import CARD_FILE, Model, load_model

FOLDS_DIRECTORY = "folds"
_MAX_CASES_PER_SPLIT, _MAX_MULTI_REGION_CASES_PER_SPLIT = 40, 22
"""The prediction of every case is held in memory."""


@dataclass(frozen=True)
class CalibrationCase:
    case: DatasetCase
    models: Sequence[Model]
    """The model itself, and then those of its folds."""
    contour_paths: Sequence[Path]


def select_calibration_cases(
    model: Model, dataset: Dataset, contour_directories: Sequence[Path]
) -> list[CalibrationCase]:
    """Validation and training cases, evenly from each data set. Coarse scans are used only if there are no others."""
    fold_cards = sorted((model.directory / FOLDS_DIRECTORY).glob(f"*/{CARD_FILE}"))
    folds = [load_model(card.parent) for card in fold_cards]
    models = [model, *(fold for fold in folds if fold.card.plan == model.card.plan)]
    paths = [_index_contour_sets(directory, dataset) for directory in contour_directories]
    sources = {case.source_index: case for case in dataset.cases}
    if len(sources) > 1:
        spacings = {index: read_scan(case.image).grid.reorient_to_lps().spacing for index, case in sources.items()}
        fine = {i: sources[i] for i in sources if not is_coarse(spacings[i], model.card.plan.resolution_mm)}
        sources = fine or sources
    max_count = _MAX_CASES_PER_SPLIT if len(model.card.plan.regions) == 1 else _MAX_MULTI_REGION_CASES_PER_SPLIT
    selected = []
    for split in (VAL, TRAIN):
        for index in sources:
            cases = [case for case in dataset.get_split(split) if case.source_index == index]
            cases.sort(key=lambda case: not any(case.name.casefold() in each for each in paths))
            selected += cases[: max_count // len(sources)]
    return [
        CalibrationCase(case, models, [each[key] for each in paths if (key := case.name.casefold()) in each])
        for case in selected
    ]


def _index_contour_sets(directory: Path, dataset: Dataset) -> dict[str, Path]:
    """By case name."""
    entries = directory.iterdir() if directory.is_dir() else ()
    paths = {get_image_stem(path).removesuffix(".dcm").casefold(): path for path in entries}
    if not any(case.name.casefold() in paths for case in dataset.cases):
        raise InputError(
            f"{directory} has no contour set named after a case of {dataset.name}, such as {dataset.cases[0].name}. "
            "Give a directory with one file or subdirectory for each case."
        )
    return paths
