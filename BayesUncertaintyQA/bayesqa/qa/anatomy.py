"""All checks that need no model: the rules of `qa.rules`, the default relations and a protocol's ranges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bayesqa.core.contour import Contour
from bayesqa.core.scan import Scan
from bayesqa.qa.field_of_view import find_outside_structures
from bayesqa.qa.measurements import measure_structures
from bayesqa.qa.measures import MEASURES
from bayesqa.qa.protocol import Protocol, read_protocol
from bayesqa.qa.range_evaluator import RangeEvaluator
from bayesqa.qa.relations import check_target_containment, has_default_relation
from bayesqa.qa.rules import Fault, resample_to_scan, run_rules
from bayesqa.terminology.matching import match_structures
from bayesqa.terminology.parser import parse_name
from bayesqa.terminology.structures import create_structure


@dataclass(frozen=True)
class ContourAssessment:
    structure: str | None
    """The canonical name under which ranges and relations were applied, if any."""
    checks: tuple[str, ...]
    """The checks that ran. If empty, the absence of faults means nothing."""
    faults: tuple[Fault, ...]


@dataclass(frozen=True)
class AnatomyResult:
    contours: tuple[ContourAssessment, ...]
    """In the order of the input contours."""
    missing: tuple[str, ...]
    """Structures that the protocol expects and that are absent or empty."""
    outside: tuple[str, ...] = ()
    """Expected structures that are not `missing`, because their position is beyond the scan."""


def check_anatomy(
    scan: Scan,
    contours: Sequence[Contour],
    protocol: Protocol | None = None,
    *,
    names: Mapping[str, str] | None = None,
    model_contours: Mapping[int, Contour] | None = None,
) -> AnatomyResult:
    """Check `contours` against `protocol`, by default the shipped head-and-neck ranges.

    `names` is as in `match_structures`, and `model_contours` is `expected` of `run_rules`. A contour whose name is
    ambiguous gets the rules only, and its structure does not count as missing.
    """
    protocol = protocol or read_protocol()
    grid = scan.grid.reorient_to_lps()
    resampled = [resample_to_scan(contour, grid) for contour in contours]
    indices, ambiguous = _assign_contours(protocol, resampled, names)
    by_structure = {structure: resampled[index] for structure, index in indices.items()}
    rule_results = run_rules(scan, resampled, model_contours)
    checks = [list(result.checks) for result in rule_results]
    faults = [list(result.faults) for result in rule_results]

    ranged = {name for key in protocol.ranges for name in (key.structure, key.other)}
    measurements = measure_structures(scan, {name: by_structure[name] for name in ranged & by_structure.keys()})
    evaluator = RangeEvaluator(protocol, by_structure, measurements)
    for structure, fault in evaluator.find_faults():
        faults[indices[structure]].append(fault)
    for key in evaluator.ranges:
        is_partial = key in measurements and measurements[key].is_lower_bound
        checks[indices[key.structure]].append("maximum size" if is_partial else MEASURES[key.measure].check)
        if key.other and key.measure != "outside_fraction":
            checks[indices[key.other]].append(MEASURES[key.measure].check)
    for index, (target_type, region) in check_target_containment(resampled).items():
        checks[index].append("containment")
        if region is not None:
            faults[index].append(Fault(f"outside every {target_type}", region, can_fix=False))

    structures = {index: structure for structure, index in indices.items()}
    absent = [name for name in protocol.expected if name not in {*indices, *ambiguous}]
    outside = find_outside_structures(absent, protocol, by_structure, grid)
    return AnatomyResult(
        tuple(
            ContourAssessment(structures.get(index), tuple(dict.fromkeys(checks[index])), tuple(faults[index]))
            for index in range(len(contours))
        ),
        tuple(protocol.get_display_name(name) for name in absent if name not in outside),
        tuple(map(protocol.get_display_name, outside)),
    )


def _assign_contours(
    protocol: Protocol, contours: Sequence[Contour], names: Mapping[str, str] | None
) -> tuple[dict[str, int], set[str]]:
    """The index of each structure's non-empty contour, and the structures whose contour is ambiguous."""
    nonempty_indices = [index for index, contour in enumerate(contours) if not contour.is_empty]
    candidates = [contours[index] for index in nonempty_indices]
    mentioned = {parse_name(name).canonical_name for name in (*(c.name for c in candidates), *(names or {}).values())}
    structures = sorted({*protocol.list_structures(), *filter(has_default_relation, mentioned)})
    matching = match_structures([create_structure(name, 0) for name in structures], candidates, names)
    pairs = zip(structures, matching.indices, strict=True)
    indices = {name: nonempty_indices[index] for name, index in pairs if index is not None}
    return indices, {question.structure for question in matching.questions}
