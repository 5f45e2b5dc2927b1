"""From the posteriors of a model's regions to one prediction on the scan's own voxels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayesqa.core.geometry import FIRST_VOXEL, Grid, compute_bounding_box
from bayesqa.core.model_card import ModelCard
from bayesqa.core.prediction import StructurePrediction
from bayesqa.core.preprocessing_plan import Region
from bayesqa.metrics.failures import get_surround_radius
from bayesqa.predictors.organnet.evidence import Evidence
from bayesqa.predictors.organnet.posterior import (
    RegionPosterior,
    compute_entropy,
    compute_structure_label_map,
    interpolate_separable,
    remove_small_components,
)
from bayesqa.predictors.organnet.risk import compute_risk_map

_MIN_PROBABILITY = 0.005
_NESTED_OWNER_PROBABILITY = 0.05


def split_posterior(posterior: RegionPosterior, card: ModelCard, region_index: int) -> Iterator[StructurePrediction]:
    """The prediction of each structure of a region, in the order of its classes."""
    region, grid = card.plan.regions[region_index], posterior.scan_box
    exclusive = posterior.resample_probabilities(grid)
    whole = accumulate_nested(exclusive, region)
    masks = compute_masks(exclusive, whole, region, card)
    # Equation 4 divides by the logarithm of the model's number of classes, whichever region a voxel is in.
    scale = np.float32(np.log(region.class_count) / np.log(len(card.structures) + 1))
    voxel_entropy = compute_entropy(exclusive) * scale
    information = np.minimum(posterior.resample_map(posterior.mutual_information, grid) * scale, voxel_entropy)
    evidence = Evidence.from_posterior(posterior)
    risk = interpolate_separable(compute_risk_map(evidence, card, region_index), evidence.grid, grid).clip(0, 1)
    foreground_labels = compute_structure_label_map(exclusive)
    for child, parent in enumerate(region.parent_classes):
        if parent:
            foreground_labels[(foreground_labels == parent) & (whole[child] > _NESTED_OWNER_PROBABILITY)] = child
    margin = [before for before, _ in get_surround_radius(grid)]
    for class_index, index in enumerate(region.structure_indices, 1):
        box = compute_bounding_box(whole[class_index] > _MIN_PROBABILITY, margin) or FIRST_VOXEL
        maps = (masks[class_index - 1], whole[class_index], voxel_entropy, information)
        mask, probability, box_entropy, box_information = (values[box].copy() for values in maps)
        box_risk = risk[box] * (foreground_labels[box] == class_index)
        yield StructurePrediction(
            card.structures[index],
            grid.crop_to_box(box),
            *(mask, probability, box_entropy, box_information, box_risk),
            typical_volume_ml=card.plan.priors[index].volume_ml,
        )


def accumulate_nested(exclusive: np.ndarray, region: Region) -> np.ndarray:
    """Add each class's probability to those of the classes that contain it."""
    whole = exclusive.copy() if any(region.parent_classes) else exclusive
    for child, ancestor in enumerate(region.parent_classes):
        while ancestor:
            whole[ancestor] += exclusive[child]
            ancestor = region.parent_classes[ancestor]
    return whole


def compute_masks(exclusive: np.ndarray, whole: np.ndarray, region: Region, card: ModelCard) -> list[np.ndarray]:
    """The mask of each structure. From the outside in, a voxel takes the most probable of the alternatives."""
    masks: dict[int, np.ndarray] = {}
    pending = [0]
    while pending:
        parent = pending.pop()
        children = [child for child, each in enumerate(region.parent_classes) if each == parent and child]
        if not children:
            continue
        alternatives = np.stack([exclusive[parent], *(whole[child] for child in children)])
        choices = compute_structure_label_map(alternatives) * (alternatives[1:].max(0) > alternatives[0])
        for choice, child in enumerate(children, 1):
            mask = masks[child] = (choices == choice) & masks.get(parent, True)
            if card.plan.priors[region.structure_indices[child - 1]].is_connected and (
                box := compute_bounding_box(mask)
            ):
                mask[box] = remove_small_components(mask[box])
        pending += children
    return [masks[class_index] for class_index in range(1, region.class_count)]


def resolve_overlaps(structures: Sequence[StructurePrediction], card: ModelCard) -> list[StructurePrediction]:
    """Structures of different regions overlap only if their training labels do. Otherwise the smaller one wins."""
    priors, resolved = card.plan.priors, dict[int, StructurePrediction]()
    for index in sorted(range(len(structures)), key=lambda index: priors[index].volume_ml):
        structure = structures[index]
        mask = structure.mask.copy()
        for other in (resolved[other] for other in resolved if other not in priors[index].overlapping_indices):
            box = structure.grid.get_overlap_slices(other.grid)
            if mask[box].size:
                mask[box] &= ~other.mask[other.grid.get_overlap_slices(structure.grid)]
        resolved[index] = replace(structure, mask=mask)
    return [resolved[index] for index in range(len(structures))]


def reaches_scan_end(structure: StructurePrediction, scan_grid: Grid) -> bool:
    """Whether the mask has voxels on the first or last slice of the axial `scan_grid`."""
    slices = np.flatnonzero(structure.mask.any((1, 2))) + scan_grid.get_overlap_slices(structure.grid)[0].start
    return bool(slices.size and (slices[0] == 0 or slices[-1] == scan_grid.shape[0] - 1))
