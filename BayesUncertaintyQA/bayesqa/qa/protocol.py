"""A protocol: the expected structures of a treatment site and the ranges of their measurements, as a CSV table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.tables import TableRow, normalize_column_name, read_table, write_table
from bayesqa.qa.measures import MEASURES, MeasurementKey
from bayesqa.terminology.parser import parse_name

DEFAULT_PROTOCOL_PATH = Path(__file__).with_name("protocols") / "head-neck.csv"
_EXPECTED = "expected"
_COLUMNS = ("structure", "rule", "other", "min", "max")


@dataclass(frozen=True)
class Range:
    minimum: float = -math.inf
    maximum: float = math.inf
    case_count: int | None = field(default=None, compare=False)
    """The number of cases that it was learned from."""

    def compute_excess(self, value: float, tolerance: float = 0.0) -> float:
        """How far `value` lies outside the range widened by `tolerance`: negative below, positive above, else 0."""
        return value - min(max(value, self.minimum - tolerance), self.maximum + tolerance)

    def __str__(self) -> str:
        if math.isinf(self.minimum):
            return f"at most {self.maximum:g}"
        return f"at least {self.minimum:g}" if math.isinf(self.maximum) else f"{self.minimum:g} to {self.maximum:g}"


@dataclass(frozen=True)
class Protocol:
    """Structures are identified by `Name.canonical_name`."""

    expected: tuple[str, ...] = ()
    ranges: Mapping[MeasurementKey, Range] = field(default_factory=dict)
    display_names: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The spelling in the file, by canonical name."""

    def list_structures(self) -> list[str]:
        names = {*self.expected, *(name for key in self.ranges for name in (key.structure, key.other))}
        return sorted(names - {""})

    def get_display_name(self, structure: str) -> str:
        return self.display_names.get(structure, structure)


def read_protocol(path: str | Path | None = None) -> Protocol:
    """Read a protocol file. Without `path`, read the shipped head-and-neck ranges, which expect no structure."""
    path = DEFAULT_PROTOCOL_PATH if path is None else Path(path)
    expected: list[str] = []
    ranges: dict[MeasurementKey, Range] = {}
    display_names: dict[str, str] = {}
    for row in read_table(path, _COLUMNS):
        structure, other = (parse_name(row[column]).canonical_name for column in ("structure", "other"))
        if not structure:
            raise InputError(f"{row.location}: the structure column is empty. Enter a structure name.")
        display_names |= {structure: row["structure"], other: row["other"]}
        rule = normalize_column_name(row["rule"])
        if rule == _EXPECTED:
            if row["other"] or row["min"] or row["max"]:
                raise InputError(
                    f"{row.location}: 'expected' takes no other, min or max. Delete the row to disable it."
                )
            expected.append(structure)
            continue
        key, limits = _parse_range(row, MeasurementKey(structure, rule, other))
        if ranges.setdefault(key, limits) != limits:
            raise InputError(f"{row.location} gives {rule} of {row['structure']} a second range. Keep one row.")
    if not (expected or ranges):
        raise InputError(f"{path} has no rules. Add rows below the header, or run `bayesqa protocol`.")
    return Protocol(tuple(dict.fromkeys(expected)), ranges, display_names)


def write_protocol(path: Path, protocol: Protocol) -> None:
    rows: list[dict[str, Any]] = [
        {"structure": protocol.get_display_name(name), "rule": _EXPECTED} for name in protocol.expected
    ]
    for key, limits in protocol.ranges.items():
        minimum, maximum = (value if math.isfinite(value) else None for value in (limits.minimum, limits.maximum))
        cells = (protocol.get_display_name(key.structure), key.measure, protocol.get_display_name(key.other))
        rows.append(dict(zip(_COLUMNS, (*cells, minimum, maximum), strict=True), cases=limits.case_count))
    rules = [_EXPECTED, *MEASURES]
    rows.sort(key=lambda row: (row["structure"].casefold(), rules.index(row["rule"]), row.get("other", "")))
    write_table(path, rows, (*_COLUMNS, "cases"))


def _parse_range(row: TableRow, key: MeasurementKey) -> tuple[MeasurementKey, Range]:
    """Validate `row`, and order the structures of a symmetric measure as the measurements do."""
    measure = MEASURES.get(key.measure)
    if measure is None:
        raise InputError(
            f"{row.location}: unknown rule {row['rule']!r}. Expected one of: expected, {', '.join(MEASURES)}."
        )
    if measure.is_pairwise != bool(key.other) or key.structure == key.other:
        expectation = "a second structure" if measure.is_pairwise else "an empty cell"
        raise InputError(f"{row.location}: the other column is {row['other']!r}; {key.measure} requires {expectation}.")
    limits = Range(
        row.parse_number("min") if row["min"] else -math.inf, row.parse_number("max") if row["max"] else math.inf
    )
    if limits.minimum > limits.maximum:
        raise InputError(f"{row.location}: min {limits.minimum:g} is greater than max {limits.maximum:g}.")
    if key.measure.endswith("_fraction") and (row["min"] or (row["max"] and not 0 <= limits.maximum <= 1)):
        raise InputError(
            f"{row.location}: {key.measure} requires an empty min and a max from 0 to 1, such as 0.2 or 20%."
        )
    organ = parse_name(key.structure).organ
    if measure.check == "symmetry" and (key.structure, key.other) != (f"{organ}_left", f"{organ}_right"):
        raise InputError(f"{row.location}: {key.measure} requires a left structure, and its right side as other.")
    if key.measure in ("distance_mm", "overlap_fraction") and key.other < key.structure:
        key = MeasurementKey(key.other, key.measure, key.structure)
    return key, limits
