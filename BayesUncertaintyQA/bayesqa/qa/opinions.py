"""The second opinions of a check, and their assignment to the contours that are checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesqa.core.calibration import ErrorModel
from bayesqa.core.case_warnings import report_warning
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.prediction import Prediction
from bayesqa.core.structure import Structure
from bayesqa.qa.conventions import EndConvention
from bayesqa.qa.outline_errors import Opinion
from bayesqa.qa.rules import resample_to_scan
from bayesqa.terminology.matching import format_unnamed_label, match_structures
from bayesqa.terminology.parser import parse_name
from bayesqa.terminology.structures import create_structure

_OPEN_ENDED_ORGANS = ("spinal_cord", "spinal_canal")
"""How far down these are contoured is a clinic's choice."""


@dataclass(frozen=True)
class OpinionSource:
    """An independent set of contours of the scan."""

    name: str
    contours: Sequence[Contour]
    prediction: Prediction | None = None
    """The probabilities behind `contours`, in the same order."""
    error_model: ErrorModel | None = None
    """One that was fitted with this source as the second opinion."""
    conventions: Sequence[EndConvention] = ()

    @classmethod
    def from_prediction(
        cls, name: str, prediction: Prediction, error_model: ErrorModel | None = None
    ) -> "OpinionSource":
        return cls(name, [each.contour for each in prediction.structures], prediction, error_model)


def list_structures(
    model_structures: Sequence[Structure],
    contours: Sequence[Contour],
    sources: Sequence[OpinionSource],
    names: Mapping[str, str] | None,
) -> list[Structure]:
    """The model's structures, and then those that `contours` share with any of `sources`."""
    known_names = {parse_name(structure.name).canonical_name for structure in model_structures}
    candidates = []
    for contour in (contour for source in sources for contour in source.contours if not contour.is_empty):
        name = (names or {}).get(contour.name) or contour.name
        canonical_name = name if name == format_unnamed_label(contour.label or 0) else parse_name(name).canonical_name
        if canonical_name not in known_names:
            known_names.add(canonical_name)
            # No contour has the label 0, so none is matched to a source's structure by its value alone.
            candidates.append(create_structure(canonical_name, 0))
    if not candidates:
        return list(model_structures)
    matching = match_structures([*model_structures, *candidates], contours, names)
    ambiguous = {question.structure for question in matching.questions}
    indices = matching.indices[len(model_structures) :]
    shared = [
        each for each, index in zip(candidates, indices, strict=True) if index is not None or each.name in ambiguous
    ]
    first_label = max((structure.label for structure in model_structures), default=0) + 1
    return [*model_structures, *(create_structure(each.name, label) for label, each in enumerate(shared, first_label))]


def collect_opinions(
    structures: Sequence[Structure], sources: Sequence[OpinionSource], axial: Grid, names: Mapping[str, str] | None
) -> list[list[Opinion]]:
    """For each structure, the non-empty contours that `sources` have of it."""
    opinions: list[list[Opinion]] = [[] for _ in structures]
    for source in sources:
        matching = match_structures(structures, source.contours, names)
        for question in matching.questions:
            report_warning(f"{source.name} gives no opinion on an ambiguous name. {question} Answer in --names.")
        for structure_opinions, index in zip(opinions, matching.indices, strict=True):
            if index is not None and not (contour := resample_to_scan(source.contours[index], axial)).is_empty:
                # The generic error model was fitted without probabilities.
                prediction = source.prediction.structures[index] if source.prediction and source.error_model else None
                structure_opinions.append(Opinion(source.name, contour, prediction, source.error_model))
    return opinions


def match_inferior_ends(name: str, contour: Contour, opinions: Sequence[Opinion]) -> tuple[Contour, list[Opinion]]:
    """For an open-ended organ, cut the contour and the opinions to the slices that they all reach down to."""
    if parse_name(name).organ not in _OPEN_ENDED_ORGANS:
        return contour, list(opinions)

    def get_slice_indices(each: Contour) -> np.ndarray:
        return np.arange(len(each.mask)) + round(float(contour.grid.physical_to_index(each.grid.origin)[0]))

    contours = [contour, *(opinion.contour for opinion in opinions)]
    first = max(get_slice_indices(each)[each.mask.any((1, 2))][0] for each in contours)
    cut = [replace(each, mask=each.mask & (get_slice_indices(each) >= first)[:, None, None]) for each in contours]
    if any(each.is_empty for each in cut):
        return contour, list(opinions)
    return cut[0], [replace(opinion, contour=each) for opinion, each in zip(opinions, cut[1:], strict=True)]
