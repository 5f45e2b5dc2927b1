"""From a scan to a model's prediction: normalise, localize, settle on each region's crop, sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.methods import METHODS
from bayesqa.core.parallel import map_in_threads
from bayesqa.core.prediction import Prediction, StructurePrediction, Visibility
from bayesqa.core.preprocessing_plan import is_coarse
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.core.scan import Scan
from bayesqa.imaging.intensity import crop_to_foreground, downsample_by_averaging, normalize_scan
from bayesqa.predictors.organnet.assembly import reaches_scan_end, resolve_overlaps, split_posterior
from bayesqa.predictors.organnet.cropping import get_corners, is_centered
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.localization import Localization, localize_structures
from bayesqa.predictors.organnet.posterior import RegionPosterior, compute_label_map
from bayesqa.predictors.organnet.region_inference import RegionInference
from bayesqa.predictors.organnet.sampler import MonteCarloSample, plan_samples
from bayesqa.qa.quality import is_usual_volume

_DEFAULT_SAMPLE_COUNT, _MULTI_REGION_SAMPLE_COUNT = 8, 4
_MIN_DETECTED_ML = 3.0
_POSITION_ERROR_MM = 15.0
"""Of a structure's expected center, when only other structures are detected."""


@dataclass(frozen=True)
class SamplingOptions:
    samples: int | None = None
    seed: int = 0
    plain: bool = False
    """Independent samples and no mirror, as in the paper."""

    def plan_samples(self, loaded_model: LoadedModel) -> list[MonteCarloSample]:
        method = METHODS[loaded_model.card.method]
        if self.samples is not None and not method.is_sampled:
            raise InputError(f"The method '{loaded_model.card.method}' does not sample. Omit --samples.")
        if (self.samples is not None and self.samples < 1) or self.seed < 0:
            raise InputError("The number of samples must be at least 1, and the seed at least 0.")
        members = loaded_model.card.members
        is_single_region = len(loaded_model.card.plan.regions) == 1
        default_count = _DEFAULT_SAMPLE_COUNT if is_single_region else _MULTI_REGION_SAMPLE_COUNT
        # A pair for each member and side, so that all count alike.
        cycle_length = 4 * members
        count = (self.samples or cycle_length * max(1, round(default_count / cycle_length))) if method.is_sampled else 0
        mirror = bool(loaded_model.card.plan.mirrored_classes) and not self.plain
        return plan_samples(count, self.seed, paired=not self.plain, mirror=mirror, members=members)


@dataclass(frozen=True)
class FirstPass:
    """The first few samples of each region that is not tracked."""

    posteriors: dict[int, RegionPosterior]
    """By region index."""
    locator_agreement: float


@dataclass(frozen=True)
class InferenceResult:
    prediction: Prediction
    posteriors: dict[int, RegionPosterior]
    """By region index. Regions outside the scan have none."""


def run_inference(
    scan: Scan,
    loaded_model: LoadedModel,
    sampling: SamplingOptions,
    *,
    reference: Sequence[Contour | None] | None = None,
    progress: Progress = ignore_progress,
    on_first_pass: Callable[[FirstPass], None] | None = None,
) -> InferenceResult:
    """With `reference`, crops are centered on those contours, as in the paper's protocol, instead of being searched."""
    samples, plan = sampling.plan_samples(loaded_model), loaded_model.card.plan
    progress(0, "Finding the structures")
    scan = crop_to_foreground(scan)
    image, grid = normalize_scan(scan, plan)
    localization = localize_structures(image, grid, loaded_model) if reference is None else None
    runners = [
        RegionInference(
            loaded_model,
            index,
            samples,
            scan.grid,
            *downsample_by_averaging(image, grid, region.spacing_mm),
            supports=list(map(localization.get_support, region.structure_indices)) if localization else (),
        )
        for index, region in enumerate(plan.regions)
    ]
    if localization:
        crops = {runner.region_index: crop for runner in runners if (crop := _choose_first_crop(runner, localization))}
        agreement = _refine_crops(crops, runners, localization, on_first_pass)
    else:
        assert reference is not None
        crops = {runner.region_index: crop for runner in runners if (crop := _crop_to_reference(runner, reference))}
        agreement = 1.0
    tiles = {i: runners[i].find_tiles(crop) if plan.regions[i].is_tracked else [crop] for i, crop in crops.items()}
    costs = np.cumsum([0, *(len(each) * np.prod(each[0].size) for each in tiles.values())])
    bounds = 0.2 + 0.8 * costs / max(1, costs[-1])
    posteriors = {
        index: runners[index].sample_posterior(each, scale_progress(progress, *bounds[number : number + 2]))
        for number, (index, each) in enumerate(tiles.items())
    }
    structures = _assemble_structures(posteriors, loaded_model, scan.grid, localization)
    boxes = [posterior.scan_box for posterior in posteriors.values()] or [structures[0].grid]
    run = {"seed": sampling.seed, "device": str(loaded_model.device_config), "samples": max(1, len(samples))}
    if reasons := _list_review_reasons(scan, loaded_model, samples):
        structures = tuple(replace(each, review_reasons=reasons) if each.mask.any() else each for each in structures)
    prediction_grid = scan.grid.crop_to_overlap(*boxes)
    return InferenceResult(Prediction(structures, prediction_grid, run, agreement), posteriors)


def _list_review_reasons(scan: Scan, loaded_model: LoadedModel, samples: Sequence[MonteCarloSample]) -> tuple[str, ...]:
    """The ways in which this run differs from those of the calibration, so that its findings may be too few."""
    card = loaded_model.card
    variant_count = card.members * (2 if card.plan.mirrored_classes else 1)
    conditions = {
        "the scan's voxels are much larger than those that the model was calibrated on": (
            is_coarse(scan.grid.spacing, card.plan.resolution_mm)
        ),
        "too few samples to cover every member and mirror side, so errors may be missed": (
            0 < len({(sample.member, sample.mirrored) for sample in samples}) < variant_count
        ),
    }
    return tuple(reason for reason, holds in conditions.items() if holds)


def _may_be_undetected(localization: Localization, index: int) -> bool:
    """The localizer's voxels are too coarse to detect a small structure reliably."""
    return localization.plan.priors[index].volume_ml < _MIN_DETECTED_ML


def _is_outside_scan(localization: Localization, index: int) -> bool:
    """Whether a structure is not in the scan. A network that is run there anyway would invent it."""
    margin_mm = _POSITION_ERROR_MM if _may_be_undetected(localization, index) else 0
    return not localization.extents[index] and localization.get_distance_outside_mm(index) > margin_mm


def _is_false_detection(
    structure: StructurePrediction, index: int, localization: Localization, scan_grid: Grid
) -> bool:
    """A structure that is expected at or beyond the scan's end can only be there whole, or cut off by that end."""
    if _is_outside_scan(localization, index):
        return True
    if localization.extents[index] or reaches_scan_end(structure, scan_grid):
        return False
    typical_ml = localization.plan.priors[index].volume_ml
    is_whole = _may_be_undetected(localization, index) and is_usual_volume(structure.contour.volume_ml, typical_ml)
    return localization.get_distance_outside_mm(index) > (0 if is_whole else -_POSITION_ERROR_MM)


def _get_undetected_centers(localization: Localization, indices: Sequence[int]) -> list[np.ndarray]:
    centers = localization.expected_centers
    return [] if centers is None else [centers[index] for index in indices]


def _choose_first_crop(runner: RegionInference, localization: Localization) -> Grid | None:
    """None for a region that lies outside the scan."""
    indices = runner.region.structure_indices
    if all(_is_outside_scan(localization, index) for index in indices):
        return None
    foreground = localization.get_foreground(indices)
    if runner.region.is_tracked and foreground.any():
        # The centroid of a curved structure may lie outside it, but that of its middle slice does not.
        slices = np.flatnonzero(foreground.any((1, 2)))
        middle = slices[len(slices) // 2]
        crop = runner.cropper.crop_around_points(
            localization.grid.index_to_physical(np.array([(middle, *ndimage.center_of_mass(foreground[middle]))]))
        )
    else:
        undetected = _get_undetected_centers(
            localization, [index for index in indices if not localization.extents[index]]
        )
        crop = runner.cropper.crop_around_foreground(foreground, localization.grid, undetected)
    return crop if _overlaps_scan(crop, runner) else None


def _overlaps_scan(crop: Grid, runner: RegionInference) -> bool:
    return 0 not in runner.scan_grid.crop_to_overlap(crop).size


def _refine_crops(
    crops: dict[int, Grid],
    runners: Sequence[RegionInference],
    localization: Localization,
    on_first_pass: Callable[[FirstPass], None] | None,
) -> float:
    """Run a first pass, and move those of `crops` that it shows to be off center. Returns the locator agreement.

    Two networks that were trained independently rarely agree on a structure that is not there. Tracked structures
    do not count where there are others, since a spinal canal does not show that a scan is of the head.
    """
    has_untracked = not all(runner.region.is_tracked for runner in runners)
    first = {
        i: runners[i].run_first_pass(c)
        for i, c in crops.items()
        if not (has_untracked and runners[i].region.is_tracked)
    }
    shared_count = total_count = 0
    for index, posterior in first.items():
        runner, classes = runners[index], compute_label_map(posterior.probabilities)
        indices = runner.region.structure_indices
        fine = np.array([0, *np.add(indices, 1)])[resample_array(classes, posterior.grid, localization.grid)]
        shared_count += int(np.count_nonzero((fine == localization.classes) & (fine > 0)))
        total_count += int(np.count_nonzero(fine) + np.isin(localization.classes, np.add(indices, 1)).sum())
        if not runner.region.is_tracked:
            counts = np.bincount(classes.ravel(), minlength=runner.region.class_count)[1:]
            undetected = _get_undetected_centers(localization, np.compress(counts == 0, indices).tolist())
            foreground = (1 - posterior.probabilities[0]) * (classes > 0)
            if not is_centered(foreground, posterior.grid, undetected):
                crop = runner.cropper.crop_around_foreground(foreground, posterior.grid, undetected)
                crops[index] = crop if _overlaps_scan(crop, runner) else crops[index]
    agreement = 2 * shared_count / max(1, total_count)
    if on_first_pass:
        on_first_pass(FirstPass(first, agreement))
    return agreement


def _crop_to_reference(runner: RegionInference, reference: Sequence[Contour | None]) -> Grid | None:
    grids = [contour.grid for index in runner.region.structure_indices if (contour := reference[index])]
    if not grids:
        return None
    return runner.cropper.crop_around_points(get_corners(runner.scan_grid.crop_to_overlap(*grids)))


def _assemble_structures(
    posteriors: dict[int, RegionPosterior],
    loaded_model: LoadedModel,
    scan_grid: Grid,
    localization: Localization | None,
) -> tuple[StructurePrediction, ...]:
    card = loaded_model.card
    structures = [StructurePrediction.create_empty(each, scan_grid, Visibility.INSIDE) for each in card.structures]
    regions = map_in_threads(lambda index: list(split_posterior(posteriors[index], card, index)), posteriors)
    for region_index, region_structures in zip(posteriors, regions, strict=True):
        for index, structure in zip(card.plan.regions[region_index].structure_indices, region_structures, strict=True):
            if not (localization and _is_false_detection(structure, index, localization, scan_grid)):
                structures[index] = structure

    def get_visibility(index: int, structure: StructurePrediction) -> Visibility:
        if structure.mask.any():
            return Visibility.TRUNCATED if reaches_scan_end(structure, scan_grid) else Visibility.INSIDE
        is_outside = localization is not None and localization.get_distance_outside_mm(index) > -_POSITION_ERROR_MM
        return Visibility.OUTSIDE if is_outside else Visibility.INSIDE

    resolved = resolve_overlaps(structures, card)
    return tuple(replace(each, visibility=get_visibility(index, each)) for index, each in enumerate(resolved))
