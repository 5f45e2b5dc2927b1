"""Classifies a structure set as automatic or approved, and pairs the sets of one scan."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

from pydicom.datadict import tag_for_keyword
from pydicom.dataset import Dataset

from bayesqa.core.errors import InputError
from bayesqa.output.history import SetRecord

AUTOMATIC, APPROVED, UNKNOWN = "automatic", "approved", "unknown"
_PATH_KEYWORD = "path"
_TIME_KEYWORD_PREFIXES = ("Review", "StructureSet", "Content", "InstanceCreation", "Series")


@dataclass(frozen=True)
class RoleRule:
    """Matches a set if the attribute `keyword`, or the file's relative path, matches the wildcard `pattern`."""

    keyword: str
    pattern: str

    @classmethod
    def from_text(cls, text: str) -> "RoleRule":
        keyword, separator, pattern = (part.strip() for part in text.partition("="))
        if not separator or not keyword or (keyword != _PATH_KEYWORD and tag_for_keyword(keyword) is None):
            raise InputError(
                f"The rule {text!r} is invalid; expected KEYWORD=PATTERN with a DICOM keyword or 'path', "
                "such as StructureSetLabel=AI* or path=auto/*."
            )
        return cls(keyword, pattern.casefold().replace("\\", "/"))

    def matches_dataset(self, dataset: Dataset, relative_path: str) -> bool:
        values = [relative_path] if self.keyword == _PATH_KEYWORD else _list_values(dataset, self.keyword)
        return any(fnmatchcase(value.casefold().replace("\\", "/"), self.pattern) for value in values)


def classify_set(
    dataset: Dataset, relative_path: str, automatic_rules: Sequence[RoleRule], approved_rules: Sequence[RoleRule]
) -> str:
    """A role applies if all of its rules match. With rules for one role only, every other set has the other role."""
    status = str(dataset.get("ApprovalStatus") or "").upper()
    is_automatic, is_approved = (
        all(rule.matches_dataset(dataset, relative_path) for rule in rules)
        for rules in (automatic_rules, approved_rules)
    )
    if not automatic_rules and not approved_rules:
        is_approved = status == "APPROVED"
        algorithms = {
            value.upper()
            for keyword in ("ROIGenerationAlgorithm", "SegmentAlgorithmType")
            for value in _list_values(dataset, keyword)
        }
        is_automatic = not is_approved and ("AUTOMATIC" in algorithms or not any(algorithms))
    elif not approved_rules:
        is_approved = not is_automatic
    elif not automatic_rules:
        is_automatic = not is_approved
    if is_automatic == is_approved or (is_approved and status == "REJECTED"):
        return UNKNOWN
    return AUTOMATIC if is_automatic else APPROVED


def get_set_time(dataset: Dataset) -> datetime | None:
    """When the set was approved, or else last written."""
    for prefix in _TIME_KEYWORD_PREFIXES:
        date, time = (re.sub(r"\D", "", str(dataset.get(prefix + suffix) or "")) for suffix in ("Date", "Time"))
        with suppress(ValueError):
            if len(date) == 8:
                return datetime.strptime(date + time[:6].ljust(6, "0"), "%Y%m%d%H%M%S")
    return None


def get_software_name(dataset: Dataset) -> str:
    keywords = ("Manufacturer", "ManufacturerModelName", "SoftwareVersions")
    values = (value for keyword in keywords for value in _list_values(dataset, keyword))
    return " ".join(dict.fromkeys(filter(None, values))) or "not stated"


def group_by_scan(records: Sequence[SetRecord]) -> Iterator[list[SetRecord]]:
    """By patient, frame of reference and series. A set that names no series joins its frame's only series."""
    frames = defaultdict(list)
    for record in records:
        frames[record.frame_key].append(record)
    for members in frames.values():
        series_keys = sorted({record.series_key for record in members})
        if len(series_keys) == 1 or (len(series_keys) == 2 and not series_keys[0]):
            yield members
        else:
            yield from ([record for record in members if record.series_key == key] for key in series_keys)


def find_pairing_error(group: Sequence[SetRecord], present_keys: Collection[str]) -> str | None:
    """Why the sets of one scan cannot be compared. `present_keys` are those of the sets whose file exists."""
    roles = [record.role for record in group]
    automatic_count, approved_count = roles.count(AUTOMATIC), roles.count(APPROVED)
    if automatic_count == approved_count == 1:
        is_present = all(record.key in present_keys for record in group if record.role != UNKNOWN)
        return None if is_present else "a file was removed before its counterpart arrived"
    if roles == [AUTOMATIC]:
        return "no approved set yet"
    if roles == [APPROVED]:
        return "no automatic set"
    return f"ambiguous: {automatic_count} automatic, {approved_count} approved, {roles.count(UNKNOWN)} of unknown role"


def _list_values(dataset: Dataset, keyword: str) -> list[str]:
    """Of the set itself, or else of its ROIs or segments."""
    items = [dataset]
    if keyword not in dataset:
        items = [*dataset.get("StructureSetROISequence", []), *dataset.get("SegmentSequence", [])]
    elements = [item[keyword] for item in items if keyword in item]
    return [str(value or "").strip() for each in elements for value in (each.value if each.VM > 1 else [each.value])]
