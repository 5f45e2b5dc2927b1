"""The list of models: the shipped ones, directories that the user chose, and those that the training module made."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from bayesqa.checking.model_selection import AUTO, NO_MODEL
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import ModelCard
from bayesqa.core.structure import Structure
from bayesqa.predictors.model_directory import list_shipped_models, load_model
from BayesUncertaintyQALib.logic.volumes import list_nodes
from BayesUncertaintyQALib.widgets import factories

DIRECTORIES_SETTING = "BayesUncertaintyQA/ModelFolders"
_BROWSE = "?"


class ModelSelector:
    def __init__(self, on_selected: Callable[[], None], on_error: Callable[[str], None]) -> None:
        self._on_selected, self._on_error = on_selected, on_error
        self._cards: dict[str, ModelCard] = {}
        self._is_checking = False
        self._keys = {False: "", True: AUTO}
        """The choice for segmenting and for checking."""
        self.box = factories.create_combo_box(self._handle_activation)

    @property
    def key(self) -> str:
        """A shipped model's name or a model's directory. For a check, also "auto" or "none"."""
        return self._keys[self._is_checking]

    @property
    def card(self) -> ModelCard | None:
        return self._cards.get(self.key)

    def update_widgets(self) -> None:
        register_trained_models()
        self._cards = {}
        for key in (*sorted(list_shipped_models(), reverse=True), *_get_model_directories()):
            with suppress(InputError):  # A directory on a disconnected disk stays in the settings.
                self._cards[key] = load_model(key).card
        for is_checking, default in ((False, next(iter(self._cards), "")), (True, AUTO)):
            if self._keys[is_checking] not in (*self._cards, NO_MODEL):
                self._keys[is_checking] = default
        self._list_models()
        self._on_selected()

    def set_checking(self, is_checking: bool) -> None:
        if is_checking != self._is_checking:
            self._is_checking = is_checking
            self._list_models()

    def select_model(self, key: str) -> None:
        self._keys[self._is_checking], self.box.currentIndex = key, self.box.findData(key)
        self._on_selected()

    def add_model(self, directory: str) -> None:
        try:
            self._keys[self._is_checking] = _save_model_directory(load_model(Path(directory)).directory)
        except InputError as error:
            self._on_error(str(error))
        self.update_widgets()

    def select_for_modality(self, modality: str) -> None:
        """Change the user's choice only if it is for another modality."""
        if self.card and self.card.modality != modality:
            suitable_key = next((key for key, card in self._cards.items() if card.modality == modality), self.key)
            self.select_model(AUTO if self._is_checking else suitable_key)

    def list_structures(self, key: str, modality: str) -> list[Structure]:
        """Return the structures of the model `key`, or of all that "auto" may choose for `modality`."""
        keys = (
            [each for each in list_shipped_models() if self._cards[each].modality == modality] if key == AUTO else [key]
        )
        return [structure for each in keys if each in self._cards for structure in self._cards[each].structures]

    def _list_models(self) -> None:
        titles = {AUTO: _("A shipped model, if one fits"), NO_MODEL: _("None")} if self._is_checking else {}
        titles |= {key: _format_title(card) for key, card in self._cards.items()}
        factories.set_choices(self.box, {**titles, _BROWSE: _("From a directory...")}, self.key)
        for key, card in self._cards.items():
            self.box.setItemData(
                self.box.findData(key), factories.format_tooltip(f"{key}: {card.description}"), qt.Qt.ToolTipRole
            )

    def _handle_activation(self) -> None:
        if self.box.currentData != _BROWSE:
            self.select_model(self.box.currentData)
        elif directory := qt.QFileDialog.getExistingDirectory(self.box, _("Choose a model's directory")):
            self.add_model(directory)
        else:
            self.select_model(self.key)


def register_trained_models() -> None:
    title = hasattr(slicer.modules, "bayesuncertaintytraining") and slicer.modules.bayesuncertaintytraining.title
    for node in list_nodes(slicer.mrmlScene, "vtkMRMLCommandLineModuleNode"):
        if node.GetModuleTitle() == title and node.GetStatus() == node.Completed:
            with suppress(InputError):  # An evaluation's output is no model.
                _save_model_directory(load_model(Path(node.GetParameterAsString("output"))).directory)


def _format_title(card: ModelCard) -> str:
    names = [structure.name for structure in card.structures]
    contents = names[0] if len(names) == 1 else _("{count} structures").format(count=len(names))
    return f"{card.name} ({card.modality}, {contents})"


def _get_model_directories() -> list[str]:
    return str(qt.QSettings().value(DIRECTORIES_SETTING, "")).splitlines()


def _save_model_directory(directory: Path) -> str:
    key = str(directory.resolve())
    qt.QSettings().setValue(DIRECTORIES_SETTING, "\n".join(dict.fromkeys([*_get_model_directories(), key])))
    return key
