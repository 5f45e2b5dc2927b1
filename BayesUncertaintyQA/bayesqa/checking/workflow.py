"""The whole check of one case, shared by Python, the command and the panel's worker."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from bayesqa.checking.cases import read_check_inputs
from bayesqa.checking.checker import check_contours
from bayesqa.checking.model_selection import AUTO, ModelChoice, predict_with_choice
from bayesqa.checking.opinion_sources import Source, read_sources
from bayesqa.checking.source_calibration import (
    SourceCalibration,
    assign_conventions,
    get_model_conventions,
    read_calibrations,
)
from bayesqa.core.calibration import DEFAULT_SENSITIVITY, require_sensitivity
from bayesqa.core.case_warnings import collect_warnings
from bayesqa.core.check_result import CheckResult
from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.core.scan import Scan
from bayesqa.qa.dose_metrics import add_dose_metrics
from bayesqa.qa.protocol import Protocol, read_protocol


def check(
    scan: str | Path | sitk.Image | Scan,
    contours: str | Path | sitk.Image | Sequence[Contour],
    model: ModelChoice = AUTO,
    *,
    against: Source | Sequence[Source] = (),
    calibration: str | Path | Sequence[str | Path | SourceCalibration] = (),
    protocol: str | Path | Protocol | None = None,
    dose: str | Path | Dose | None = None,
    names: Mapping[str, str] | None = None,
    sensitivity: float = DEFAULT_SENSITIVITY,
    samples: int | None = None,
    seed: int = 0,
    device: str = "auto",
    input_warnings: Sequence[str] = (),
    progress: Progress = ignore_progress,
) -> CheckResult:
    """Check contours that were made elsewhere.

    Args:
        scan: A path or an image.
        contours: A path, a label image or contours.
        model: Gives a second opinion: a model, its name or its directory; "auto" for the shipped model that fits, if
            any does; None or "none" for no model.
        against: Independent contour sets or predictions of the same scan.
        calibration: Files from `bayesqa calibrate --against`, with the conventions of a source or of the model.
        protocol: The expected structures and their ranges. By default the shipped head-and-neck ranges.
        dose: An RTDOSE file or a dose, for the dose figures of every contour and finding.
        names: Maps contour names to structure names.
        sensitivity: From 0, few findings, to 1, many.
        samples: The model's number of Monte Carlo samples.
        seed: One seed gives one result.
        device: "auto", "cpu" or "cuda".
        input_warnings: Those that `collect_warnings` received while the caller read the inputs.
        progress: Called with a fraction and the name of the stage.

    Returns:
        The findings on `contours`, and in `checked` one row for each contour with the checks that ran on it.

    Raises:
        InputError: If an input is invalid, does not belong to `scan`, or does not suit a named `model`.
    """
    require_sensitivity(sensitivity)
    protocol = protocol if isinstance(protocol, Protocol) else read_protocol(protocol)
    calibrations = read_calibrations(calibration)
    with collect_warnings() as warnings:
        scan, contours, dose = read_check_inputs(scan, contours, dose)
        sources = assign_conventions(read_sources(against, scan), calibrations)
        options: dict[str, Any] = {"samples": samples, "seed": seed, "device": device}
        model, prediction = predict_with_choice(
            model, scan, contours, names, scale_progress(progress, 0, 0.9), **options
        )
        progress(0.9, "Checking the contours")
        card = model.card if model else None
        conventions = get_model_conventions(model, calibrations) if model else ()
        result = check_contours(scan, contours, card, prediction, sources, protocol, names, sensitivity, conventions)
    result = replace(result, run=result.run | {"warnings": list(dict.fromkeys([*input_warnings, *warnings]))})
    if dose:
        result = add_dose_metrics(result, dose)
    progress(1, "Done")
    return result
