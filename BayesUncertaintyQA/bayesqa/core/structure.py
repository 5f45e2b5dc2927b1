"""A structure that a predictor segments, with its color and SNOMED CT terminology."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Structure:
    name: str
    label: int
    """Voxel value in the data set's label maps and in the output label maps."""
    color: tuple[int, ...]
    code: str | None = None
    """SNOMED CT code of the organ, whose name there is `meaning`."""
    meaning: str | None = None
    side: str | None = None
