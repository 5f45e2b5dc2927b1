"""From a scan and its contours to training examples. Geometry ends here; the loop sees arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.preprocessing_plan import PreprocessingPlan, Region, is_coarse
from bayesqa.core.scan import Scan
from bayesqa.imaging.intensity import downsample_by_averaging, normalize_scan
from bayesqa.predictors.organnet.localization import compute_prior_offsets
from bayesqa.training.volume_cache import MemmapVolume, TrainingSubject

_MIN_LOCATOR_VOXEL_COUNT = 10


@dataclass(frozen=True)
class PreparedCase:
    locator: TrainingSubject
    regions: tuple[TrainingSubject | None, ...]
    """None for a region of which the case has no contour, and no structure that is known to be absent."""


def prepare_case(
    scan: Scan,
    contours: Sequence[Contour | None],
    plan: PreprocessingPlan,
    file: BinaryIO,
    absent_indices: Collection[int] = (),
    source_index: int = 0,
) -> PreparedCase:
    """Append the case's arrays to `file`. A structure without a contour is unknown, unless in `absent_indices`."""
    image, grid = normalize_scan(scan, plan)
    native = scan.grid.reorient_to_lps()
    absent_grids = _estimate_extents(absent_indices, contours, plan, native)
    grids = [contour.grid if contour else absent_grids.get(index) for index, contour in enumerate(contours)]
    stored_images: dict[Grid, MemmapVolume] = {}

    def store_array(array: np.ndarray, array_grid: Grid) -> MemmapVolume:
        return MemmapVolume.from_array(
            file, array, grid.physical_to_index(array_grid.origin) * grid.spacing_zyx, np.array(array_grid.spacing_zyx)
        )

    def build_example(indices: Sequence[int], spacing_mm: Sequence[float], region: Region | None) -> TrainingSubject:
        downsampled, image_grid = downsample_by_averaging(image, grid, spacing_mm)
        if image_grid not in stored_images:
            stored_images[image_grid] = store_array(downsampled[None], image_grid)
        selected = [contours[index] for index in indices]
        # Two empty voxels, so that the masks fall to zero before their edge.
        box = image_grid.grow_box(image_grid.get_overlap_slices(*filter(None, (grids[i] for i in indices))), (2, 2, 2))
        mask_grid = image_grid.crop_to_box(box)
        fractions = np.stack([_compute_fractions(contour, native, mask_grid) for contour in selected])
        centers = _find_centers(fractions, along_z=region is not None and region.is_tracked)
        exclusive = _subtract_children(fractions, region) if region else _prefer_small(fractions, plan)
        masks = store_array(exclusive, mask_grid)
        return TrainingSubject(
            stored_images[image_grid],
            masks,
            known=tuple(contours[index] is not None or index in absent_indices for index in indices),
            centers=masks.origin + centers * masks.spacing_zyx,
            source_index=source_index,
            is_coarse=is_coarse(native.spacing, plan.resolution_mm),
        )

    return PreparedCase(
        build_example(range(len(contours)), [plan.locator_spacing_mm] * 3, None),
        tuple(
            build_example(region.structure_indices, region.spacing_mm, region)
            if any(grids[index] for index in region.structure_indices)
            else None
            for region in plan.regions
        ),
    )


def _estimate_extents(
    indices: Collection[int], contours: Sequence[Contour | None], plan: PreprocessingPlan, native: Grid
) -> dict[int, Grid]:
    """Where the structures `indices` would lie in the scan. A network must see that spot to learn that it is empty."""
    if plan.priors[0].center_mm is None or not any(contours):
        return {}
    offsets = compute_prior_offsets(plan, native)
    origin = np.median([each.grid.center - offsets[index] for index, each in enumerate(contours) if each], axis=0)
    extents = {
        index: native.crop_to_overlap(
            native.create_centered_grid(origin + offsets[index], (1, 1, 1), plan.priors[index].extent_mm or (1, 1, 1))
        )
        for index in indices
    }
    return {index: extent for index, extent in extents.items() if 0 not in extent.size}


def _compute_fractions(contour: Contour | None, native: Grid, target: Grid) -> np.ndarray:
    """The fraction of each voxel of `target` that `contour` fills. Those voxels are blocks of `native`'s."""
    fractions = np.zeros(target.shape, np.float32)
    if contour is not None:
        box = target.get_overlap_slices(contour.grid)
        fine = native.crop_to_overlap(target.crop_to_box(box))
        if 0 not in fine.size:
            fractions[box] = resample_array(
                *downsample_by_averaging(contour.resample_to(fine), fine, target.spacing),
                target.crop_to_box(box),
                linear=True,
            )
    return fractions


def _find_centers(fractions: np.ndarray, along_z: bool) -> np.ndarray:
    """Indices of the centroid of each structure, or with `along_z` of each slice's foreground."""
    if not fractions.any():
        return (np.array([fractions.shape[1:]]) - 1) / 2
    if along_z:
        return np.array([(z, *ndimage.center_of_mass(p)) for z, p in enumerate(fractions.max(0)) if p.any()])
    return np.array([ndimage.center_of_mass(each) for each in fractions if each.any()])


def _subtract_children(fractions: np.ndarray, region: Region) -> np.ndarray:
    exclusive = fractions.copy()
    for child, parent in enumerate(region.parent_classes):
        ancestor = parent
        while ancestor:
            remainder = np.maximum(fractions[ancestor - 1] - fractions[child - 1], 0)
            exclusive[ancestor - 1] = np.minimum(exclusive[ancestor - 1], remainder)
            ancestor = region.parent_classes[ancestor]
    return exclusive


def _prefer_small(fractions: np.ndarray, plan: PreprocessingPlan) -> np.ndarray:
    """The localizer's targets: a smaller structure wins an overlap, and one under a few voxels is enlarged."""
    min_volume_ml = _MIN_LOCATOR_VOXEL_COUNT * plan.locator_spacing_mm**3 / 1000
    exclusive, remaining = np.zeros_like(fractions), np.ones_like(fractions[0])
    for index in np.argsort([prior.volume_ml for prior in plan.priors]):
        enlarged = fractions[index] * max(1, min_volume_ml / max(plan.priors[index].volume_ml, 1e-3))
        exclusive[index] = np.minimum(enlarged, remaining)
        remaining -= exclusive[index]
    return exclusive
