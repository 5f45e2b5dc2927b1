"""The worker's jobs. A front end imports this module to refer to them, so slow imports are local."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import bayesqa
from bayesqa import checking
from bayesqa.checking.model_selection import AUTO, NO_MODEL
from bayesqa.core.calibration import DEFAULT_SENSITIVITY
from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.core.storage import rename_with_retry
from bayesqa.output.reopening import open_case
from bayesqa.output.result_directory import REPORT, create_staging_directory
from bayesqa.predictors.model_directory import Model, load_model
from bayesqa.qa.opinions import OpinionSource
from bayesqa.worker.display_result import DisplayResult
from bayesqa.worker.saved_review import SavedReview

EventEmitter = Callable[..., None]
_models: dict[Path, Model] = {}


@dataclass(frozen=True)
class RunOptions:
    model: str
    """A model's name or directory. For a check, also "auto" or "none"."""
    device: str = "auto"
    sensitivity: float = DEFAULT_SENSITIVITY
    protocol: Path | None = None
    against: tuple[Path | OpinionSource, ...] = ()


def preload_model(emit_event: EventEmitter, options: RunOptions) -> str:
    """Import torch and load the weights before a scan is waiting. Returns the device's description."""
    from bayesqa.predictors.organnet.loaded_model import LoadedModel

    return str(LoadedModel.from_model(_get_model(options.model), options.device).device_config)


def segment_scan(emit_event: EventEmitter, scan: Scan, options: RunOptions) -> DisplayResult:
    loaded_model = _get_model(options.model)

    def send_preview(classes: np.ndarray, grid: Grid) -> None:
        structures = enumerate(loaded_model.card.structures, 1)
        emit_event(
            "preview", [Contour.from_mask(s.name, classes == index, grid, color=s.color) for index, s in structures]
        )

    return DisplayResult.from_result(
        bayesqa.segment(
            scan,
            loaded_model,
            device=options.device,
            sensitivity=options.sensitivity,
            progress=partial(emit_event, "progress"),
            on_preview=send_preview,
        )
    )


def check_contours(
    emit_event: EventEmitter,
    scan: Scan,
    contours: list[Contour],
    options: RunOptions,
    names: dict[str, str],
    dose: Dose | None = None,
    input_warnings: Sequence[str] = (),
) -> DisplayResult:
    result = checking.check(
        scan,
        contours,
        options.model if options.model in (AUTO, NO_MODEL) else _get_model(options.model),
        against=options.against,
        protocol=options.protocol,
        dose=dose,
        names=names,
        sensitivity=options.sensitivity,
        device=options.device,
        input_warnings=input_warnings,
        progress=partial(emit_event, "progress"),
    )
    return DisplayResult.from_result(result)


def assess_predictions(
    emit_event: EventEmitter, scan: Scan, paths: list[Path], calibration: Path | None, options: RunOptions
) -> DisplayResult:
    progress = partial(emit_event, "progress")
    result = bayesqa.assess(scan, paths, calibration=calibration, sensitivity=options.sensitivity, progress=progress)
    return DisplayResult.from_result(result)


def wait_for_queue(emit_event: EventEmitter) -> None:
    """Do nothing. Its completion signals that all earlier requests have finished."""


def open_saved(emit_event: EventEmitter, directory: Path, scan: Path | None) -> SavedReview:
    emit_event("progress", 0, "Opening the case")
    return SavedReview.from_case(open_case(directory, scan))


def write_report(emit_event: EventEmitter, scan: Scan, display_result: DisplayResult, target: Path) -> None:
    from bayesqa.reports.case import write_case_report

    emit_event("progress", 0, "Writing the report")
    with create_staging_directory(target) as staging_directory:
        write_case_report(staging_directory, scan.name, display_result.to_result(scan))
        rename_with_retry(staging_directory / REPORT, target)


def _get_model(name_or_directory: str) -> Model:
    """Return the cached model, whose networks are loaded, unless its card has changed."""
    model = load_model(name_or_directory)
    if model.directory not in _models or _models[model.directory].card != model.card:
        _models[model.directory] = model
    return _models[model.directory]
