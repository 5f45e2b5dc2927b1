"""The quantities that a protocol can limit, and how each is summarized over cases."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Measure:
    check: str
    """The name under which results list the check."""
    template: str
    """Describes a value in a fault's reason."""
    min_deviation: float
    """Lower bound of the learned standard deviation, which allows for other scanners and contouring conventions."""
    is_logarithmic: bool = False
    """Whether the range is learned on logarithms. `min_deviation` is then relative."""
    is_pairwise: bool = False
    has_minimum: bool = True


MEASURES = {
    "volume_ml": Measure("size", "volume {value} ml", 0.13, is_logarithmic=True),
    "width_mm": Measure("size", "left-right length {value} mm", 0.09, is_logarithmic=True),
    "depth_mm": Measure("size", "anterior-posterior length {value} mm", 0.09, is_logarithmic=True),
    "height_mm": Measure("size", "superior-inferior length {value} mm", 0.09, is_logarithmic=True),
    "cross_section_mm2": Measure("size", "median cross-section {value} mm²", 0.2, is_logarithmic=True),
    "flat_end_ratio": Measure("shape", "ends abruptly: end slice is {value} of the largest", 0.1, has_minimum=False),
    "hu_p10": Measure("CT numbers", "10th percentile {value} HU", 20),
    "hu_median": Measure("CT numbers", "median {value} HU", 15),
    "hu_p90": Measure("CT numbers", "90th percentile {value} HU", 20),
    # Not a limit: the typical ends of a structure, by which `field_of_view` locates an absent one.
    "level_mm": Measure("level", "", 0),
    "distance_mm": Measure("position", "{value} mm from {other}", 3, is_pairwise=True),
    "volume_ratio": Measure(
        "symmetry", "volume ratio of {structure} to {other} {value}", 0.1, is_logarithmic=True, is_pairwise=True
    ),
    "posterior_offset_mm": Measure("symmetry", "{structure} {value} mm posterior to {other}", 4, is_pairwise=True),
    "superior_offset_mm": Measure("symmetry", "{structure} {value} mm superior to {other}", 4, is_pairwise=True),
    "outside_fraction": Measure("containment", "outside {other}", 0.02, is_pairwise=True, has_minimum=False),
    "overlap_fraction": Measure("overlap", "overlaps {other}", 0.02, is_pairwise=True, has_minimum=False),
}


class MeasurementKey(NamedTuple):
    structure: str
    measure: str
    other: str = ""
    """The second structure of a pairwise measure."""

    @property
    def structures(self) -> tuple[str, str]:
        return self.structure, self.other


class Measurement(NamedTuple):
    value: float
    tolerance: float = 0.0
    """The uncertainty of `value` that is due to the voxel size or the scanner."""
    is_lower_bound: bool = False
    """True for a size of a structure that the scan truncates."""
