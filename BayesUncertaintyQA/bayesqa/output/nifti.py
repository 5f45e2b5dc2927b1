"""Write a map as NIfTI on the scan's whole grid, in a time that depends only on the part that is not zero."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bayesqa.core.geometry import Grid, compute_bounding_box, resample_array
from bayesqa.output.sparse_gzip import compress_chunks

_TYPE_CODES = {"uint8": 2, "uint16": 512, "uint32": 768, "float32": 16}
_QUANTIZATION_LEVELS = 65535
_VECTOR_INTENT, _MILLIMETERS, _SCANNER_COORDINATES = 1007, 2, 1
_HEADER_BYTES, _DATA_OFFSET = 348, 352

Part = tuple[np.ndarray, Grid]


def write_labels(path: Path, labels: np.ndarray, grid: Grid, scan_grid: Grid) -> None:
    """Write the unsigned integers `labels`, which lie on `grid`, on `scan_grid`."""
    _write_nifti(path, [(labels, grid)], scan_grid, 1)


def write_quantized_map(path: Path, values: np.ndarray, grid: Grid, scan_grid: Grid) -> None:
    """Write `values` from 0 to 1 as 16-bit integers with scl_slope, which readers apply."""
    _write_nifti(
        path,
        [((values.clip(0, 1) * _QUANTIZATION_LEVELS + 0.5).astype(np.uint16), grid)],
        scan_grid,
        1 / _QUANTIZATION_LEVELS,
    )


def write_probabilities(path: Path, probabilities: np.ndarray, grid: Grid, scan_grid: Grid) -> None:
    """Write one vector component for each class. The first is the background, which is 1 outside `grid`."""
    # ITK crashes on a scaled vector image, so these stay floats.
    background, *others = probabilities.astype(np.float32, copy=False)
    full_background = resample_array(background, grid, scan_grid, fill=1)
    _write_nifti(
        path,
        [(full_background, scan_grid), *((values, grid) for values in others)],
        scan_grid,
        1,
        zlib.Z_DEFAULT_STRATEGY,
    )


def _write_nifti(
    path: Path, components: Sequence[Part], scan_grid: Grid, scale: float, strategy: int = zlib.Z_RLE
) -> None:
    def iterate_chunks() -> Iterator[bytes | int]:
        yield _build_header(scan_grid, len(components), components[0][0].dtype, scale)
        for values, grid in components:
            yield from _iterate_volume_chunks(values, grid, scan_grid)

    path.write_bytes(b"".join(compress_chunks(iterate_chunks(), strategy)))


def _iterate_volume_chunks(values: np.ndarray, grid: Grid, scan_grid: Grid) -> Iterator[bytes | int]:
    """Yield the bytes of each slice's nonzero rows, and the length in bytes of each run of zeros between them."""
    depth, height, width = scan_grid.shape
    row_bytes, written_row_count = width * values.itemsize, 0
    if box := compute_bounding_box(values):
        slices, rows, _ = scan_grid.get_overlap_slices(grid.crop_to_box(box))
        band = resample_array(values, grid, scan_grid.crop_to_box((slices, rows, slice(0, width))))
        for index, plane in enumerate(band, slices.start):
            filled = np.flatnonzero(plane.any(1))
            if filled.size:
                first, stop = int(filled[0]), int(filled[-1]) + 1
                yield (index * height + rows.start + first - written_row_count) * row_bytes
                yield plane[first:stop].tobytes()
                written_row_count = index * height + rows.start + stop
    yield (depth * height - written_row_count) * row_bytes


def _build_header(grid: Grid, components: int, dtype: np.dtype, scale: float) -> bytes:
    """NIfTI-1, with the geometry as both quaternion and matrix, in RAS."""
    affine = grid.affine[:3] * [[-1], [-1], [1]]
    axes = affine[:, :3] / grid.spacing
    handedness = np.sign(np.linalg.det(axes))
    is_vector = components > 1
    fields: tuple[tuple[Any, ...], ...] = (
        (0, "i", _HEADER_BYTES),
        (40, "8h", 5 if is_vector else 3, *grid.size, 1, components, 1, 1),
        (68, "3h", _VECTOR_INTENT * is_vector, _TYPE_CODES[dtype.name], 8 * dtype.itemsize),
        (76, "10f", handedness, *grid.spacing, 1, 1, 1, 1, _DATA_OFFSET, scale),
        (123, "B", _MILLIMETERS),
        (252, "2h", _SCANNER_COORDINATES, _SCANNER_COORDINATES),
        (256, "18f", *_rotation_to_quaternion(axes * (1, 1, handedness)), *affine[:, 3], *affine.ravel()),
        (344, "4s", b"n+1"),
    )
    header = bytearray(_DATA_OFFSET)
    for offset, layout, *values in fields:
        struct.pack_into(f"<{layout}", header, offset, *values)
    return bytes(header)


def _rotation_to_quaternion(rotation: np.ndarray) -> np.ndarray:
    """The vector part of the nearest rotation's quaternion, whose real part is not negative."""
    skew = (rotation - rotation.T)[(2, 0, 1), (1, 2, 0)]
    trace = np.trace(rotation)
    matrix = np.block([[rotation + rotation.T - trace * np.eye(3), skew[:, None]], [skew, trace]])
    quaternion = np.linalg.eigh(matrix)[1][:, -1]
    return quaternion[:3] * (-1 if quaternion[3] < 0 else 1)
