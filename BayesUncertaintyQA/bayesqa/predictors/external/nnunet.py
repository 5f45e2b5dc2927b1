"""The .npz files of nnU-Net v2's `--save_probabilities`.

An .npz has no geometry. nnU-Net has undone its cropping, resampling and `transpose_forward` in it, but not the
reorientation to RAS that its default image reader applies since version 2.9. The label map beside it has the geometry,
and shows which of the two orientations the array has. The .pkl that older versions write is never opened.
"""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import numpy as np
from numpy.lib import format as npy_format

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.core.storage import read_json
from bayesqa.imaging.files import get_image_extension, get_image_stem, read_image
from bayesqa.imaging.integrity import DECOMPRESSION_ERRORS
from bayesqa.imaging.read_scan import get_frames
from bayesqa.predictors.external.class_table import ClassTable, read_class_table
from bayesqa.predictors.external.member import Member, crop_probabilities, read_array, require_scan_geometry

_ARRAY_NAME = "probabilities.npy"
_MIN_AGREEMENT = 0.9
"""Under 1, since the label map may have been post-processed."""
_MAX_SAMPLE_COUNT = 50_000


def open_nnunet_member(path: Path, scan: Scan, dataset_json: Path | None) -> Member:
    shape = _read_shape(path)
    if dataset_json is None:
        raise InputError(
            "There is no dataset.json beside the .npz file, so its channels have no names. "
            "Copy it from nnU-Net's output directory, or give --dataset-json."
        )
    table = read_class_table(dataset_json)
    table.require_channel_count(shape[0])
    plans_path = dataset_json.with_name("plans.json")
    plans = read_json(plans_path) if plans_path.is_file() else {}
    reader_name = plans.get("image_reader_writer") or read_json(dataset_json).get("overwrite_image_reader_writer")
    grid = _find_array_grid(path, shape[1:], table, scan, reader_name and str(reader_name))
    scan_grid = scan.grid.reorient_to_lps()
    require_scan_geometry(grid, scan_grid)
    channels = _read_channels(path, first_index=0 if table.has_regions else 1)
    maps = (crop_probabilities(channel, grid, scan_grid) for channel in channels)
    return Member(table.structures, maps, table.has_regions, f"nnU-Net {plans.get('dataset_name', '')}".strip())


def find_label_map(path: Path) -> Path | None:
    """Return the label map that nnU-Net wrote beside the .npz file at `path`."""
    siblings = sorted(path.absolute().parent.iterdir())
    return next((each for each in siblings if get_image_extension(each) and get_image_stem(each) == path.stem), None)


def _find_array_grid(
    path: Path, shape: tuple[int, ...], table: ClassTable, scan: Scan, reader_name: str | None
) -> Grid:
    label_path = find_label_map(path)
    if label_path is None:
        return _infer_grid_from_scan(shape, scan, reader_name)
    frames, label_grid = get_frames(read_image(label_path), "The label map beside the .npz file")
    orientations = _list_orientations(label_grid, reader_name)
    candidates = [grid for grid in orientations if grid.shape == shape]
    if not candidates:
        raise InputError(
            f"The .npz array has the shape {shape}, and the label map beside it {label_grid.shape}. "
            "Give both as nnUNetv2_predict wrote them."
        )
    # At these voxels the first region has a probability of at least 0.5, and the background of at most 0.5.
    indices = np.flatnonzero(frames[0] == table.structures[0].label if table.has_regions else frames[0])
    if not indices.size:
        return candidates[0]
    indices = indices[:: 1 + indices.size // _MAX_SAMPLE_COUNT]
    points = label_grid.index_to_physical(np.transpose(np.unravel_index(indices, label_grid.shape)))
    first_channel = next(_read_channels(path, first_index=0))
    samples = [first_channel[tuple(grid.physical_to_index(points).round().astype(int).T)] for grid in candidates]
    foreground = np.array(samples, float) if table.has_regions else 1 - np.array(samples, float)
    best_index = int(foreground.mean(1).argmax())
    if (agreement := np.mean(foreground[best_index] > 0.49)) < _MIN_AGREEMENT:
        raise InputError(
            f"The .npz array agrees with only {agreement:.0%} of the foreground of the label map beside it, so its "
            "axis order is unknown. Give both as nnUNetv2_predict wrote them."
        )
    return candidates[best_index]


def _infer_grid_from_scan(shape: tuple[int, ...], scan: Scan, reader_name: str | None) -> Grid:
    """Only the file that nnU-Net read has the array's voxel order. A converter may have flipped a DICOM series."""
    orientations = _list_orientations(scan.grid, reader_name)[: 1 if reader_name else 2]
    candidates = [grid for grid in orientations if grid.shape == shape]
    if not (_is_reorienting(reader_name) or (scan.source and get_image_extension(scan.source))):
        problem = "the scan is not the image file that nnU-Net read"
    elif not candidates:
        problem = f"its shape {shape} is not the scan's {orientations[0].shape}"
    elif not np.allclose(candidates[0].direction, candidates[-1].direction):
        problem = "no plans.json says whether nnU-Net reoriented the scan, as it does by default since version 2.9"
    else:
        return candidates[0]
    raise InputError(
        f"The geometry of the .npz array is unknown: there is no label map of the same name beside it, and {problem}. "
        "Keep the label map that nnU-Net wrote beside the .npz file."
    )


def _is_reorienting(reader_name: str | None) -> bool:
    return "Reorient" in (reader_name or "")


def _list_orientations(grid: Grid, reader_name: str | None) -> list[Grid]:
    """Return `grid` as it is stored and in RAS order. The one that `reader_name` gives is first."""
    return [grid, _reorient_to_ras(grid)][:: -1 if _is_reorienting(reader_name) else 1]


def _reorient_to_ras(grid: Grid) -> Grid:
    lps_grid = grid.reorient_to_lps()
    flip = np.diag([-1, -1, 1, 1])
    flip[:2, 3] = np.subtract(lps_grid.size[:2], 1)
    return Grid.from_affine(lps_grid.size, lps_grid.affine @ flip)


def _read_shape(path: Path) -> tuple[int, ...]:
    with _open_array(path) as (_, shape, _, _):
        return shape


def _read_channels(path: Path, first_index: int) -> Iterator[np.ndarray]:
    with _open_array(path) as (stream, shape, is_fortran_order, dtype):
        if is_fortran_order:
            # The channels are interleaved, so they cannot be streamed.
            yield from read_array(stream, shape[::-1], dtype).T[first_index:]
            return
        for _ in range(first_index):
            read_array(stream, shape[1:], dtype)
        for _ in range(first_index, shape[0]):
            yield read_array(stream, shape[1:], dtype)


@contextmanager
def _open_array(path: Path) -> Iterator[tuple[io.BufferedIOBase, tuple[int, ...], bool, np.dtype]]:
    """Yield the stream at the first voxel, the shape, whether it is in Fortran order, and the data type."""
    try:
        with zipfile.ZipFile(path) as archive:
            if _ARRAY_NAME not in archive.namelist():
                keys = [name.removesuffix(".npy") for name in archive.namelist()]
                raise InputError(
                    f"The .npz file holds the arrays {keys}; expected 'probabilities', as nnU-Net v2 writes it. "
                    "For other software, save the probabilities as an image with the scan's geometry."
                )
            with archive.open(_ARRAY_NAME) as stream:
                is_version_1 = npy_format.read_magic(stream) == (1, 0)
                read_header = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
                shape, is_fortran_order, dtype = read_header(stream)
                if dtype.kind != "f" or len(shape) != 4:
                    raise InputError(
                        f"The .npz array has the type {dtype} and the shape {shape}; expected floating-point "
                        "probabilities of the shape (classes, z, y, x). Pickled objects are never loaded."
                    )
                yield cast(io.BufferedIOBase, stream), shape, is_fortran_order, dtype
    except (zipfile.BadZipFile, ValueError, *DECOMPRESSION_ERRORS) as error:
        raise InputError("The .npz file is cut off or damaged. Copy it again.") from error
    except OSError as error:
        raise InputError(f"The .npz file cannot be read: {error.strerror}. Check the path.") from error
