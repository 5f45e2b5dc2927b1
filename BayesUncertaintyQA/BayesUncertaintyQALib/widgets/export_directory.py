"""Select a case of a planning system's export directory."""

from collections.abc import Callable
from pathlib import Path

from slicer.i18n import tr as _

from bayesqa.imaging.dicom.discovery import ExportCase
from bayesqa.worker import dicom_jobs
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.widgets import factories


class ExportDirectorySection:
    def __init__(self, runner: Runner, on_case_selected: Callable[[], None]) -> None:
        self._runner, self._on_case_selected = runner, on_case_selected
        self.directory = Path()
        self._cases: list[ExportCase] = []
        self.directory_field = factories.create_path_field(self._clear_cases, _("A DICOM export."), is_directory=True)
        self.read_button = factories.create_tool_button(
            _("Read"), self._read_directory, _("List the directory's patients.")
        )
        self.case_box = factories.create_combo_box(on_case_selected)
        self.widget = factories.create_column(
            factories.create_labeled_row(_("Directory:"), self.directory_field),
            factories.create_labeled_row(_("Patient:"), self.case_box, self.read_button),
        )
        self.read_button.enabled = False

    @property
    def case(self) -> ExportCase | None:
        return self._cases[self.case_box.currentIndex] if self._cases else None

    def _clear_cases(self) -> None:
        self.read_button.enabled = bool(factories.get_path(self.directory_field))
        self._show_cases([])

    def _read_directory(self) -> None:
        self.directory = Path(self.directory_field.currentPath).resolve()
        self._runner.start_job(dicom_jobs.list_cases, (self.directory,), self._show_cases)

    def _show_cases(self, cases: list[ExportCase]) -> None:
        self._cases = cases
        self.case_box.clear()
        for case in cases:
            self.case_box.addItem(
                f"{case.patient}: {case.contours_file.name}{_(' (refused)') if case.error_message else ''}"
            )
        self._on_case_selected()
