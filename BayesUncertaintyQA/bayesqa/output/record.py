"""The record of a review: reviewer, time, sources, decisions and contour changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from bayesqa.core import schema
from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.core.storage import read_json, require_version
from bayesqa.output import result_directory
from bayesqa.output.edits import ReviewBaseline, find_renames, measure_changes
from bayesqa.output.privacy import get_public_scan_name
from bayesqa.version import __version__

FORMAT_VERSION = 1
FINE, FIXED, FLAGGED = DECISIONS = ("fine", "fixed", "flagged")
IN_PROGRESS, REVIEWED = "in progress", "reviewed"
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


@dataclass(frozen=True)
class ContourNote:
    """What a reviewer said about a contour as a whole."""

    is_accepted: bool = False
    comment: str = ""


@dataclass(frozen=True)
class ReviewSnapshot:
    """The state of a review, from which its record is written."""

    contours: Sequence[Contour]
    decisions: Mapping[int, str]
    """By finding rank."""
    reviewer: str
    is_approved: bool = False
    """Whether the reviewer explicitly approved exactly these contours."""
    flagged: Collection[str] = ()
    notes: Mapping[str, ContourNote] = field(default_factory=dict)
    """By contour name."""


def build_review_record(baseline: ReviewBaseline, review: ReviewSnapshot) -> dict[str, Any]:
    """Return the record of `review`. Each decision is recorded as `reconcile_decision` returns it.

    An approval excludes a contour that is empty, flagged, or has a flagged finding.
    """
    summary, original, contours = baseline.summary, baseline.original, review.contours
    decisions, flagged, is_approved = review.decisions, review.flagged, review.is_approved
    if unknown := set(decisions.values()) - set(DECISIONS):
        raise InputError(f"decisions contains {min(unknown)!r}; expected one of: {', '.join(DECISIONS)}.")
    axial_grid = baseline.scan.grid.reorient_to_lps()
    before, after = ({contour.name: contour for contour in group} for group in (original, contours))
    renames = find_renames(original, contours, axial_grid)
    new_names = {original_name: name for name, original_name in renames.items()}
    original_structures, structures = summary.get_structure_names_by_contour(), baseline.map_structures(contours)
    rows, edited_ranks, ranks_of_changed_contours = [], set(), set()
    for name in dict.fromkeys(new_names.get(name, name) for name in before | after):
        original_name = renames.get(name, name)
        pair = before.get(original_name), after.get(name)
        changes = measure_changes(*pair, axial_grid)
        finding_names = {original_name, original_structures.get(original_name)}
        ranks = {finding.rank for finding in summary.findings if finding.structure in finding_names}
        if changes["changed"] or name in renames:
            ranks_of_changed_contours |= ranks
            edited_ranks |= ranks & baseline.find_edited_ranks(*pair)
        is_flagged = name in flagged or original_name in flagged
        is_excluded = is_flagged or structures.get(name) in flagged or FLAGGED in map(decisions.get, ranks)
        note = review.notes.get(name, ContourNote())
        rows.append(
            {
                "name": name,
                "renamed_from": renames.get(name),
                "structure": structures.get(name),
                "flagged": is_flagged,
                "accepted": note.is_accepted,
                "comment": note.comment,
                "approved": is_approved and name in after and not after[name].is_empty and not is_excluded,
                **changes,
            }
        )
    findings = [
        schema.FINDING.to_json(finding)
        | {
            "decision": reconcile_decision(
                decisions.get(finding.rank),
                is_finding_edited=finding.rank in edited_ranks,
                is_contour_changed=finding.rank in ranks_of_changed_contours,
            )
        }
        for finding in summary.findings
    ]
    has_flags = bool(flagged) or any(finding["decision"] == FLAGGED for finding in findings)
    return {
        "format_version": FORMAT_VERSION,
        "software": f"bayesqa {__version__}",
        "notice": summary.card.notice,
        "reviewer": review.reviewer,
        "time": datetime.now().astimezone().isoformat(timespec="seconds"),
        "state": FLAGGED if has_flags else REVIEWED if is_approved else IN_PROGRESS,
        "scan": get_public_scan_name(baseline.scan),
        "source_uids": collect_source_uids(baseline.scan, baseline.uids),
        "model": summary.card.name,
        "model_sha256": summary.card.weights_sha256,
        "findings": findings,
        "contours": rows,
    }


def reconcile_decision(decision: str | None, *, is_finding_edited: bool, is_contour_changed: bool) -> str | None:
    """Return the decision that agrees with the edits.

    "fixed" is withdrawn if the finding's contour is unchanged. "fine" becomes "fixed" if its voxels were edited.
    """
    if decision == FIXED and not is_contour_changed:
        return None
    return FIXED if decision == FINE and is_finding_edited else decision


def read_latest_review(directory: Path) -> tuple[Path, dict[str, Any]] | None:
    """Return the directory and the record of the latest review of the result in `directory`."""
    review_directories = result_directory.list_review_directories(directory)
    if not review_directories:
        return None
    path = review_directories[-1] / result_directory.RECORD
    record = read_json(path)
    require_version(record, FORMAT_VERSION, path)
    return path.parent, record


def has_edits_after_review(directory: Path, summary: dict[str, Any], record: Mapping[str, Any]) -> bool:
    """Return whether another program has changed labels.nii.gz since `record`, which is empty without a review."""
    is_same_file = result_directory.compute_checksum(directory / result_directory.LABELS) == record.get("labels_then")
    return not is_same_file and result_directory.has_edited_labels(directory, summary)


def collect_source_uids(scan: Scan, other_uids: Mapping[str, str]) -> dict[str, str]:
    return {key: scan.header[key] for key in _UIDS if scan.header.get(key)} | dict(other_uids)
