"""A clinic's own limits, and whether scores meet them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.structure import Structure
from bayesqa.core.tables import TableRow, normalize_column_name, read_table
from bayesqa.evaluation.measures import CONTOUR
from bayesqa.evaluation.statistics import compute_confidence_interval, compute_mean, drop_nan
from bayesqa.terminology.matching import MatchCandidate, match_structures

PASS, TOO_FEW, INCOMPLETE, FAIL = VERDICTS = ("pass", "too few cases", "incomplete", "fail")
MIN_PATIENTS = 5
_COLUMNS = ("structure", "measure", "limit")
_SPELLINGS = {
    **{spelling: name for name in CONTOUR for spelling in (name, name.removesuffix("_mm"))},
    "dsc": "dice",
    "sdsc": "surface_dice",
    "msd": "mean_surface_distance_mm",
    "apl": "added_path_length_mm",
}


@dataclass(frozen=True)
class Limit:
    structure: str
    measure: str
    value: float
    """The minimum of the mean, or for a length its maximum."""

    def evaluate_values(self, values: Sequence[float]) -> str:
        """Only a confidence interval that lies wholly on one side of the limit decides. One value is one patient."""
        if math.isinf(compute_mean(values)):
            return FAIL
        if len(drop_nan(values)) < MIN_PATIENTS:
            return TOO_FEW
        sign = 1 if CONTOUR[self.measure].higher_is_better else -1
        margins = [sign * (end - self.value) for end in compute_confidence_interval(values)]
        return PASS if min(margins) >= 0 else FAIL if max(margins) < 0 else TOO_FEW


def combine_verdicts(verdicts: Sequence[str]) -> str | None:
    """The worst. None without limits."""
    return max(verdicts, key=VERDICTS.index, default=None)


def summarize_measure(measure: str, values: Sequence[float], limit: Limit | None) -> dict[str, Any]:
    """The columns of verdicts.csv for one structure's `values`, one for each patient."""
    low, high = compute_confidence_interval(values)
    if measure in CONTOUR:
        low, high = max(low, 0.0), min(high, 1.0 if CONTOUR[measure].higher_is_better else math.inf)
    return {
        "measure": measure,
        "patients": len(drop_nan(values)),
        "mean": compute_mean(values),
        "ci95_low": low,
        "ci95_high": high,
        "limit": limit and limit.value,
        "verdict": limit and limit.evaluate_values(values),
    }


def list_limit_structures(path: Path) -> list[str]:
    """The structures that the limits table at `path` names, as it spells them."""
    names = (row["structure"] for row in read_table(path, _COLUMNS))
    return [name for name in dict.fromkeys(names) if name and name.casefold() != "all"]


def read_limits(path: Path, structures: Sequence[Structure]) -> list[Limit]:
    """The limits for `structures`. A row for one structure overrides a row for `all`."""
    values: dict[tuple[str | None, str], float] = {}
    errors = []
    for row in read_table(path, _COLUMNS):
        try:
            structure, measure, value = (
                _parse_structure(row, structures),
                _parse_measure(row),
                row.parse_number("limit"),
            )
            if value < 0 or (CONTOUR[measure].higher_is_better and value > 1):
                raise InputError(
                    f"{row.location}: {measure} cannot be {value:g}. Write a Dice like 0.85, a length in mm."
                )
            if values.setdefault((structure, measure), value) != value:
                raise InputError(f"{row.location}: that structure already has a limit for {measure}. Keep one.")
        except InputError as error:
            errors.append(str(error))
    if errors or not values:
        raise InputError("\n".join(errors) or f"{path} holds no limit. Add a line such as: all,dice,0.8")
    return [
        Limit(structure.name, measure, limit)
        for structure in structures
        for measure in CONTOUR
        if (limit := values.get((structure.name, measure), values.get((None, measure)))) is not None
    ]


def _parse_structure(row: TableRow, structures: Sequence[Structure]) -> str | None:
    if row["structure"].casefold() == "all":
        return None
    indices = match_structures(structures, [MatchCandidate(row["structure"])]).indices
    if 0 not in indices:
        names = ", ".join(structure.name for structure in structures)
        raise InputError(f"{row.location}: there is no structure '{row['structure']}'. Write {names} or all.")
    return structures[indices.index(0)].name


def _parse_measure(row: TableRow) -> str:
    if (name := normalize_column_name(row["measure"])) not in _SPELLINGS:
        raise InputError(f"{row.location}: '{row['measure']}' is no measure; expected one of {', '.join(CONTOUR)}.")
    return _SPELLINGS[name]
