"""Opening NIfTI, NRRD and MetaImage files, with the checks that SimpleITK leaves out."""

import logging
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from bayesqa.core.errors import InputError
from bayesqa.imaging.directories import list_directory_tree
from bayesqa.imaging.integrity import DECOMPRESSION_ERRORS, read_leading_bytes, require_checksum, require_length

MAX_VOXELS = 1_000_000_000
_MAX_SHEAR_DEGREES = 3
_MAX_COMPRESSION_RATIO = 1100
"""Of deflate. A file whose header declares more voxels than this allows is refused before any allocation."""
_READERS = {
    ".nii.gz": "NiftiImageIO",
    ".nii": "NiftiImageIO",
    ".seg.nrrd": "NrrdImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
_HEADERS_ONLY = (".nhdr", ".mhd")
_PERMISSIVE = "ITK_NIFTI_SFORM_PERMISSIVE"
_NIFTI_FLOAT_TYPES = {"16": "f4", "64": "f8"}
_NIFTI_HEADER_SIZE = 348
_logger = logging.getLogger(__name__)


def get_image_extension(path: Path) -> str | None:
    """Return the extension in lower case, such as ".nii.gz", or None if `path` is not an image file."""
    return next((extension for extension in _READERS if path.name.lower().endswith(extension)), None)


def get_image_stem(path: Path) -> str:
    return path.name[: len(path.name) - len(get_image_extension(path) or "")]


def list_visible_files(directory: Path, pattern: str = "**/*") -> list[Path]:
    """List the files that are not hidden, recursively if `pattern` starts with "**/". Log unreadable entries."""
    listing = list_directory_tree(directory, recursive=pattern.startswith("**/"))
    for path, message in listing.errors.items():
        _logger.warning("%s: %s", path, message)
    return [path for path in listing.files if path.match(pattern.removeprefix("**/"))]


def create_file_error(path: Path, message: str) -> InputError:
    """Log `path` and return an error without it. Errors are stored in worklists, and paths often name the patient."""
    _logger.warning("Cannot use %s", path)
    return InputError(message)


def sanitize_file_name(text: str) -> str:
    """Convert `text` to a file name that is valid on every operating system."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", text).encode()[:200].decode(errors="ignore").strip(". ")
    return f"_{name}" if re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE) else name or "scan"


def read_image(path: Path, *, as_format_1: bool = False) -> sitk.Image:
    """Read a file of any dimension and pixel type, with its header as metadata.

    `as_format_1` keeps ITK's reading of NIfTI, on which results of format 1 rest: any geometry, and 0 for NaN.
    """
    with _open_image(path) as reader:
        require_size_limit([*reader.GetSize(), reader.GetNumberOfComponents()], "The image")
        offset = _validate_nifti(path, reader) if is_nifti(path) else 0
        image = reader.Execute()
        require_checksum(path, sitk.GetArrayViewFromImage(image), offset)
        if is_nifti(path) and not as_format_1:
            _require_consistent_geometry(reader)
            image = _restore_nonfinite_values(image, path, offset)
    return image


def read_image_header(path: Path) -> sitk.ImageFileReader:
    """Read and validate the geometry and the metadata, without the voxels."""
    with _open_image(path) as reader:
        if is_nifti(path):
            _require_consistent_geometry(reader)
    return reader


def is_nifti(path: Path) -> bool:
    return _READERS.get(get_image_extension(path) or "") == "NiftiImageIO"


@contextmanager
def _open_image(path: Path) -> Iterator[sitk.ImageFileReader]:
    """Yield a reader that has read the header. Read errors within the block become `InputError`."""
    extension = get_image_extension(path)
    if not path.is_file():
        raise create_file_error(path, "The file does not exist. Check the path.")
    if extension is None:
        raise create_file_error(
            path,
            "The file is not a NIfTI, NRRD or MetaImage file. Give one of those, or the directory of a DICOM series.",
        )
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_READERS[extension])
    try:
        with _provide_portable_path(path, extension) as portable_path, ExitStack() as stack:
            reader.SetFileName(str(portable_path))
            try:
                reader.ReadImageInformation()
            except RuntimeError:
                stack.enter_context(_allow_nonorthogonal_axes())
                reader.ReadImageInformation()
            require_size_limit(reader.GetSize()[:3], "The image")
            if (
                extension not in _HEADERS_ONLY
                and math.prod(reader.GetSize()) > _MAX_COMPRESSION_RATIO * path.stat().st_size
            ):
                raise EOFError
            yield reader
    except InputError as error:
        raise create_file_error(path, str(error)) from error
    except (RuntimeError, *DECOMPRESSION_ERRORS) as error:
        raise create_file_error(path, _describe_read_failure(path, extension)) from error
    except OSError as error:
        message = f"The image file cannot be read: {error.strerror}. Check its permissions."
        raise create_file_error(path, message) from error


def require_size_limit(size: Sequence[int], name: str) -> None:
    if math.prod(size) > MAX_VOXELS:
        raise InputError(
            f"{name} declares {math.prod(size):,} voxels, over the size limit of {MAX_VOXELS:,}. "
            "If its header is right, crop or resample it."
        )


def require_orthogonal_axes(axes: np.ndarray, name: str, max_degrees: float = _MAX_SHEAR_DEGREES) -> None:
    """Raise `InputError` if the columns of `axes` deviate from orthogonal by more than `max_degrees`."""
    units = axes / np.linalg.norm(axes, axis=0)
    degrees = np.degrees(np.arcsin(min(1, np.abs(units.T @ units - np.eye(3)).max())))
    if degrees > max_degrees:
        raise InputError(
            f"{name} has a gantry tilt or shear of {degrees:.1f} degrees. "
            "Resample it to a grid with orthogonal axes, as Slicer's DICOM import does."
        )


def _describe_read_failure(path: Path, extension: str) -> str:
    with suppress(OSError, *DECOMPRESSION_ERRORS):
        if read_leading_bytes(path, 7)[4:] == b"n+2":
            return "The image file is NIfTI-2, which ITK cannot read. Save it as NIfTI-1 or NRRD."
    if extension in _HEADERS_ONLY:
        return "The image header or its data file is missing, cut off or damaged. Copy both again."
    return "The image file is cut off or damaged. Copy or export it again."


def _validate_nifti(path: Path, header: sitk.ImageFileReader) -> int:
    """Check the length and the shear, which ITK ignores. Return the byte offset of the voxels."""
    lengths = [int(header.GetMetaData(f"dim[{axis}]")) for axis in range(1, int(header.GetMetaData("dim[0]")) + 1)]
    offset = int(float(header.GetMetaData("vox_offset")))
    require_length(path, offset + math.prod(lengths) * int(header.GetMetaData("bitpix")) // 8)
    if (axes := _get_sform_axes(header)) is not None:
        require_orthogonal_axes(axes, "The image")
    return offset


def _get_sform_axes(header: sitk.ImageFileReader) -> np.ndarray | None:
    """Return the axes of the sform as columns, or None if it is unset or singular."""
    if header.GetMetaData("sform_code") == "0" or header.GetDimension() < 3:
        return None
    axes = np.array([header.GetMetaData(f"srow_{axis}").split()[:3] for axis in "xyz"], float)
    return axes if np.linalg.det(axes) else None


def _require_consistent_geometry(header: sitk.ImageFileReader) -> None:
    """ITK assumes an orientation where there is none, and takes the spacing from pixdim whatever the sform says."""
    axes = _get_sform_axes(header)
    if axes is None:
        if header.GetMetaData("qform_code") == "0" and header.GetDimension() > 2:
            raise InputError(
                "The NIfTI file has no orientation (neither a qform nor an sform), so left and right are unknown. "
                "Convert it again from the original images."
            )
        return
    pixdim = np.abs([float(header.GetMetaData(f"pixdim[{axis}]")) for axis in (1, 2, 3)])
    sform_spacing = np.linalg.norm(axes, axis=0)
    if not np.allclose(pixdim, sform_spacing, rtol=0.005):
        raise InputError(
            f"The NIfTI file's pixdim {pixdim.round(3).tolist()} contradicts the spacing of its sform "
            f"{sform_spacing.round(3).tolist()}. Save it again with one spacing in both."
        )


def _restore_nonfinite_values(image: sitk.Image, path: Path, offset: int) -> sitk.Image:
    """ITK reads NaN and infinity in a NIfTI file as 0, which in a CT is water."""
    type_code, voxels = _NIFTI_FLOAT_TYPES.get(image.GetMetaData("datatype")), sitk.GetArrayViewFromImage(image)
    if type_code is None or image.GetDimension() != 3 or voxels.ndim != 3:
        return image
    content = read_leading_bytes(path, offset + voxels.size * np.dtype(type_code).itemsize)
    byte_order = "<" if int.from_bytes(content[:4], "little") == _NIFTI_HEADER_SIZE else ">"
    is_finite = np.isfinite(np.frombuffer(content, byte_order + type_code, offset=offset)).reshape(voxels.shape)
    if is_finite.all():
        return image
    restored = sitk.GetImageFromArray(np.where(is_finite, voxels, np.nan))
    restored.CopyInformation(image)
    for key in image.GetMetaDataKeys():
        restored.SetMetaData(key, image.GetMetaData(key).encode(errors="replace").decode())
    return restored


@contextmanager
def _allow_nonorthogonal_axes() -> Iterator[None]:
    """ITK refuses NIfTI axes that are a rounding error from orthonormal, unless it may orthogonalize them."""
    was_warning, was_set = sitk.ProcessObject.GetGlobalWarningDisplay(), _PERMISSIVE in os.environ
    os.environ.setdefault(_PERMISSIVE, "ON")
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(was_warning)
        if not was_set:
            os.environ.pop(_PERMISSIVE, None)


@contextmanager
def _provide_portable_path(path: Path, extension: str) -> Iterator[Path]:
    """ITK fails on an extension's case, on non-ASCII paths on Windows, and on a `.nii` beside its `.nii.gz`.

    Such a file is read through a link or a copy in a private directory.
    """
    has_uncompressed_sibling = extension == ".nii.gz" and path.with_suffix("").exists()
    if extension in _HEADERS_ONLY or (
        str(path).isascii() and path.name.endswith(extension) and not has_uncompressed_sibling
    ):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="bayesqa-") as directory:
        portable_path = Path(directory) / f"image{extension}"
        if os.name == "nt":
            shutil.copyfile(path, portable_path)
        else:
            portable_path.symlink_to(path.resolve())
        yield portable_path
