"""`cases.csv`: which cases to use, with their split, site, patient and unlabelled structures."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.core.tables import TableRow, read_table, write_table
from bayesqa.datasets.case import DatasetCase
from bayesqa.datasets.splits import parse_split
from bayesqa.imaging.files import get_image_stem

FILE_NAME = "cases.csv"
_EXCLUDED = ("exclude", "excluded", "skip")
_EMPTY_VALUES = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "#n/a", "na", "nan", "none", "null")
_logger = logging.getLogger(__name__)


def apply_case_list(
    directory: Path, cases: list[DatasetCase], problems: list[str]
) -> tuple[list[DatasetCase], list[str]]:
    """Return the listed cases in list order, and the problems. Unlisted cases are dropped if the list has splits."""
    path = next((path for path in directory.iterdir() if path.name.lower() == FILE_NAME), None)
    if path is None:
        return cases, problems
    rows = read_table(path, ["case"])
    has_splits = any(_get_cell(row, "split") for row in rows)
    by_name = defaultdict(list)
    for case in cases:
        for key in dict.fromkeys((_normalize_case_name(case.name), _strip_leading_zeros(case.name))):
            by_name[key].append(case)
    listed: dict[str, DatasetCase | None] = {}
    problems = list(problems)
    for row in rows:
        try:
            name = _normalize_case_name(get_image_stem(Path(row["case"])))
            matches = [case for case in by_name[name] if _normalize_case_name(case.name) == name] or by_name[name]
            if row["split"].lower() in _EXCLUDED:
                listed |= dict.fromkeys(case.name for case in matches)
            elif len(matches) != 1:
                raise InputError(f"case '{row['case']}' matches {len(matches)} cases; expected 1. Correct the name.")
            elif listed.setdefault(matches[0].name, case := _apply_row(matches[0], row, has_splits)) != case:
                raise InputError(f"{case.name} is listed twice with different values. Keep one line.")
        except InputError as error:
            problems.append(f"{row.location}: {error}")
    unlisted_cases = [case for case in cases if case.name not in listed]
    if has_splits and unlisted_cases:
        _logger.warning(
            "Cases excluded because %s does not list them: %s.",
            path.name,
            ", ".join(case.name for case in unlisted_cases),
        )
    return [*filter(None, listed.values()), *([] if has_splits else unlisted_cases)], problems


def write_case_list(path: Path, cases: Sequence[DatasetCase]) -> None:
    """Write the splits of `cases`. Used as a data set's `cases.csv`, the file reproduces them."""
    write_table(path, [{"case": case.name, "split": f"{case.split} {case.test_set}".strip()} for case in cases])


def _apply_row(case: DatasetCase, row: TableRow, has_splits: bool) -> DatasetCase:
    if has_splits:
        split, test_set = parse_split(row["split"])
        if not split:
            raise InputError(f"split is '{row['split']}'; expected train, val, test or exclude.")
        case = replace(case, split=split, test_set=test_set)
    return replace(
        case,
        site=_get_cell(row, "site"),
        patient=_get_cell(row, "patient", "patient_id", "patientid") or case.patient,
        unlabeled=(*case.unlabeled, *_split_names(_get_cell(row, "unlabelled", "unlabeled"))),
        absent=_split_names(_get_cell(row, "absent")),
    )


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, re.split(r"[;,|+/]", text))))


def _get_cell(row: TableRow, *columns: str) -> str:
    return next((row[column] for column in columns if row[column].lower() not in _EMPTY_VALUES), "")


def _normalize_case_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _strip_leading_zeros(name: str) -> str:
    """Spreadsheets convert the case name 007 to 7."""
    return str(int(name)) if name.isdecimal() else _normalize_case_name(name)
