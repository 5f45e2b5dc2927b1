"""Decide whether a result directory is up to date, may be written, or must be left as it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.output import result_directory


class OptionsConflictError(InputError):
    """The stored result is valid for the current inputs, but was computed with another model or other options."""


@dataclass(frozen=True)
class ResultVersion:
    """What a result is computed from."""

    fingerprints: dict[str, str]
    series_uid: str | None = None
    allows_update: bool = False
    """Whether it replaces, without `overwrite`, an unreviewed result from an earlier state of the same inputs."""


def is_up_to_date(directory: Path, version: ResultVersion, *, overwrite: bool) -> bool:
    """Return whether `directory` holds `version`. Raise `InputError` if it does not and must not be written.

    The caller holds the directory's lock.
    """
    summary = result_directory.find_summary(directory)
    changes = _list_changes(summary, version) if summary else set()
    error_type = OptionsConflictError if changes and changes <= {"model", "options"} else InputError
    description = "with another model or other options" if error_type is OptionsConflictError else "from other inputs"
    if result_directory.list_review_directories(directory) or result_directory.has_edited_labels(directory, summary):
        if summary and not changes:
            return True
        raise error_type(
            f"{directory} holds a reviewer's edits to a result {description}, and they are never replaced. "
            "Choose another output directory."
        )
    is_intact = False
    if summary:
        checksums = {name: result_directory.compute_checksum(directory / name) for name in summary["files"]}
        is_intact = all(checksums[name] in (None, expected) for name, expected in summary["files"].items())
        if is_intact and not changes:
            return None not in checksums.values()
    if overwrite or not any((directory / name).exists() for name in result_directory.MANAGED_FILES):
        return False
    if summary and is_intact and version.allows_update and _is_same_case(summary, version, changes):
        return False
    content = f"a result {description}" if changes else "files that the result would replace"
    raise error_type(
        f"{directory} already holds {content}. Choose another output directory, or replace it with --overwrite."
    )


def _list_changes(summary: Mapping[str, Any], version: ResultVersion) -> set[str]:
    changes = {key for key, value in version.fingerprints.items() if summary["fingerprints"].get(key) != value}
    if _get_series_uid(summary) != version.series_uid:
        changes.add("series")
    return changes


def _is_same_case(summary: Mapping[str, Any], version: ResultVersion, changes: set[str]) -> bool:
    """Return whether only the slices of one series changed, or only a check's contours or dose."""
    if changes & {"model", "options"}:
        return False
    if "scan" in changes:
        return version.series_uid is not None and "series" not in changes
    return "checked" in summary or "others" not in changes


def _get_series_uid(summary: Mapping[str, Any]) -> str | None:
    return summary.get("source_uids", {}).get("SeriesInstanceUID") or None
