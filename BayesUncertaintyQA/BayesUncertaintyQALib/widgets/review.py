"""The sections of the open case, kept consistent with edits to its contours and with the views."""

from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from BayesUncertaintyQALib.logic import plots, views
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.display import MEASURE, CaseDisplay
from BayesUncertaintyQALib.logic.dose import get_dose
from BayesUncertaintyQALib.logic.review import ACCEPTED, Review
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.logic.volumes import Node, list_nodes
from BayesUncertaintyQALib.widgets import factories
from BayesUncertaintyQALib.widgets.dose import DoseSection
from BayesUncertaintyQALib.widgets.findings import FindingsController
from BayesUncertaintyQALib.widgets.finish import FinishSection
from BayesUncertaintyQALib.widgets.main_window import PlotView
from BayesUncertaintyQALib.widgets.overlay import OverlaySection
from BayesUncertaintyQALib.widgets.reference import ReferenceSection
from BayesUncertaintyQALib.widgets.status import StatusSection

_DEBOUNCE_MS = 250
"""Volumes, scores, charts and the surface follow an edit or a selection after this pause."""
_DRAG_MS = 80
"""The slices follow the threshold at once, and the 3D view after this pause."""
_SEGMENT_EVENTS = (
    slicer.vtkSegmentation.SourceRepresentationModified,
    slicer.vtkSegmentation.SegmentAdded,
    slicer.vtkSegmentation.SegmentRemoved,
    slicer.vtkSegmentation.SegmentModified,  # Undo, redo and renaming raise only this.
)
_GEOMETRY_EVENTS = (
    slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent,
    slicer.vtkMRMLTransformableNode.TransformModifiedEvent,
)


class ReviewSections:
    def __init__(self, runner: Runner, status: StatusSection, on_next_case: Callable[[bool], None]) -> None:
        self.display: CaseDisplay | None = None
        self._status, self._plot_view = status, PlotView()
        self._observers = slicer.util.VTKObservationMixin()
        self._edit_state: list[tuple[Any, ...]] = []
        self._is_suspended = self._is_hidden = False
        self._timers: list[factories.Widget] = []
        self.finish = FinishSection(runner, status, on_next_case)
        self.findings = FindingsController(
            self._restore_views, self._handle_row_change, self.finish.update_widgets, self._show_edits
        )
        self.dose = DoseSection(self._select_plot)
        self.reference = ReferenceSection(
            self._add_observers, status.show_message, self._select_plot, self._update_plot
        )
        self.overlay = OverlaySection(self._handle_measure_change, self._handle_threshold_change)
        self.tabs = qt.QTabWidget()
        self.tabs.usesScrollButtons = False
        self._pages = {
            _("Review"): self.findings.structures.widget,
            _("Edit (E)"): self.findings.editor.widget,
            _("Display"): self.overlay.widget,
            _("Dose"): self.dose.widget,
            _("Compare"): self.reference.widget,
        }
        for title, page in self._pages.items():
            self.tabs.setTabEnabled(self.tabs.addTab(page, title), False)
        self.tabs.connect("currentChanged(int)", lambda index: self._handle_tab_change())
        self.footer = factories.create_column(self.findings.decisions.widget, self.finish.widget)
        self.footer.hide()
        factories.create_shortcut("E", self.footer, self._toggle_editor)
        factories.create_shortcut("H", self.footer, self.overlay.enabled_box.click)
        factories.create_shortcut("A", self.footer, self.findings.structures.verdict_buttons[ACCEPTED].click)
        self._segment_timer = self._create_case_timer(_DEBOUNCE_MS, self._handle_segment_event)
        self._geometry_timer = self._create_case_timer(_DEBOUNCE_MS, self._show_edits)
        self._view_timer = self._create_case_timer(0, self._hide_over_other_scan)
        self._reference_timer = self._create_case_timer(_DEBOUNCE_MS, self.reference.read_reference)
        self._details_timer = self._create_case_timer(_DEBOUNCE_MS, self._update_details)
        self._drag_timer = self._create_case_timer(_DRAG_MS, lambda: self.overlay.display.recolor_surface())

    @property
    def is_settled(self) -> bool:
        return self.reference.is_settled and not any(timer.active for timer in self._timers)

    def open_case(self, case: SceneCase) -> None:
        display = self.display = CaseDisplay(case)
        review = Review(case)
        case.sync_parent_transform()
        self._edit_state, self._is_hidden = case.get_edit_state(), False
        self.footer.show()
        self.finish.set_review(review)
        self.overlay.set_display(display)
        self.dose.set_display(display)
        self.reference.set_display(display)
        display.show_layers()
        if not display.is_following:
            views.fit_views_to_node(case.scan, case.frame)
        self.findings.set_review(review, display)
        self._add_observers()
        for page in self._pages.values():
            has_content = page is not self.dose.widget or bool(case.summary.doses or get_dose(case))
            self.tabs.setTabEnabled(self.tabs.indexOf(page), has_content)
        is_comparison = display.layer != MEASURE and case.get_node("reference")
        self.tabs.setCurrentWidget(self.reference.widget if is_comparison else self.findings.structures.widget)

    def close_case(self) -> None:
        if display := self.display:
            self.display = None
            self._observers.removeObservers()
            self.findings.stop_editing()
            self.findings.clear_review()
            self.reference.clear_display()
            self.footer.hide()
            for page in reversed(self._pages.values()):
                self.tabs.setTabEnabled(self.tabs.indexOf(page), False)
            self._plot_view.hide_chart()
            display.hide_layers()

    def resume_review(self) -> None:
        """After a visit to other modules, of which Segment Editor clears the label layer."""
        was_suspended, self._is_suspended = self._is_suspended, False
        if self.display and was_suspended:
            self.findings.editor.set_case(self.display.case)
            self.findings.update_buttons()
            if not self._restore_views():
                self.display.show_layers()

    def suspend_review(self) -> None:
        """The history ends here, or Undo would also take back what is done in other modules meanwhile."""
        self._is_suspended = True
        self._close_editor()
        self.findings.editor.set_case(None)
        if self.display and self.display.case.has_required_nodes:
            self.findings.review.update_segment_statuses()

    def _create_case_timer(self, milliseconds: int, action: Callable[[], None]) -> factories.Widget:
        """The timer does nothing if the case is closed by the time it fires."""

        def run_action() -> None:
            if self.display and self.display.case.has_required_nodes:
                action()

        self._timers.append(factories.create_timer(milliseconds, run_action))
        return self._timers[-1]

    def _add_observers(self) -> None:
        assert self.display
        case = self.display.case
        self._observers.removeObservers()

        def observe(node: Node, events: tuple[Any, ...], timer: factories.Widget) -> None:
            for event in events if node else ():
                self._observers.addObserver(node, event, lambda *_: timer.start())

        observe(case.segmentation, _SEGMENT_EVENTS, self._segment_timer)
        observe(case.get_node("reference"), _SEGMENT_EVENTS + _GEOMETRY_EVENTS, self._reference_timer)
        for node in (case.segmentation, case.scan):
            observe(node, _GEOMETRY_EVENTS, self._geometry_timer)
        for view in list_nodes(case.scene, "vtkMRMLSliceCompositeNode"):
            observe(view, ("ModifiedEvent",), self._view_timer)

    def _handle_tab_change(self) -> None:
        if not self.display:
            return
        if self.tabs.currentWidget() is self.findings.editor.widget:
            self.findings.start_editing()
        else:
            self.findings.stop_editing()
        if self.tabs.currentWidget() is self.dose.widget:
            self.dose.show_figures(self.findings.row)

    def _toggle_editor(self) -> None:
        editor = self.findings.editor
        self.tabs.setCurrentWidget(self.findings.structures.widget if editor.is_editing else editor.widget)

    def _close_editor(self) -> None:
        if self.findings.editor.is_editing:
            self._toggle_editor()

    def _handle_segment_event(self) -> None:
        """A change of color or status raises these events too, and must keep the undo history."""
        assert self.display
        if self.display.case.get_edit_state() != self._edit_state:
            self.findings.history.clear_states()
            self._show_edits()

    def _show_edits(self) -> None:
        assert self.display
        self.display.case.sync_parent_transform()
        self._edit_state = self.display.case.get_edit_state()
        self.findings.show_edits()
        self.reference.compare_contours()
        self._details_timer.start()

    def _hide_over_other_scan(self) -> None:
        """Loading a volume puts it in the views, and the case's contours must not be judged against it."""
        assert self.display
        case = self.display.case
        if not (self._is_suspended or self._is_hidden or case.scan.GetID() in views.list_backgrounds(case.scene)):
            self._is_hidden = True
            self._close_editor()
            self.display.hide_layers()
            self._status.show_message(_("The views show another scan. Press Next to return to the open case."))

    def _restore_views(self) -> bool:
        """Show the case's own scan and contours again. Returns whether another scan was shown."""
        if not self.display:
            return False
        case = self.display.case
        if not self._is_hidden and set(views.list_backgrounds(case.scene)) <= {case.scan.GetID()}:
            return False
        if self._is_hidden:
            self._status.show_message(None)
        self._is_hidden = False
        self.display.show_layers()
        views.fit_views_to_node(case.scan, case.frame)
        self._details_timer.start()
        return True

    def _handle_row_change(self) -> None:
        self._details_timer.start()

    def _handle_measure_change(self) -> None:
        self.reference.update_scores()
        self._details_timer.start()

    def _handle_threshold_change(self) -> None:
        self.reference.update_counts()
        self._drag_timer.start()

    def _update_details(self) -> None:
        """Update what is too slow to follow each key press."""
        if self.display and not self._is_hidden:
            self.display.update_surface(self.findings.row.key if self.findings.row else "")
            if self.tabs.currentWidget() is self.dose.widget:
                self.dose.show_figures(self.findings.row)
            self._update_plot()

    def _select_plot(self, key: str) -> None:
        assert self.display
        self.display.plot = key
        self._update_plot()

    def _update_plot(self) -> None:
        if not (display := self.display):
            return
        key, row, comparison = display.plot, self.findings.row, self.reference.comparison
        self.dose.dvh.checked = key == plots.DVH
        self.reference.curve.currentIndex = max(0, self.reference.curve.findData(key))
        if key == plots.DVH and row and get_dose(display.case):
            self._plot_view.show_chart(plots.draw_dvh(display.case, row.key, row.name))
        elif key in plots.CURVES and comparison and comparison.is_scored:
            self._plot_view.show_chart(plots.draw_curve(comparison, key, display.measure, display.threshold))
        else:
            self._plot_view.hide_chart()
            plots.remove_chart(display.case)
