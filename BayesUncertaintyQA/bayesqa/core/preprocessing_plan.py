"""How scans are presented to a model's networks. Triples are (x, y, z), and lengths are in mm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_MAX_SPACING_RATIO = 2.0
"""A scan is coarse if its in-plane voxels are this many times the usual size."""
_SLICE_SPACING_RATIOS = (0.78, 1.28)


@dataclass(frozen=True)
class StructurePrior:
    """Statistics of one structure over the training cases."""

    volume_ml: float
    center_mm: tuple[float, ...] | None = None
    """Median position, relative to the other structures of the same scan."""
    extent_mm: tuple[float, ...] | None = None
    is_connected: bool = True
    """Whether the training labels have no small detached components, so that predicted ones can be removed."""
    overlapping_indices: tuple[int, ...] = ()
    """The structures with which it shares voxels."""


@dataclass(frozen=True)
class Region:
    """The structures that one network segments. Class 0 is the background, and class n is structure n - 1."""

    structure_indices: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    patch: tuple[int, ...]
    max_extent_mm: tuple[float, ...]
    """The largest bounding box of these structures in a training case."""
    parent_classes: tuple[int, ...]
    """For each class, the class that contains it, or 0. A class excludes the voxels of the classes that it contains."""
    is_tracked: bool = False
    """Whether its structures leave the scan along z, so that tiles follow them."""

    @property
    def class_count(self) -> int:
        return len(self.structure_indices) + 1


@dataclass(frozen=True)
class PreprocessingPlan:
    regions: tuple[Region, ...]
    priors: tuple[StructurePrior, ...]
    locator_spacing_mm: float
    resolution_mm: tuple[float, ...]
    """Median voxel size of the training scans. Finer scans are averaged down to it."""
    max_extent_mm: tuple[float, ...]
    """The largest bounding box of all the structures in a training case."""
    window_hu: tuple[float, ...] | None
    """The soft-tissue window of a CT model. MR is divided by its local mean instead."""
    mirrored_classes: tuple[int, ...] | None
    """The class that each class becomes in a left-right mirror, if the anatomy is symmetric."""
    uses_scan_slices: bool = False
    """Whether the networks were trained to take slices of a similar spacing without interpolation."""

    @property
    def finest_spacing_mm(self) -> tuple[float, ...]:
        return tuple(map(min, zip(*(region.spacing_mm for region in self.regions), strict=True)))

    def get_mirrored_classes(self, region: Region) -> tuple[int, ...] | None:
        """`mirrored_classes` in the class numbering of `region`."""
        if self.mirrored_classes is None:
            return None
        classes = [0, *(index + 1 for index in region.structure_indices)]
        return tuple(classes.index(self.mirrored_classes[each]) for each in classes)

    def can_use_slices(self, region: Region, slice_spacing_mm: float) -> bool:
        low, high = _SLICE_SPACING_RATIOS
        return self.uses_scan_slices and low <= slice_spacing_mm / region.spacing_mm[2] <= high

    def to_json(self) -> dict[str, Any]:
        return {
            "regions": [
                {"structure_indices": region.structure_indices, "spacing_mm": region.spacing_mm, "patch": region.patch}
                | {"max_extent_mm": region.max_extent_mm, "parent_classes": region.parent_classes}
                | {"is_tracked": region.is_tracked}
                for region in self.regions
            ],
            "priors": [
                {"volume_ml": prior.volume_ml, "center_mm": prior.center_mm, "extent_mm": prior.extent_mm}
                | {"is_connected": prior.is_connected, "overlapping_indices": prior.overlapping_indices}
                for prior in self.priors
            ],
            "locator_spacing_mm": self.locator_spacing_mm,
            "resolution_mm": self.resolution_mm,
            "max_extent_mm": self.max_extent_mm,
            "window_hu": self.window_hu,
            "mirrored_classes": self.mirrored_classes,
            "uses_scan_slices": self.uses_scan_slices,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "PreprocessingPlan":
        def get_tuples(entry: dict[str, Any], *keys: str) -> list[Any]:
            return [None if entry[key] is None else tuple(entry[key]) for key in keys]

        content = content if "regions" in content else _migrate_format_1(content)
        region_keys = ("structure_indices", "spacing_mm", "patch", "max_extent_mm", "parent_classes")
        regions = [Region(*get_tuples(each, *region_keys), each["is_tracked"]) for each in content["regions"]]  # type: ignore[call-arg]
        priors = []
        for each in content["priors"]:
            center, extent, overlapping = get_tuples(each, "center_mm", "extent_mm", "overlapping_indices")
            priors.append(StructurePrior(each["volume_ml"], center, extent, each["is_connected"], overlapping))
        resolution, extent, window, mirrored = get_tuples(
            content, "resolution_mm", "max_extent_mm", "window_hu", "mirrored_classes"
        )
        spacing, uses_scan_slices = content["locator_spacing_mm"], content["uses_scan_slices"]
        return cls(tuple(regions), tuple(priors), spacing, resolution, extent, window, mirrored, uses_scan_slices)


def is_coarse(spacing_mm: Sequence[float], usual_spacing_mm: Sequence[float]) -> bool:
    return bool(spacing_mm[0] > _MAX_SPACING_RATIO * max(usual_spacing_mm[0], 1))


def _migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one region, with connected structures that do not overlap."""
    volumes_ml, extent = content["volumes_ml"], {"max_extent_mm": content["reach_mm"]}
    region = {"structure_indices": range(len(volumes_ml)), "parent_classes": [0] * (len(volumes_ml) + 1)}
    prior = {"center_mm": None, "extent_mm": None, "is_connected": True, "overlapping_indices": ()}
    return (content | extent) | {
        "regions": [content | extent | region | {"is_tracked": False}],
        "priors": [prior | {"volume_ml": volume_ml} for volume_ml in volumes_ml],
        "uses_scan_slices": False,
    }
