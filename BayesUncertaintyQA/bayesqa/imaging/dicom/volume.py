"""Assemble the slices of one DICOM series into a scan."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.common import read_plane_affine, write_dataset
from bayesqa.imaging.dicom.inventory import Instance, read_inventory
from bayesqa.imaging.dicom.parsing import describe_object, get_integer, get_optional_number, get_text, read_dataset
from bayesqa.imaging.dicom.series import Series, find_series
from bayesqa.imaging.dicom.slice_spacing import compute_regular_slice_count, find_missing_slice, interpolate_slices
from bayesqa.imaging.files import create_file_error, require_orthogonal_axes, require_size_limit

_MAX_TILT_DEGREES = 0.2
_MIN_GAP_MM = 0.01
_POSITION_TOLERANCE = 0.1
"""As a fraction of the spacing. Headers round their positions."""


def read_series_directory(directory: Path, name: str, series_uid: str | None = None) -> Scan:
    """Read the only series under `directory`, or the one with `series_uid`."""
    inventory = read_inventory(directory)
    all_series = find_series(inventory)
    matches = [series for series in all_series if series.header.get("SeriesInstanceUID") == series_uid] or all_series
    stacks = [series for series in matches if series.is_stack] or matches
    for entry in inventory.unreadable_entries:
        if not any(entry in series.damaged_slices for series in stacks):
            entry.log_warning()
    if not stacks:
        raise InputError(
            "The directory holds no DICOM image with Modality CT, MR or PT and an ImagePositionPatient. "
            "Give the directory of one series, or an image file."
        )
    if len(stacks) > 1:
        raise InputError(
            f"The directory holds {len(stacks)} DICOM series ({'; '.join(map(str, stacks))}). "
            "Give a directory with only one of them."
        )
    return read_series(stacks[0], name)


def read_series(series: Series, name: str) -> Scan:
    """The header is one slice's, but its SOPInstanceUID lists those of all slices in order, between backslashes."""
    description = f"The {series}"
    _require_grayscale_stack(series, description)
    slices, affines = _sort_slices(series.slices, description)
    if len(slices) == 1:
        raise InputError(f"{description} has only one slice. Give the whole series.")
    plane_sizes = {tuple(get_integer(s.attributes, key, description) for key in ("Columns", "Rows")) for s in slices}
    if len(plane_sizes) > 1 or np.ptp(affines[:, :3, :2], axis=0).max() > 1e-3:
        raise InputError(f"{description} has slices that differ in size or orientation. Export one parallel stack.")
    origins, affine = affines[:, :3, 3], affines[0].copy()
    positions_mm = (origins - origins[0]) @ affine[:3, 2]
    regular_positions_mm, mean_gap_mm = np.linspace(0, positions_mm[-1], len(slices), retstep=True)
    is_regular = np.abs(positions_mm - regular_positions_mm).max() <= _POSITION_TOLERANCE * mean_gap_mm
    if not is_regular:
        _require_no_missing_slice(slices, np.diff(positions_mm), description)
    slice_count = len(slices) if is_regular else compute_regular_slice_count(positions_mm)
    positions = positions_mm / positions_mm[-1] * (slice_count - 1)
    affine[:3, 2] = (origins[-1] - origins[0]) / (slice_count - 1)
    require_orthogonal_axes(affine[:3, :3], description, _MAX_TILT_DEGREES)
    grid = Grid.from_affine((*plane_sizes.pop(), slice_count), affine)
    if np.abs(origins - origins[0] - np.outer(positions, affine[:3, 2])).max() > _POSITION_TOLERANCE * max(
        grid.spacing
    ):
        raise InputError(f"{description} has slices that are shifted against each other. Export one straight stack.")
    require_size_limit(grid.size, description)
    pixel_arrays = [_read_pixels(image) for image in slices]
    voxels = np.stack(pixel_arrays) if is_regular else interpolate_slices(pixel_arrays, positions, slice_count)
    instance_uids = "\\".join(get_text(image.attributes, "SOPInstanceUID") for image in slices)
    header = series.header | {"SOPInstanceUID": instance_uids}
    return Scan(voxels, grid, name, header, slice_positions=tuple(positions.tolist()))


def _require_grayscale_stack(series: Series, description: str) -> None:
    if series.damaged_slices:
        raise create_file_error(series.damaged_slices[0].path, series.damaged_slices[0].message)
    attributes = series.slices[0].attributes
    if (attributes.get("SamplesPerPixel") or 1) > 1 or attributes.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError(f"{description} is a colour image. Export the original grey-scale series.")
    if series.is_multi_frame:
        raise InputError(f"{description} is enhanced (multi-frame) DICOM. Export one file per slice, or NIfTI.")


def _sort_slices(images: Sequence[Instance], description: str) -> tuple[list[Instance], np.ndarray]:
    """Return the distinct slices along the normal, and their affines. A copy of a file counts once."""
    affines = np.array([read_plane_affine(image.attributes, describe_object(image.attributes)) for image in images])
    positions_mm = affines[:, :3, 3] @ affines[0, :3, 2]
    indices: list[int] = []
    for index in np.argsort(positions_mm, kind="stable"):
        if not indices or positions_mm[index] - positions_mm[indices[-1]] >= _MIN_GAP_MM:
            indices.append(index)
            continue
        first, second = images[indices[-1]], images[index]
        first_uid, second_uid = (get_text(image.attributes, "SOPInstanceUID") for image in (first, second))
        if first_uid != second_uid:
            raise InputError(
                f"{description} has several images at one position: it is a time series, has several echoes, or "
                "shares its SeriesInstanceUID with another series. Export one of them."
            )
        if not np.array_equal(_read_pixels(first), _read_pixels(second)):
            raise create_file_error(
                second.path, f"{description} has different images with SOPInstanceUID {first_uid!r}. Remove one."
            )
    return [images[index] for index in indices], affines[indices]


def _require_no_missing_slice(slices: Sequence[Instance], gaps_mm: np.ndarray, description: str) -> None:
    thicknesses_mm = [get_optional_number(image.attributes, "SliceThickness") for image in slices]
    instance_numbers = [get_optional_number(image.attributes, "InstanceNumber") for image in slices]
    index = find_missing_slice(gaps_mm, thicknesses_mm, instance_numbers)
    if index is not None:
        raise InputError(
            f"{description} has a gap of {gaps_mm[index]:.3g} mm after slice {index + 1} that SliceThickness does not "
            "explain: a slice is missing. Export the whole series again."
        )


def _read_pixels(image: Instance) -> np.ndarray:
    """Decode with GDCM, which unlike pydicom needs no plugin for compressed transfer syntaxes."""
    if get_optional_number(image.attributes, "SpacingBetweenSlices") != 0:
        return _decode_image(image.path, image)
    # ITK rejects a zero spacing, although a single slice has no use for it.
    dataset = read_dataset(image.path)
    del dataset.SpacingBetweenSlices
    with tempfile.TemporaryDirectory(prefix="bayesqa-") as directory:
        write_dataset(dataset, Path(directory, "slice.dcm"))
        return _decode_image(Path(directory, "slice.dcm"), image)


def _decode_image(path: Path, image: Instance) -> np.ndarray:
    try:
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))[0]
    except RuntimeError as error:
        message = f"{describe_object(image.attributes)} has PixelData that is cut off or damaged. Export it again."
        raise create_file_error(image.path, message) from error
