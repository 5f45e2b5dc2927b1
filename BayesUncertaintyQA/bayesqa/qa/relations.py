"""Containment and overlap between structures. The default relations apply at every site, with or without ranges."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import compute_bounding_box
from bayesqa.core.morphology import fill_between
from bayesqa.qa.measures import MeasurementKey
from bayesqa.qa.protocol import Range
from bayesqa.terminology import vocabulary
from bayesqa.terminology.parser import parse_name

_CONTAINMENT_TOLERANCE_MM = 2.0
_MAX_TARGET_OUTSIDE_FRACTION = 0.05
_MAX_OVERLAP_FRACTION = 0.25
_ENCLOSING_TARGET_TYPES = {"gtv": ("ctv", "itv", "ptv"), "ctv": ("ptv",), "itv": ("ptv",)}
_MAX_OUTSIDE_FRACTIONS = {
    ("spinal_cord", "spinal_canal"): 0.03,
    ("lens_left", "eye_left"): 0.2,
    ("lens_right", "eye_right"): 0.2,
}
_DISJOINT_ORGANS = frozenset(
    {"brain", "brainstem", "mandible", "parotid", "submandibular", "eye", "lacrimal", "cochlea", "optic_nerve"}
    | {"spinal_cord", "thyroid", "esophagus", "trachea", "lung", "heart", "liver", "spleen", "kidney", "stomach"}
    | {"pancreas", "bladder", "rectum", "prostate", "uterus", "femoral_head"}
)
_PERMITTED_OVERLAPS = ({"brain", "brainstem"}, {"brain", "optic_nerve"}, {"brainstem", "spinal_cord"})
"""Contouring conventions differ on whether one of these includes part of the other."""


def has_default_relation(structure: str) -> bool:
    return parse_name(structure).organ in _DISJOINT_ORGANS or any(structure in pair for pair in _MAX_OUTSIDE_FRACTIONS)


def get_default_relations(structures: Iterable[str]) -> dict[MeasurementKey, Range]:
    """The containment and overlap limits between the canonical names `structures`."""
    names = {structure: parse_name(structure) for structure in sorted(structures)}
    relations = {
        MeasurementKey(inner, "outside_fraction", outer): Range(maximum=fraction)
        for (inner, outer), fraction in _MAX_OUTSIDE_FRACTIONS.items()
        if inner in names and outer in names
    }
    for first, second in combinations((key for key, name in names.items() if name.organ in _DISJOINT_ORGANS), 2):
        organs = {names[first].organ, names[second].organ}
        # "Lung" includes "Lung_L".
        is_nested = len(organs) == 1 and None in (names[first].side, names[second].side)
        if organs not in _PERMITTED_OVERLAPS and not is_nested:
            relations[MeasurementKey(first, "overlap_fraction", second)] = Range(maximum=_MAX_OVERLAP_FRACTION)
    return relations


def measure_relation(key: MeasurementKey, contours: Mapping[str, Contour]) -> tuple[float, Contour]:
    """The value of an `outside_fraction` or `overlap_fraction`, and the voxels that it counts."""
    first, second = contours[key.structure], contours[key.other]
    if key.measure == "outside_fraction":
        # A cord is often contoured on more slices than its canal.
        region = find_outside_region(first, [second], shared_slices_only=key.other == "spinal_canal")
        return region.volume_ml / first.volume_ml, region
    box = first.grid.get_overlap_slices(second.grid)
    grid = first.grid.crop_to_box(box)
    region = Contour(first.name, first.mask[box] & second.resample_to(grid), grid)
    return region.volume_ml / min(first.volume_ml, second.volume_ml), region


def find_outside_region(inner: Contour, outers: Sequence[Contour], *, shared_slices_only: bool = False) -> Contour:
    """The voxels of `inner` beyond the tolerance around the union of `outers`. All share one voxel lattice."""
    margins = np.ceil(np.divide(_CONTAINMENT_TOLERANCE_MM, inner.grid.spacing_zyx)).astype(int)
    grid = inner.grid.create_covering_grid(inner.grid.add_margin(margins), *(outer.grid for outer in outers))
    union = np.any([outer.resample_to(grid) for outer in outers], axis=0)
    inner_mask = inner.resample_to(grid)
    # In a label map the inner structure is a hole or a notch in the outer one.
    is_enclosed = fill_between(union, axis=2)
    if 2 * np.count_nonzero(inner_mask & union) < np.count_nonzero(inner_mask & is_enclosed & ~union):
        union |= is_enclosed
    if shared_slices_only:
        occupied = np.flatnonzero(union.any(axis=(1, 2)))
        inner_mask = inner_mask.copy()
        inner_mask[: occupied[0]] = inner_mask[occupied[-1] + 1 :] = False
    outside = inner_mask & ~union
    box = compute_bounding_box(outside, margins)
    if box is not None and union[box].any():
        # One voxel is always tolerated, since rasterization alone can move a boundary by that much.
        spacing = np.minimum(grid.spacing_zyx, _CONTAINMENT_TOLERANCE_MM)
        outside[box] &= ndimage.distance_transform_edt(~union[box], spacing) > _CONTAINMENT_TOLERANCE_MM
    return Contour.from_mask(inner.name, outside, grid)


def check_target_containment(contours: Sequence[Contour]) -> dict[int, tuple[str, Contour | None]]:
    """By index of each checked target: the enclosing target type, and the region outside it if that exceeds the limit.

    A target is compared with the union of all targets of the next type that exists, since names do not pair them.
    """
    names = {index: parse_name(contour.name) for index, contour in enumerate(contours) if not contour.is_empty}
    results = {}
    for index, name in names.items():
        # Planning aids and volumes of an earlier time, such as GTV_pre_chemo, need not be covered.
        if any(vocabulary.PLANNING_OPERATION.fullmatch(w) or w in vocabulary.TIME_TOKENS for w in name.words[1:]):
            continue
        for target_type in _ENCLOSING_TARGET_TYPES.get(name.target_type or "", ()):
            if outers := [contours[other] for other in names if names[other].target_type == target_type]:
                region = find_outside_region(contours[index], outers)
                is_outside = region.volume_ml > _MAX_TARGET_OUTSIDE_FRACTION * contours[index].volume_ml
                results[index] = (target_type.upper(), region if is_outside else None)
                break
    return results
