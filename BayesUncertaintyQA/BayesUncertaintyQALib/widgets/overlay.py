"""The Display tab: the label layer's measure, threshold and opacity."""

from collections.abc import Callable

from slicer.i18n import tr as _

from bayesqa.worker.display_result import LEVELS, MEASURES
from BayesUncertaintyQALib.logic.display import CaseDisplay
from BayesUncertaintyQALib.widgets import factories


class OverlaySection:
    display: CaseDisplay

    def __init__(self, on_measure: Callable[[], None], on_threshold: Callable[[], None]) -> None:
        self._on_measure, self._on_threshold = on_measure, on_threshold
        self.measure = factories.create_combo_box(self._select_measure)
        self.enabled_box = factories.create_check_box(
            _("On (H)"), self._toggle_overlay, _("Switch off to see the anatomy.")
        )
        self.surface = factories.create_check_box(
            _("3D"), self._toggle_surface, _("Show it on the selected structure's surface.")
        )
        self.following = factories.create_check_box(
            _("Each finding sets the plane, zoom and window"), self._toggle_following
        )
        self.threshold = factories.create_slider(0, 100, 1, "%", self._set_threshold)
        self.threshold.toolTip = _("Only values above the threshold are coloured.")
        self.opacity = factories.create_slider(0, 100, 1, "%", self._set_opacity)
        self.caption, self.notice = factories.create_label(), factories.create_label(small=True)
        self.widget = factories.create_page(
            factories.create_labeled_row(_("Show:"), self.measure, self.enabled_box, self.surface),
            factories.create_labeled_row(_("Threshold:"), self.threshold),
            factories.create_labeled_row(_("Opacity:"), self.opacity),
            self.following,
            self.caption,
            self.notice,
        )

    def set_display(self, display: CaseDisplay) -> None:
        self.display, measure = display, MEASURES[display.measure]
        factories.set_choices(self.measure, {key: each.title for key, each in MEASURES.items()}, display.measure)
        self.enabled_box.checked, self.surface.checked = display.is_colored, display.has_surface
        self.following.checked, self.notice.text = display.is_following, display.case.summary.card.notice
        step = measure.to_percent(1)
        with factories.block_signals(self.threshold, self.opacity):
            self.threshold.decimals, self.threshold.singleStep = int(step < 1), step
            self.threshold.maximum = measure.to_percent(LEVELS - 1)
            self.threshold.value = measure.to_percent(display.threshold)
            self.opacity.value = 100 * display.opacity
        self._update_caption()

    def _select_measure(self) -> None:
        self.display.measure = self.measure.currentData
        self.set_display(self.display)
        self._on_measure()
        self.display.show_layers()

    def _toggle_overlay(self) -> None:
        self.display.is_colored = self.enabled_box.checked
        self.display.show_layers()

    def _toggle_surface(self) -> None:
        self.display.has_surface = self.surface.checked
        self._on_measure()

    def _toggle_following(self) -> None:
        self.display.is_following = self.following.checked

    def _set_threshold(self, percent: float) -> None:
        self.display.set_threshold(MEASURES[self.display.measure].to_level(percent / 100))
        self._update_caption()
        self._on_threshold()

    def _set_opacity(self, percent: float) -> None:
        self.display.opacity = percent / 100
        self.display.show_layers()

    def _update_caption(self) -> None:
        display = self.display
        sentences = [
            MEASURES[display.measure].meaning,
            _("{ml:.1f} ml is above the threshold.").format(ml=display.volume_above_ml),
        ]
        summary = display.case.summary
        if display.measure == "risk":
            uncalibrated = _("It is not calibrated for these contours: read it as a ranking, not as a probability.")
            sentences.insert(1, _("It is calibrated on held-out cases.") if summary.is_calibrated else uncalibrated)
        # Validation measured the model's own contours, which says nothing of contours from elsewhere.
        recall = not summary.checked and display.measure == "risk" and summary.card.calibration.risk_threshold_recall
        if recall and display.threshold == display.default_threshold:
            sentences.append(
                _("In validation, this threshold caught {recall:.0%} of the failures.").format(recall=recall)
            )
        self.caption.text = " ".join(sentences)
