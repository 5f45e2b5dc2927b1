"""Measures the size, shape, CT numbers, position and symmetry of contours."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Box, compute_bounding_box, resample_array
from bayesqa.core.scan import Scan
from bayesqa.imaging.modality import is_in_hounsfield_units
from bayesqa.qa.measures import Measurement, MeasurementKey
from bayesqa.qa.rules import compute_centroid
from bayesqa.terminology.parser import parse_name

_MIN_SLICES_FOR_SHAPE, _MAX_SPACING_FOR_SHAPE_MM = 8, 3.5
"""With fewer or thicker slices along an axis, the end slices of a rounded organ are large too."""
_RELATIVE_HU_TOLERANCE = 0.15
"""The CT number of bone depends on the tube voltage and the reconstruction kernel."""
_EDGE_MARGIN_VOXELS = 2
"""Contours often stop one slice before the end of the scan."""


def measure_structures(scan: Scan | None, contours: Mapping[str, Contour]) -> dict[MeasurementKey, Measurement]:
    """Measure non-empty `contours`, given by canonical name on axial grids (see `resample_to_scan`).

    A quantity that truncation by the scan invalidates is omitted. Without `scan`, no contour counts as truncated.
    """
    is_ct = scan is not None and scan.header.get("Modality", "CT") == "CT" and is_in_hounsfield_units(scan.voxels)
    measurements: dict[MeasurementKey, Measurement] = {}
    complete = {}
    for name, contour in contours.items():
        box = compute_bounding_box(contour.mask)
        assert box is not None
        is_truncated = scan is not None and _is_truncated(contour, box, scan)
        values = dict(_measure_geometry(contour, box, is_truncated))
        if scan is not None and is_ct:
            percentiles = np.percentile(
                resample_array(scan.voxels, scan.grid, contour.grid)[contour.mask], (10, 50, 90)
            )
            for measure, value in zip(("hu_p10", "hu_median", "hu_p90"), percentiles.tolist(), strict=True):
                values[measure] = Measurement(value, _RELATIVE_HU_TOLERANCE * max(value, 0))
        measurements |= {MeasurementKey(name, measure): value for measure, value in values.items()}
        if not is_truncated:
            complete[name] = contour
    return measurements | dict(_measure_pairs(complete))


def _is_truncated(contour: Contour, box: Box, scan: Scan) -> bool:
    """Whether the contour, whose bounding box is `box`, reaches the scan's boundary or a constant padding slice."""
    grid = scan.grid.reorient_to_lps()
    scan_box = grid.get_overlap_slices(contour.grid.crop_to_box(box))
    for interval, length in zip(scan_box, grid.shape, strict=True):
        if interval.start < _EDGE_MARGIN_VOXELS or interval.stop > length - _EDGE_MARGIN_VOXELS:
            return True
    for index in (scan_box[0].start - _EDGE_MARGIN_VOXELS, scan_box[0].stop - 1 + _EDGE_MARGIN_VOXELS):
        voxels = resample_array(scan.voxels, scan.grid, grid.crop_to_slices(index, index + 1))
        if voxels.min() == voxels.max():
            return True
    return False


def _get_volume_error(contour: Contour) -> float:
    """Half an average slice, as a fraction of the volume."""
    return 0.5 / int(np.count_nonzero(contour.mask.any(axis=(1, 2))))


def _measure_geometry(contour: Contour, box: Box, is_truncated: bool) -> Iterator[tuple[str, Measurement]]:
    mask, spacing = contour.mask[box], contour.grid.spacing_zyx
    yield "volume_ml", Measurement(contour.volume_ml, contour.volume_ml * _get_volume_error(contour), is_truncated)
    for measure, count, step in zip(("height_mm", "depth_mm", "width_mm"), mask.shape, spacing, strict=True):
        yield measure, Measurement(count * step, step, is_truncated)
    profiles = [np.count_nonzero(mask, axis=axes) for axes in ((1, 2), (0, 2), (0, 1))]
    pixel_area = spacing[1] * spacing[2]
    yield "cross_section_mm2", Measurement(float(np.median(profiles[0][profiles[0] > 0])) * pixel_area, pixel_area)
    ratios = [
        Measurement(float(max(profile[0], profile[-1]) / profile.max()), 1 / len(profile))
        for profile, step in zip(profiles, spacing, strict=True)
        if len(profile) >= _MIN_SLICES_FOR_SHAPE and step <= _MAX_SPACING_FOR_SHAPE_MM
    ]
    if ratios and not is_truncated:
        yield "flat_end_ratio", max(ratios)


def _measure_pairs(contours: Mapping[str, Contour]) -> Iterator[tuple[MeasurementKey, Measurement]]:
    centroids = {name: compute_centroid(contour) for name, contour in contours.items()}
    # Sorting puts the left structure of a contralateral pair first.
    for first, second in combinations(sorted(contours), 2):
        offset = centroids[first] - centroids[second]
        values = {"distance_mm": Measurement(float(np.linalg.norm(offset)))}
        first_name, second_name = parse_name(first), parse_name(second)
        if first_name.organ == second_name.organ and first_name.side and second_name.side:
            ratio = contours[first].volume_ml / contours[second].volume_ml
            relative_error = _get_volume_error(contours[first]) + _get_volume_error(contours[second])
            values["volume_ratio"] = Measurement(ratio, ratio * relative_error)
            values["posterior_offset_mm"], values["superior_offset_mm"] = map(Measurement, offset[1:].tolist())
        for measure, value in values.items():
            yield MeasurementKey(first, measure, second), value
