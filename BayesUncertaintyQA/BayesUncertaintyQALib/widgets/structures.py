"""The structure list, with each structure's findings below it, and the verdict and comment of the selected one."""

from collections.abc import Callable
from functools import partial

import qt
from slicer.i18n import tr as _

from bayesqa.core.result import Finding
from bayesqa.output.record import FINE, FIXED, FLAGGED
from BayesUncertaintyQALib.logic.review import ACCEPTED, Review
from BayesUncertaintyQALib.logic.structure_list import ADDED, EMPTY, MISSING, OUTSIDE, StructureRow
from BayesUncertaintyQALib.widgets import factories

NAME_COLUMN, VOLUME_COLUMN, DICE_COLUMN, CHECK_COLUMN, STATE_COLUMN = range(5)


class StructuresSection:
    review: Review

    def __init__(
        self,
        on_selected: Callable[[StructureRow, Finding | None], None],
        on_verdict: Callable[[str | None], None],
        on_comment: Callable[[], None],
        on_isolated: Callable[[], None],
        on_order_changed: Callable[[], None],
    ) -> None:
        self._on_selected, self._on_verdict, self._on_comment = on_selected, on_verdict, on_comment
        self.rows: list[StructureRow] = []
        self._current: StructureRow | None = None
        self._warning_icon = qt.QApplication.style().standardIcon(qt.QStyle.SP_MessageBoxWarning)
        self.filter_field = qt.QLineEdit()
        self.filter_field.placeholderText, self.filter_field.clearButtonEnabled = _("Filter"), True
        self.filter_field.connect("textChanged(QString)", lambda text: self._apply_filter())
        self.open_only = factories.create_check_box(
            _("To review"), self._apply_filter, _("List only what needs review.")
        )
        self.isolate = factories.create_check_box(_("Isolate"), on_isolated, _("Draw only the selected structure."))
        self.by_dose = factories.create_check_box(_("By dose"), on_order_changed, _("Highest dose first."))
        self.tree = tree = qt.QTreeWidget()
        tree.setHeaderLabels([_("Structure"), "ml", "Dice", _("Check"), _("State")])
        tree.uniformRowHeights, tree.indentation, tree.expandsOnDoubleClick = True, 12, False
        tree.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
        tree.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
        tree.minimumHeight = 5 * tree.fontMetrics().height()
        factories.configure_header(tree.header(), NAME_COLUMN)
        tree.connect("itemSelectionChanged()", self._handle_selection)
        self.details = factories.create_text_box(2)
        self.verdict_buttons = {
            verdict: factories.create_tool_button(
                title,
                partial(self._toggle_verdict, verdict),
                tooltip,
            )
            for verdict, title, tooltip in (
                (ACCEPTED, _("Accept structure (A)"), _("The whole contour is right, its undecided findings too.")),
                (FLAGGED, _("Flag structure"), _("Someone else must look at it. It is recorded as not approved.")),
            )
        }
        for button in self.verdict_buttons.values():
            button.checkable = True
        self.comment_field = qt.QLineEdit()
        self.comment_field.placeholderText = _("Comment")
        self.comment_field.connect("textEdited(QString)", self._set_comment)
        for field in (self.filter_field, self.comment_field):
            # With the focus, a field would receive the single-letter shortcuts as text.
            field.focusPolicy = qt.Qt.ClickFocus
            field.connect("returnPressed()", field.clearFocus)
        self.widget = factories.create_column(
            factories.create_row(self.filter_field, self.open_only, self.isolate, self.by_dose),
            tree,
            self.details,
            factories.create_row(*self.verdict_buttons.values(), self.comment_field),
        )
        self.widget.layout().setContentsMargins(4, 4, 4, 4)
        self.widget.layout().setStretchFactor(tree, 1)

    def set_rows(self, review: Review, rows: list[StructureRow]) -> None:
        self.review, self.rows, summary = review, rows, review.case.summary
        self.by_dose.visible = any(finding.dose_gy is not None for finding in review.findings)
        self.tree.setColumnHidden(CHECK_COLUMN, not summary.checked)
        header = self.tree.headerItem()
        header.setToolTip(CHECK_COLUMN, summary.heading if summary.checked else "")
        header.setText(DICE_COLUMN, "Dice" if summary.checked else _("Predicted Dice"))
        header.setToolTip(
            DICE_COLUMN, _("With the second opinion, before edits.") if summary.checked else _("Before edits.")
        )
        checks = {"model": _("model"), "second opinion": _("opinion"), "rules": _("rules")}
        segments = review.case.segmentation.GetSegmentation()
        with factories.block_signals(self.tree):
            self.tree.clear()
            for row in rows:
                dice = "" if row.dice is None else f"{row.dice:.2f}"
                item = qt.QTreeWidgetItem(self.tree, [row.name, "", dice, checks.get(row.status, _("none"))])
                item.setToolTip(NAME_COLUMN, factories.format_tooltip(row.name))
                if segment := segments.GetSegment(row.key):
                    item.setIcon(NAME_COLUMN, factories.create_color_icon([255 * part for part in segment.GetColor()]))
                for finding in row.findings:
                    child = qt.QTreeWidgetItem(item)
                    child.setFirstColumnSpanned(True)
                    child.setToolTip(NAME_COLUMN, factories.format_tooltip(describe_finding(finding)))
        self.update_states()

    def clear_rows(self) -> None:
        self.rows, self._current = [], None
        with factories.block_signals(self.tree):
            self.tree.clear()

    def update_states(self) -> None:
        """Update what follows the edits and the decisions."""
        marks, mark_titles = self.review.marks, {FINE: _("Fine"), FIXED: _("Fixed"), FLAGGED: _("Flagged")}
        for index, row in enumerate(self.rows):
            item, contour = self.tree.topLevelItem(index), self.review.case.get_segment_contour(row.key)
            volume_ml = contour.volume_ml if contour else 0
            item.setText(VOLUME_COLUMN, f"{volume_ml:.{2 if volume_ml < 1 else 1}f}" if contour else "")
            state, is_open = self._get_state(row, marks)
            item.setText(STATE_COLUMN, state)
            item.setIcon(STATE_COLUMN, self._warning_icon if is_open else qt.QIcon())
            for child_index, finding in enumerate(row.findings):
                prefix = f"{mark_titles[marks[finding.rank]]}: " if finding.rank in marks else ""
                dose = "" if finding.dose_gy is None else f", {finding.dose_gy:.0f} Gy"
                item.child(child_index).setText(NAME_COLUMN, f"{prefix}{_get_reason(finding)}{dose}")
        self._update_note()

    def select_row(self, row: StructureRow | None, finding: Finding | None) -> None:
        self._current = row
        self._apply_filter()
        with factories.block_signals(self.tree):
            self.tree.collapseAll()
            self.tree.clearSelection()
            if row:
                item = self.tree.topLevelItem(self.rows.index(row))
                item.setExpanded(True)
                self.tree.scrollToItem(item)
                self.tree.setCurrentItem(item.child(row.findings.index(finding)) if finding else item)
        self.details.setPlainText(_describe_checks(row) if row else "")
        self.comment_field.clearFocus()
        self._update_note()

    def _get_state(self, row: StructureRow, marks: dict[int, str]) -> tuple[str, bool]:
        """Return the text of the state column, and whether the structure still needs review."""
        verdict, row_marks = self.review.get_verdict(row.key), [marks.get(finding.rank) for finding in row.findings]
        if undecided_count := row_marks.count(None):
            return _("{count} to decide").format(count=undecided_count), True
        if verdict == FLAGGED or FLAGGED in row_marks:
            return _("flagged"), False
        if verdict or row_marks:
            return _("accepted") if verdict else _("decided"), False
        statuses = {MISSING: _("missing"), EMPTY: _("empty"), OUTSIDE: _("outside scan"), ADDED: _("added")}
        default = _("needs review") if row.reasons else _("unchecked") if row.status == "unchecked" else _("no warning")
        return statuses.get(row.status, default), bool(row.reasons)

    def _apply_filter(self) -> None:
        text, marks = self.filter_field.text.strip().casefold(), self.review.marks if self.rows else {}
        for index, row in enumerate(self.rows):
            is_match = text in f"{row.name} {row.structure}".casefold()
            is_open = not self.open_only.checked or row == self._current or self._get_state(row, marks)[1]
            self.tree.topLevelItem(index).setHidden(not (is_match and is_open))

    def _update_note(self) -> None:
        key = self._current.key if self._current else ""
        has_contour = bool(
            self.review.case.get_segment_contour(key) or self.review.case.get_segment_contour(key, "original")
        )
        for verdict, button in self.verdict_buttons.items():
            button.enabled, button.checked = has_contour, self.review.get_verdict(key) == verdict
        self.comment_field.enabled = has_contour
        if not self.comment_field.hasFocus():
            self.comment_field.text = self.review.get_comment(key)

    def _toggle_verdict(self, verdict: str) -> None:
        self._on_verdict(verdict if self.verdict_buttons[verdict].checked else None)

    def _set_comment(self, text: str) -> None:
        if self._current:
            self.review.set_comment(self._current.key, text)
            self._on_comment()

    def _handle_selection(self) -> None:
        for item in self.tree.selectedItems():
            parent = item.parent()
            row = self.rows[self.tree.indexOfTopLevelItem(parent or item)]
            self._on_selected(row, row.findings[parent.indexOfChild(item)] if parent else None)


def describe_finding(finding: Finding) -> str:
    return finding.description or f"{finding.structure}: {_get_reason(finding)}, slice {finding.slice}"


def _get_reason(finding: Finding) -> str:
    return finding.reason or finding.hint or _("uncertain edge")


def _describe_checks(row: StructureRow) -> str:
    if row.status == OUTSIDE:
        return _("It lies outside the scan.")
    if row.status == MISSING:
        return _("No contour is named like {name}. If one is meant for it, rename it and check again.").format(
            name=row.name
        )
    sentences = []
    if row.dice_interval:
        sentences.append(_("Predicted Dice {:.2f} to {:.2f}.").format(*row.dice_interval))
    elif row.checks or row.status in ("model", "rules"):
        sentences.append(_("Checks: {names}.").format(names=", ".join(row.checks or [row.status])))
    else:
        sentences.append(_("No check ran."))
    listed = tuple(map(_get_reason, row.findings))
    if reasons := [reason for reason in row.reasons if not reason.startswith(listed)]:
        sentences.insert(0, _("Review: {reasons}.").format(reasons="; ".join(reasons)))
    return " ".join(sentences)
