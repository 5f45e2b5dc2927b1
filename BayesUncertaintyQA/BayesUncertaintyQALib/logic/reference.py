"""A case against reference contours: the failure layer, the counts and the scores."""

from typing import Any

import numpy as np

from bayesqa.checking.model_selection import NO_MODEL
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import resample_array
from bayesqa.metrics.comparison import Comparison, compare_contours
from bayesqa.metrics.curves import ConfusionCounts
from bayesqa.terminology.matching import match_structures
from bayesqa.terminology.name_maps import load_known_names
from bayesqa.worker.display_result import LEVELS
from BayesUncertaintyQALib.logic.case import JsonNodeParameter, SceneCase
from BayesUncertaintyQALib.logic.color_tables import add_table
from BayesUncertaintyQALib.logic.segments import read_contours
from BayesUncertaintyQALib.logic.views import hide_overlays
from BayesUncertaintyQALib.logic.volumes import Node, remove_node, set_voxels

_STEP = np.float32(1 / (LEVELS - 1))


class ReferenceComparison:
    """Each of `read_contours`, `compare_contours` and `score_measure` uses the result of the previous one."""

    pairing_overrides = JsonNodeParameter("chosen", {})
    """The user's pairing: from a structure's name to a key of `contours`, or to None."""
    tolerance_override_mm = JsonNodeParameter("chosen_tolerance_mm")

    def __init__(self, case: SceneCase) -> None:
        self.case, self.node = case, case.node
        self.contours: dict[str, Contour] = {}
        self.pairing: dict[str, str | None] = {}
        self._comparison: Comparison | None = None

    @property
    def source(self) -> Node:
        return self.case.get_node("reference")

    @property
    def tolerance_mm(self) -> float:
        return self.tolerance_override_mm or self.case.summary.card.tolerance_mm

    @property
    def is_independent(self) -> bool:
        """False if the risk may have been computed from the reference, which then cannot be used to score it."""
        return self.case.summary.card.name != NO_MODEL

    @property
    def is_scored(self) -> bool:
        return self._comparison is not None

    def set_source(self, source: Node) -> None:
        """A segmentation or a label map, or None."""
        self.node.SetNodeReferenceID("reference", source.GetID() if source else None)
        self.pairing_overrides = {}

    def read_contours(self) -> None:
        structures = self.case.structures
        self.contours, self.pairing = {}, {}  # In case the source is refused.
        self.contours = read_contours(self.source, self.case.frame) if self.source else {}
        keys, pairing_overrides = list(self.contours), self.pairing_overrides
        indices = match_structures(structures, list(self.contours.values()), load_known_names()).indices
        matched = {s.name: None if index is None else keys[index] for s, index in zip(structures, indices, strict=True)}
        self.pairing = matched | {name: key for name, key in pairing_overrides.items() if key is None or key in keys}

    def set_pair(self, structure: str, key: str | None) -> None:
        self.pairing_overrides = {**self.pairing_overrides, structure: key}
        self.pairing[structure] = key

    def compare_contours(self) -> None:
        case = self.case
        reference = [self.contours.get(key or "") for key in self.pairing.values()]
        if not any(reference):
            self._comparison = None
            # Slicer would replace a removed label layer by any other.
            hide_overlays(case.scene, [case.get_node("comparison")])
            remove_node(case.get_node("comparison"))
            return
        test_contours = case.get_structure_contours()
        grid = case.grid.create_covering_grid(
            case.grid, *(each.grid for each in test_contours if each and not each.is_empty)
        )
        zeros = np.zeros(grid.shape, np.uint8)
        predicted = [contour or Contour.create_empty("", grid) for contour in test_contours]
        self._comparison = compare_contours(
            predicted, zeros, grid, reference, self.tolerance_mm, scan_grid=case.scan_grid
        )

    def score_measure(self, measure: str) -> None:
        """Of one of the case's measures, at the current tolerance."""
        if self._comparison is None:
            return
        if self._comparison.tolerance_mm != self.tolerance_mm:
            self._comparison = self._comparison.with_tolerance(self.tolerance_mm)
        comparison, case = self._comparison, self.case
        levels = resample_array(case.get_levels(measure), case.grid, comparison.grid)
        # The middle of each level, so that "above the threshold" means the same here as in the views.
        self.histograms = comparison.failures.compute_histograms(np.maximum(levels * _STEP - _STEP / 2, 0), "band")
        values = levels + np.uint16(LEVELS) * comparison.failure_map(comparison.grid).astype(np.uint16)
        role = "comparison_colours"
        table = case.get_node(role) or case.add_helper_node(
            role, add_table(case.scene, f"{case.name} comparison colours")
        )
        if layer := case.get_node("comparison"):
            set_voxels(layer, values, comparison.grid)
            layer.GetDisplayNode().SetAndObserveColorNodeID(table.GetID())
        else:
            case.add_layer("comparison", values, comparison.grid, table)

    def get_counts(self, level: Any) -> ConfusionCounts:
        """At a threshold's level, or at an array of them."""
        return self.histograms.whole.get_counts(level / (LEVELS - 1))

    def get_score_rows(self) -> dict[str, dict[str, float]]:
        """The scores of each paired structure."""
        assert self._comparison
        parts = zip(self.pairing, self._comparison.pairs, self.histograms.structures, strict=True)
        return {
            name: pair.compute_scores(self.tolerance_mm) | {"roc_auc": counts.roc_auc, "prc_auc": counts.prc_auc}
            for name, pair, counts in parts
            if pair and counts
        }
