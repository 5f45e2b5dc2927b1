"""Learn a second opinion's conventions from local, approved cases."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bayesqa.checking.cases import CheckInput, list_cases
from bayesqa.checking.model_selection import predict_with_choice
from bayesqa.checking.source_calibration import SourceCalibration
from bayesqa.checking.source_directory import SourceDirectory
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.predictors.model_directory import CARD_FILE, Model, list_shipped_models, load_model
from bayesqa.qa.conventions import MIN_CASE_COUNT, fit_conventions, measure_end_offsets
from bayesqa.qa.opinions import OpinionSource, collect_opinions, list_structures
from bayesqa.qa.rules import resample_to_scan
from bayesqa.terminology.matching import match_structures
from bayesqa.terminology.parser import parse_name

_logger = logging.getLogger(__name__)


def calibrate_source(
    directories: list[Path],
    source: Path,
    names: Mapping[str, str],
    progress: Progress = ignore_progress,
    **options: Any,
) -> tuple[SourceCalibration, int]:
    """Return the calibration and the number of cases used.

    Args:
        directories: They hold the approved cases.
        source: A directory with one set for each case, or a model's name or directory.
        names: Maps contour names to structure names.
        progress: Called with a fraction and the name of the stage.
        **options: A model's `seed` and `device`.
    """
    is_model = str(source) in list_shipped_models() or (source / CARD_FILE).is_file()
    cases = [case for directory in directories for case in list_cases(directory, None)]
    provider = load_model(str(source)) if is_model else SourceDirectory(source, 1, is_cohort=True)
    if isinstance(provider, SourceDirectory):
        provider.require_any_set(cases)
        cases = [case for case in cases if provider.find_sets(case)]
    offsets_mm, case_count = defaultdict(list), 0
    for index, case in enumerate(cases):
        progress(index / len(cases), "Comparing the ends of the structures")
        try:
            measured = list(_measure_case(case, provider, names, options))
        except InputError as error:
            _logger.warning("Omitted: %s: %s", case.name, error)
            continue
        case_count += bool(measured)
        for key, offset_mm in measured:
            offsets_mm[key].append(offset_mm)
    if case_count < MIN_CASE_COUNT:
        raise InputError(
            f"--against {source} shares a structure with {case_count} case(s); expected at least {MIN_CASE_COUNT}. "
            "Add cases, or match the names with --names."
        )
    name = provider.card.name if isinstance(provider, Model) else source.resolve().name
    return SourceCalibration(name, is_model, tuple(fit_conventions(offsets_mm))), case_count


def _measure_case(
    case: CheckInput, provider: Model | SourceDirectory, names: Mapping[str, str], options: Mapping[str, Any]
) -> Iterator[tuple[tuple[str, str], float]]:
    scan, contours, _ = case.open()
    if isinstance(provider, Model):
        prediction = predict_with_choice(provider, scan, contours, names, **options)[1]
        source = OpinionSource.from_prediction(provider.card.name, prediction) if prediction else None
    else:
        source = provider.read_source(case, scan)
    assert source is not None
    axial, structures = scan.grid.reorient_to_lps(), list_structures((), contours, [source], names)
    indices = match_structures(structures, contours, names).indices
    opinions = collect_opinions(structures, [source], axial, names)
    for structure, index, structure_opinions in zip(structures, indices, opinions, strict=True):
        local = None if index is None else resample_to_scan(contours[index], axial)
        if structure_opinions and local and not local.is_empty:
            for end, offset_mm in measure_end_offsets(local, structure_opinions[0].contour, axial):
                yield (parse_name(structure.name).canonical_name, end), offset_mm
