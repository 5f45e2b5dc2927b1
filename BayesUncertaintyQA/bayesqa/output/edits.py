"""What a review changed: which contour is which after renaming, and by how much each differs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesqa.core.contour import Contour, resample_pair
from bayesqa.core.geometry import Grid, compute_bounding_box, resample_array
from bayesqa.core.result_summary import ResultSummary
from bayesqa.core.scan import Scan
from bayesqa.core.structure import Structure
from bayesqa.terminology.matching import MatchCandidate, match_structures

_MIN_RENAME_DICE = 0.5


@dataclass(frozen=True)
class ReviewBaseline:
    """What a review refers to."""

    summary: ResultSummary
    scan: Scan
    original: Sequence[Contour]
    """The contours before any review."""
    uids: Mapping[str, str]
    """Source UIDs that the scan's header lacks, such as a structure set's."""
    finding_ranks: tuple[np.ndarray, Grid] | None = None
    """The map of the findings and its grid. None if the caller has already reconciled decisions with edits."""

    def map_structures(self, contours: Sequence[Contour]) -> dict[str, str]:
        """Map the name of each of `contours`, which are `original` after a review, to its structure's name.

        A renamed contour keeps its structure, unless its new name is that of another, as when its side was corrected.
        """
        structures = self.summary.get_structure_names_by_contour()
        renames = find_renames(self.original, contours, self.scan.grid.reorient_to_lps())
        previous_structures = {name: structures.pop(original_name, None) for name, original_name in renames.items()}
        drawn_names = {contour.name for contour in contours if not contour.is_empty}
        for name, previous_structure in previous_structures.items():
            structure = _match_name(name, self.summary.card.structures) or previous_structure
            if structure and structure not in map(structures.get, drawn_names):
                structures = {key: value for key, value in structures.items() if value != structure} | {name: structure}
        return structures

    def find_edited_ranks(self, before: Contour | None, after: Contour | None) -> set[int]:
        """Return the ranks of the findings that contain a voxel in which `before` and `after` differ."""
        old_mask, new_mask, grid = resample_pair(before, after, self.scan.grid.reorient_to_lps())
        difference = old_mask != new_mask
        box = compute_bounding_box(difference)
        if not box or self.finding_ranks is None:
            return set()
        ranks = resample_array(*self.finding_ranks, grid.crop_to_box(box))
        return set(np.unique(ranks[difference[box]]).tolist()) - {0}


def find_renames(original: Sequence[Contour], contours: Sequence[Contour], axial_grid: Grid) -> dict[str, str]:
    """Map the new name of each renamed contour to its original name.

    A contour with a new name continues a deleted or emptied one if it covers the same voxels, or overlaps it and has
    its label.
    """
    original_names = {contour.name for contour in original}
    drawn_names = {contour.name for contour in contours if not contour.is_empty}
    removed = [contour for contour in original if contour.name not in drawn_names and not contour.is_empty]
    candidates = []
    for after in (contour for contour in contours if contour.name not in original_names):
        for before in removed:
            old_mask, new_mask, _ = resample_pair(before, after, axial_grid)
            dice = 2 * np.count_nonzero(old_mask & new_mask) / max(1, old_mask.sum() + new_mask.sum())
            if dice >= _MIN_RENAME_DICE or (dice > 0 and before.label is not None and before.label == after.label):
                candidates.append((dice, after.name, before.name))
    renames: dict[str, str] = {}
    for _, name, original_name in sorted(candidates, reverse=True):
        if name not in renames and original_name not in renames.values():
            renames[name] = original_name
    return renames


def measure_changes(before: Contour | None, after: Contour | None, axial_grid: Grid) -> dict[str, Any]:
    from bayesqa.metrics.overlap import compute_added_path_length

    old_mask, new_mask, grid = resample_pair(before, after, axial_grid)
    is_changed = not np.array_equal(old_mask, new_mask)

    def compute_volume(mask: np.ndarray) -> float:
        return round(int(np.count_nonzero(mask)) * grid.voxel_ml, 3)

    return {
        "changed": is_changed,
        "volume_before_ml": compute_volume(old_mask),
        "volume_after_ml": compute_volume(new_mask),
        "added_ml": compute_volume(new_mask & ~old_mask),
        "removed_ml": compute_volume(old_mask & ~new_mask),
        "added_path_length_mm": round(compute_added_path_length(old_mask, new_mask, grid.spacing_zyx), 1)
        if is_changed
        else 0.0,
    }


def _match_name(name: str, structures: Sequence[Structure]) -> str | None:
    """Return the name of the structure that `name` denotes, or None if there is none or it is ambiguous."""
    matching = match_structures(structures, [MatchCandidate(name)])
    matched = (each.name for each, index in zip(structures, matching.indices, strict=True) if index is not None)
    return None if matching.questions else next(matched, None)
