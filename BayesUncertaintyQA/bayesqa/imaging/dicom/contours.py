"""Contours from and to a DICOM file, either an RTSTRUCT or a SEG."""

from collections.abc import Sequence
from pathlib import Path

from pydicom.dataset import Dataset

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.identity import require_matching_scan
from bayesqa.imaging.dicom.parsing import describe_object, read_dataset
from bayesqa.imaging.dicom.rtstruct import list_rois, read_rtstruct, write_rtstruct
from bayesqa.imaging.dicom.rtstruct_update import update_rtstruct
from bayesqa.imaging.dicom.seg import list_segments, read_seg
from bayesqa.imaging.dicom.seg_writer import write_seg
from bayesqa.terminology.matching import MatchCandidate, deduplicate_names

CONTOUR_MODALITIES = ("RTSTRUCT", "SEG")


def read_dicom_contours(path: Path, scan: Scan | None, *, as_format_1: bool = False) -> list[Contour]:
    """`as_format_1` reproduces the masks that results of format 1 stored."""
    dataset = _read_contour_dataset(path)
    require_matching_scan(dataset, scan.header if scan else {})
    if dataset.Modality == "SEG":
        return read_seg(dataset, scan, as_format_1=as_format_1)
    if scan is None:
        raise InputError(f"{describe_object(dataset)} has no grid of its own. Give its scan too.")
    return read_rtstruct(dataset, scan, as_format_1=as_format_1)


def list_dicom_contours(path: Path) -> list[MatchCandidate]:
    dataset = _read_contour_dataset(path, ("SegmentSequence", "StructureSetROISequence", "RTROIObservationsSequence"))
    return deduplicate_names(list_segments(dataset) if dataset.Modality == "SEG" else list_rois(dataset))


def write_dicom_contours(
    target: Path,
    scan: Scan,
    contours: Sequence[Contour],
    source: Path | None = None,
    *,
    original: Sequence[Contour] | None = None,
    as_seg: bool = False,
) -> dict[str, list[int]] | None:
    """Write `contours`. If `source` is an RTSTRUCT, update that set as `update_rtstruct` does."""
    if source and not source.exists():
        raise InputError(f"The original contours are no longer at {source}. Restore them, then export again.")
    if source and target.exists() and target.samefile(source):
        raise InputError(f"{target} holds the original contours, which are never replaced. Choose another file.")
    if source and not as_seg and is_dicom(source) and read_dataset(source, ()).Modality == "RTSTRUCT":
        return update_rtstruct(source, scan, contours, target, original)
    (write_seg if as_seg else write_rtstruct)(target, scan, contours)
    return None


def _read_contour_dataset(path: Path, keywords: Sequence[str] | None = None) -> Dataset:
    dataset = read_dataset(path, keywords)
    if dataset.Modality not in CONTOUR_MODALITIES:
        raise InputError(f"The contours file has Modality {dataset.Modality!r}; expected an RTSTRUCT or a SEG.")
    return dataset
