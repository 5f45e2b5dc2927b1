"""The worklist, which stays in view beside the review. Leaving a case saves it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import qt
from slicer.i18n import tr as _

from bayesqa.core.errors import InputError
from bayesqa.imaging.files import get_image_extension
from bayesqa.output.record import IN_PROGRESS
from bayesqa.output.result_directory import list_review_directories
from bayesqa.output.worklist import REFUSED, TO_REVIEW, WorklistEntry, read_worklist
from bayesqa.worker.jobs import RunOptions
from BayesUncertaintyQALib.logic import cohort
from BayesUncertaintyQALib.logic.background import BackgroundTasks
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.intake import Intake
from BayesUncertaintyQALib.logic.prefetch import CasePrefetcher
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.widgets import factories
from BayesUncertaintyQALib.widgets.main_window import is_window_low
from BayesUncertaintyQALib.widgets.status import StatusSection

_OPEN_STATES = (TO_REVIEW, IN_PROGRESS)
_REFRESH_MS = 2000
_TASK_DELAY_MS = 800
"""The next case is drawn before the saved one is removed from the scene, which is slow."""


class CaseHost(Protocol):
    case: SceneCase | None
    cases: list[SceneCase]

    @property
    def reviewer(self) -> str: ...

    def open_case(self, case: SceneCase | None) -> None: ...


class WorklistSection:
    def __init__(self, runner: Runner, status: StatusSection, host: CaseHost) -> None:
        self._runner, self._status, self._host = runner, status, host
        self.directory: Path | None = None
        self.entries: list[WorklistEntry] = []
        self.prefetcher, self.intake = CasePrefetcher(runner), Intake(self._handle_intake_end)
        self._tasks = BackgroundTasks()
        self._directory_time_ns = 0
        self._requested_entry: WorklistEntry | None = None
        self._failed_entry: WorklistEntry | None = None
        self._task_timer = factories.create_timer(0, self._poll_tasks, once=False)
        self._task_delay_timer = factories.create_timer(_TASK_DELAY_MS, lambda: self._task_timer.start())
        self._refresh_timer = factories.create_timer(_REFRESH_MS, self._poll_directory, once=False)
        self.caption = qt.QLabel()
        self.caption.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.stop_button = factories.create_tool_button(_("Stop"), self._stop_intake, _("Stop checking new cases."))
        self.locate_button = factories.create_tool_button(
            _("Locate scan..."), lambda: status.run_action(self._locate_scan)
        )
        self.close_button = factories.create_tool_button(
            "\N{MULTIPLICATION SIGN}", self.close_worklist, _("Close the worklist")
        )
        self.table = factories.create_table([_("Case"), _("Needs review"), _("State")], 1)
        self.table.horizontalHeader().hide()
        self.table.connect(
            "cellClicked(int,int)", lambda row, column: status.run_action(lambda: self.open_entry(self.entries[row]))
        )
        header = factories.create_row(self.caption, self.locate_button, self.stop_button, self.close_button)
        header.layout().setStretchFactor(self.caption, 1)
        self.widget = factories.create_column(header, self.table)
        self.locate_button.hide()
        self.widget.hide()

    @property
    def is_settled(self) -> bool:
        return not self._tasks.is_busy

    def open_directory(self, directory: Path) -> None:
        entries = read_worklist(directory.resolve())
        if not entries:
            raise InputError(
                _("{directory} holds no results. Choose the output directory of a check.").format(directory=directory)
            )
        if directory.resolve() != self.directory:
            self.intake.stop_check()
        self._show_directory(directory, entries)
        self._open_first_open(entries)

    def create_worklist(self, directory: Path, output_directory: Path, options: RunOptions, *, watch: bool) -> None:
        self.intake.start_check(directory, output_directory, options, watch=watch)
        self._show_directory(output_directory, [])

    def close_worklist(self) -> None:
        self.intake.stop_check()
        self._refresh_timer.stop()
        self.directory, self.entries = None, []
        self.widget.hide()

    def open_entry(self, entry: WorklistEntry, moved_scan: Path | None = None) -> None:
        self.show_current_case()
        # A review stays accessible after its case was refused for changed inputs.
        if entry.state == REFUSED and not list_review_directories(entry.folder):
            raise InputError(" ".join(entry.reasons))
        if self._runner.run or entry.folder == _get_directory(self._host.case):
            return
        if any(_get_directory(case) == entry.folder for case in self._host.cases):
            self._tasks.wait_until_idle()
        self._leave_case(approved=False)
        case = next(
            (each for each in self._host.cases if each.has_required_nodes and _get_directory(each) == entry.folder),
            None,
        )
        if case:
            self._host.open_case(case)
        else:
            self._requested_entry = entry
            self.prefetcher.open_case(entry.folder, moved_scan)

    def finish_case(self, approved: bool) -> None:
        """Save the open case, and open the next that nobody has finished."""
        directory = _get_directory(self._host.case)
        assert directory
        if directory.parent != self.directory:
            self.intake.stop_check()
            self._show_directory(directory.parent, read_worklist(directory.parent))
        following = self._list_following_entries()
        self._leave_case(approved=approved)
        self._open_first_open(following)

    def save_cases(self) -> None:
        """Save every case that has unsaved work, and return when the files are written."""
        self._tasks.wait_until_idle()
        for case in self._host.cases:
            if case.has_required_nodes and cohort.has_unsaved_work(case):
                cohort.save_case_review(case, self._host.reviewer)
                self._refresh_entries()

    def handle_run_end(self, *, has_failed: bool) -> None:
        self.locate_button.visible = has_failed and bool(self._requested_entry)
        self._failed_entry = self._requested_entry
        if not self._runner.run:
            self._requested_entry = None

    def show_current_case(self) -> None:
        """Highlight the open case, and prefetch the next."""
        directories, current = [entry.folder for entry in self.entries], _get_directory(self._host.case)
        self.table.clearSelection()
        if current in directories:
            self.table.selectRow(directories.index(current))
            self.table.scrollToItem(
                self.table.item(directories.index(current), 0), qt.QAbstractItemView.PositionAtCenter
            )
            if entry := _find_open_entry(self._list_following_entries()):
                self.prefetcher.prefetch_case(entry.folder)
        open_entries = [entry for entry in self.entries if entry.state in _OPEN_STATES]
        parts = [_("{open} of {total} cases open").format(open=len(open_entries), total=len(self.entries))]
        if self.intake.is_running:
            parts.append(
                _("watching for more")
                if self.intake.is_watching
                else _("checking: {:.0%}").format(self.intake.fraction)
            )
        self.caption.text, self.stop_button.visible = _("Worklist: {}").format(", ".join(parts)), self.intake.is_running

    def _list_following_entries(self) -> list[WorklistEntry]:
        """The entries after the open case, and then those before it."""
        current = _get_directory(self._host.case)
        index = next((index for index, entry in enumerate(self.entries) if entry.folder == current), None)
        return self.entries if index is None else self.entries[index + 1 :] + self.entries[:index]

    def _open_first_open(self, entries: Sequence[WorklistEntry]) -> None:
        if entry := _find_open_entry(entries):
            self.open_entry(entry)
        else:
            self._status.show_message(_("No other case of this worklist is left to review."))

    def _leave_case(self, *, approved: bool) -> None:
        """The case stays in the scene until its review is saved, so that an error loses no edit."""
        case = self._host.case
        if not (case and _get_directory(case)):
            self._host.open_case(None)
            return
        pending = (
            cohort.prepare_review(case, self._host.reviewer, approved=approved)
            if approved or cohort.has_unsaved_work(case)
            else None
        )
        name = case.name

        def unload_case(_: Any) -> None:
            if case.has_required_nodes:
                if pending:
                    pending.mark_saved()
                if case is not self._host.case and not cohort.has_unsaved_work(case):
                    cohort.unload_case(case)

        def report_error(error: InputError) -> None:
            if pending:
                pending.handle_error(error)
            self._status.show_message(
                _("{name} is NOT saved, and stays in the list of cases. {error}").format(name=name, error=error)
            )

        self._host.open_case(None)
        self._tasks.submit_task(pending.write_files if pending else lambda: None, unload_case, report_error)
        self._refresh_entries()

    def _show_directory(self, directory: Path, entries: list[WorklistEntry]) -> None:
        self.directory, self._directory_time_ns = directory.resolve(), 0
        self.widget.show()
        self._set_entries(self.directory, entries)
        self._refresh_timer.start()

    def _set_entries(self, directory: Path, entries: list[WorklistEntry]) -> None:
        if directory == self.directory:
            self.entries = entries
            self.show_entries()

    def show_entries(self) -> None:
        entries = self.entries
        rows = [(entry.name, _describe_entry(entry), entry.state) for entry in entries]
        factories.populate_table(self.table, rows, 3 if is_window_low() else 6)
        for index, entry in enumerate(entries):
            if entry.needs_review and entry.state in _OPEN_STATES:
                self.table.item(index, 1).setIcon(self.table.style().standardIcon(qt.QStyle.SP_MessageBoxWarning))
        self.table.visible = bool(entries)
        self.show_current_case()

    def _refresh_entries(self) -> None:
        if directory := self.directory:
            on_done, show_message = partial(self._set_entries, directory), self._status.show_message
            self._tasks.submit_task(partial(read_worklist, directory), on_done, lambda error: show_message(str(error)))
        self._task_delay_timer.start()

    def _poll_tasks(self) -> None:
        self._tasks.poll_task()
        if not self._tasks.is_busy:
            self._task_timer.stop()

    def _poll_directory(self) -> None:
        """Any process may add results. Each replaces worklist.csv, which changes the directory's time."""
        if self.intake.is_running:
            self.intake.poll_events()
            self.show_current_case()
        time_ns = self.directory.stat().st_mtime_ns if self.directory and self.directory.is_dir() else 0
        if time_ns and time_ns != self._directory_time_ns and not self._tasks.is_busy:
            self._directory_time_ns = time_ns
            self._refresh_entries()

    def _stop_intake(self) -> None:
        self.intake.stop_check()
        self.show_current_case()

    def _handle_intake_end(self, error_message: str | None) -> None:
        self._status.show_message(error_message or _("The worklist is complete. Click a case to open it."))
        self._refresh_entries()

    def _locate_scan(self) -> None:
        selected = qt.QFileDialog.getOpenFileName(self.widget, _("Choose the scan, or one of its DICOM files"))
        if selected and self._failed_entry:
            path = Path(selected)
            self.open_entry(self._failed_entry, path if get_image_extension(path) else path.parent)


def _get_directory(case: SceneCase | None) -> Path | None:
    return Path(case.origin["result"]) if case and "result" in case.origin else None


def _find_open_entry(entries: Sequence[WorklistEntry]) -> WorklistEntry | None:
    return next((entry for entry in entries if entry.state in _OPEN_STATES), None)


def _describe_entry(entry: WorklistEntry) -> str:
    if entry.state == REFUSED:
        return " ".join(entry.reasons)
    structures = list(dict.fromkeys(reason.partition(": ")[0] for reason in entry.reasons))
    summary = (
        structures[0]
        if len(structures) == 1
        else _("{} structures").format(len(structures))
        if structures
        else _("no warning")
    )
    return _("{summary}, {count} finding(s)").format(summary=summary, count=entry.findings)
