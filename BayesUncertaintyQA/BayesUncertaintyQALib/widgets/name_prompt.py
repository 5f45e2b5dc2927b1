"""An ambiguous name is asked about once, in the panel, and the answer is remembered."""

from collections.abc import Callable, Sequence

from slicer.i18n import tr as _

from bayesqa.core.structure import Structure
from bayesqa.terminology.matching import AmbiguousMatch, Named, match_structures
from bayesqa.terminology.name_maps import load_known_names, save_name_mapping
from BayesUncertaintyQALib.widgets import factories


class NamePrompt:
    def __init__(self, run_action: Callable[[Callable[[], None]], None]) -> None:
        self._pending: tuple[AmbiguousMatch, Callable[[], None]] | None = None
        self.question = factories.create_label(bold=True)
        self.answer = factories.create_combo_box(lambda: self.continue_button.setEnabled(True))
        self.answer.placeholderText = _("Choose one")
        self.continue_button = factories.create_button(
            _("Remember and continue"), lambda: run_action(self._on_answered)
        )
        self.widget = factories.create_column(self.question, factories.create_row(self.answer, self.continue_button))
        self.widget.hide()

    def resolve_ambiguous_matches(
        self, structures: Sequence[Structure], contours: Sequence[Named], on_resolved: Callable[[], None]
    ) -> None:
        """Calls `on_resolved` once no question is left, which may be at once."""
        self.cancel_prompt()
        questions = match_structures(structures, contours, load_known_names()).questions
        if not questions:
            on_resolved()
            return
        question = questions[0]
        self._pending = question, lambda: self.resolve_ambiguous_matches(structures, contours, on_resolved)
        self.question.text = _("Which contour is {structure}?").format(structure=question.structure)
        factories.set_choices(self.answer, {**{name: name for name in question.options}, "": _("None of them")}, None)
        self.continue_button.enabled = False
        self.widget.show()

    def cancel_prompt(self) -> None:
        self._pending = None
        self.widget.hide()

    def _on_answered(self) -> None:
        if self._pending:
            question, resume = self._pending
            save_name_mapping(question, self.answer.currentData or None)
            resume()
