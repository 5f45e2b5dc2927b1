"""What a user can set about a training run. Loads without torch."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from bayesqa.core import schema
from bayesqa.core.errors import InputError
from bayesqa.core.methods import find_method
from bayesqa.predictors.model_directory import load_model

DEFAULT_STEPS = 6000
_INHERITED = ("method", "batch_size", "alpha", "avu_draws", "kl_weight", "dice_weight")


@dataclass(frozen=True)
class TrainingOptions:
    method: str = "bayes-avu"
    steps: int | None = None
    """Steps for each segmentation network."""
    locator_steps: int | None = None
    minutes: float | None = None
    parent: str | None = None
    """Name or directory of a model to fine-tune."""
    members: int | None = None
    """By default the method's number, or that of a parent with the same method."""
    seed: int = 0
    batch_size: int = 1
    learning_rate: float = 6e-3
    alpha: float = 0.3
    """Weight of the AvU loss beside a mean cross-entropy."""
    avu_draws: int = 2
    kl_weight: float = 1.0
    """Divided by the number of cases, at most 40, beside a cross-entropy that is summed over voxels."""
    dice_weight: float = 0.25
    spacing_mm: tuple[float, ...] | None = None
    patch: tuple[int, ...] | None = None
    folds: int = 3
    """Short cross-validation runs for the calibration. 0 for none."""
    description: str = ""
    terms: str = ""

    def __post_init__(self) -> None:
        find_method(self.method)
        if self.steps is not None and self.minutes is not None:
            raise InputError("Steps and minutes are two ways to set one budget. Give only one of them.")
        for name in ("steps", "locator_steps", "minutes", "members", "batch_size", "learning_rate", "avu_draws"):
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise InputError(f"The option {name} must be greater than 0.")
        for name in ("seed", "folds", "alpha", "kl_weight", "dice_weight"):
            if not getattr(self, name) >= 0:
                raise InputError(f"The option {name} must be at least 0.")
        for triple in (self.spacing_mm, self.patch):
            if triple is not None and not (len(triple) == 3 and min(triple) > 0):
                raise InputError("The spacing and the patch each take three numbers greater than 0: x, y and z.")

    def to_card_json(self) -> dict[str, Any]:
        """For the card, which stores the texts elsewhere and must not reveal the path of `parent`."""
        numbers = {
            name: value
            for name, value in schema.TRAINING_OPTIONS.to_json(self).items()
            if name not in ("description", "terms")
        }
        return numbers | {"parent": self.parent and PurePath(self.parent).name}


def create_options(**requested: Any) -> TrainingOptions:
    """Options that are None take the value in the recipe of the `parent` model, or else the default."""
    recipe = load_model(requested["parent"]).card.training.get("options", {}) if requested.get("parent") else {}
    inherited = {name: recipe[name] for name in _INHERITED if name in recipe}
    return schema.TRAINING_OPTIONS.from_json(
        TrainingOptions, inherited | {name: value for name, value in requested.items() if value is not None}
    )
