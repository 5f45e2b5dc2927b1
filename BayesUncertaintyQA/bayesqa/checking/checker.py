"""Check contours against second opinions and anatomy rules."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesqa.checking.absent_structures import list_absent_structures
from bayesqa.checking.contour_check import ContourCheck, check_contour
from bayesqa.checking.model_selection import NO_MODEL
from bayesqa.core.calibration import DEFAULT_SENSITIVITY
from bayesqa.core.case_warnings import report_warning
from bayesqa.core.check_result import CheckedContour, CheckResult
from bayesqa.core.contour import Contour, masks_to_label_map
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import FIRST_VOXEL, Grid
from bayesqa.core.model_card import FAILURE_TOLERANCE_MM, Task
from bayesqa.core.prediction import Prediction, StructurePrediction, Visibility
from bayesqa.core.result import StructureScore
from bayesqa.core.scan import Scan
from bayesqa.core.structure import Structure
from bayesqa.imaging.modality import get_modality
from bayesqa.qa.anatomy import check_anatomy
from bayesqa.qa.assessment import describe_sensitivity
from bayesqa.qa.conventions import EndConvention, apply_conventions
from bayesqa.qa.findings import rank_candidates
from bayesqa.qa.opinions import OpinionSource, collect_opinions, list_structures
from bayesqa.qa.outline_errors import Opinion, get_generic_model
from bayesqa.qa.outline_findings import paint_probabilities
from bayesqa.qa.protocol import Protocol
from bayesqa.qa.rules import resample_to_scan
from bayesqa.terminology.matching import format_unnamed_label, match_structures


def check_contours(
    scan: Scan,
    contours: Sequence[Contour],
    card: Task | None = None,
    prediction: Prediction | None = None,
    against: Sequence[OpinionSource] = (),
    protocol: Protocol | None = None,
    names: Mapping[str, str] | None = None,
    sensitivity: float = DEFAULT_SENSITIVITY,
    model_conventions: Sequence[EndConvention] = (),
) -> CheckResult:
    """The part of `check` that needs no torch. `prediction` is that of the model with `card`."""
    if not contours and not card:
        raise InputError("The contour set is empty, so there is nothing to check. Export the contours again.")
    axial, sources = scan.grid.reorient_to_lps(), list(against)
    task = card.summarize() if card else create_task_without_model(get_modality(scan))
    if card and prediction:
        source = OpinionSource.from_prediction(card.name, prediction, card.calibration.checked_errors)
        sources.insert(0, replace(source, conventions=model_conventions))
    structures = list_structures(task.structures, contours, against, names)
    matching = match_structures(structures, contours, names)
    contour_indices = matching.indices
    structure_indices = {each: index for index, each in enumerate(contour_indices) if each is not None}
    resampled = [resample_to_scan(contour, axial) for contour in contours]
    for index in structure_indices:
        contour, structure = resampled[index], structures[structure_indices[index]]
        name = structure.name if contour.name == format_unnamed_label(contour.label or 0) else contour.name
        resampled[index] = replace(contour, name=name, side=contour.side or structure.side)
    by_structure = collect_opinions(structures, sources, axial, names)
    opinions = {index: by_structure[each] for index, each in structure_indices.items() if by_structure[each]}
    _validate_sources(against, resampled, opinions)
    expected = {index: each[0].contour for index, each in opinions.items()}
    anatomy = check_anatomy(scan, resampled, protocol, names=names, model_contours=expected)

    rows, checks, conventions = [], [], {source.name: source.conventions for source in sources}
    for index, (contour, rules) in enumerate(zip(resampled, anatomy.contours, strict=True)):
        structure_index, contour_opinions = structure_indices.get(index), opinions.get(index, [])
        structure_name = rules.structure if structure_index is None else structures[structure_index].name
        if contour.is_empty:
            status = "empty" if contours[index].is_empty else "outside"
            reasons: tuple[str, ...] = ("nothing is drawn in the scan",) if contour_opinions else ()
            rows.append(CheckedContour(contour.name, status, structure_name, 0.0, reasons))
            continue
        name = structure_name or contour.name
        adjusted = [
            replace(each, contour=apply_conventions(conventions[each.source], name, each.contour, contour, axial))
            for each in contour_opinions
        ]
        each = check_contour(name, contour, rules.faults, adjusted, axial, task.modality, sensitivity)
        reasons = each.reasons + tuple(
            f"ambiguous name, so not compared with a second opinion on {question.structure}"
            for question in matching.questions
            if contour.name in question.options
        )
        is_modeled = structure_index is not None and structure_index < len(task.structures)
        if is_modeled and not any(opinion.source == task.name for opinion in contour_opinions):
            reasons += ("the model does not find this structure",)
        check_names = (*[task.name] * is_modeled, *(opinion.source for opinion in contour_opinions), *rules.checks)
        status = "model" if is_modeled else "second opinion" if contour_opinions else "rules"
        rows.append(
            CheckedContour(
                contour.name,
                status if check_names else "unchecked",
                structure_name,
                round(contour.volume_ml, 3),
                reasons,
                tuple(dict.fromkeys(check_names)),
            )
        )
        checks.append((structure_index, each))
    rows = _flag_unchecked_case(rows + list_absent_structures(task.structures, matching, anatomy, rows, prediction))

    drawn = [None if index is None or resampled[index].is_empty else resampled[index] for index in contour_indices]
    candidates = [candidate for _, each in checks for candidate in each.candidates]
    errors = [each.errors for _, each in checks if each.errors]
    extents = [*(each.outline.grid for each in errors), *(each.extent for each in candidates)]
    extents += [contour.grid for contour in drawn if contour] + ([prediction.grid] if prediction else [])
    grid = extents[0].create_covering_grid(*extents) if extents else axial.crop_to_box(FIRST_VOXEL)
    ranked = rank_candidates(candidates, grid, scan.grid)
    risk = np.array([0, *(finding.mean_risk for finding in ranked.findings)], np.float32)[ranked.ranks]
    for each_errors in errors:
        part = risk[grid.get_overlap_slices(each_errors.outline.grid)]
        np.maximum(part, paint_probabilities(each_errors), out=part)
    run = dict(prediction.run) if prediction else {}
    if used := [opinion for each in opinions.values() for opinion in each]:
        # The generic error model's figures hold unless every opinion has an error model of its own.
        fitted = used[0].error_model if all(opinion.error_model for opinion in used) else None
        run |= describe_sensitivity(fitted or get_generic_model("checked"), sensitivity, fitted is not None)
    entropy, mutual_information = _compose_uncertainty(prediction, grid)
    return CheckResult(
        scan=scan,
        card=replace(task, structures=tuple(structures)),
        grid=grid,
        classes=masks_to_label_map(drawn, grid),
        entropy=entropy,
        mutual_information=mutual_information,
        risk=risk,
        finding_ranks=ranked.ranks,
        fixes=ranked.fixes,
        structures=_score_structures(structures, rows, dict(checks), prediction),
        findings=ranked.findings,
        # An empty input set gets an empty segment for each structure, so that a reviewer can draw it.
        segments=tuple(
            resampled or (StructurePrediction.create_empty(s, grid, Visibility.INSIDE).contour for s in structures)
        ),
        run=run,
        checked=tuple(rows),
        prediction=prediction,
        opinions={structures[structure_indices[index]].name: contour for index, contour in expected.items()},
    )


def create_task_without_model(modality: str) -> Task:
    tolerance_mm = FAILURE_TOLERANCE_MM.get(modality, FAILURE_TOLERANCE_MM["CT"])
    window_hu = (-160.0, 240.0) if modality == "CT" else None
    return Task(
        name=NO_MODEL, method=NO_MODEL, modality=modality, structures=(), tolerance_mm=tolerance_mm, window_hu=window_hu
    )


def _validate_sources(
    against: Sequence[OpinionSource], contours: Sequence[Contour], opinions: Mapping[int, Sequence[Opinion]]
) -> None:
    """A source that checks nothing must not appear to confirm the contours."""
    unused_names = []
    for source in against:
        pairs = [(contours[i], each.contour) for i in opinions for each in opinions[i] if each.source == source.name]
        if not pairs:
            unused_names.append(source.name)
        elif all(
            contour.volume_ml == other.volume_ml
            and contour.mask[other.resample_to(contour.grid)].sum() == contour.mask.sum()
            for contour, other in pairs
        ):
            report_warning(f"{source.name} is identical to the contours, so it is no independent opinion.")
    message = (
        f"The contours share no structure with {' or '.join(unused_names)}. "
        "Check that --against belongs to this scan, and match the names with --names."
    )
    if against and len(unused_names) == len(against):
        raise InputError(message)
    if unused_names:
        report_warning(message)


def _flag_unchecked_case(rows: list[CheckedContour]) -> list[CheckedContour]:
    """A case on which no check ran needs review."""
    if any(row.checks or row.reasons for row in rows):
        return rows
    return [replace(row, reasons=("no check ran on this case",)) for row in rows]


def _compose_uncertainty(prediction: Prediction | None, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Entropy and mutual information."""
    if prediction is None:
        return np.zeros(grid.shape, np.float32), np.zeros(grid.shape, np.float32)
    return (
        prediction.compose_map([each.entropy for each in prediction.structures], grid),
        prediction.compose_map([each.mutual_information for each in prediction.structures], grid),
    )


def _score_structures(
    structures: Sequence[Structure],
    rows: Sequence[CheckedContour],
    checks: Mapping[int | None, ContourCheck],
    prediction: Prediction | None,
) -> tuple[StructureScore, ...]:
    by_structure = {row.structure: row for row in reversed(rows)}
    scores = []
    for index, structure in enumerate(structures):
        row = by_structure.get(structure.name) or CheckedContour(structure.name, "missing", structure.name, 0)
        dice = round((checks[index].agreement or 0.0) if index in checks else 0.0, 3)
        needs_review = bool(row.reasons)
        is_predicted = prediction is not None and index < len(prediction.structures)
        visibility = prediction.structures[index].visibility if prediction and is_predicted else Visibility.INSIDE
        scores.append(
            StructureScore(
                structure.name,
                structure.label,
                row.volume_ml,
                dice,
                (dice, dice),
                needs_review,
                0,
                row.reasons,
                visibility.value,
            )
        )
    order = sorted(scores, key=lambda score: (not score.needs_review, not score.volume_ml, score.predicted_dice))
    return tuple(replace(score, review_order=order.index(score) + 1) for score in scores)
