"""The reviewer's loop: select a finding or a structure, show it, correct it and decide it."""

from collections.abc import Callable

from slicer.i18n import tr as _

from bayesqa.core.contour import Contour
from bayesqa.core.result import Finding
from bayesqa.qa.outline_findings import TOO_LARGE
from BayesUncertaintyQALib.logic.corrections import Fix, compute_fixed_contour, find_emptied_slices, get_correction_kind
from BayesUncertaintyQALib.logic.display import CaseDisplay
from BayesUncertaintyQALib.logic.history import ReviewHistory
from BayesUncertaintyQALib.logic.review import Review
from BayesUncertaintyQALib.logic.structure_list import StructureRow, list_structure_rows
from BayesUncertaintyQALib.widgets.decisions import DecisionSection
from BayesUncertaintyQALib.widgets.editor import SegmentEditorSection
from BayesUncertaintyQALib.widgets.structures import StructuresSection, describe_finding


class FindingsController:
    review: Review
    display: CaseDisplay
    history: ReviewHistory

    def __init__(
        self,
        restore_views: Callable[[], bool],
        on_row_changed: Callable[[], None],
        on_decided: Callable[[], None],
        on_edited: Callable[[], None],
    ) -> None:
        """`restore_views` shows the case's scan, and returns whether the views showed another."""
        self._restore_views, self._on_row_changed = restore_views, on_row_changed
        self._on_decided, self._on_edited = on_decided, on_edited
        self.row: StructureRow | None = None
        self.finding: Finding | None = None
        self._fix: Fix | None = None
        self._ring: Contour | None = None
        self.editor = SegmentEditorSection(self._select_segment)
        self.structures = StructuresSection(
            self.select_row, self._set_verdict, on_decided, self._toggle_isolation, self.update_rows
        )
        self.decisions = DecisionSection(
            self.step_finding,
            self._mark_finding,
            self._preview_fix,
            self._apply_fix,
            lambda: self._move_in_history(self.history.undo),
            lambda: self._move_in_history(self.history.redo),
        )

    def set_review(self, review: Review, display: CaseDisplay) -> None:
        """Select the finding at which the review was left, or else the first undecided one."""
        self.review, self.display, self.history = review, display, ReviewHistory(review, self.editor)
        self.row = self.finding = None
        self.editor.set_case(review.case)
        self.structures.isolate.checked = display.is_isolated
        self.structures.filter_field.clear()
        self.update_rows()
        findings, undecided, rank = self._list_findings(), review.undecided, review.current_rank
        candidates = [*(f for f in findings if f.rank == rank), *(f for f in findings if f in undecided), *findings]
        if candidates:
            self.select_finding(candidates[0])
        else:
            self.select_row(next(iter(self.structures.rows), None), None)

    def clear_review(self) -> None:
        self.row = self.finding = None
        self.editor.set_case(None)
        self.structures.clear_rows()

    def update_rows(self) -> None:
        rows = list_structure_rows(self.review.case, by_dose=self.structures.by_dose.checked)
        self.structures.set_rows(self.review, rows)
        self.row = next((row for row in rows if self.row and row.key == self.row.key), None)
        self.structures.select_row(self.row, self.finding)

    def select_finding(self, finding: Finding) -> None:
        self.select_row(next(row for row in self.structures.rows if finding in row.findings), finding)

    def select_row(self, row: StructureRow | None, finding: Finding | None, *, is_framed: bool = True) -> None:
        """With `is_framed`, the views move to `finding`, or to the whole structure if that is None."""
        self._restore_views()
        is_other_row, self.row, self.finding = row != self.row, row, finding
        self.review.current_rank, self._ring = finding.rank if finding else 0, None
        key = row.key if row else ""
        if finding:
            self._ring = self.display.frame_finding(finding, self.review.get_finding_position(finding))
        elif is_framed:
            self.display.frame_segment(key)
        self.structures.select_row(row, finding)
        self.editor.select_segment(key)
        if self.display.is_isolated:
            self.display.isolate_segment(key)
        self._reset_preview()
        if is_other_row:
            self._on_row_changed()

    def step_finding(self, step: int) -> None:
        """Go to the next finding or, with a `step` of -1, the previous. Without findings, step through structures."""
        rows = self.structures.rows
        stops: list[tuple[StructureRow, Finding | None]] = [
            (row, each) for row in rows for each in (None, *row.findings)
        ]
        index = stops.index((self.row, self.finding)) if self.row else -1
        candidates = (stops[(index + step * offset) % len(stops)] for offset in range(1, len(stops) + 1))
        for row, finding in candidates:
            if finding or (not row.findings and (row.reasons or not self.review.findings)):
                self.select_row(row, finding)
                return

    def start_editing(self) -> None:
        self._return_to_case()
        self._reset_preview()
        self.decisions.enable_history_shortcuts(False)
        self.editor.start_editing(is_erasing=bool(self.finding and self.finding.hint == TOO_LARGE))
        self.display.show_layers()

    def stop_editing(self) -> None:
        self.editor.stop_editing()
        self.decisions.enable_history_shortcuts(True)

    def show_edits(self) -> None:
        """Update the widgets after the contours changed."""
        self.review.clear_undone_fixes()
        self.update_rows()
        self.editor.select_segment(self.row.key if self.row else "")
        self._reset_preview()
        self._on_decided()

    def update_buttons(self) -> None:
        decisions, mark = self.decisions, self.finding and self.review.get_mark(self.finding)
        for each_mark, button in decisions.mark_buttons.items():
            button.checked = each_mark == mark
        decisions.undo_button.enabled, decisions.redo_button.enabled = self.history.can_undo, self.history.can_redo

    def _list_findings(self) -> list[Finding]:
        return [finding for row in self.structures.rows for finding in row.findings]

    def _select_segment(self, segment_id: str) -> None:
        self.select_row(
            next((row for row in self.structures.rows if row.key == segment_id), None), None, is_framed=False
        )

    def _toggle_isolation(self) -> None:
        self.display.is_isolated = self.structures.isolate.checked
        self.display.isolate_segment(self.row.key if self.row and self.display.is_isolated else None)

    def _return_to_case(self) -> bool:
        """If the views show another scan, go back to the selection and return True."""
        was_elsewhere = self._restore_views()
        if was_elsewhere:
            self.select_row(self.row, self.finding)
        return was_elsewhere

    def _reset_preview(self) -> None:
        self.decisions.set_finding(
            self.finding, get_correction_kind(self.review.case, self.finding) if self.finding else None
        )
        self._show_preview(None)
        self.update_buttons()

    def _preview_fix(self, fix: Fix | None) -> None:
        if not self._return_to_case():
            self._show_preview(fix)

    def _show_preview(self, fix: Fix | None) -> None:
        case, finding, self._fix = self.review.case, self.finding, fix
        preview = compute_fixed_contour(case, finding, fix) if finding and fix else None
        opinion = case.get_opinion(self.row.structure) if self.row else None
        self.display.show_outlines(self._ring, opinion, preview)
        self.decisions.apply_button.enabled = bool(preview)
        self.decisions.set_legend(
            has_finding=bool(finding),
            has_opinion=bool(opinion),
            has_preview=bool(preview),
            is_calibrated=case.summary.is_calibrated,
        )
        self._show_description(self._describe_preview(finding, preview) if finding and fix else "")

    def _describe_preview(self, finding: Finding, preview: Contour | None) -> str:
        if not preview:
            return _("This changes nothing.")
        slice_count, is_current_emptied = find_emptied_slices(self.review.case, finding, preview)
        if is_current_emptied:
            return _("This removes the contour from the current slice, and from {count} in all.").format(
                count=slice_count
            )
        return (
            _("This removes the contour from {count} other slice(s).").format(count=slice_count) if slice_count else ""
        )

    def _show_description(self, remark: str = "") -> None:
        total_count, undecided_count, finding = len(self.review.findings), len(self.review.undecided), self.finding
        if not total_count:
            progress = _("No findings. That is not a pass: look through the contours yourself.")
        elif not undecided_count:
            progress = _("All decided. Look over the rest of the contours too.")
        else:
            progress = _("{count} of {total} findings to decide.").format(count=undecided_count, total=total_count)
        lines = [remark or progress]
        if finding:
            lines.insert(0, describe_finding(finding) + (f" ({finding.hint})" if finding.hint else ""))
        self.decisions.description.setPlainText("\n".join(lines))

    def _apply_fix(self) -> None:
        if self.finding and self._fix and not self._return_to_case():
            remark = self._describe_preview(
                self.finding, compute_fixed_contour(self.review.case, self.finding, self._fix)
            )
            self.editor.save_state()
            self.display.show_layers()  # Segment Editor clears the label layer when it receives a segmentation.
            self.review.apply_fix(self.finding, self._fix)
            self.history.clear_states()
            self._on_edited()
            self._show_description(remark)

    def _mark_finding(self, mark: str) -> None:
        finding = self.finding
        if not finding or self._return_to_case():
            self.update_buttons()
            return
        reconciled_mark = self.review.reconcile_mark(finding, mark)
        if reconciled_mark is None:
            self._show_description(_("This contour is unedited. Correct it first, or press Fine or Flag."))
            self.update_buttons()
            return
        if self.review.get_mark(finding) != reconciled_mark:
            self.history.save_state()
            self.review.set_mark(finding, reconciled_mark)
        self._go_to_undecided()

    def _set_verdict(self, verdict: str | None) -> None:
        if not self.row or self._return_to_case():
            self.structures.update_states()
            return
        self.history.save_state()
        self.review.set_verdict(self.row.key, verdict)
        self._show_decisions()

    def _go_to_undecided(self) -> None:
        findings, undecided = self._list_findings(), self.review.undecided
        index = findings.index(self.finding) if self.finding else 0
        if following := next((each for each in findings[index:] + findings if each in undecided), None):
            self.select_finding(following)
        self._show_decisions()

    def _show_decisions(self) -> None:
        self.structures.update_states()
        self._show_description()
        self.update_buttons()
        self._on_decided()

    def _move_in_history(self, move: Callable[[], None]) -> None:
        self._return_to_case()
        previous_marks = self.review.marks
        move()
        marks = self.review.marks
        self._on_edited()
        if changed := [each for each in self._list_findings() if marks.get(each.rank) != previous_marks.get(each.rank)]:
            self.select_finding(changed[0])
