"""A cohort's cases, worst first. worklist.csv is a view of the result directories and the refusals."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.storage import rename_with_retry
from bayesqa.core.tables import write_table
from bayesqa.output import result_directory
from bayesqa.output.record import IN_PROGRESS, REVIEWED, has_edits_after_review, read_latest_review
from bayesqa.output.refusals import read_refusals, remove_cohort_path

WORKLIST = "worklist.csv"
TO_REVIEW, REFUSED = "to review", "refused"
_CHECKSUM_LOG = ".written"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorklistEntry:
    name: str
    folder: Path
    state: str
    """One of: to review, in progress, reviewed, flagged, refused."""
    needs_review: bool = True
    dice: float | None = None
    """The lowest predicted Dice, or in a check the lowest agreement with a second opinion."""
    structure: str = ""
    """The structure with that score."""
    findings: int = 0
    reasons: tuple[str, ...] = ()
    is_check: bool = False
    heading: str = ""
    """How many of a check's contours were checked, and how."""
    reviewer: str = ""
    warnings: tuple[str, ...] = ()


def is_cohort(directory: Path) -> bool:
    return any(directory.glob(f"[!.]*/{result_directory.ARCHIVE}"))


def read_worklist(cohort: str | Path) -> list[WorklistEntry]:
    """List the cases of a cohort.

    Args:
        cohort: The directory that contains the result directories.

    Returns:
        The entries by descending review priority, with rejected cases last. Reviews do not change the order.
    """
    cohort = Path(cohort)
    entries, refusals = [], read_refusals(cohort)
    for directory in result_directory.list_result_directories(cohort):
        try:
            if directory.name not in refusals:
                entries.append(_read_entry(directory))
        except InputError as error:
            refusals[directory.name] = remove_cohort_path(str(error), cohort, directory.name)
    entries += [WorklistEntry(name, cohort / name, REFUSED, reasons=(reason,)) for name, reason in refusals.items()]
    return sorted(
        entries, key=lambda e: (e.state == REFUSED, not e.needs_review, 1 if e.dice is None else e.dice, e.name)
    )


def write_worklist(
    cohort: Path, write_page: Callable[[Path, Sequence[WorklistEntry]], None] | None = None
) -> list[WorklistEntry]:
    """Write worklist.csv and, with `write_page`, the cohort's report. Returns the entries."""
    # Read under the lock, so that the last of several processes writes the latest state.
    with result_directory.create_staging_directory(cohort / WORKLIST) as staging_directory:
        entries = read_worklist(cohort)
        if entries:
            rows = [_create_row(order, entry) for order, entry in enumerate(entries, 1)]
            write_table(staging_directory / WORKLIST, rows)
            if write_page and (len(entries) > 1 or _is_unmodified(cohort / result_directory.REPORT)):
                write_page(staging_directory / result_directory.REPORT, entries)
        for path in list(staging_directory.iterdir()):
            _publish_view(path, cohort / path.name)
    return entries


def _read_entry(directory: Path) -> WorklistEntry:
    summary = result_directory.read_summary(directory)
    _, record = read_latest_review(directory) or (None, {"state": TO_REVIEW, "reviewer": ""})
    is_approval_outdated = record["state"] == REVIEWED and has_edits_after_review(directory, summary, record)
    checked = summary.get("checked", ())
    scored = {row["structure"] for row in checked if row["status"] in ("model", "second opinion")}
    scores = [
        row
        for row in summary["structures"]
        if (not checked or row["name"] in scored) and row.get("visibility") != "outside"
    ]
    dice, structure = min(((row["predicted_dice"], row["name"]) for row in scores), default=(None, ""))
    return WorklistEntry(
        name=directory.name,
        folder=directory,
        state=IN_PROGRESS if is_approval_outdated else record["state"],
        needs_review=summary["needs_review"],
        dice=dice,
        structure=structure,
        findings=len(summary["findings"]),
        reasons=tuple(
            f"{row['name']}: {reason}" for row in checked or summary["structures"] for reason in row["reasons"]
        ),
        is_check=bool(checked),
        heading=summary.get("heading", ""),
        reviewer=record["reviewer"],
        warnings=tuple(summary.get("warnings", ())),
    )


def _create_row(order: int, entry: WorklistEntry) -> dict[str, Any]:
    measure = "agreement_with_model" if entry.is_check else "predicted_dice"
    return {
        "order": order,
        "case": entry.name,
        "state": entry.state,
        "needs_review": entry.needs_review,
        **({} if entry.state == REFUSED else {measure: entry.dice}),
        "structure": entry.structure,
        "findings": entry.findings,
        **({"checked": entry.heading} if entry.is_check else {}),
        "reasons": "; ".join(entry.reasons),
        "reviewer": entry.reviewer,
    }


def _publish_view(staged_path: Path, path: Path) -> None:
    """Replace `path`. If a user has modified it, as by typing notes, keep it under another name."""
    with path.with_name(_CHECKSUM_LOG).open("a", encoding="ascii") as log:
        print(result_directory.compute_checksum(staged_path), file=log)
    fallback_path = path.with_stem(f"{path.stem}-latest")
    try:
        _replace_keeping_edits(staged_path, path)
    except PermissionError:
        # Excel on Windows locks the file for as long as it is open.
        _replace_keeping_edits(staged_path, fallback_path)
        _logger.warning("%s is open in another program and is out of date. See %s.", path, fallback_path.name)
    else:
        with suppress(OSError):
            if _is_unmodified(fallback_path):
                fallback_path.unlink()


def _replace_keeping_edits(staged_path: Path, path: Path) -> None:
    if path.exists() and not _is_unmodified(path):
        kept_stem = f"{path.stem}-kept-{datetime.now():%Y%m%d-%H%M%S}-{result_directory.compute_checksum(path)}"
        rename_with_retry(path, path.with_stem(kept_stem))
    rename_with_retry(staged_path, path)


def _is_unmodified(path: Path) -> bool:
    """Return whether `path` exists and is as this program wrote it."""
    log_path = path.with_name(_CHECKSUM_LOG)
    return log_path.exists() and result_directory.compute_checksum(path) in log_path.read_text("ascii").split()
