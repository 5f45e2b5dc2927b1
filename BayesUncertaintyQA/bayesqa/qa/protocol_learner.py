"""Learns a protocol from approved cases."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy import stats

from bayesqa.core.contour import Contour
from bayesqa.core.scan import Scan
from bayesqa.qa.field_of_view import Ends, fit_levels, measure_ends
from bayesqa.qa.measurements import measure_structures
from bayesqa.qa.measures import MEASURES, Measure, Measurement, MeasurementKey
from bayesqa.qa.protocol import Protocol, Range
from bayesqa.qa.relations import get_default_relations, measure_relation
from bayesqa.qa.rules import resample_to_scan
from bayesqa.terminology.matching import match_structures
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.parser import parse_name
from bayesqa.terminology.structures import create_structure

MIN_CASE_COUNT = 3
_TAIL_PROBABILITY = 0.0005
"""On each side of a range, for a new case from the same normal distribution."""
_MAX_DEVIATION_FACTOR = 6.0
_OUTLIER_DEVIATION_FACTOR = 4.0
_MIN_EXPECTED_FRACTION = 0.9
_MIN_MEASURABLE_FRACTION = 0.5
"""If the scan truncates a structure in most cases, the complete ones are a biased sample."""
_MIN_TUBULAR_ELONGATION = 6.0
"""Height divided by the square root of the cross-section."""
_MAX_REFERENCE_COUNT = 16


class ProtocolLearner:
    """Keeps the measurements of each case and none of its voxels."""

    def __init__(self) -> None:
        self.case_count = 0
        self._samples: dict[MeasurementKey, list[Measurement]] = defaultdict(list)
        self._elongations: dict[str, list[float]] = defaultdict(list)
        self._ends: list[dict[str, Ends]] = []
        self._present_counts: Counter[str] = Counter()
        self._unlabeled_counts: Counter[str] = Counter()
        self._display_names: dict[str, str] = {}

    def add_case(
        self,
        scan: Scan | None,
        contours: Sequence[Contour],
        names: Mapping[str, str] | None = None,
        unlabeled: Collection[str] = (),
    ) -> None:
        """`names` is as in `match_structures`. The structures in `unlabeled` are unknown in this case, not absent."""
        resampled = [resample_to_scan(contour, (scan or contour).grid.reorient_to_lps()) for contour in contours]
        by_structure = self._identify_structures([contour for contour in resampled if not contour.is_empty], names)
        unknown = {parse_name(name).canonical_name for name in unlabeled}
        by_structure = {name: contour for name, contour in by_structure.items() if name not in unknown}
        self.case_count += 1
        self._present_counts.update(by_structure.keys())
        self._unlabeled_counts.update(unknown)
        organs = {name: contour for name, contour in by_structure.items() if _is_organ(self._display_names[name])}
        measurements = measure_structures(scan, organs)
        for key, measurement in measurements.items():
            if not measurement.is_lower_bound:
                self._samples[key].append(measurement)
        complete = [name for name in organs if not measurements[MeasurementKey(name, "volume_ml")].is_lower_bound]
        self._ends.append({name: measure_ends(organs[name].grid, organs[name].mask) for name in complete})
        for name in organs:
            height, area = (measurements[MeasurementKey(name, m)].value for m in ("height_mm", "cross_section_mm2"))
            self._elongations[name].append(height / math.sqrt(area))
        for key in get_default_relations(organs):
            self._samples[key].append(Measurement(measure_relation(key, organs)[0]))

    def build_protocol(self) -> Protocol:
        expected = [
            name
            for name, count in sorted(self._present_counts.items())
            if count >= max(MIN_CASE_COUNT, _MIN_EXPECTED_FRACTION * (self.case_count - self._unlabeled_counts[name]))
        ]
        samples = {key: values for key, values in self._samples.items() if self._is_learnable(key)}
        defaults = get_default_relations(self._present_counts)
        references = _select_reference_pairs(samples)
        ranges = {}
        for key, values in samples.items():
            limits = _fit_range(values, MEASURES[key.measure])
            if key in defaults:
                # A default relation is written only where the clinic's convention exceeds it.
                if limits.maximum > defaults[key].maximum:
                    ranges[key] = Range(maximum=min(limits.maximum, 1.0), case_count=limits.case_count)
            elif key.measure == "flat_end_ratio" and limits.maximum >= 1:
                continue
            elif key.measure != "distance_mm" or key in references:
                ranges[key] = limits
        return Protocol(tuple(expected), ranges | fit_levels(self._ends, MIN_CASE_COUNT), self._display_names)

    def _identify_structures(self, contours: Sequence[Contour], names: Mapping[str, str] | None) -> dict[str, Contour]:
        """The contours by canonical name. A structure with several candidate contours is omitted."""
        spellings = {
            parse_name(text).canonical_name: text for text in (*(c.name for c in contours), *(names or {}).values())
        }
        spellings.pop("", None)
        matching = match_structures([create_structure(name, 0) for name in spellings], contours, names)
        identified = {name: contours[i] for name, i in zip(spellings, matching.indices, strict=True) if i is not None}
        for name in identified:
            self._display_names.setdefault(name, name if parse_name(name).organ in ORGANS else spellings[name])
        return identified

    def _is_learnable(self, key: MeasurementKey) -> bool:
        if key.measure == "cross_section_mm2" and np.median(self._elongations[key.structure]) < _MIN_TUBULAR_ELONGATION:
            return False
        present_count = min(self._present_counts[name] for name in key.structures if name)
        return len(self._samples[key]) >= max(MIN_CASE_COUNT, _MIN_MEASURABLE_FRACTION * present_count)


def _is_organ(structure: str) -> bool:
    """Targets, margins, devices and the body outline follow the disease or the scan range, and get no ranges."""
    name = parse_name(structure)
    return name.is_anatomical and not (name.is_planning_structure or name.is_body_outline)


def _select_reference_pairs(samples: Mapping[MeasurementKey, Sequence[Measurement]]) -> set[MeasurementKey]:
    """The distances from each structure to its nearest ones, so that the file grows linearly with the structures."""
    keys_by_structure = defaultdict(list)
    distances = {key: np.mean([each.value for each in samples[key]]) for key in samples if key.measure == "distance_mm"}
    for key in sorted(distances, key=distances.__getitem__):
        for name in key.structures:
            keys_by_structure[name].append(key)
    return {key for keys in keys_by_structure.values() for key in keys[:_MAX_REFERENCE_COUNT]}


def _fit_range(samples: Sequence[Measurement], measure: Measure) -> Range:
    """A normal prediction interval. Gross outliers are dropped first, since approved cases contain errors too."""
    values, tolerances = np.array([(sample.value, sample.tolerance) for sample in samples]).T
    if measure.is_logarithmic:
        values, tolerances = np.log(values), tolerances / values
    # The median absolute deviation is 0 for a length of a few voxels.
    robust_deviation = max(stats.median_abs_deviation(values, scale="normal"), measure.min_deviation, tolerances.mean())
    values = values[np.abs(values - np.median(values)) <= _OUTLIER_DEVIATION_FACTOR * robust_deviation]
    factor = stats.t.isf(_TAIL_PROBABILITY, len(values) - 1) * math.sqrt(1 + 1 / len(values))
    half_width = min(factor, _MAX_DEVIATION_FACTOR) * max(values.std(ddof=1), measure.min_deviation)
    limits = values.mean() + np.array([-half_width, half_width])
    minimum, maximum = (np.exp(limits) if measure.is_logarithmic else limits).tolist()
    return Range(
        _round_outward(minimum, -1) if measure.has_minimum else -math.inf, _round_outward(maximum, 1), len(values)
    )


def _round_outward(value: float, direction: int) -> float:
    scale = 100 if abs(value) < 10 else 1
    return direction * math.ceil(direction * value * scale) / scale
