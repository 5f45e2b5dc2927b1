"""The progress of a run, and the panel's one place for messages."""

import math
from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from bayesqa.core.errors import InputError
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.widgets import factories

_MAX_LINE_COUNT = 4


class StatusSection:
    def __init__(self, runner: Runner, on_refused: Callable[[], None]) -> None:
        self._runner, self._on_refused = runner, on_refused
        self.message = ""
        self.bar = qt.QProgressBar()
        self.cancel_button = factories.create_button(_("Cancel"), runner.cancel_run)
        self._text_box = factories.create_text_box(1, bold=True)
        dismiss_button = factories.create_tool_button(
            "\N{MULTIPLICATION SIGN}", lambda: self.show_message(None), _("Dismiss")
        )
        self._progress_row = factories.create_row(self.bar, self.cancel_button)
        self._message_row = factories.create_row(self._text_box, dismiss_button)
        self.widget = factories.create_column(self._progress_row, self._message_row)
        self.show_message(None)

    def show_message(self, message: str | None) -> None:
        self.message = message or ""
        self._text_box.setPlainText(self.message)
        self.update_widgets()
        if message:
            factories.fit_text_box(self._text_box, self.widget.parentWidget().width - 50, _MAX_LINE_COUNT)

    def run_action(self, action: Callable[[], Any]) -> None:
        """Call `action`, and show the message of an `InputError`."""
        try:
            action()
        except InputError as error:
            self.show_message(str(error))
            self._on_refused()

    def update_widgets(self) -> None:
        run = self._runner.run
        self._progress_row.visible, self._message_row.visible = bool(run), bool(self.message)
        self.widget.visible = bool(run or self.message)
        if run:
            seconds = run.remaining_seconds
            self.bar.value = round(100 * run.fraction)
            self.bar.format = run.stage + (
                _(", about {count} s left").format(count=math.ceil(seconds)) if seconds else "..."
            )
