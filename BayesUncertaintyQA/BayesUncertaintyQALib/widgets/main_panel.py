"""The panel as a whole: which case is open, and what happens when a run ends or the scene changes."""

from contextlib import ExitStack
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.display import CaseDisplay
from BayesUncertaintyQALib.logic.editor_settings import allow_overlap
from BayesUncertaintyQALib.logic.patients import get_patient_label
from BayesUncertaintyQALib.logic.runner import Run, Runner
from BayesUncertaintyQALib.logic.volumes import HELPER, MODULE, remove_node
from BayesUncertaintyQALib.widgets import factories
from BayesUncertaintyQALib.widgets.main_window import free_panel_height
from BayesUncertaintyQALib.widgets.review import ReviewSections
from BayesUncertaintyQALib.widgets.start import StartSection
from BayesUncertaintyQALib.widgets.status import StatusSection
from BayesUncertaintyQALib.widgets.worklist import WorklistSection

_WAS_OPEN = f"{MODULE}.open"


class MainPanel:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.scene = runner, runner.scene
        self.case: SceneCase | None = None
        self.cases: list[SceneCase] = []
        self._suspended_case: SceneCase | None = None
        self._latest_case: SceneCase | None = None
        """From the last run. It is listed instead of a new object, as it has already cached its contours."""
        self._display_settings: dict[str, Any] = {}
        self._is_entered = False
        self._seen_case_nodes: set[Any] = set()
        self._window_changes = ExitStack()
        self._poll_timer = factories.create_timer(0, self._poll_worker, once=False)
        self._sync_timer = factories.create_timer(0, self._sync_with_scene)
        self.status = StatusSection(runner, self._handle_refusal)
        self.worklist = WorklistSection(runner, self.status, self)
        self.review = ReviewSections(runner, self.status, self.worklist.finish_case)
        self.start = StartSection(runner, self.status, self.worklist, self._suspend_case)
        self.case_box = factories.create_combo_box(
            lambda: self.open_case(self.cases[self.case_box.currentIndex]), ctk.ctkComboBox
        )
        self.case_box.elideMode, self.case_box.placeholderText = qt.Qt.ElideRight, _("No case is open")
        factories.set_font(self.case_box, bold=True)
        self.tabs = self.review.tabs
        self.tabs.setCurrentIndex(self.tabs.insertTab(0, self.start.widget, _("Start")))
        self.widget = factories.create_column(
            self.worklist.widget, self.case_box, self.status.widget, self.tabs, self.review.footer
        )
        self.widget.layout().setStretchFactor(self.tabs, 1)
        self.widget.layout().setContentsMargins(4, 0, 4, 0)
        runner.on_change, runner.on_end = self._handle_run_change, self._handle_run_end
        self._observers, scene = slicer.util.VTKObservationMixin(), self.scene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            self._observers.addObserver(scene, event, self._handle_scene_change)
        self._observers.addObserver(scene, scene.StartCloseEvent, self._handle_scene_close)

    @property
    def is_settled(self) -> bool:
        """Nothing is running, or waiting to be redrawn."""
        return (
            not self.runner.run and not self._sync_timer.active and self.review.is_settled and self.worklist.is_settled
        )

    @property
    def reviewer(self) -> str:
        return self.review.finish.reviewer

    def enter(self) -> None:
        self._is_entered = True
        self.fit_to_window()
        self.start.enter()
        self._sync_with_scene()
        self.review.resume_review()

    def fit_to_window(self) -> None:
        self._window_changes.close()
        self._window_changes = free_panel_height()
        self.worklist.show_entries()

    def exit(self) -> None:
        self._is_entered = False
        self._window_changes.close()
        self.review.suspend_review()
        self.status.run_action(self.worklist.save_cases)

    def cleanup(self) -> None:
        self.worklist.close_worklist()
        self.status.run_action(self.worklist.save_cases)
        self._observers.removeObservers()
        self._poll_timer.stop()
        self._sync_timer.stop()
        self.review.close_case()
        self.runner.stop_worker()

    def open_case(self, case: SceneCase | None) -> None:
        if self.case and self.case.has_required_nodes:
            self._display_settings = CaseDisplay(self.case).get_settings()
        self.review.close_case()
        self.case, self._suspended_case = case, None
        if case:
            for other in SceneCase.list_in_scene(self.scene):
                other.node.SetAttribute(_WAS_OPEN, "1" if other.node is case.node else None)
                if other.node is not case.node:
                    CaseDisplay(other).hide_layers()
            self.review.open_case(case)
        self._list_cases()
        self.worklist.show_current_case()

    def _suspend_case(self) -> None:
        """Close the case during a run, so that its contours are not drawn over another scan."""
        case = self.case
        self.open_case(None)
        self._suspended_case = case

    def _resume_case(self) -> None:
        """After a run that gave no new case."""
        if (
            self._suspended_case
            and self._suspended_case.has_required_nodes
            and not self.runner.run
            and not self.scene.IsClosing()
        ):
            self.open_case(self._suspended_case)
            self.tabs.setCurrentWidget(self.start.widget)

    def _handle_refusal(self) -> None:
        if self.case:
            self.review.finish.update_widgets()
        self._resume_case()

    def _poll_worker(self) -> None:
        self.runner.worker.poll_event()
        if not self.runner.worker.is_busy:
            self._poll_timer.stop()

    def _handle_run_change(self) -> None:
        if self.runner.worker.is_busy and not self._poll_timer.active:
            self._poll_timer.start()
        if self.runner.run and self.runner.run.started is None:
            self.status.show_message(None)
        self.status.update_widgets()
        self.start.update_widgets()
        if self.case:
            self.review.finish.update_widgets()

    def _handle_run_end(self, run: Run) -> None:
        messages = [run.error_message, run.value if isinstance(run.value, str) else None, *run.notices]
        if isinstance(case := run.value, SceneCase):
            self._latest_case = case
            messages += case.summary.run.get("warnings", ())
            if run.scan:
                self.runner.device = case.summary.run.get("device") or self.runner.device
            if "result" in case.origin:
                CaseDisplay(case).apply_settings(self._display_settings)
            if self.case:
                CaseDisplay(case).hide_layers()
                messages.append(_("{name} is ready, in the list of cases.").format(name=case.name))
            else:
                self._suspended_case = None  # `_sync_with_scene` opens the new case, after the views are redrawn.
        if any(messages) or isinstance(case, SceneCase):
            self.status.show_message(" ".join(dict.fromkeys(filter(None, messages))))
        self.worklist.handle_run_end(has_failed=bool(run.error_message))
        self._sync_timer.start()
        self.start.preload_model()
        self._handle_run_change()

    def _handle_scene_change(self, scene: Any, event: str) -> None:
        self._sync_timer.start()

    def _handle_scene_close(self, scene: Any, event: str) -> None:
        self.status.show_message(None)
        self.status.run_action(self.worklist.save_cases)
        self.start.questions.cancel_prompt()
        self.open_case(None)
        # Slicer logs an error if it closes a scene with several segmentations.
        for case in SceneCase.list_in_scene(scene):
            for role in ("original", "opinions", "segmentation"):
                remove_node(case.get_node(role))

    def _sync_with_scene(self) -> None:
        """Follow nodes that were loaded or deleted."""
        if self.scene.IsBatchProcessing():
            return
        if self.case and not self.case.has_required_nodes:
            self.open_case(None)
        listed_nodes, cases = {case.node for case in self.cases}, SceneCase.list_in_scene(self.scene)
        for case in cases:
            if case.is_newer:
                self.status.show_message(_("This scene has a review from a newer release. Update BayesUncertaintyQA."))
            elif not case.has_required_nodes:
                case.remove_nodes()
        # A scene of format 1 was saved with Segment Editor's default mode.
        if (case_nodes := {case.node for case in cases}) - self._seen_case_nodes:
            allow_overlap(self.scene)
        self._seen_case_nodes = case_nodes
        if not self._is_entered:
            return
        self._list_cases()
        new_cases = [case for case in self.cases if case.node not in listed_nodes]
        self._resume_case()
        self.review.reference.handle_node_deletion()
        if new_cases and not self.case and not self.runner.run:
            self.open_case(max(new_cases, key=lambda case: bool(case.node.GetAttribute(_WAS_OPEN))))
        self._hide_helper_nodes()

    def _list_cases(self) -> None:
        known = {case.node: case for case in (self._latest_case, *self.cases, self.case) if case}
        self._latest_case = None
        self.cases = [
            known.get(each.node, each)
            for each in SceneCase.list_in_scene(self.scene)
            if each.has_required_nodes and not each.is_newer
        ]
        titles = {
            case.node.GetID(): ": ".join(filter(None, (get_patient_label(case.scan), case.name))) for case in self.cases
        }
        factories.set_choices(self.case_box, titles, self.case.node.GetID() if self.case else None)
        self.case_box.visible = bool(self.cases)
        self.case_box.toolTip = factories.format_tooltip(self.case_box.currentText)

    def _hide_helper_nodes(self) -> None:
        helper_ids = [
            node.GetID()
            for node in self.scene.GetNodes()
            if node.GetAttribute(HELPER) and not node.GetHideFromEditors()
        ]
        open_case_ids = [self.case.segmentation.GetID()] if self.case else []
        selectors = (self.start.scan, self.start.contours, self.start.options.opinions)
        for selector, hidden_ids in (
            *((each, helper_ids) for each in selectors),
            (self.review.reference.source, helper_ids + open_case_ids),
        ):
            if list(selector.sortFilterProxyModel().hiddenNodeIDs) != hidden_ids:
                selector.sortFilterProxyModel().hiddenNodeIDs = hidden_ids
