"""Finds the approved contour sets that a protocol is learned from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.datasets.case import TEST, DatasetCase
from bayesqa.datasets.case_list import apply_case_list
from bayesqa.datasets.layouts import find_cases
from bayesqa.imaging.dataset_description import DatasetDescription, read_description
from bayesqa.imaging.files import get_image_extension
from bayesqa.imaging.read_contours import read_contours


@dataclass(frozen=True)
class ApprovedCase:
    name: str
    read: Callable[[], tuple[Scan | None, list[Contour]]]
    unlabeled: tuple[str, ...] = ()


def find_approved_cases(directory: Path) -> tuple[list[ApprovedCase], list[str]]:
    """The cases of a data set or a DICOM export, except its test split, and a message for everything omitted.

    If `directory` holds no scans, each of its entries is a contour set: a label map or a directory of masks.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Give the directory that holds the approved cases.")
    description = read_description(directory)
    cases, messages = find_cases(directory)
    if not cases:
        paths = [path for path in sorted(directory.iterdir()) if _is_contour_set(path)]
        approved = [ApprovedCase(path.name, partial(_read_without_scan, path, description)) for path in paths]
        return approved, [] if approved else messages
    cases, messages = apply_case_list(directory, cases, messages)
    if test_count := sum(case.split == TEST for case in cases):
        messages.append(f"{test_count} cases are in the test split.")
    return [
        ApprovedCase(case.name, partial(_read_with_scan, case, description), _split_unlabeled(case))
        for case in cases
        if case.split != TEST
    ], messages


def _is_contour_set(path: Path) -> bool:
    return not path.name.startswith(".") and any(map(get_image_extension, path.iterdir() if path.is_dir() else [path]))


def _split_unlabeled(case: DatasetCase) -> tuple[str, ...]:
    """A cell of `cases.csv` holds either one name with spaces or several names separated by spaces."""
    return tuple(name for text in case.unlabeled for name in (text, *text.split()))


def _read_with_scan(case: DatasetCase, description: DatasetDescription) -> tuple[Scan, list[Contour]]:
    scan, contours = case.read_scan_and_contours()
    return scan, description.assign_names(contours)


def _read_without_scan(path: Path, description: DatasetDescription) -> tuple[None, list[Contour]]:
    return None, description.assign_names(read_contours(path))
