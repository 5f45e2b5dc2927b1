"""Choose the model that gives a second opinion, and run it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from bayesqa.core.case_warnings import report_warning
from bayesqa.core.contour import Contour
from bayesqa.core.errors import UnsuitableScanError
from bayesqa.core.prediction import Prediction
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.core.scan import Scan
from bayesqa.imaging.modality import get_modality
from bayesqa.predictors.model_directory import Model, list_shipped_models, load_model
from bayesqa.terminology.matching import match_structures, normalize_name
from bayesqa.workflows.redaction import is_label_name

AUTO, NO_MODEL = "auto", "none"
ModelChoice = Model | str | Path | None
"""A model, its name or directory, "auto", or None or "none"."""


@cache
def load_shipped_models() -> tuple[Model, ...]:
    """Cached, so that a process loads each model's networks once."""
    return tuple(map(load_model, list_shipped_models()))


def load_required_model(choice: ModelChoice) -> Model | None:
    """The model that `choice` names. None for "auto" and for no model."""
    if choice is None or choice in (AUTO, NO_MODEL):
        return None
    return choice if isinstance(choice, Model) else load_model(choice)


def predict_with_choice(
    choice: ModelChoice,
    scan: Scan,
    contours: Sequence[Contour],
    names: Mapping[str, str] | None,
    progress: Progress = ignore_progress,
    **options: Any,
) -> tuple[Model | None, Prediction | None]:
    """Run the model of `choice`. `options` go to `NetworkPredictor`. With "auto", a refusal is only a warning."""
    if model := load_required_model(choice):
        # Ambiguous names are refused before the inference.
        match_structures(model.card.structures, contours, names).select_matched(contours)
        return model, _predict_scan(scan, model, progress, options)
    for model, matched in list_candidates(scan, contours, names) if choice == AUTO else ():
        try:
            # A refusal quotes the scan's name, which may identify the patient.
            prediction = _predict_scan(replace(scan, name="this scan"), model, progress, options)
        except UnsuitableScanError as error:
            report_warning(f"The check went on without the model {model.card.name}. {error}")
            continue
        if not any(prediction.structures[index].mask.any() for index in matched):
            report_warning(f"The check went on without the model {model.card.name}. It finds no contoured organ.")
            continue
        if any(is_label_name(contour.name) for contour in matched.values()):
            report_warning(f"The contours have no names, and are matched by the label values of {model.card.name}.")
        return model, prediction
    return None, None


def list_candidates(
    scan: Scan, contours: Sequence[Contour], names: Mapping[str, str] | None
) -> list[tuple[Model, dict[int, Contour]]]:
    """The shipped models that fit by modality and names, each with its contours by structure index, best first."""
    modality, candidates = get_modality(scan), []
    drawn = [contour for contour in contours if not contour.is_empty]
    for model in (each for each in load_shipped_models() if each.card.modality == modality):
        indices = match_structures(model.card.structures, drawn, names).indices
        matched = {structure: drawn[index] for structure, index in enumerate(indices) if index is not None}
        # A label map with other values follows another numbering.
        is_foreign = len(matched) < len(drawn) and all(is_label_name(contour.name) for contour in drawn)
        is_mapped = not {normalize_name(name) for name in names or ()}.isdisjoint(each.name for each in drawn)
        if matched and (is_mapped or not is_foreign):
            candidates.append((model, matched))
    return sorted(candidates, key=lambda candidate: -len(candidate[1]))


def _predict_scan(scan: Scan, model: Model, progress: Progress, options: Mapping[str, Any]) -> Prediction:
    from bayesqa.workflows.segment import NetworkPredictor

    return NetworkPredictor(model, **options).predict(scan, progress).prediction
