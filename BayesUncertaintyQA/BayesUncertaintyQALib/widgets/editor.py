"""Segment Editor's own widget, reduced to a few effects. Its history also holds the corrections."""

from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.editor_settings import allow_overlap
from BayesUncertaintyQALib.logic.volumes import MODULE
from BayesUncertaintyQALib.widgets import factories

_EFFECTS = ["Paint", "Erase", "Draw", "Scissors", "Islands", "Smoothing"]
"""Each changes only the selected segment. "Fill between slices" would replace every visible one."""
_HIDDEN_CHILDREN = (
    "AddSegmentButton",
    "RemoveSegmentButton",
    "Show3DButton",
    "SegmentsTableResizableFrame",
    "MaskingGroupBox",
    "UndoRedoGroupBox",
    "EffectHelpBrowser",
)


class SegmentEditorSection:
    def __init__(self, on_segment_selected: Callable[[str], None]) -> None:
        self.is_editing = False
        self._case: SceneCase | None = None
        self._segment_id = ""
        self._on_segment_selected = on_segment_selected
        self.title = factories.create_label(bold=True)
        self.editor = editor = slicer.qMRMLSegmentEditorWidget()
        editor.segmentationNodeSelectorVisible = editor.sourceVolumeNodeSelectorVisible = False
        editor.switchToSegmentationsButtonVisible = editor.autoShowSourceVolumeNode = False
        editor.unorderedEffectsVisible, editor.effectColumnCount = False, 2
        editor.maximumNumberOfUndoStates = 30
        editor.setEffectNameOrder(_EFFECTS)
        editor.setMRMLScene(slicer.mrmlScene)
        editor.connect("currentSegmentIDChanged(QString)", self._handle_segment_change)
        self._undo_button, self._redo_button = (
            slicer.util.findChild(editor, name) for name in ("UndoButton", "RedoButton")
        )
        for name in _HIDDEN_CHILDREN:
            # The widget shows some of these again whenever it updates, but it leaves their height alone.
            slicer.util.findChild(editor, name).setFixedHeight(0)
        for name in ("OptionsGroupBox", "EffectsOptionsFrame"):
            slicer.util.findChild(editor, name).layout().setContentsMargins(0, 0, 0, 0)
        editor.layout().setContentsMargins(0, 0, 0, 0)
        editor.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Preferred)
        keys = _("1 to 6: effect. Space: last effect. Esc: none. Q, W: other structure. Z, Y: undo, redo. E: back.")
        self.widget = factories.create_page(self.title, factories.create_label(keys, small=True), editor)

    @property
    def can_undo(self) -> bool:
        return bool(self.editor.segmentationNode() and self._undo_button.enabled)

    @property
    def can_redo(self) -> bool:
        return bool(self.editor.segmentationNode() and self._redo_button.enabled)

    def undo(self) -> None:
        self.editor.undo()

    def redo(self) -> None:
        self.editor.redo()

    def save_state(self) -> None:
        """Call this before a segment is changed by other means than an effect."""
        self._attach_case()
        self.editor.saveStateForUndo()

    def set_case(self, case: SceneCase | None) -> None:
        """This clears the history."""
        self.stop_editing()
        self._case = case
        if self.editor.segmentationNode():
            # A source volume without a segmentation makes Slicer log an error when that volume is removed.
            self.editor.setSourceVolumeNode(None)
            self.editor.setSegmentationNode(None)

    def select_segment(self, segment_id: str) -> None:
        self._segment_id = segment_id
        segment = self._case and self._case.segmentation.GetSegmentation().GetSegment(segment_id)
        self.title.text = (
            _("Editing {name}").format(name=segment.GetName())
            if segment
            else _("This structure has no contour to edit.")
        )
        if self.is_editing:
            self.editor.visible = bool(segment)
            if segment:
                self.editor.setCurrentSegmentID(segment_id)
            else:
                self.editor.setActiveEffect(None)

    def start_editing(self, *, is_erasing: bool) -> None:
        self._attach_case()
        self.is_editing = True
        self.select_segment(self._segment_id)
        self.editor.installKeyboardShortcuts()
        if not self.editor.isHidden():
            self.editor.setActiveEffectByName("Erase" if is_erasing else "Paint")

    def stop_editing(self) -> None:
        if self.is_editing:
            self.is_editing = False
            self.editor.setActiveEffect(None)
            self.editor.uninstallKeyboardShortcuts()
            self.editor.removeViewObservations()

    def _attach_case(self) -> None:
        """Deferred to the first edit, since it is slow."""
        if self._case and not self.editor.segmentationNode():
            self.editor.setMRMLSegmentEditorNode(allow_overlap(self._case.scene, MODULE))
            self.editor.setSegmentationNode(self._case.segmentation)
            self.editor.setSourceVolumeNode(self._case.scan)

    def _handle_segment_change(self, segment_id: str) -> None:
        if self.is_editing and segment_id and segment_id != self._segment_id:
            self._on_segment_selected(segment_id)
