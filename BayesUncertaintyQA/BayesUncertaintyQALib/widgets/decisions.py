"""The current finding and the buttons that step through, correct and decide findings. They are always in view."""

from collections.abc import Callable
from functools import partial

import qt
from slicer.i18n import tr as _

from bayesqa.core.result import Finding
from bayesqa.output.record import FINE, FIXED, FLAGGED
from bayesqa.qa.fixes import LEVELS_CORRECTION, ONE_STEP_CORRECTION
from bayesqa.qa.outline_findings import TOO_LARGE
from BayesUncertaintyQALib.logic.corrections import TWO_LEVEL_CORRECTION, Fix
from BayesUncertaintyQALib.logic.display import FINDING_COLOR, OPINION_COLOR, PREVIEW_COLOR
from BayesUncertaintyQALib.widgets import factories

_NEUTRAL_LEVEL, _SUGGESTED_OFFSET, _MAX_OFFSET = 50, 30, 45
"""In per cent of probability. The contour lies at the neutral level."""


class DecisionSection:
    def __init__(
        self,
        on_step: Callable[[int], None],
        on_mark: Callable[[str], None],
        on_preview: Callable[[Fix | None], None],
        on_apply: Callable[[], None],
        on_undo: Callable[[], None],
        on_redo: Callable[[], None],
    ) -> None:
        self._on_preview = on_preview
        self._kind: str | None = None
        self._hint: str | None = None
        self.description = factories.create_text_box(3)
        self.legend = qt.QLabel()
        self.legend.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        factories.set_font(self.legend, small=True)
        self.previous_button = factories.create_button(_("Previous (P)"), partial(on_step, -1))
        self.next_button = factories.create_button(_("Next (N)"), partial(on_step, 1))
        self.mark_buttons = {
            mark: factories.create_button(title, partial(on_mark, mark), tooltip, checkable=True)
            for mark, title, tooltip in (
                (FINE, _("Fine (K)"), _("The contour is right here. Go to the next finding.")),
                (FIXED, _("Fixed (X)"), _("I have corrected it. Go to the next finding.")),
                (FLAGGED, _("Flag (L)"), _("Someone else must look at it. Go to the next finding.")),
            )
        }
        self.fix_buttons = {
            fix: factories.create_button(title, partial(self._toggle_preview, fix), _("Preview it."), checkable=True)
            for fix, title in (
                (ONE_STEP_CORRECTION, _("Preview correction (C)")),
                ("tighter", _("Tighter")),
                ("wider", _("Wider")),
            )
        }
        self.level_slider = qt.QSlider(qt.Qt.Horizontal)
        self.level_slider.setRange(-_MAX_OFFSET, _MAX_OFFSET)
        self.level_slider.singleStep, self.level_slider.pageStep = 5, 15
        self.level_slider.toolTip = _("Preview the outline at another probability level, within this finding alone.")
        self.level_slider.connect(
            "valueChanged(int)", lambda offset: on_preview(_NEUTRAL_LEVEL - offset if offset else None)
        )
        self._level_row = factories.create_row(qt.QLabel(_("Tighter")), self.level_slider, qt.QLabel(_("Wider")))
        self.apply_button = factories.create_tool_button(_("Apply"), on_apply, _("Use the previewed contour (C)."))
        self.undo_button = factories.create_tool_button(_("Undo"), on_undo, _("The last decision or edit (Ctrl+Z)."))
        self.redo_button = factories.create_tool_button(_("Redo"), on_redo, "Ctrl+Y")
        self.widget = factories.create_column(
            self.description,
            self.legend,
            factories.create_row(
                *self.fix_buttons.values(), self._level_row, self.apply_button, self.undo_button, self.redo_button
            ),
            factories.create_row(self.previous_button, self.next_button, *self.mark_buttons.values()),
        )
        buttons = {"P": self.previous_button, "N": self.next_button} | dict(
            zip("KXL", self.mark_buttons.values(), strict=True)
        )
        for key, button in buttons.items():
            factories.create_shortcut(key, self.widget, button.click)
        factories.create_shortcut("C", self.widget, self._preview_or_apply)
        self._history_shortcuts = [
            factories.create_shortcut(key, self.widget, button.click)
            for key, button in (
                ("Ctrl+Z", self.undo_button),
                ("Ctrl+Y", self.redo_button),
                ("Ctrl+Shift+Z", self.redo_button),
            )
        ]

    def set_finding(self, finding: Finding | None, correction_kind: str | None) -> None:
        self._kind, self._hint = correction_kind, finding.hint if finding else None
        for fix, button in self.fix_buttons.items():
            is_offered = correction_kind in (
                (ONE_STEP_CORRECTION, None) if fix == ONE_STEP_CORRECTION else (TWO_LEVEL_CORRECTION,)
            )
            button.visible, button.enabled, button.checked = is_offered, bool(correction_kind), False
        self.fix_buttons[ONE_STEP_CORRECTION].text = (
            _("Preview correction (C)") if correction_kind else _("No correction offered")
        )
        self._level_row.visible = correction_kind == LEVELS_CORRECTION
        with factories.block_signals(self.level_slider):
            self.level_slider.value = 0
        self.apply_button.enabled = False
        for button in self.mark_buttons.values():
            button.enabled = bool(finding)

    def set_legend(self, *, has_finding: bool, has_opinion: bool, has_preview: bool, is_calibrated: bool) -> None:
        colors = {
            _("finding"): has_finding and FINDING_COLOR,
            _("second opinion"): has_opinion and OPINION_COLOR,
            _("preview"): has_preview and PREVIEW_COLOR,
        }
        calibration = _("Risk is calibrated.") if is_calibrated else _("Risk is not calibrated.")
        self.legend.text = f"<span>{calibration} &nbsp;{factories.format_legend(colors)}</span>"

    def enable_history_shortcuts(self, is_enabled: bool) -> None:
        """Segment Editor installs the same keys, and Qt ignores a key that has two shortcuts."""
        for shortcut in self._history_shortcuts:
            shortcut.enabled = is_enabled

    def _toggle_preview(self, fix: str) -> None:
        for other_fix, button in self.fix_buttons.items():
            button.checked = button.checked and other_fix == fix
        self._on_preview(fix if self.fix_buttons[fix].checked else None)

    def _preview_or_apply(self) -> None:
        """Without a hint, no direction is suggested."""
        if self.apply_button.enabled:
            self.apply_button.click()
        elif self._kind == ONE_STEP_CORRECTION:
            self.fix_buttons[ONE_STEP_CORRECTION].click()
        elif self._kind == LEVELS_CORRECTION and self._hint:
            self.level_slider.value = -_SUGGESTED_OFFSET if self._hint == TOO_LARGE else _SUGGESTED_OFFSET
        elif self._kind and self._hint:
            self.fix_buttons["tighter" if self._hint == TOO_LARGE else "wider"].click()
