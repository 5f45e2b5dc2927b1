"""The options that all ways to start share: the model, second opinions, protocol, sensitivity and device."""

from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from bayesqa.checking.model_selection import NO_MODEL
from bayesqa.core.calibration import DEFAULT_SENSITIVITY
from bayesqa.qa.assessment import describe_sensitivity
from bayesqa.qa.outline_errors import get_generic_model
from bayesqa.worker.jobs import RunOptions
from BayesUncertaintyQALib.logic.volumes import Node
from BayesUncertaintyQALib.widgets import factories
from BayesUncertaintyQALib.widgets.model_selector import ModelSelector

DEVICE_SETTING = "BayesUncertaintyQA/Device"


class RunOptionsSection:
    def __init__(self, on_changed: Callable[[], None], show_message: Callable[[str], None]) -> None:
        self._on_changed = on_changed
        self._is_check = self._has_model = False
        self.models = ModelSelector(on_changed, show_message)
        self.device = factories.create_combo_box(self._save_device)
        devices = {"auto": _("GPU if usable"), "cpu": "CPU", "cuda": _("GPU only")}
        factories.set_choices(self.device, devices, qt.QSettings().value(DEVICE_SETTING, "auto"))
        self.device.setSizePolicy(qt.QSizePolicy.Fixed, qt.QSizePolicy.Fixed)
        self.device.sizeAdjustPolicy = qt.QComboBox.AdjustToContents
        self.opinions = factories.create_node_selector(factories.CONTOUR_NODES, slicer.qMRMLCheckableNodeComboBox)
        self.opinions.toolTip = _("Independent contours of the same scan, such as TotalSegmentator's.")
        self.opinions.connect("checkedNodesChanged()", on_changed)
        self.opinion_path = factories.create_path_field(
            on_changed, _("Optional: a second opinion's contours or prediction.")
        )
        self.protocol_path = factories.create_path_field(on_changed, _("Optional: a file from 'bayesqa protocol'."))
        self.sensitivity = factories.create_slider(0, 1, 0.05, "", lambda value: self._update_caption())
        self.caption = factories.create_label(small=True)
        self._model_row = factories.create_labeled_row(_("Model:"), self.models.box, self.device)
        self._opinions_row = factories.create_labeled_row(_("Opinions:"), self.opinions)
        self._check_rows = factories.create_column(
            factories.create_labeled_row(_("Opinion file:"), self.opinion_path),
            factories.create_labeled_row(_("Protocol:"), self.protocol_path),
        )
        self.widget = factories.create_column(
            self._model_row,
            self._opinions_row,
            self._check_rows,
            factories.create_labeled_row(_("Sensitivity:"), self.sensitivity),
            self.caption,
        )
        self.sensitivity.value = DEFAULT_SENSITIVITY

    @property
    def needs_torch(self) -> bool:
        return self._has_model and self.models.key != NO_MODEL

    def get_options(self) -> RunOptions:
        opinion, protocol = (
            factories.get_path(field) if self._is_check else None for field in (self.opinion_path, self.protocol_path)
        )
        return RunOptions(
            self.models.key, self.device.currentData, self.sensitivity.value, protocol, (opinion,) if opinion else ()
        )

    def get_opinion_nodes(self) -> list[Node]:
        return list(self.opinions.checkedNodes())

    def show_rows(self, *, has_model: bool, is_check: bool, is_in_scene: bool) -> None:
        self._has_model, self._is_check = has_model, is_check
        self._model_row.visible, self._check_rows.visible = has_model, is_check
        self._opinions_row.visible = is_check and is_in_scene
        self._update_caption()

    def _save_device(self) -> None:
        qt.QSettings().setValue(DEVICE_SETTING, self.device.currentData)
        self._on_changed()

    def _update_caption(self) -> None:
        card = self.models.card if self._has_model else None
        fitted = card and (card.calibration.checked_errors if self._is_check else card.calibration.own_errors)
        error_model = fitted or get_generic_model("checked" if self._is_check else "own")
        measured = describe_sensitivity(error_model, self.sensitivity.value, bool(fitted))
        if "measured_recall" not in measured:
            self.caption.text = _("Higher gives more findings. Recall and coverage were not measured for this model.")
            return
        source = _("On this model's held-out cases") if fitted else _("On the general error model's cases, not yours")
        self.caption.text = _(
            "{source}: {measured_recall:.0%} of errors found, {measured_coverage:.0%} of the outline marked."
        ).format(source=source, **measured)
