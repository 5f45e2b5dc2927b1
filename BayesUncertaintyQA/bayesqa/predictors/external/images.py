"""Probability images: one 4D or vector image with a channel for each class, or one 3D image for each structure."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.imaging.files import get_image_stem, is_nifti, read_image, read_image_header
from bayesqa.imaging.integrity import DECOMPRESSION_ERRORS, open_decompressed
from bayesqa.imaging.read_scan import get_frames
from bayesqa.predictors.external.class_table import ClassTable
from bayesqa.predictors.external.member import (
    Member,
    ProbabilityMap,
    crop_probabilities,
    read_array,
    require_scan_geometry,
)
from bayesqa.terminology.matching import format_unnamed_label
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.parser import parse_name
from bayesqa.terminology.structures import create_structure

_NIFTI_TYPES = {"2": "u1", "4": "i2", "8": "i4", "16": "f4", "64": "f8", "256": "i1", "512": "u2", "768": "u4"}
_NIFTI_HEADER_SIZE = 348
_PROBABILITY_AFFIX = re.compile(r"^prob(s|abilit(y|ies))?[-_. ]|[-_. ]prob(s|abilit(y|ies))?$", re.IGNORECASE)


def count_channels(header: sitk.ImageFileReader) -> int:
    return math.prod(header.GetSize()[3:]) * header.GetNumberOfComponents()


def get_header_grid(header: sitk.ImageFileReader) -> Grid:
    dimension = header.GetDimension()
    if dimension < 3:
        raise InputError("The prediction is a 2D image; expected a 3D volume.")
    direction = np.reshape(header.GetDirection(), (dimension, dimension))[:3, :3].ravel().tolist()
    return Grid(header.GetSize()[:3], header.GetSpacing()[:3], header.GetOrigin()[:3], tuple(direction))


def is_probability_image(path: Path, header: sitk.ImageFileReader) -> bool:
    """Whether it has unnamed channels or fractional values, and so is not a label map."""
    if header.HasMetaDataKey("Segment0_Name"):
        return False
    if count_channels(header) > 1:
        return True
    if header.GetPixelID() not in (sitk.sitkFloat32, sitk.sitkFloat64):
        return False
    return not all((np.abs(plane - np.rint(plane)) < 0.01).all() for plane in next(_read_channels(path, header)))


def open_image_member(path: Path, header: sitk.ImageFileReader, scan_grid: Grid, table: ClassTable | None) -> Member:
    """Without `table`, a first channel that fills the image's border is the background, and the rest are numbered."""
    channel_count, grid, channels = count_channels(header), get_header_grid(header), _read_channels(path, header)
    if channel_count == 1 and parse_name(name := _get_structure_name(path)).organ in ORGANS:
        table = ClassTable((create_structure(name, 1),))
    if table is None:
        first_channel = next(channels)
        has_background = channel_count > 1 and _is_background(first_channel)
        labels = range(1, channel_count + 1 - has_background)
        table = ClassTable(tuple(create_structure(format_unnamed_label(label), label) for label in labels))
        channels = chain([first_channel], channels)
    table.require_channel_count(channel_count, allow_no_background=True)

    def generate_maps() -> Iterator[ProbabilityMap | None]:
        if channel_count > len(table.structures):
            next(channels)
        for channel in channels:
            if channel_count > 1 and _is_background(channel):
                raise InputError(
                    "A structure's channel fills the border of the probability image, as the background does. "
                    "Put the background in the first channel, and check the labels of dataset.json."
                )
            yield crop_probabilities(channel, grid, scan_grid)

    return Member(table.structures, generate_maps(), table.has_regions)


def open_image_directory_member(paths: Sequence[Path], scan_grid: Grid) -> Member:
    """Each of `paths` holds the probability of the structure that it is named after."""
    paths = [path for path in paths if _get_structure_name(path).casefold() != "background"]

    def read_map(path: Path) -> ProbabilityMap | None:
        header = read_image_header(path)
        if (channel_count := count_channels(header)) > 1:
            raise InputError(
                f"An image in the directory has {channel_count} channels; expected one image for each structure. "
                "Give that file itself as the prediction."
            )
        require_scan_geometry(grid := get_header_grid(header), scan_grid)
        [channel] = _read_channels(path, header)
        return crop_probabilities(channel, grid, scan_grid)

    structures = [create_structure(_get_structure_name(path), label) for label, path in enumerate(paths, 1)]
    return Member(structures, map(read_map, paths))


def _get_structure_name(path: Path) -> str:
    return _PROBABILITY_AFFIX.sub("", get_image_stem(path))


def _is_background(channel: np.ndarray) -> bool:
    """Judged on the four edges along the slice axis, which even a body contour does not fill."""
    return bool(channel[:, [0, 0, -1, -1], [0, -1, 0, -1]].mean() > 0.5)


def _read_channels(path: Path, header: sitk.ImageFileReader) -> Iterator[np.ndarray]:
    """NIfTI stores each channel contiguously, so it is streamed. ITK can only read all channels at once."""
    type_code = _NIFTI_TYPES.get(header.GetMetaData("datatype")) if is_nifti(path) else None
    if type_code is None:
        yield from get_frames(read_image(path), "The prediction")[0]
        return
    slope, intercept, offset = (float(header.GetMetaData(key)) for key in ("scl_slope", "scl_inter", "vox_offset"))
    is_scaled = math.isfinite(slope) and slope != 0 and (slope, intercept) != (1, 0)
    try:
        with open_decompressed(path) as stream:
            byte_order = "<" if int.from_bytes(stream.read(int(offset))[:4], "little") == _NIFTI_HEADER_SIZE else ">"
            for _ in range(count_channels(header)):
                channel = read_array(stream, header.GetSize()[2::-1], np.dtype(byte_order + type_code))
                yield channel * np.float32(slope) + np.float32(intercept) if is_scaled else channel
            stream.read()  # gzip verifies its checksum at the end of the stream.
    except DECOMPRESSION_ERRORS as error:
        raise InputError("The probability image is cut off or damaged. Copy or export it again.") from error
