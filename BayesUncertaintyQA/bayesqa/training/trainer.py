"""A whole training run: check the cases, train each network, calibrate, write the model."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bayesqa.core import schema
from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import write_card
from bayesqa.core.preprocessing_plan import PreprocessingPlan
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.core.scan import Scan
from bayesqa.datasets.case_list import FILE_NAME as CASE_LIST_FILE
from bayesqa.datasets.case_list import write_case_list
from bayesqa.datasets.dataset import Dataset, DatasetCase
from bayesqa.imaging.perceptual_hash import compute_perceptual_hash, has_similar_hash
from bayesqa.predictors.model_directory import (
    CARD_FILE,
    WEIGHTS_FILE,
    Model,
    hash_file,
    load_model,
    require_not_shipped,
)
from bayesqa.predictors.organnet.network.device_config import DeviceConfig
from bayesqa.predictors.organnet.network.weights import Networks
from bayesqa.reports.learning_curves import write_learning_curves
from bayesqa.training.calibration import calibrate_model
from bayesqa.training.calibration_cases import FOLDS_DIRECTORY
from bayesqa.training.checkpoint import Checkpoint
from bayesqa.training.distributed import get_rank, join_process_group
from bayesqa.training.fingerprint import CaseFingerprint, compute_fingerprint
from bayesqa.training.folds import needs_folds, plan_folds
from bayesqa.training.initialization import create_initial_card, create_initial_networks
from bayesqa.training.loop import run_stages
from bayesqa.training.options import TrainingOptions
from bayesqa.training.preparation import PreparedCase, prepare_case
from bayesqa.training.stages import plan_stages
from bayesqa.training.state import CHECKPOINT_FILE, load_initial_state, merge_resumed_options

_FOLD_TIME_FRACTION = 0.35


def train_model(
    dataset: Dataset,
    directory: Path,
    options: TrainingOptions,
    *,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    fork: Path | None = None,
    calibrated: bool = True,
    progress: Progress = ignore_progress,
) -> Model | None:
    """Train a model into `directory`. Under torchrun, only the first process writes and returns it."""
    _require_free_directory(directory, dataset, resume, overwrite)
    with join_process_group(device) as device_config:
        fold_start = 0.92 * (1 - _FOLD_TIME_FRACTION * (calibrated and needs_folds(dataset, options)))
        state, signatures = _run_training(
            dataset, directory, options, device_config, resume, fork, math.inf, scale_progress(progress, 0, fold_start)
        )
        options = schema.TRAINING_OPTIONS.from_json(TrainingOptions, state.card.training["options"])
        has_folds = calibrated and needs_folds(dataset, options)
        folds = list(plan_folds(dataset, state, signatures, options)) if has_folds else []
        bounds = np.linspace(fold_start, 0.92, len(folds) + 1)
        for index, (cases, start, fold_options) in enumerate(folds):
            fold_directory, fold_progress = (
                directory / FOLDS_DIRECTORY / f"fold-{index + 1}",
                scale_progress(progress, *bounds[index : index + 2]),
            )
            fold, _ = _run_training(
                cases, fold_directory, fold_options, device_config, resume, None, math.inf, fold_progress, start
            )
            _write_model(fold, fold_directory)
    _write_model(state, directory)
    if get_rank() > 0:
        return None
    model = load_model(directory)
    if calibrated:
        model = calibrate_model(
            model, dataset, seed=options.seed, device=device, progress=scale_progress(progress, 0.92, 1)
        )
    progress(1, "Done")
    return model


def _require_free_directory(directory: Path, dataset: Dataset, resume: bool, overwrite: bool) -> None:
    require_not_shipped(directory)
    has_model, has_checkpoint = (directory / CARD_FILE).exists(), (directory / CHECKPOINT_FILE).exists()
    holds_cases = any(case.image.resolve().is_relative_to(directory.resolve()) for case in dataset.cases)
    if holds_cases or ((directory / CASE_LIST_FILE).exists() and not (has_model or has_checkpoint)):
        raise InputError(
            f"{directory} holds a data set, whose {CASE_LIST_FILE} would be replaced. Choose another directory."
        )
    if (has_model or has_checkpoint) and not (overwrite or (resume and has_checkpoint)):
        remedy = "Go on with --resume, replace it with --overwrite" if has_checkpoint else "Replace it with --overwrite"
        raise InputError(f"{directory} already holds a model or a stopped run. {remedy}, or choose another directory.")


def _write_model(state: Checkpoint, directory: Path) -> None:
    if get_rank() == 0:
        networks = Networks(state.card)
        networks.load_state_dict(state.networks)
        networks.save_weights(directory / WEIGHTS_FILE)
        write_card(directory / CARD_FILE, replace(state.card, weights_sha256=hash_file(directory / WEIGHTS_FILE)))
        write_learning_curves(directory, state.position.curves)


def train_until(
    dataset: Dataset,
    directory: Path,
    options: TrainingOptions,
    stop_at: float,
    *,
    device: str = "auto",
    fork: Path | None = None,
    progress: Progress = ignore_progress,
) -> Path:
    """Train part of the way, for other runs to fork from. `stop_at` counts stages: at 1 the locator is done."""
    _run_training(dataset, directory, options, DeviceConfig.from_name(device), True, fork, stop_at, progress)
    return directory / CHECKPOINT_FILE


def _run_training(
    dataset: Dataset,
    directory: Path,
    options: TrainingOptions,
    device_config: DeviceConfig,
    resume: bool,
    fork: Path | None,
    stop_at: float,
    progress: Progress,
    start: Checkpoint | None = None,
) -> tuple[Checkpoint, dict[str, str]]:
    """Train from the checkpoint in `directory`, from `start` or anew. Also returns each training case's signature."""
    path = directory / CHECKPOINT_FILE
    state = Checkpoint.from_file(path) if resume and path.exists() else start
    if state:
        options = merge_resumed_options(options, state.card, directory)
    parent = load_model(options.parent) if options.parent and not state else None
    source_card = state.card if state else parent and parent.card
    if source_card and source_card.modality == dataset.modality:
        dataset = (
            dataset.map_to_structures(source_card.structures) if dataset.is_within(source_card.structures) else dataset
        )
    fingerprints, signatures = _fingerprint_cases(dataset, scale_progress(progress, 0, 0.02))
    card = (
        state.card if state else create_initial_card(directory.name, dataset, fingerprints, signatures, options, parent)
    )
    if len(signatures) != card.training["cases"]["train"] or not all(
        has_similar_hash(s, card.seen_cases) for s in signatures
    ):
        raise InputError(f"The run in {directory} began on other training cases. Resume it with those, or start anew.")
    networks = create_initial_networks(card, options.seed, parent).to(device_config.device)
    if state is None and get_rank() == 0:
        shutil.rmtree(directory / FOLDS_DIRECTORY, ignore_errors=True)
    state = state or load_initial_state(card, networks, fork)
    networks.load_state_dict(state.networks)
    state.networks = networks.state_dict()
    state.card = replace(card, training={**card.training, "options": options.to_card_json()})
    if get_rank() == 0:
        directory.mkdir(parents=True, exist_ok=True)
        state.write_file(path)
        write_case_list(directory / CASE_LIST_FILE, dataset.cases)

    def save_checkpoint() -> None:
        if get_rank() == 0:
            state.write_file(path)

    # The system removes this file even if the process is killed, so no copy of a scan stays behind.
    with tempfile.TemporaryFile() as cache:
        training, validation = (
            [load_prepared_case(dataset, case, card.plan, cache) for case in dataset.get_split(split)]
            for split in ("train", "val")
        )
        stages = plan_stages(card, networks, training, validation, options, device_config)
        run_stages(stages, state, stop_at, save_checkpoint, scale_progress(progress, 0.02, 1))
    return state, dict(zip((case.name for case in dataset.get_split("train")), signatures, strict=True))


def load_prepared_case(dataset: Dataset, case: DatasetCase, plan: PreprocessingPlan, cache: BinaryIO) -> PreparedCase:
    absent = dataset.resolve_names(case.absent, "absent")
    absent_indices = [index for index, structure in enumerate(dataset.structures) if structure.name in absent]
    return prepare_case(*dataset.load_case(case), plan, cache, absent_indices, case.source_index)


def _fingerprint_cases(dataset: Dataset, progress: Progress) -> tuple[list[CaseFingerprint], list[str]]:
    """Check every case, and describe the training cases in the same pass."""
    fingerprints, signatures = [], []

    def visit_case(case: DatasetCase, scan: Scan, contours: Sequence[Contour | None]) -> None:
        if case.split == "train":
            fingerprints.append(compute_fingerprint(scan, contours))
            signatures.append(compute_perceptual_hash(scan))

    dataset.validate_cases(visit_case, progress=progress)
    if not fingerprints:
        raise InputError(f"{dataset.name} has no training case. Give some cases the split 'train' in its cases.csv.")
    return fingerprints, signatures
