"""Contours, uncertainty, risk and findings for one scan."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.model_card import Task
from bayesqa.core.prediction import Prediction, Visibility
from bayesqa.core.scan import Scan


@dataclass(frozen=True)
class StructureScore:
    name: str
    label: int
    volume_ml: float
    predicted_dice: float
    """0 if the structure was not found."""
    dice_interval: tuple[float, float]
    """An 80% prediction interval of the true Dice."""
    needs_review: bool
    review_order: int
    """From 1, in descending review priority."""
    reasons: tuple[str, ...] = ()
    """Why it needs review, in words for the reviewer."""
    visibility: str = Visibility.INSIDE.value
    """Whether it lies "inside" the scan, is "truncated" by its end, or lies "outside"."""


@dataclass(frozen=True)
class Finding:
    rank: int
    structure: str
    volume_ml: float
    centre_lps: tuple[float, ...]
    """A point of the finding itself, near its middle."""
    slice: int
    """Index of that point along the scan's own head-foot axis, from 0."""
    mean_risk: float
    hint: str | None = None
    """Either "likely too large" or "likely too small", or None if the direction is unknown."""
    reason: str | None = None
    """What is wrong, such as "skipped slice" or "about 9 mm too far medial"."""
    dose_gy: float | None = None
    """The existing plan's highest dose in it."""
    expected_error_mm: float | None = None
    description: str = ""
    """The structure, the reason and the slices, in one sentence."""
    correction: str | None = None
    """Either "one step", "levels" where the reviewer chooses a tighter or a wider outline, or None if there is none."""


@dataclass(frozen=True)
class DoseFigures:
    structure: str
    contour: str
    """Either "current", "tighter" or "wider"."""
    mean_gy: float
    d003cc_gy: float


@dataclass(frozen=True)
class Result:
    """What `segment` and `assess` return.

    The maps are (z, y, x) arrays on `grid`: the part of the scan's grid that holds the structures, in axial order.
    Outside it every map is 0, and the background has probability 1.
    """

    scan: Scan
    card: Task
    grid: Grid
    classes: np.ndarray
    """0 for the background, 1 for the card's first structure, and so on. Where structures nest, the inner one."""
    entropy: np.ndarray
    mutual_information: np.ndarray
    risk: np.ndarray
    finding_ranks: np.ndarray
    fixes: np.ndarray
    """For each voxel of a finding, the corrections that invert it. See `qa.fixes`."""
    structures: tuple[StructureScore, ...]
    findings: tuple[Finding, ...]
    segments: tuple[Contour, ...]
    """The contours that the findings refer to, whole, in the scan's voxels. Unlike `classes`, they may overlap."""
    run: dict[str, Any] = field(default_factory=dict)
    """The seed, the device, the number of samples, the sensitivity and the warnings."""
    doses: tuple[DoseFigures, ...] = ()
    probability_levels: np.ndarray | None = None
    """Within each finding of a segmentation, its structure's probability in per cent."""
    prediction: Prediction | None = None
    """None in a result that was opened from its directory."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was ignored or assumed in the inputs."""
        return tuple(self.run.get("warnings", ()))

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(classes, z, y, x), background first. It has no classes if there is no prediction."""
        if self.prediction is None:
            return np.empty((0, *self.grid.shape), np.float32)
        return self.prediction.compose_probabilities(self.grid)

    @property
    def needs_review(self) -> bool:
        return any(score.needs_review for score in self.structures)

    @property
    def labels(self) -> np.ndarray:
        """The contours, with the data set's label values."""
        values = [0, *(structure.label for structure in self.card.structures)]
        return np.array(values, np.min_scalar_type(max(values)))[self.classes]

    def contours(self) -> list[Contour]:
        """List the contours. Unlike `labels`, they may overlap.

        Returns:
            One contour for each of `card.structures`, in that order.
        """
        return list(self.segments)

    def list_named_segments(self) -> list[tuple[str, Contour]]:
        """Return each of `segments` with the name that findings and dose figures use for it."""
        return [(contour.name, contour) for contour in self.segments]

    def image(self, values: np.ndarray, fill: float = 0) -> sitk.Image:
        """Convert a map to an image on the scan's whole grid.

        Args:
            values: A map on `grid`, such as `result.entropy`.
            fill: The value outside `grid`.

        Returns:
            A SimpleITK image with the scan's size and geometry.
        """
        return self.scan.grid.create_image(resample_array(values, self.grid, self.scan.grid, fill=fill))

    def save(
        self,
        folder: str | Path,
        *,
        reference: str | Path | None = None,
        probabilities: bool = False,
        identify: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Write the files that `bayesqa segment` writes for a scan.

        Args:
            folder: The result directory.
            reference: Reference contours to score against.
            probabilities: Whether to write the probability and mutual information maps.
            identify: Whether the report shows the patient's name.
            overwrite: Whether to replace a different result in `folder`.

        Returns:
            The result directory.
        """
        from bayesqa.output.batch_item import read_inputs
        from bayesqa.workflows.result_writer import SaveOptions, save_result

        inputs = read_inputs(self.scan, self.card, reference)
        return save_result(self, Path(folder), inputs, SaveOptions(probabilities, identify, overwrite))
