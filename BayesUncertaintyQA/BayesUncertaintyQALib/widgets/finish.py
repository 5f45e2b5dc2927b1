"""The end of a review: the reviewer's name, the approval and the exports."""

from collections.abc import Callable
from pathlib import Path

import qt
from slicer.i18n import tr as _

from bayesqa.imaging.files import sanitize_file_name
from BayesUncertaintyQALib.logic import dicom_case
from BayesUncertaintyQALib.logic.patients import get_public_scan
from BayesUncertaintyQALib.logic.review import Review
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.widgets import factories
from BayesUncertaintyQALib.widgets.status import StatusSection

REVIEWER_SETTING = "BayesUncertaintyQA/Reviewer"
_MAX_NAME_WIDTH = 100


class FinishSection:
    review: Review

    def __init__(self, runner: Runner, status: StatusSection, on_next_case: Callable[[bool], None]) -> None:
        """`on_next_case` saves a worklist's case, approved if its argument is True, and opens the next."""
        self._runner, self._status, self._on_next_case = runner, status, on_next_case
        self.reviewer = ""
        self.name_button = factories.create_button("", self._prompt_reviewer_name, _("The reviewer that records name."))
        self.export_button = factories.create_button(_("Export"), lambda: None)
        self.export_button.popupMode = qt.QToolButton.InstantPopup
        menu = qt.QMenu(self.export_button)
        self.export_button.setMenu(menu)
        self.actions = {}
        for extension, title, write in (
            (".dcm", _("RTSTRUCT, with the review's record..."), self.export_rtstruct),
            (".seg.nrrd", _("Segmentation, with the review's record..."), self.save_segmentation),
            (".html", _("Report of the contours before edits..."), self.write_report),
        ):
            self.actions[extension] = menu.addAction(title)
            self.actions[extension].connect(
                "triggered()", lambda write=write, extension=extension: self._prompt_output_path(write, extension)
            )
        self.later_button = factories.create_button(
            _("Later"),
            lambda: status.run_action(lambda: on_next_case(False)),
            _("Save unapproved, and open the next case."),
        )
        self.approve_button = factories.create_button(
            "",
            lambda: status.run_action(self._approve),
            _("Decide every finding first. A later change withdraws the approval."),
        )
        self.widget = factories.create_row(self.name_button, self.export_button, self.later_button, self.approve_button)
        self.set_reviewer(qt.QSettings().value(REVIEWER_SETTING, ""))

    def set_reviewer(self, name: str) -> None:
        self.reviewer = name.strip()
        title = self.name_button.fontMetrics().elidedText(self.reviewer, qt.Qt.ElideRight, _MAX_NAME_WIDTH)
        self.name_button.text = title.replace("&", "&&") or _("Your name...")

    def set_review(self, review: Review) -> None:
        self.review = review
        self.actions[".dcm"].enabled = dicom_case.can_export_rtstruct(review.case)
        self.update_widgets()

    def update_widgets(self) -> None:
        case, button = self.review.case, self.approve_button
        is_in_worklist = "result" in case.origin
        self.widget.enabled, self.later_button.visible = not self._runner.run, is_in_worklist
        button.enabled, button.checkable = not self.review.undecided, not is_in_worklist
        button.checked = not is_in_worklist and case.has_required_nodes and self.review.get_approver() is not None
        button.text = _("Approve, next case") if is_in_worklist else _("Approved") if button.checked else _("Approve")

    def save_segmentation(self, path: Path) -> None:
        dicom_case.save_review(self.review.case, self.reviewer, path)
        self._status.show_message(_("Saved {name}, with the record of the review beside it.").format(name=path.name))

    def export_rtstruct(self, path: Path) -> None:
        dicom_case.export_rtstruct(self._runner, self.review.case, self.reviewer, path)

    def write_report(self, path: Path) -> None:
        dicom_case.write_report(self._runner, self.review.case, path)

    def _prompt_reviewer_name(self) -> None:
        name = qt.QInputDialog.getText(self.widget, _("Reviewer"), _("Your name:"), qt.QLineEdit.Normal, self.reviewer)
        if name.strip():
            self.set_reviewer(name)
            qt.QSettings().setValue(REVIEWER_SETTING, self.reviewer)

    def _approve(self) -> None:
        if not self.reviewer:
            self._prompt_reviewer_name()
        if "result" in self.review.case.origin:
            self._on_next_case(True)
            return
        if self.approve_button.checked:
            self.review.approve_review(self.reviewer)
        else:
            self.review.approval = {}
        self.update_widgets()

    def _prompt_output_path(self, write: Callable[[Path], None], extension: str) -> None:
        stem = f"{get_public_scan(self.review.case.scan).name}-{'report' if extension == '.html' else 'reviewed'}"
        dialog = qt.QFileDialog(self.widget, _("Save as"), "", f"*{extension}")
        dialog.acceptMode, dialog.defaultSuffix = qt.QFileDialog.AcceptSave, extension[1:]
        dialog.selectFile(sanitize_file_name(stem) + extension)
        if dialog.exec():
            self._status.run_action(lambda: write(Path(dialog.selectedFiles()[0])))
        dialog.deleteLater()
