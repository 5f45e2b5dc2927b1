"""Running sums over the members of an ensemble, and the prediction that follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import FIRST_VOXEL, Grid, resample_array
from bayesqa.core.prediction import Prediction, StructurePrediction, Visibility
from bayesqa.core.structure import Structure
from bayesqa.metrics.failures import get_surround_radius
from bayesqa.predictors.external.member import Member, ProbabilityMap, has_fractional_values
from bayesqa.predictors.organnet.assembly import reaches_scan_end
from bayesqa.terminology.matching import StoredAnswer, make_names_unique, match_structures, normalize_name
from bayesqa.terminology.structures import create_structure

_MAX_EXCLUSIVE_SUM = 1.02
_TIE_BREAK_WEIGHT = np.float32(1e-4)


@dataclass
class _StructureSums:
    """On `grid`, which grows to hold every member's box."""

    structure: Structure
    grid: Grid
    probability: np.ndarray
    binary_entropy: np.ndarray
    """float16, since only overlapping structures need it."""
    member_count: int = 0
    """The number of members in which the structure is present."""
    first_mask: np.ndarray | None = None
    """The first member's mask if it is binary. It decides tied votes."""

    def grow(self, grid: Grid, scan_grid: Grid) -> None:
        grids = [self.grid, grid] if self.member_count else [grid]
        target = scan_grid.crop_to_overlap(*grids)
        self.probability = resample_array(self.probability, self.grid, target)
        self.binary_entropy = resample_array(self.binary_entropy, self.grid, target)
        if self.first_mask is not None:
            self.first_mask = resample_array(self.first_mask, self.grid, target)
        self.grid = target


class EnsembleAccumulator:
    """Holds two sums on each structure's box and one on the scan, whatever the number of members."""

    def __init__(self, scan_grid: Grid, names: Mapping[str, str] | None = None) -> None:
        """`scan_grid` is the scan's LPS grid. `names` maps a member's names to structure names."""
        self.member_count = 0
        self._scan_grid, self._names = scan_grid, names or {}
        self._sums: list[_StructureSums] = []
        self._is_exclusive = True
        # Zeroed pages cost no memory until they are written.
        self._categorical_entropy = np.zeros(scan_grid.shape, np.float32)

    def add_member(self, member: Member) -> None:
        foreground, grids = np.zeros(self._scan_grid.shape, np.float32), []
        for sums, probability_map in zip(self._match_structures(member.structures), member.maps, strict=True):
            if sums and probability_map:
                self._add_map(sums, probability_map)
                foreground[self._scan_grid.get_overlap_slices(probability_map.grid)] += probability_map.values
                grids.append(probability_map.grid)
        self._is_exclusive &= not member.is_multilabel
        if grids and self._is_exclusive:
            box = self._scan_grid.get_overlap_slices(*grids)
            self._is_exclusive = bool(foreground[box].max() <= _MAX_EXCLUSIVE_SUM)
            _add_background_entropy(self._categorical_entropy[box], foreground[box])
        self.member_count += 1

    def compute_prediction(self) -> Prediction:
        """Consumes the sums. Exclusive classes get the categorical entropy, overlapping ones each a binary entropy."""
        scan_grid, present = self._scan_grid, [sums for sums in self._sums if sums.member_count]
        margin = [before for before, _ in get_surround_radius(scan_grid)]
        for sums in present:
            box = scan_grid.grow_box(scan_grid.get_overlap_slices(sums.grid), margin)
            sums.grow(scan_grid.crop_to_box(box), scan_grid)
            sums.probability /= self.member_count
        grids = [sums.grid for sums in present] or [scan_grid.crop_to_box(FIRST_VOXEL)]
        grid = scan_grid.crop_to_overlap(*grids)
        shared_maps = self._compare_classes(present, grid) if self._is_exclusive else None
        structures = []
        for sums in self._sums:
            if not sums.member_count:
                structures.append(StructurePrediction.create_empty(sums.structure, grid, Visibility.INSIDE))
            elif shared_maps:
                labels, *uncertainty = (each[grid.get_overlap_slices(sums.grid)] for each in shared_maps)
                structures.append(self._create_structure(sums, labels == sums.structure.label, *uncertainty))
            else:
                entropy = _compute_binary_entropy(sums.probability)
                maps = self._normalize_uncertainty(entropy, sums.binary_entropy.astype(np.float32), 2)
                structures.append(self._create_structure(sums, _get_scores(sums) > 0.5, *maps))
        return Prediction(tuple(structures), grid, {"samples": self.member_count})

    def _add_map(self, sums: _StructureSums, probability_map: ProbabilityMap) -> None:
        values, grid = probability_map.values, probability_map.grid
        sums.grow(grid, self._scan_grid)
        box = sums.grid.get_overlap_slices(grid)
        sums.probability[box] += values
        sums.member_count += 1
        if has_fractional_values(values):
            terms = _compute_entropy_terms(values)
            self._categorical_entropy[self._scan_grid.get_overlap_slices(grid)] += terms
            sums.binary_entropy[box] += terms + _compute_entropy_terms(1 - values)
        elif not self.member_count:
            sums.first_mask = values > 0.5

    def _match_structures(self, structures: Sequence[Structure]) -> list[_StructureSums | None]:
        """Return the sums of each of `structures`, adding new ones. None for one that the name map excludes."""
        renames = {normalize_name(key): name for key, name in self._names.items() if not isinstance(name, StoredAnswer)}
        names = [renames.get(normalize_name(structure.name), structure.name) for structure in structures]
        included = {
            index: structure if name == structure.name else create_structure(name, structure.label)
            for index, (structure, name) in enumerate(zip(structures, make_names_unique(names), strict=True))
            if names[index]
        }
        by_name = {sums.structure.name: sums for sums in self._sums}
        matched = {index: by_name.pop(each.name) for index, each in included.items() if each.name in by_name}
        unmatched = [index for index in included if index not in matched]
        answers = {key: name for key, name in self._names.items() if isinstance(name, StoredAnswer)}
        matching = match_structures([s.structure for s in by_name.values()], [included[i] for i in unmatched], answers)
        pairs = zip(matching.select_matched(unmatched), by_name.values(), strict=True)
        matched |= {index: sums for index, sums in pairs if index is not None}
        if self._sums and included and not matched:
            raise InputError(
                "The prediction shares no structure with those before it, so they are no "
                "ensemble. For one image of each structure, give their directory. For other names, give --names."
            )
        for index, structure in included.items():
            if index not in matched:
                matched[index] = self._append_structure(structure)
        return [matched.get(index) for index in range(len(structures))]

    def _append_structure(self, structure: Structure) -> _StructureSums:
        labels = {0, *(sums.structure.label for sums in self._sums)}
        structure = replace(structure, label=max(labels) + 1) if structure.label in labels else structure
        grid = self._scan_grid.crop_to_box(FIRST_VOXEL)
        self._sums.append(
            _StructureSums(structure, grid, np.zeros(grid.shape, np.float32), np.zeros(grid.shape, np.float16))
        )
        return self._sums[-1]

    def _compare_classes(self, present: Sequence[_StructureSums], grid: Grid) -> tuple[np.ndarray, ...]:
        """Return the most probable label, the entropy and the mutual information of each voxel of `grid`."""
        entropy, foreground = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, np.float32)
        for sums in present:
            box = grid.get_overlap_slices(sums.grid)
            entropy[box] += _compute_entropy_terms(sums.probability)
            foreground[box] += sums.probability
        _add_background_entropy(entropy, foreground)
        best_scores = np.subtract(1, foreground, out=foreground)
        winners = np.zeros(grid.shape, np.min_scalar_type(max((s.structure.label for s in present), default=0)))
        for sums in present:
            box, scores = grid.get_overlap_slices(sums.grid), _get_scores(sums)
            winners[box][scores > best_scores[box]] = sums.structure.label
            np.maximum(best_scores[box], scores, out=best_scores[box])
        entropy_sum = self._categorical_entropy[self._scan_grid.get_overlap_slices(grid)]
        return winners, *self._normalize_uncertainty(entropy, entropy_sum, max(2, len(self._sums) + 1))

    def _normalize_uncertainty(
        self, entropy: np.ndarray, entropy_sum: np.ndarray, class_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return entropy and mutual information from 0 to 1, in place of the mean's entropy and the members' sum."""
        entropy /= np.float32(np.log(class_count))
        entropy_sum /= np.float32(np.log(class_count) * self.member_count)
        information = np.subtract(entropy, entropy_sum, out=entropy_sum)
        return entropy.clip(0, 1, out=entropy), information.clip(0, float(self.member_count > 1), out=information)

    def _create_structure(
        self, sums: _StructureSums, mask: np.ndarray, entropy: np.ndarray, information: np.ndarray
    ) -> StructurePrediction:
        # There is no voxel risk model for other software. The assessment uses the outline's error probability.
        risk = np.broadcast_to(np.float32(0), mask.shape)
        reasons = []
        if sums.member_count < self.member_count:
            reasons.append(f"only {sums.member_count} of {self.member_count} predictions have it")
        if mask.any() and not has_fractional_values(sums.probability):
            reasons.append("its prediction has no uncertainty, so its outline was not assessed")
        maps = (mask, sums.probability, entropy, information, risk)
        structure = StructurePrediction(
            sums.structure, sums.grid, *maps, review_reasons=tuple(reasons), member_count=self.member_count
        )
        is_truncated = reaches_scan_end(structure, self._scan_grid)
        return replace(structure, visibility=Visibility.TRUNCATED) if is_truncated else structure


def require_uncertainty(prediction: Prediction) -> None:
    """An empty prediction passes, since each of its structures is reported as not found."""
    structures = prediction.structures
    if any(each.mask.any() for each in structures) and not any(
        has_fractional_values(s.probability) for s in structures
    ):
        raise InputError(
            "The prediction has no uncertainty to assess: it is one label map, or several identical ones. Give "
            "probabilities (nnU-Net: the .npz file of --save_probabilities) or the label maps of several ensemble "
            "members. To check one set of contours, use `bayesqa check`."
        )


def _get_scores(sums: _StructureSums) -> np.ndarray:
    return (
        sums.probability
        if sums.first_mask is None
        else sums.probability + _TIE_BREAK_WEIGHT * (sums.first_mask - np.float32(0.5))
    )


def _compute_entropy_terms(probabilities: np.ndarray) -> np.ndarray:
    return -probabilities * np.log(np.maximum(probabilities, np.float32(1e-12)))


def _compute_binary_entropy(probabilities: np.ndarray) -> np.ndarray:
    return _compute_entropy_terms(probabilities) + _compute_entropy_terms(1 - probabilities)


def _add_background_entropy(entropy: np.ndarray, foreground: np.ndarray) -> None:
    """Slice by slice, since both may be as large as the scan."""
    for entropy_slice, foreground_slice in zip(entropy, foreground, strict=True):
        entropy_slice += _compute_entropy_terms((1 - foreground_slice).clip(0))
