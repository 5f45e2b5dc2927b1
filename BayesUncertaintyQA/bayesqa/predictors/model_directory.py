"""Finding and opening models. A model is a directory, and opening one needs no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.core.methods import Method, find_method
from bayesqa.core.model_card import ModelCard, read_card

CARD_FILE, WEIGHTS_FILE = "card.json", "weights.safetensors"
_SHIPPED_DIRECTORY = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True, eq=False)
class Model:
    directory: Path
    card: ModelCard

    @property
    def method(self) -> Method:
        return find_method(self.card.method)


def list_shipped_models() -> list[str]:
    return sorted(card.parent.name for card in _SHIPPED_DIRECTORY.glob(f"*/{CARD_FILE}"))


def load_model(name_or_folder: str | Path) -> Model:
    """Open a model, without importing torch.

    Args:
        name_or_folder: The name of a shipped model, or the directory of any model.

    Returns:
        The model, with its card. Its networks are loaded on first use.

    Raises:
        InputError: If there is no such model, or its files are damaged.
    """
    directory = _SHIPPED_DIRECTORY / name_or_folder if name_or_folder in list_shipped_models() else Path(name_or_folder)
    if not (directory / CARD_FILE).is_file():
        raise InputError(
            f"'{name_or_folder}' is neither a shipped model ({', '.join(list_shipped_models())}) nor a directory "
            f"with a {CARD_FILE}. If its training was stopped, finish it with --resume."
        )
    card = read_card(directory / CARD_FILE)
    find_method(card.method)
    weights = directory / WEIGHTS_FILE
    if not weights.is_file() or hash_file(weights) != card.weights_sha256:
        raise InputError(f"The weights in {directory} are missing or damaged. Copy the model's directory again.")
    return Model(directory, card)


def require_not_shipped(directory: Path) -> None:
    """Refuse to write into the installed models, whichever path leads there."""
    if directory.resolve().is_relative_to(_SHIPPED_DIRECTORY.resolve()):
        raise InputError(f"A shipped model is never changed. Copy {directory} elsewhere, and use the copy.")


def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
