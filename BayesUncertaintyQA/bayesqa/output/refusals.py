"""The refused cases of a cohort. Each has its own file, so that concurrent processes do not conflict.

A refusal takes precedence over the case's earlier result in the worklist.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.storage import read_json, write_json
from bayesqa.output import result_directory
from bayesqa.output.batch_item import BatchItem
from bayesqa.output.naming import get_case_key
from bayesqa.output.privacy import redact_paths
from bayesqa.output.sources import find_sources, hash_path, resolve_source

_PREFIX = ".refused-"
_SUFFIXES = (".private.json", ".json")
"""The file holds the path of the scan. The first release used the second suffix."""


def read_refusals(cohort: Path) -> dict[str, str]:
    """Return the reason of each refusal by case name."""
    return {refusal["name"]: refusal["reason"] for refusal in _read_refusal_files(cohort)}


def save_refusal(directory: Path, item: BatchItem, reason: str) -> None:
    """Store `reason` without the paths that it names, unless `directory` holds the result of another case."""
    if summary := result_directory.find_summary(directory):
        with suppress(InputError):
            sources = find_sources(summary, directory)
            is_other_case = get_case_key(sources, summary["identity"]) != get_case_key(item.sources, item.identity)
            if sources and is_other_case and all(path.exists() for path in sources.values()):
                return
    reason = remove_cohort_path(reason, directory.parent, directory.name)
    _write_refusal(directory, item.sources["scan"], redact_paths(reason, item.sources.values(), directory.name))


def remove_refusal(directory: Path) -> None:
    for suffix in _SUFFIXES:
        directory.with_name(f"{_PREFIX}{directory.name}{suffix}").unlink(missing_ok=True)


def update_refusals(cohort: Path, items_by_name: Mapping[str, BatchItem]) -> None:
    """Account for the cases that are not among `items_by_name`.

    A refusal is removed if its input is gone or now belongs to a case of another name. A result is refused if its
    contour file in an export directory now holds another object.
    """
    scans = {resolve_source(path) for item in items_by_name.values() for path in item.sources.values()}
    for refusal in _read_refusal_files(cohort):
        directory, source = cohort / refusal["name"], Path(refusal["source"])
        is_obsolete = not source.exists() or resolve_source(source) in scans
        if is_obsolete and directory.name not in items_by_name and not (directory / result_directory.SUMMARY).exists():
            remove_refusal(directory)
    names_by_path_hash = {
        hash_path(item.files["contours"]): name for name, item in items_by_name.items() if item.identity
    }
    for directory in result_directory.list_result_directories(cohort) if names_by_path_hash else ():
        summary = result_directory.find_summary(directory)
        if summary and summary["identity"] and directory.name not in items_by_name:
            name = names_by_path_hash.get(summary.get("input_files", {}).get("contours", {}).get("path_hash"))
            if name and not result_directory.list_review_directories(directory):
                reason = f"The contour file or its scan changed after this check. See case {name}."
                _write_refusal(directory, items_by_name[name].sources["scan"], reason)


def remove_cohort_path(message: str, cohort: Path, case_name: str) -> str:
    """Shorten the case's path in `message` to its name, since the output directory may be named after a patient."""
    return message.replace(str(cohort / case_name), case_name)


def _write_refusal(directory: Path, source: Path, reason: str) -> None:
    refusal = {"name": directory.name, "source": str(source.absolute()), "reason": reason}
    # On a full disk only the command's own message reports the refusal.
    with suppress(OSError):
        path = directory.with_name(f"{_PREFIX}{directory.name}{_SUFFIXES[0]}")
        write_json(path, {"format_version": result_directory.FORMAT_VERSION, **refusal})
        directory.with_name(f"{_PREFIX}{directory.name}{_SUFFIXES[1]}").unlink(missing_ok=True)


def _read_refusal_files(cohort: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(cohort.glob(f"{_PREFIX}*.json")):
        try:
            yield read_json(path)
        except InputError:
            if path.exists():  # Otherwise another process has just removed it.
                raise
