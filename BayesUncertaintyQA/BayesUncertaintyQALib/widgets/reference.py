"""Against a reference: the failure map, live counts, a table for each structure, and the curves."""

from collections.abc import Callable
from functools import partial

import qt
from slicer.i18n import tr as _

from bayesqa.core.errors import InputError
from BayesUncertaintyQALib.logic import color_tables
from BayesUncertaintyQALib.logic.display import CLASSES, ERRORS, MEASURE, CaseDisplay
from BayesUncertaintyQALib.logic.plots import CURVES
from BayesUncertaintyQALib.logic.reference import ReferenceComparison
from BayesUncertaintyQALib.logic.segments import draw_as_outline
from BayesUncertaintyQALib.logic.volumes import Node
from BayesUncertaintyQALib.widgets import factories

_SURFACE_KEYS, _UNCERTAINTY_KEYS = ("surface_dice", "mean_surface_distance_mm"), ("roc_auc", "prc_auc")
_SCORE_FORMATS = {"dice": ".3f", "hd95_mm": ".1f"} | dict.fromkeys(_SURFACE_KEYS + _UNCERTAINTY_KEYS, ".2f")


class ReferenceSection:
    display: CaseDisplay

    def __init__(
        self,
        on_selected: Callable[[], None],
        on_error: Callable[[str], None],
        on_plot_selected: Callable[[str], None],
        on_counts_changed: Callable[[], None],
    ) -> None:
        self.comparison: ReferenceComparison | None = None
        self._on_selected, self._on_error = on_selected, on_error
        self._on_counts_changed = on_counts_changed
        self.source = factories.create_node_selector(factories.CONTOUR_NODES)
        self.source.noneEnabled = True
        # Only the user's choice counts: when its node is deleted, the box moves on to any other.
        self.source_box = self.source.findChild(qt.QComboBox)
        self.source_box.connect("activated(int)", lambda index: self.select_reference(self.source.currentNode()))
        self.table = factories.create_table(
            [_("Structure"), _("Reference"), "Dice", "HD95", "sDice", "MSD", "ROC", "PRC"], 1
        )
        self.table.selectionMode = qt.QAbstractItemView.NoSelection
        self.table.toolTip = _(
            "HD95 and the mean surface distance are in mm. "
            "sDice is the surface Dice at the tolerance. "
            "ROC and PRC are areas under the curves, in a band around the contours."
        )
        self.unmatched = factories.create_label(
            _("No structure was matched by name or terminology. Choose them in the table.")
        )
        self.layer = factories.create_combo_box(self._select_layer)
        self.legend = qt.QLabel()
        self.legend.wordWrap = True
        self.tolerance = factories.create_slider(1, 10, 0.1, " mm", self._set_tolerance)
        self.tolerance.toolTip = _("An error that is thinner than this, within its slice, is tolerated.")
        self._score_timer = factories.create_timer(0, self.update_scores)
        self.counts = factories.create_label()
        self.curve = factories.create_combo_box(lambda: on_plot_selected(self.curve.currentData))
        self._uncertainty_scores = factories.create_column(
            self.counts, factories.create_labeled_row(_("Curve:"), self.curve)
        )
        self._scored = factories.create_column(
            factories.create_labeled_row(_("Colours:"), self.layer),
            self.legend,
            factories.create_labeled_row(_("Tolerance:"), self.tolerance),
            self._uncertainty_scores,
        )
        self.widget = factories.create_page(
            factories.create_labeled_row(_("Reference:"), self.source), self.table, self.unmatched, self._scored
        )

    def set_display(self, display: CaseDisplay) -> None:
        self.display, self.comparison = display, ReferenceComparison(display.case)
        with factories.block_signals(self.source, self.tolerance):
            self.source.setCurrentNode(self.comparison.source)
            self.tolerance.minimum = min(1, self.comparison.tolerance_mm)
            self.tolerance.value = self.comparison.tolerance_mm
        factories.set_choices(self.curve, {"": _("None"), **{title: title for title in CURVES}}, "")
        is_independent = self.comparison.is_independent
        self._uncertainty_scores.visible = is_independent
        for column, key in enumerate(_SCORE_FORMATS, 2):
            self.table.setColumnHidden(column, key in (_SURFACE_KEYS if is_independent else _UNCERTAINTY_KEYS))
        self.read_reference()

    @property
    def is_settled(self) -> bool:
        return not self._score_timer.active

    def clear_display(self) -> None:
        self._score_timer.stop()
        self.comparison = None

    def handle_node_deletion(self) -> None:
        if self.comparison and not self.comparison.source:
            self.source.setCurrentNode(None)
            if self.comparison.contours or self.display.layer != MEASURE:
                self.select_reference(None)

    def read_reference(self) -> None:
        assert self.comparison
        try:
            self.comparison.read_contours()
        except InputError as error:
            self._on_error(str(error))
        self.table.rowCount = 0
        self.compare_contours()
        self._populate_pairs()

    def compare_contours(self) -> None:
        assert self.comparison
        self.comparison.compare_contours()
        self.update_scores()

    def update_scores(self) -> None:
        assert self.comparison
        reference, display = self.comparison, self.display
        reference.score_measure(display.measure)
        self.table.visible, self._scored.visible = bool(reference.source), reference.is_scored
        self.unmatched.visible = bool(reference.source) and not reference.is_scored
        scores = reference.get_score_rows() if reference.is_scored else {}
        rows = [
            (
                name,
                "",
                *(
                    factories.format_number(scores.get(name, {}).get(key), pattern)
                    for key, pattern in _SCORE_FORMATS.items()
                ),
            )
            for name in reference.pairing
        ]
        factories.populate_table(self.table, rows if reference.source else [])
        titles = {
            MEASURE: _("As in the Display tab"),
            ERRORS: _("Failures and tolerated errors"),
            CLASSES: _("Accuracy against certainty"),
        }
        factories.set_choices(self.layer, titles, display.layer)
        self._show_legend()
        self.update_counts()

    def update_counts(self) -> None:
        if self.comparison and self.comparison.is_scored:
            counts = self.comparison.get_counts(self.display.threshold)
            lines = (
                (_("p(u|i) {}: failures that are above the threshold"), counts.p_u_given_i),
                (_("p(u|a) {}: accurate voxels that are above it"), counts.p_u_given_a),
                (_("Precision {}: voxels above it that are failures"), counts.precision),
                (_("AvU {}: accurate and below it, or failures and above"), counts.avu),
            )
            self.counts.text = "\n".join(line.format(factories.format_number(value)) for line, value in lines)
        self._on_counts_changed()

    def select_reference(self, source: Node) -> None:
        if self.comparison:
            self.source.setCurrentNode(source)
            self.comparison.set_source(source)
            if source and source.IsA("vtkMRMLSegmentationNode") and source.GetDisplayNode():
                draw_as_outline(source)
                source.SetDisplayVisibility(True)
            self.display.layer = ERRORS if source else MEASURE
            self.read_reference()
            self.display.show_layers()
            self._on_selected()

    def _populate_pairs(self) -> None:
        assert self.comparison
        if not self.comparison.source:
            return
        titles = {"": _("none"), **{key: contour.name for key, contour in self.comparison.contours.items()}}
        for index, (structure, key) in enumerate(self.comparison.pairing.items()):
            box = factories.create_combo_box(partial(self._set_pair, index, structure))
            factories.set_choices(box, titles, key or "")
            self.table.setCellWidget(index, 1, box)

    def _set_pair(self, index: int, structure: str) -> None:
        assert self.comparison
        self.comparison.set_pair(structure, self.table.cellWidget(index, 1).currentData or None)
        self.compare_contours()
        self.display.show_layers()

    def _set_tolerance(self, millimeters: float) -> None:
        if self.comparison:
            self.comparison.tolerance_override_mm = millimeters
            self._score_timer.start()  # A drag scores once for all the moves that were waiting.

    def _select_layer(self) -> None:
        self.display.layer = self.layer.currentData
        self.display.show_layers()
        self._show_legend()

    def _show_legend(self) -> None:
        colors = {ERRORS: color_tables.ERROR_COLORS, CLASSES: color_tables.CLASS_COLORS}.get(self.display.layer, {})
        factories.set_label_text(self.legend, factories.format_legend(colors))
