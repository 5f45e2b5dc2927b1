"""A reviewer's work on the findings: marks, one-click fixes, and the approval."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import slicer

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import compute_bounding_box, resample_array
from bayesqa.core.result import Finding
from bayesqa.output.record import FINE, FIXED, FLAGGED, ContourNote, reconcile_decision
from bayesqa.output.reviews import require_reviewer_name
from BayesUncertaintyQALib.logic.case import JsonNodeParameter, SceneCase
from BayesUncertaintyQALib.logic.corrections import Fix, compute_fixed_contour
from BayesUncertaintyQALib.logic.segments import get_editing_grid, write_contour
from BayesUncertaintyQALib.logic.volumes import to_world

ACCEPTED = "accepted"
"""A contour's verdict is ACCEPTED, FLAGGED or None."""
ReviewState = tuple[dict[str, Any], dict[str, Any]]


class Review:
    decisions = JsonNodeParameter("decisions", {})
    """By a finding's rank: its `mark`, and the one-click `fix` if there was one."""
    current_rank = JsonNodeParameter("current_rank", 0)
    approval = JsonNodeParameter("approval", {})
    """The `reviewer` who approved, and the `digest` of the contours and marks that were approved."""
    notes = JsonNodeParameter("notes", {})
    """By segment ID: the `verdict`, the `digest` of the contour when it was given, and the `comment`."""

    def __init__(self, case: SceneCase) -> None:
        self.case, self.node = case, case.node
        self.findings = case.summary.findings

    def get_mark(self, finding: Finding) -> str | None:
        return self.decisions.get(str(finding.rank), {}).get("mark")

    @property
    def marks(self) -> dict[int, str]:
        return {int(rank): decision["mark"] for rank, decision in self.decisions.items()}

    @property
    def undecided(self) -> list[Finding]:
        decisions = self.decisions
        return [finding for finding in self.findings if str(finding.rank) not in decisions]

    def set_mark(self, finding: Finding, mark: str | None, fix: Fix | None = None) -> None:
        decisions = self.decisions
        decisions.pop(str(finding.rank), None)
        if mark:
            decisions[str(finding.rank)] = {"mark": mark, "fix": fix}
        self.decisions = decisions

    def get_state(self) -> ReviewState:
        return self.decisions, self.notes

    def restore_state(self, state: ReviewState) -> None:
        """Restore the marks and verdicts of `get_state`. Comments stay as they are."""
        comments = {key: self.get_comment(key) for key in self.notes}
        self.decisions, self.notes = state
        for segment_id in self.notes | comments:
            self.set_comment(segment_id, comments.get(segment_id, ""))

    def get_verdict(self, segment_id: str) -> str | None:
        """An acceptance ends when the contour is edited. A flag stays."""
        note = self.notes.get(segment_id, {})
        is_outdated = note.get("verdict") == ACCEPTED and note["digest"] != self._compute_contour_digest(segment_id)
        return None if is_outdated else note.get("verdict")

    def set_verdict(self, segment_id: str, verdict: str | None) -> None:
        """The contour's undecided findings follow its verdict."""
        self._update_note(segment_id, verdict=verdict, digest=verdict and self._compute_contour_digest(segment_id))
        segment_ids = self.case.segment_ids
        for finding in self.undecided if verdict else ():
            if segment_ids.get(finding.structure) == segment_id:
                self.set_mark(finding, FLAGGED if verdict == FLAGGED else self.reconcile_mark(finding, FINE))

    def get_comment(self, segment_id: str) -> str:
        return self.notes.get(segment_id, {}).get("comment", "")

    def set_comment(self, segment_id: str, comment: str) -> None:
        self._update_note(segment_id, comment=comment.strip())

    def export_notes(self) -> tuple[tuple[str, ...], dict[str, ContourNote]]:
        """Return the names of the flagged contours, and each contour's note by name, as a record takes them."""
        contours = self.case.get_contours_by_id("original") | self.case.get_contours_by_id()
        verdicts = {key: self.get_verdict(key) for key in self.notes if key in contours}
        flagged = tuple(contours[key].name for key, verdict in verdicts.items() if verdict == FLAGGED)
        return flagged, {
            contours[key].name: ContourNote(verdict == ACCEPTED, self.get_comment(key))
            for key, verdict in verdicts.items()
        }

    def import_notes(self, flagged: Collection[str], notes: Mapping[str, ContourNote]) -> None:
        """The inverse of `export_notes`."""
        for key, contour in (self.case.get_contours_by_id("original") | self.case.get_contours_by_id()).items():
            note = notes.get(contour.name, ContourNote())
            verdict = FLAGGED if contour.name in flagged else ACCEPTED if note.is_accepted else None
            if verdict or note.comment:
                self._update_note(key, verdict=verdict, digest=self._compute_contour_digest(key), comment=note.comment)

    def get_finding_position(self, finding: Finding) -> list[float]:
        """In the views' coordinates."""
        index = self.case.get_initial_grid("layers").physical_to_index(finding.centre_lps)
        return to_world(self.case.frame, self.case.grid.index_to_physical(index))

    def apply_fix(self, finding: Finding, fix: Fix) -> None:
        if contour := compute_fixed_contour(self.case, finding, fix):
            write_contour(self.case.segmentation, self.case.segment_ids[finding.structure], contour)
            self.set_mark(finding, FIXED, fix)

    def clear_undone_fixes(self) -> list[Finding]:
        """Make the marks agree with the edits. Returns the findings that are no longer fixed."""
        decisions, undone = self.decisions, []
        for finding in self.findings:
            decision = decisions.get(str(finding.rank), {})
            if decision.get("mark") in (FINE, FIXED):
                is_undone = decision["fix"] and not self.is_edited(finding)
                mark = None if is_undone else self.reconcile_mark(finding, decision["mark"])
                if mark != decision["mark"]:
                    self.set_mark(finding, mark)
                    undone += [] if mark else [finding]
        return undone

    def reconcile_mark(self, finding: Finding, mark: str) -> str | None:
        """Return `mark` as the record would state it: "fixed" needs an edit, and an edited finding is not "fine"."""
        return reconcile_decision(
            mark,
            is_finding_edited=mark == FINE and self.is_edited(finding),
            is_contour_changed=mark == FIXED and self._is_contour_changed(finding.structure),
        )

    def is_edited(self, finding: Finding) -> bool:
        """Return whether a voxel of `finding` differs from the original contour."""
        before, after = self.case.get_original_contour(finding.structure), self.case.get_contour(finding.structure)
        if before is None or after is None:
            return before is not after
        region = self.case.get_finding_voxels(finding.rank)
        grid = get_editing_grid(self.case.segmentation).create_covering_grid(region.grid)
        return bool(
            (after.resample_to(grid) != before.resample_to(grid))[resample_array(region.mask, region.grid, grid)].any()
        )

    def approve_review(self, reviewer: str) -> None:
        """Approve the contours and marks as they are now. Any later change withdraws the approval."""
        self.require_approvable(reviewer)
        self.approval = {"reviewer": reviewer, "digest": self.compute_digest()}

    def require_approvable(self, reviewer: str) -> None:
        self.clear_undone_fixes()
        if self.undecided:
            raise InputError(f"{len(self.undecided)} finding(s) are undecided. Decide every finding to approve.")
        require_reviewer_name(reviewer)

    def get_approver(self) -> str | None:
        """Return who approved the current contours and marks, or None."""
        approval = self.approval
        return approval["reviewer"] if approval and approval["digest"] == self.compute_digest() else None

    def compute_digest(self) -> str:
        """Return a hash of the marks, the notes, and of every segment's name and voxels. Saved scenes store it."""
        digest = hashlib.sha256(json.dumps(self.marks, sort_keys=True).encode())
        for contour in self.case.get_contours():
            digest.update(_serialize_contour(contour))
        if notes := self.notes:
            digest.update(json.dumps(notes, sort_keys=True).encode())
        return digest.hexdigest()

    def update_segment_statuses(self) -> None:
        """Set the status that Slicer's other modules show. This ends Segment Editor's redo history."""
        logic, segment_ids, marks = slicer.vtkSlicerSegmentationsModuleLogic, self.case.segment_ids, self.marks
        segments = self.case.segmentation.GetSegmentation()
        for key in segments.GetSegmentIDs():
            decisions = [marks.get(each.rank) for each in self.findings if segment_ids.get(each.structure) == key]
            decisions += filter(None, [self.get_verdict(key)])
            if any(decisions):
                status = (
                    logic.Flagged if FLAGGED in decisions else logic.Completed if all(decisions) else logic.InProgress
                )
                logic.SetSegmentStatus(segments.GetSegment(key), status)

    def _update_note(self, segment_id: str, **fields: str | None) -> None:
        notes = self.notes
        if note := {key: value for key, value in (notes.pop(segment_id, {}) | fields).items() if value}:
            notes[segment_id] = note
        self.notes = notes

    def _compute_contour_digest(self, segment_id: str) -> str:
        contour = self.case.get_segment_contour(segment_id)
        return hashlib.sha256(_serialize_contour(contour) if contour else b"").hexdigest()[:16]

    def _is_contour_changed(self, structure: str) -> bool:
        before, after = self.case.get_original_contour(structure), self.case.get_contour(structure)
        if before is None or after is None:
            return before is not after
        grids = [contour.grid for contour in (before, after) if not contour.is_empty]
        if before.name != after.name or not grids:
            return before.name != after.name
        grid = get_editing_grid(self.case.segmentation).create_covering_grid(*grids)
        return not np.array_equal(before.resample_to(grid), after.resample_to(grid))


def _serialize_contour(contour: Contour) -> bytes:
    """Independent of the padding around the mask."""
    box = compute_bounding_box(contour.mask)
    corner = box and (contour.grid.crop_to_box(box).affine.round(2) + 0).tolist()
    return json.dumps([contour.name, corner]).encode() + (contour.mask[box].tobytes() if box else b"")
