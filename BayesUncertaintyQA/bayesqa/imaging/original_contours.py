"""Locate the contours file that a result was made from, and verify by content that it has not changed since."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from bayesqa.core.contour import Contour, resample_pair
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.contours import CONTOUR_MODALITIES, read_dicom_contours
from bayesqa.imaging.dicom.discovery import CONTOURS_DIGEST_KEY, CONTOURS_UID_KEY
from bayesqa.imaging.dicom.inventory import read_instances
from bayesqa.imaging.dicom.parsing import compute_file_digest
from bayesqa.imaging.files import list_visible_files
from bayesqa.imaging.read_contours import read_contours
from bayesqa.terminology.matching import format_unnamed_label, make_names_unique


def find_original_contours(
    sources: Mapping[str, Path], uids: Mapping[str, str], scan: Scan, original: Sequence[Contour]
) -> Path | None:
    """Return the path that still gives the `original` masks, or None for a result that had no input contours."""
    path, digest = sources.get("contours"), uids.get(CONTOURS_DIGEST_KEY)
    if path is None and digest is None:
        return None
    if path and not digest and path.exists() and _is_unchanged(path, scan, original):
        return path
    has_changed = bool(path and path.exists())
    # An export directory can hold several files with one SOPInstanceUID.
    directory = scan.source or sources["scan"]
    if directory.is_dir() and (digest or CONTOURS_UID_KEY in uids):
        for instance in read_instances(list_visible_files(directory)):
            attributes = instance.attributes
            if attributes.Modality not in CONTOUR_MODALITIES:
                continue
            if (attributes.get("SOPInstanceUID") or None) == uids.get(CONTOURS_UID_KEY):
                has_changed = True
                is_same_file = digest is None or compute_file_digest(instance.path) == digest
                if is_same_file and _is_unchanged(instance.path, scan, original):
                    return instance.path
    if has_changed:
        raise create_changed_input_error()
    raise InputError(f"The original contours are no longer at {path or directory}. Restore them, then export again.")


def create_changed_input_error() -> InputError:
    return InputError(
        "The input contours have changed since the check, and an export would revert that change. "
        "Check them again, or restore the file that was checked."
    )


def _is_unchanged(path: Path, scan: Scan, expected: Sequence[Contour]) -> bool:
    """Return whether reading `path` gives the masks of `expected`, and for DICOM also the names."""
    if not is_dicom(path):
        # A check renames the values of a label map after the structures that they match.
        return _have_equal_masks(read_contours(path, scan), expected, scan)
    for as_format_1 in (False, True):
        with suppress(InputError):
            actual = read_dicom_contours(path, scan, as_format_1=as_format_1)
            names = make_names_unique([contour.name for contour in actual])
            if _have_equal_masks(actual, expected, scan) and all(
                name in (contour.name, format_unnamed_label(contour.label or 0))
                for name, contour in zip(names, expected, strict=True)
            ):
                return True
    return False


def _have_equal_masks(actual: Sequence[Contour], expected: Sequence[Contour], scan: Scan) -> bool:
    pairs = (resample_pair(*pair, scan.grid.reorient_to_lps())[:2] for pair in zip(actual, expected, strict=True))
    return len(actual) == len(expected) and all(np.array_equal(*pair) for pair in pairs)
