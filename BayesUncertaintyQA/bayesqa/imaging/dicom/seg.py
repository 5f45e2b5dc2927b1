"""Reading DICOM segmentation objects."""

from collections.abc import Callable

import numpy as np
from pydicom.dataset import Dataset

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import common
from bayesqa.imaging.dicom.color import lab_to_rgb
from bayesqa.imaging.dicom.identity import find_referenced_slices
from bayesqa.imaging.dicom.parsing import (
    describe_object,
    get_integer,
    get_numbers,
    get_optional_number,
    get_required,
    get_text,
)
from bayesqa.imaging.dicom.planes import POSITION_TOLERANCE, Planes, require_complete_scan
from bayesqa.imaging.files import require_size_limit
from bayesqa.terminology.matching import MatchCandidate

_FRAME_POSITION_TOLERANCE = 0.2


def read_seg(dataset: Dataset, scan: Scan | None, *, as_format_1: bool = False) -> list[Contour]:
    """Read a binary, fractional (threshold 0.5) or label map SEG on its own grid.

    `as_format_1` prefers the scan's slice spacing to the SEG's own, as the results of format 1 did.
    """
    description = describe_object(dataset)
    frames = get_required(dataset, "PerFrameFunctionalGroupsSequence", description)
    segments = common.index_by_number(
        get_required(dataset, "SegmentSequence", description), "SegmentNumber", description
    )
    origins = np.array(
        [
            get_numbers(_get_group(dataset, f, "PlanePositionSequence"), "ImagePositionPatient", description, 3)
            for f in frames
        ]
    )
    grid, slice_ranges = _compute_frame_grid(dataset, origins, scan, as_format_1)
    require_size_limit(grid.size, description)
    read_frame = _create_frame_reader(dataset, len(frames))
    is_label_map = get_required(dataset, "SegmentationType", description) == "LABELMAP"
    frame_numbers = (
        []
        if is_label_map
        else [
            get_integer(
                _get_group(dataset, frame, "SegmentIdentificationSequence"), "ReferencedSegmentNumber", description
            )
            for frame in frames
        ]
    )
    if unknown := set(frame_numbers) - segments.keys():
        raise InputError(f"{description} has ReferencedSegmentNumber {min(unknown)}, but no such SegmentNumber.")
    threshold = (get_optional_number(dataset, "MaximumFractionalValue") or 1) / 2
    contours, is_frame_used = [], np.zeros(len(frames), bool)
    for (number, segment), candidate in zip(segments.items(), list_segments(dataset), strict=True):
        if is_label_map and number == dataset.get("PixelPaddingValue", 0):
            continue
        mask = np.zeros(grid.shape, bool)
        for index, slice_range in enumerate(slice_ranges):
            if is_label_map or frame_numbers[index] == number:
                frame_mask = read_frame(index) == number if is_label_map else read_frame(index) >= threshold
                mask[slice_range.start : slice_range.stop] |= frame_mask
                is_frame_used[index] |= frame_mask.any()
        lab = segment.get("RecommendedDisplayCIELabValue")
        details = {"color": lab_to_rgb(lab) if lab else None, "code": candidate.code, "side": candidate.side}
        contours.append(Contour.from_mask(candidate.name, mask, grid, label=number, **details))
    if scan and not as_format_1 and _is_parallel(grid, scan_grid := Planes.from_scan(scan).grid):
        require_complete_scan(dataset, scan, scan_grid.physical_to_index(origins[is_frame_used])[:, 0].tolist())
    return contours


def list_segments(dataset: Dataset) -> list[MatchCandidate]:
    return [
        common.create_candidate(
            get_text(segment, "SegmentLabel") or f"Segment {get_text(segment, 'SegmentNumber')}",
            segment.get("SegmentedPropertyTypeCodeSequence"),
        )
        for segment in get_required(dataset, "SegmentSequence", describe_object(dataset))
    ]


def _get_group(dataset: Dataset, frame: Dataset, keyword: str) -> Dataset:
    """Return the functional group `keyword` of `frame`, or else the shared one."""
    shared_groups = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    return get_required(frame if keyword in frame else shared_groups, keyword, describe_object(dataset))[0]


def _is_parallel(first: Grid, second: Grid) -> bool:
    return bool(abs(np.dot(first.direction[2::3], second.direction[2::3])) > 1 - 1e-6)


def _compute_frame_grid(
    dataset: Dataset, origins: np.ndarray, scan: Scan | None, as_format_1: bool
) -> tuple[Grid, list[range]]:
    """Return a grid that holds all frames, and the slice indices that each frame occupies in it."""
    description, first_frame = describe_object(dataset), dataset.PerFrameFunctionalGroupsSequence[0]
    plane = Dataset()
    for keyword in ("PixelMeasuresSequence", "PlaneOrientationSequence", "PlanePositionSequence"):
        plane.update(_get_group(dataset, first_frame, keyword))
    affine = common.read_plane_affine(plane, description)
    plane_size = [get_integer(dataset, keyword, description) for keyword in ("Columns", "Rows")]
    offsets = (origins - origins[0]) @ np.linalg.inv(affine[:3, :3]).T
    if np.abs(offsets[:, :2]).max() >= 0.5:
        raise InputError(f"{description} has frames with a gantry tilt or shift. Export it on a straight grid.")
    if scan and scan.is_resampled and _is_parallel(Grid.from_affine((1, 1, 1), affine), scan.grid):
        planes, positions = Planes.from_scan(scan), scan.grid.physical_to_index(origins)[:, 0]
        distances = np.abs(positions[:, None] - planes.positions)
        if distances.min(axis=1).max() < POSITION_TOLERANCE:
            affine[:3, 2] = scan.grid.affine[:3, 2]
            affine[:3, 3] -= positions[0] * affine[:3, 2]
            grid = Grid.from_affine((*plane_size, scan.grid.size[2]), affine)
            return grid, [planes.get_slice_indices(index) for index in distances.argmin(axis=1)]
    heights_mm = offsets[:, 2] - offsets[:, 2].min()
    for candidate_mm in _list_spacing_candidates(dataset, plane, heights_mm, scan, as_format_1):
        indices = np.round(heights_mm / candidate_mm).astype(int)
        spacing_mm = heights_mm.max() / indices.max() if indices.max() else candidate_mm
        is_regular = np.abs(heights_mm - indices * spacing_mm).max() < _FRAME_POSITION_TOLERANCE * spacing_mm
        if is_regular and abs(spacing_mm / candidate_mm - 1) < 0.02:
            affine[:3, 2] *= spacing_mm
            # One empty slice at each end, for interpolation.
            affine[:3, 3] = origins[heights_mm.argmin()] - affine[:3, 2]
            grid = Grid.from_affine((*plane_size, indices.max() + 3), affine)
            return grid, [range(index + 1, index + 2) for index in indices]
    raise InputError(f"{description} has uneven frame spacing that matches no scan. Give the scan that it was made on.")


def _list_spacing_candidates(
    dataset: Dataset, plane: Dataset, heights_mm: np.ndarray, scan: Scan | None, as_format_1: bool
) -> list[float]:
    """Return slice spacings in mm, the most reliable first. Empty frames are omitted, so a gap can be a multiple."""
    gaps_mm = np.diff(np.unique(heights_mm.round(2)))
    min_gap_mm = gaps_mm.min() if gaps_mm.size else None
    scan_spacing_mm = scan.grid.spacing_zyx[0] if scan else None
    thickness_mm = get_optional_number(plane, "SliceThickness")
    candidates = [get_optional_number(plane, "SpacingBetweenSlices")]
    if scan and not as_format_1:
        if thickness_mm and thickness_mm > 1.05 * scan.grid.spacing_zyx[0]:
            candidates.append(thickness_mm)
        is_gap_repeated = (np.abs(gaps_mm - (min_gap_mm or 0)) < 0.05).sum() > 1
        if is_gap_repeated and not find_referenced_slices(dataset, scan):
            candidates.append(min_gap_mm)
    return [abs(value) for value in (*candidates, scan_spacing_mm, thickness_mm, min_gap_mm or 1) if value]


def _create_frame_reader(dataset: Dataset, frame_count: int) -> Callable[[int], np.ndarray]:
    """Unpack binary frames one at a time. All frames of forty organs would take gigabytes."""
    description, shape = describe_object(dataset), (dataset.Rows, dataset.Columns)
    pixel_count = shape[0] * shape[1]
    if get_integer(dataset, "BitsAllocated", description) > 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        pixels = common.decode_pixels(dataset).reshape(-1, *shape)
        stored_count, read_frame = len(pixels), pixels.__getitem__
    else:
        data = np.frombuffer(get_required(dataset, "PixelData", description), np.uint8)
        stored_count = data.size * 8 // pixel_count

        def read_frame(index: int) -> np.ndarray:  # type: ignore[misc]
            byte_index, bit_index = divmod(index * pixel_count, 8)
            bits = np.unpackbits(data[byte_index : byte_index + pixel_count // 8 + 2], bitorder="little")
            return bits[bit_index : bit_index + pixel_count].reshape(shape)

    if stored_count < frame_count:
        raise InputError(f"{description} is cut off: PixelData holds {stored_count} of {frame_count} frames.")
    return read_frame
