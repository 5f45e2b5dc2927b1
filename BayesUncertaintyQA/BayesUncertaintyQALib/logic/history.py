"""One undo history for marks, verdicts, corrections and brush strokes."""

from typing import Protocol

from BayesUncertaintyQALib.logic.review import Review, ReviewState


class EditHistory(Protocol):
    """Segment Editor's history of the contours."""

    @property
    def can_undo(self) -> bool: ...

    @property
    def can_redo(self) -> bool: ...

    def undo(self) -> None: ...

    def redo(self) -> None: ...


class ReviewHistory:
    """Undo takes back the decisions made since the last edit, and then that edit."""

    def __init__(self, review: Review, edits: EditHistory) -> None:
        self._review, self._edits = review, edits
        self._undo_states: list[ReviewState] = []
        self._redo_steps: list[tuple[ReviewState, bool]] = []
        """The state before each undo, and whether that undo took back an edit."""

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_states) or self._edits.can_undo

    @property
    def can_redo(self) -> bool:
        return bool(self._redo_steps) or self._edits.can_redo

    def save_state(self) -> None:
        """Call this before a mark or a verdict changes."""
        self._undo_states.append(self._review.get_state())
        self._redo_steps.clear()

    def clear_states(self) -> None:
        """Call this after any other change of the contours than `undo` and `redo`."""
        self._undo_states.clear()
        self._redo_steps.clear()

    def undo(self) -> None:
        self._redo_steps.append((self._review.get_state(), not self._undo_states))
        if self._undo_states:
            self._review.restore_state(self._undo_states.pop())
        else:
            self._edits.undo()
        self._review.clear_undone_fixes()

    def redo(self) -> None:
        state, is_edit = self._redo_steps.pop() if self._redo_steps else (self._review.get_state(), True)
        if is_edit:
            self._undo_states.clear()
            self._edits.redo()
        else:
            self._undo_states.append(self._review.get_state())
        self._review.restore_state(state)
        self._review.clear_undone_fixes()
