"""The stored keys of every dataclass that is written to JSON field by field.

A key never changes. When an attribute is renamed, its schema maps the key to the new name. The model card and its
parts spell out their keys in their own `to_json`, and scene parameters in `JsonNodeParameter`.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class Schema:
    def __init__(self, keys: str, renamed_attributes: Mapping[str, str] | None = None) -> None:
        """`keys` is space-separated. `renamed_attributes` gives the attribute of each key that differs from it."""
        self.attributes = {key: (renamed_attributes or {}).get(key, key) for key in keys.split()}

    def to_json(self, instance: object) -> dict[str, Any]:
        return {key: getattr(instance, attribute) for key, attribute in self.attributes.items()}

    def format_instance(self, type_name: str, instance: object) -> str:
        """Return the text that stored hashes cover: the dataclass `repr` of format 1."""
        return f"{type_name}({', '.join(f'{key}={value!r}' for key, value in self.to_json(instance).items())})"

    def from_json(self, dataclass_type: type[T], content: Mapping[str, Any]) -> T:
        """Lists become tuples. An attribute whose key is absent, as in an older format, takes its default."""
        values = {attribute: content[key] for key, attribute in self.attributes.items() if key in content}
        return dataclass_type(**{name: tuple(v) if isinstance(v, list) else v for name, v in values.items()})


GRID = Schema("size spacing origin direction")
STRUCTURE = Schema("name label colour code meaning side", {"colour": "color"})
CONTOUR = Schema("name mask grid label colour code side", {"colour": "color"})
STRUCTURE_SCORE = Schema(
    "name label volume_ml predicted_dice dice_interval needs_review review_order reasons visibility"
)
FINDING = Schema(
    "rank structure volume_ml centre_lps slice mean_risk hint reason dose_gy expected_error_mm description correction"
)
CHECKED_CONTOUR = Schema("name status structure volume_ml reasons checks")
DOSE_FIGURES = Schema("structure contour mean_gy d003cc_gy")
TRAINING_OPTIONS = Schema(
    "method steps locator_steps minutes parent members seed batch_size learning_rate alpha avu_draws kl_weight "
    "dice_weight spacing_mm patch folds description terms"
)
TRAINING_PROGRESS = Schema("stage step seconds curves")
EVALUATION_OPTIONS = Schema("tolerance_mm samples seed paper review")
CASE_SCORES = Schema("whole structures curves pictures")
