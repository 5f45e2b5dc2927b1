"""Reading scans, and refusing those that are not one 3D image."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.files import get_image_stem, read_image, require_orthogonal_axes, sanitize_file_name

_MIN_EXTENT_MM, _MAX_EXTENT_MM = 1, (1000, 1500, 3000)


def read_scan(
    source: str | Path | sitk.Image | Scan, series_uid: str | None = None, *, as_format_1: bool = False
) -> Scan:
    """Read and validate `source`: a NIfTI, NRRD or MetaImage file, a DICOM directory, or an image in memory.

    `series_uid` selects one series from a directory of many. For `as_format_1`, see `read_image`.
    """
    if isinstance(source, Scan):
        scan = source
    elif isinstance(source, sitk.Image):
        image = sitk.Image(source)
        image.MakeUnique()
        scan = _create_scan(image, "scan")
    else:
        path, name = Path(source), get_scan_name(source)
        if path.is_dir():
            from bayesqa.imaging.dicom.volume import read_series_directory  # pydicom is slow to import.

            scan = read_series_directory(path, name, series_uid)
        else:
            scan = _create_scan(read_image(path, as_format_1=as_format_1), name)
        scan = replace(scan, source=path.absolute())
    if min(scan.grid.size) < 2:
        raise _create_single_slice_error("The scan")
    require_orthogonal_axes(scan.grid.affine[:3, :3], "The scan")
    _require_patient_size(scan)
    voxels = _replace_nonfinite_values(scan.voxels)
    if _is_uniform(voxels[::2, ::8, ::8]) and _is_uniform(voxels):
        raise InputError(f"The scan is blank: all its voxels have the value {voxels.flat[0]:g}. Export the scan again.")
    return scan if voxels is scan.voxels else replace(scan, voxels=voxels)


def get_scan_name(path: str | Path) -> str:
    """The name that `read_scan` gives, without reading."""
    return sanitize_file_name(Path(path).resolve().name if Path(path).is_dir() else get_image_stem(Path(path)))


def get_frames(image: sitk.Image, name: str) -> tuple[np.ndarray, Grid]:
    """Return a (frames, z, y, x) view of `image`, and its grid. Frames are components or further axes."""
    dimension = image.GetDimension()
    if dimension < 3:
        raise _create_single_slice_error(name)
    direction = np.reshape(image.GetDirection(), (dimension, dimension))[:3, :3]
    grid = Grid(image.GetSize()[:3], image.GetSpacing()[:3], image.GetOrigin()[:3], tuple(direction.ravel().tolist()))
    voxels = np.asarray(_ImageBuffer(image))
    if voxels.ndim > dimension:
        voxels = np.moveaxis(voxels, -1, 0)
    return voxels.reshape(-1, *grid.shape), grid


class _ImageBuffer:
    """Exposes an image's buffer to numpy, and keeps the image alive. Copying a CT is as slow as decompressing it."""

    def __init__(self, image: sitk.Image) -> None:
        view = sitk.GetArrayViewFromImage(image)
        self.image = image
        self.__array_interface__ = view.__array_interface__ | {"data": (view.ctypes.data, False)}


def _create_scan(image: sitk.Image, name: str) -> Scan:
    frames, grid = get_frames(image, "The scan")
    if len(frames) == 1:
        return Scan(frames[0], grid, name)
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise InputError(
            f"The scan has {len(frames)} values in each voxel: it is a colour image, a vector field or a time series. "
            "Give one grey-scale 3D volume."
        )
    raise InputError(f"The scan is a 4D time series of {len(frames)} frames. Save one frame as a 3D volume.")


def _create_single_slice_error(name: str) -> InputError:
    return InputError(f"{name} has only one slice. Give the whole 3D scan.")


def _require_patient_size(scan: Scan) -> None:
    """A spacing in the wrong unit would give invalid results, or exhaust the memory once the scan is resampled."""
    sides = np.multiply(scan.grid.size, scan.grid.spacing)
    if sides.max() < _MIN_EXTENT_MM or (np.sort(sides) > _MAX_EXTENT_MM).any():
        raise InputError(
            f"The scan's extent is {' x '.join(f'{side:g}' for side in sides)} mm, outside the size limit of "
            f"{_MIN_EXTENT_MM} mm to {' x '.join(map(str, _MAX_EXTENT_MM))} mm. "
            "Save it again with its true spacing, in mm."
        )


def _is_uniform(voxels: np.ndarray) -> bool:
    return bool(voxels.min() == voxels.max())


def _replace_nonfinite_values(voxels: np.ndarray) -> np.ndarray:
    """An isolated NaN or infinity takes a neighbor's value. Larger regions are padding, and take the minimum."""
    if voxels.dtype.kind == "c":
        voxels = np.abs(voxels)
    if voxels.dtype.kind != "f" or (is_finite := np.isfinite(voxels)).all():
        return voxels
    filled = np.where(is_finite, voxels, voxels[is_finite].min() if is_finite.any() else 0)
    return np.where(is_finite, voxels, ndimage.grey_closing(filled, (1, 3, 3)))
