"""Read the sources of `--against`: contour sets and predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk

from bayesqa.core.case_warnings import collect_warnings, record_warning
from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.files import get_image_extension, get_image_stem, list_visible_files, read_image_header
from bayesqa.imaging.read_contours import read_contours
from bayesqa.output.privacy import contains_identifier, read_patient_headers, redact_paths
from bayesqa.output.result_directory import SUMMARY
from bayesqa.predictors.external.images import is_probability_image
from bayesqa.predictors.external.predictor import ExternalPredictor
from bayesqa.predictors.external.sources import is_npz
from bayesqa.qa.opinions import OpinionSource
from bayesqa.terminology.matching import deduplicate_names
from bayesqa.workflows.contour_sources import find_contour_sources

Source: TypeAlias = str | Path | sitk.Image | OpinionSource


def read_sources(sources: Source | Sequence[Source], scan: Scan) -> list[OpinionSource]:
    """Read each source. Their names are unique."""
    listed = [sources] if isinstance(sources, Source) else sources
    opinion_sources = []
    for number, source in enumerate(listed, 1):
        if isinstance(source, sitk.Image):
            source = OpinionSource(f"source {number}", read_contours(source, scan))
        elif not isinstance(source, OpinionSource):
            source = read_source(Path(source), scan, get_source_name(Path(source), number, scan))
        opinion_sources.append(source)
    return deduplicate_names(opinion_sources)


def get_source_name(path: Path, number: int, scan: Scan) -> str:
    """The file or directory name, unless it identifies the patient or is a UID."""
    name = get_image_stem(path.resolve() if path.is_dir() else path).removesuffix(".dcm").removesuffix(".npz")
    headers = [scan.header, *read_patient_headers([path] if path.is_file() else [])]
    return f"source {number}" if contains_identifier(name, headers) or name.count(".") > 2 else name


def read_source(path: Path, scan: Scan, name: str) -> OpinionSource:
    """Read the contour set or prediction at `path`. Errors and warnings say that they concern the source `name`."""
    try:
        with collect_warnings() as warnings:
            if _is_prediction(path):
                source = OpinionSource.from_prediction(name, ExternalPredictor([path]).predict(scan).prediction)
            else:
                source = OpinionSource(name, _read_contour_set(path, scan))
    except InputError as error:
        raise InputError(f"--against {name}: {redact_paths(str(error), [path], name)}") from error
    for message in warnings:
        record_warning(f"In {name}: {message}")
    return source


def _is_prediction(path: Path) -> bool:
    """Whether `path` is a result directory, or is or directly holds probabilities."""
    files = list_visible_files(path, "*") if path.is_dir() else [path]
    if (path / SUMMARY).is_file() or any(map(is_npz, files)):
        return True
    images = [file for file in files if get_image_extension(file) and file.is_file()]
    if len(images) == 1 and path.is_dir() and any(entry.is_dir() for entry in path.iterdir()):
        return False  # A scan beside its directory of masks.
    return any(is_probability_image(file, read_image_header(file)) for file in images)


def _read_contour_set(path: Path, scan: Scan) -> list[Contour]:
    if not path.is_dir():
        return read_contours(path, scan)
    first, *others = find_contour_sources(path, "set")
    if first.error or others:
        raise InputError(first.error or f"The directory holds {len(others) + 1} contour sets; expected 1.")
    return first.read_contours(scan)
