"""What a predictor says about a scan: probabilities for each structure, on that structure's own bounding box."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import FIRST_VOXEL, Grid
from bayesqa.core.structure import Structure


class Visibility(str, Enum):
    """How much of a structure lies within the scan."""

    INSIDE = "inside"
    TRUNCATED = "truncated"
    OUTSIDE = "outside"


@dataclass(frozen=True)
class StructurePrediction:
    """All arrays are (z, y, x) on `grid`, a box of the scan's axial grid. Outside it they are 0."""

    structure: Structure
    grid: Grid
    mask: np.ndarray
    probability: np.ndarray
    """Of the whole structure, including those nested in it."""
    entropy: np.ndarray
    mutual_information: np.ndarray
    risk: np.ndarray
    """The probability that a voxel lies in an error of this structure that is thicker than the tolerance."""
    visibility: Visibility = Visibility.INSIDE
    typical_volume_ml: float | None = None
    review_reasons: tuple[str, ...] = ()
    """Why it needs review whatever its predicted Dice is."""
    member_count: int = 1
    """Over 1 if `probability` is the mean of separate predictions that other software made."""

    @classmethod
    def create_empty(cls, structure: Structure, axial: Grid, visibility: Visibility) -> "StructurePrediction":
        zeros = np.zeros((1, 1, 1), np.float32)
        return cls(structure, axial.crop_to_box(FIRST_VOXEL), zeros > 0, zeros, zeros, zeros, zeros, visibility)

    @cached_property
    def contour(self) -> Contour:
        structure = self.structure
        details = {"label": structure.label, "color": structure.color, "code": structure.code, "side": structure.side}
        return Contour.from_mask(structure.name, self.mask, self.grid, **details)


@dataclass(frozen=True)
class Prediction:
    structures: tuple[StructurePrediction, ...]
    grid: Grid
    """A box of the scan's axial grid that holds all the structures."""
    run: dict[str, Any] = field(default_factory=dict)
    """The seed, the device and the number of samples."""
    locator_agreement: float = 1.0
    """Dice between the structures and an independent, coarse estimate of them."""

    def compose_map(self, arrays: Sequence[np.ndarray], grid: Grid) -> np.ndarray:
        """The voxel-wise maximum of one array for each structure, on a box `grid` of the scan's axial grid."""
        composed = np.zeros(grid.shape, np.float32)
        for structure, array in zip(self.structures, arrays, strict=True):
            part = composed[grid.get_overlap_slices(structure.grid)]
            if part.size:
                np.maximum(part, array[structure.grid.get_overlap_slices(grid)], out=part)
        return composed

    def compose_probabilities(self, grid: Grid) -> np.ndarray:
        """(classes, z, y, x) on `grid`, background first. They sum to 1: where structures nest, the inner counts."""
        # Zeroed pages cost no memory until they are written.
        probabilities = np.zeros((len(self.structures) + 1, *grid.shape), np.float32)
        probabilities[0] = 1
        for index in np.argsort([each.probability.sum() for each in self.structures], kind="stable"):
            structure = self.structures[index]
            box = grid.get_overlap_slices(structure.grid)
            background = probabilities[0][box]
            if not background.size:
                continue
            probability = structure.probability[structure.grid.get_overlap_slices(grid)]
            is_container = self._contains_another(structure)
            exclusive = (
                np.maximum(probability - (1 - background), 0) if is_container else np.minimum(probability, background)
            )
            probabilities[index + 1][box] = exclusive
            background -= exclusive
        return probabilities

    def _contains_another(self, outer: StructurePrediction) -> bool:
        return any(
            2 * np.count_nonzero(outer.contour.resample_to(inner.contour.grid) & inner.contour.mask)
            > inner.contour.mask.sum()
            for inner in self.structures
            if inner is not outer
        )
