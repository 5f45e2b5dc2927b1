"""What a front end needs of a result: quantized maps, the contours and the summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesqa.core.check_result import CheckResult
from bayesqa.core.contour import Contour, masks_to_label_map
from bayesqa.core.geometry import Grid
from bayesqa.core.result import Result
from bayesqa.core.result_summary import ResultSummary
from bayesqa.core.scan import Scan

LEVELS = 101


@dataclass(frozen=True)
class DisplayMeasure:
    """A map on a fixed scale. A voxel's level exceeds a threshold's exactly where its value does."""

    title: str
    meaning: str
    top: float
    """The value of the highest level."""
    default_threshold: float

    def to_levels(self, values: np.ndarray) -> np.ndarray:
        return np.ceil(np.clip(values * ((LEVELS - 1) / self.top), 0, LEVELS - 1) - 1e-3).astype(np.uint8)

    def to_values(self, levels: np.ndarray) -> np.ndarray:
        return levels * np.float32(self.top / (LEVELS - 1))

    def to_level(self, value: float) -> int:
        return round(value / self.top * (LEVELS - 1))

    def to_percent(self, level: int) -> float:
        return round(100 * self.top * level / (LEVELS - 1), 3)


MEASURES = {
    "risk": DisplayMeasure("Risk", "The chance that the contour is wrong here by more than the tolerance.", 1, 0.15),
    "entropy": DisplayMeasure(
        "Entropy", "How unsure the model is. It is high along every boundary, right or wrong.", 1, 0.3
    ),
    "mutual_information": DisplayMeasure(
        "Mutual information", "How much the model's samples disagree. It rises on unfamiliar anatomy.", 0.1, 0.01
    ),
}


@dataclass(frozen=True)
class DisplayResult:
    summary: ResultSummary
    grid: Grid
    levels: dict[str, np.ndarray]
    """By the keys of MEASURES."""
    finding_ranks: np.ndarray
    fixes: np.ndarray
    contours: list[Contour]
    contour_indices: dict[str, int]
    """From a structure's name, as the findings give it, to the index of its contour."""
    probability_levels: np.ndarray | None = None
    opinions: Sequence[Contour] = ()
    """The second opinions' outlines, each named as its structure."""

    @classmethod
    def from_result(cls, result: Result) -> "DisplayResult":
        summary, contours = ResultSummary.from_result(result), list(result.segments)
        levels = {key: measure.to_levels(getattr(result, key)) for key, measure in MEASURES.items()}
        structures = summary.get_structure_names_by_contour()
        indices = {structures.get(contour.name, contour.name): index for index, contour in enumerate(contours)}
        # A matched contour has priority over an unmatched one that has the structure's name.
        indices |= {structures[c.name]: index for index, c in enumerate(contours) if c.name in structures}
        opinions = result.opinions if isinstance(result, CheckResult) else {}
        return cls(
            summary,
            result.grid,
            levels,
            result.finding_ranks,
            result.fixes,
            contours,
            indices,
            result.probability_levels,
            [replace(contour, name=name) for name, contour in opinions.items()],
        )

    def to_result(self, scan: Scan) -> Result:
        """Return the result with quantized maps, as for the report."""
        indices = (self.contour_indices.get(structure.name) for structure in self.summary.card.structures)
        classes = masks_to_label_map([None if index is None else self.contours[index] for index in indices], self.grid)
        maps = {key: measure.to_values(self.levels[key]) for key, measure in MEASURES.items()}
        maps |= {"classes": classes, "finding_ranks": self.finding_ranks, "fixes": self.fixes}
        opinions = {contour.name: contour for contour in self.opinions}
        return self.summary.restore_result(scan, self.grid, maps, self.contours, opinions)
