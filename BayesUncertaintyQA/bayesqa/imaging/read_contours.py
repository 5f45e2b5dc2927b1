"""Read contours in any supported format."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from bayesqa.core.case_warnings import record_warning, report_warning
from bayesqa.core.contour import Contour, create_misalignment_error
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.directories import list_directory_tree
from bayesqa.imaging.files import create_file_error, get_image_extension
from bayesqa.imaging.label_maps import image_to_contours, read_label_map, read_mask
from bayesqa.terminology.matching import Named, deduplicate_names

_MAX_UNREPORTED_FRACTION = 0.01
_logger = logging.getLogger(__name__)


def read_contours(
    source: str | Path | sitk.Image, scan: Scan | None = None, *, labels: Mapping[int, str] | None = None
) -> list[Contour]:
    """Read a set of contours.

    Args:
        source: A label map, a `.seg.nrrd`, a directory with one mask per organ, an RTSTRUCT or a DICOM SEG.
        scan: Their scan, which an RTSTRUCT requires.
        labels: Names for the values of a label map that has neither embedded names nor a `dataset.json`.

    Returns:
        The contours, with unique names, each on its own cropped grid.

    Raises:
        InputError: The file is invalid, or belongs to another patient, frame of reference or location than `scan`.
    """
    contours = (
        image_to_contours(source, "The label map", labels)
        if isinstance(source, sitk.Image)
        else _read_path(Path(source), scan, labels)
    )
    if scan:
        _require_overlap(contours, scan.grid)
    return deduplicate_names(contours)


def list_contours(path: Path) -> Sequence[Named]:
    """Return the names and codes of the contours in `path`, without reading their scan."""
    if get_image_extension(path) or not is_dicom(path):
        return read_contours(path)
    from bayesqa.imaging.dicom.contours import list_dicom_contours  # pydicom is slow to import.

    return list_dicom_contours(path)


def _require_overlap(contours: Sequence[Contour], grid: Grid) -> None:
    outside_fractions = [
        (
            contour.name,
            1 - np.count_nonzero(contour.mask[contour.grid.get_overlap_slices(grid)]) / np.count_nonzero(contour.mask),
        )
        for contour in contours
        if not contour.is_empty
    ]
    if outside_fractions and all(fraction > 0.5 for _, fraction in outside_fractions):
        raise create_misalignment_error("the scan")
    for name, fraction in outside_fractions:
        if fraction > _MAX_UNREPORTED_FRACTION:
            report_warning(f"{fraction:.0%} of {name} lies beyond the scan's slices or edges and is ignored.")


def _read_mask_directory(directory: Path) -> list[Contour]:
    listing = list_directory_tree(directory)
    for path, message in listing.errors.items():
        raise create_file_error(path, message)
    mask_paths = [path for path in listing.files if get_image_extension(path) and path.parent == directory]
    if not mask_paths:
        raise create_file_error(
            directory, "The directory holds no NIfTI, NRRD or MetaImage masks. Give the file that holds the contours."
        )
    for subdirectory in sorted({path.parent for path in listing.files if get_image_extension(path)} - {directory}):
        _logger.warning("The masks in the subdirectory %s are not read.", subdirectory)
        record_warning("The masks in a subdirectory of the contours are not read.")
    return [contour for path in mask_paths for contour in read_mask(path)]


def _read_path(path: Path, scan: Scan | None, labels: Mapping[int, str] | None) -> list[Contour]:
    if path.is_dir():
        return _read_mask_directory(path)
    if get_image_extension(path) or not path.exists():
        return read_label_map(path, labels)
    if not is_dicom(path):
        raise create_file_error(
            path, "The file holds no contours. Give a label map, a .seg.nrrd, an RTSTRUCT or a DICOM SEG."
        )
    from bayesqa.imaging.dicom.contours import read_dicom_contours

    return read_dicom_contours(path, scan)
