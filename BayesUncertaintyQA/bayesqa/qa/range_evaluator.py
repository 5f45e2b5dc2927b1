"""Compares the measurements of one case with the ranges of a protocol."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bayesqa.core.contour import Contour
from bayesqa.qa.measures import MEASURES, Measurement, MeasurementKey
from bayesqa.qa.protocol import Protocol, Range
from bayesqa.qa.relations import get_default_relations, measure_relation
from bayesqa.qa.rules import Fault

_MIN_VIOLATED_DISTANCE_FRACTION = 0.15
"""With many reference structures, a single unusual distance is more often anatomy than an error."""
Faults = Iterator[tuple[str, Fault]]
"""Faults with the canonical name of their structure."""


class RangeEvaluator:
    """Attributes each violated range to a structure, so that one wrong contour does not flag its neighbors."""

    def __init__(
        self, protocol: Protocol, contours: Mapping[str, Contour], measurements: Mapping[MeasurementKey, Measurement]
    ) -> None:
        self._protocol, self._contours, self._measurements = protocol, contours, measurements
        self.ranges = {
            key: limits
            for key, limits in {**get_default_relations(contours), **protocol.ranges}.items()
            if limits != Range()
            and (key in measurements or (_is_relation(key) and {key.structure, key.other} <= contours.keys()))
        }
        """The ranges that can be evaluated on this case."""

    def find_faults(self) -> Faults:
        excesses = {key: excess for key in self.ranges if not _is_relation(key) and (excess := self._get_excess(key))}
        faulty: set[str] = set()
        # Each stage reads the structures that the earlier stages added to `faulty`.
        for stage in (
            self._check_single_structures(excesses),
            self._check_distances(excesses, faulty),
            self._check_relations(faulty),
            self._check_symmetry(excesses, faulty),
        ):
            for structure, fault in list(stage):
                faulty.add(structure)
                yield structure, fault

    def _get_excess(self, key: MeasurementKey) -> float:
        measurement = self._measurements[key]
        excess = self.ranges[key].compute_excess(measurement.value, measurement.tolerance)
        return max(excess, 0) if measurement.is_lower_bound else abs(excess)

    def _create_fault(self, structure: str, key: MeasurementKey) -> tuple[str, Fault]:
        measure, value = MEASURES[key.measure], self._measurements[key].value
        first, second = (
            (key.other, key.structure) if measure.check == "position" and structure == key.other else key.structures
        )
        description = measure.template.format(
            value=f"{round(value, 2 if abs(value) < 10 else 0):g}",
            structure=self._protocol.get_display_name(first),
            other=self._protocol.get_display_name(second),
        )
        reason = f"{description}, expected {self.ranges[key]}"
        return structure, Fault(reason, self._contours[structure], can_fix=False, is_certain=False)

    def _check_single_structures(self, excesses: Mapping[MeasurementKey, float]) -> Faults:
        """At most one fault for each structure and check, since the measures of one check are correlated."""
        first_keys: dict[tuple[str, str], MeasurementKey] = {}
        for key in excesses:
            if not key.other:
                first_keys.setdefault((key.structure, MEASURES[key.measure].check), key)
        yield from (self._create_fault(key.structure, key) for key in first_keys.values())

    def _check_distances(self, excesses: Mapping[MeasurementKey, float], faulty: set[str]) -> Faults:
        """Greedy vertex cover of the violated distances. Structures that tie are all flagged."""
        pair_counts = Counter(name for key in self.ranges if key.measure == "distance_mm" for name in key.structures)
        violations = {key: excess for key, excess in excesses.items() if key.measure == "distance_mm"}
        while violations:
            keys_by_structure = defaultdict(list)
            for key in violations:
                keys_by_structure[key.structure].append(key)
                keys_by_structure[key.other].append(key)
            scores = {name: (len(keys), name in faulty) for name, keys in keys_by_structure.items()}
            selected = [name for name, score in scores.items() if score == max(scores.values())]
            for name in selected:
                if len(keys_by_structure[name]) >= _MIN_VIOLATED_DISTANCE_FRACTION * pair_counts[name]:
                    yield self._create_fault(name, max(keys_by_structure[name], key=violations.__getitem__))
            violations = {key: value for key, value in violations.items() if set(selected).isdisjoint(key.structures)}

    def _check_relations(self, faulty: set[str]) -> Faults:
        for key in filter(_is_relation, self.ranges):
            fraction, region = measure_relation(key, self._contours)
            if not self.ranges[key].compute_excess(fraction):
                continue
            is_containment = key.measure == "outside_fraction"
            for structure in _select_suspects(key, faulty, [key.structure] if is_containment else key.structures):
                other = self._protocol.get_display_name(key.other if structure == key.structure else key.structure)
                is_outer = is_containment and structure == key.other
                reason = f"does not contain {other}" if is_outer else MEASURES[key.measure].template.format(other=other)
                yield structure, Fault(reason, replace(region, name=self._contours[structure].name), can_fix=False)

    def _check_symmetry(self, excesses: Mapping[MeasurementKey, float], faulty: set[str]) -> Faults:
        for key in excesses:
            if MEASURES[key.measure].check == "symmetry":
                suspects: Sequence[str] = key.structures
                if key.measure == "volume_ratio":
                    # Either side can be the wrong one, unless its volume is typical and the other's is not.
                    deviations = {name: self._get_volume_deviation(name) for name in suspects}
                    suspects = [name for name in suspects if 2 * deviations[name] >= max(deviations.values())]
                yield from (self._create_fault(name, key) for name in _select_suspects(key, faulty, suspects))

    def _get_volume_deviation(self, structure: str) -> float:
        """The absolute log ratio of the volume to the geometric center of its range, or 0 without a closed range."""
        limits = self.ranges.get(MeasurementKey(structure, "volume_ml"), Range())
        if limits.minimum <= 0 or math.isinf(limits.maximum):
            return 0.0
        return abs(math.log(self._contours[structure].volume_ml / math.sqrt(limits.minimum * limits.maximum)))


def _is_relation(key: MeasurementKey) -> bool:
    return key.measure in ("outside_fraction", "overlap_fraction")


def _select_suspects(key: MeasurementKey, faulty: set[str], default: Sequence[str]) -> Sequence[str]:
    """The structures of the pair that already have a fault, or else `default`."""
    return [name for name in (key.structure, key.other) if name in faulty] or default
