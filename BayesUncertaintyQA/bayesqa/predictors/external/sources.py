"""Recognize the format of a prediction, and open it as an ensemble member."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.dataset_description import FILE_NAME
from bayesqa.imaging.files import create_file_error, get_image_extension, list_visible_files, read_image_header
from bayesqa.imaging.read_contours import read_contours
from bayesqa.predictors.external import images
from bayesqa.predictors.external.cases import (
    FIRST_CHANNEL_SUFFIX,
    get_case_key,
    get_case_name,
    index_predictions,
    is_npz,
)
from bayesqa.predictors.external.class_table import (
    ClassTable,
    find_dataset_json,
    read_class_table,
    read_result_class_table,
)
from bayesqa.predictors.external.member import Member, ProbabilityMap, require_scan_geometry
from bayesqa.predictors.external.nnunet import find_label_map, open_nnunet_member
from bayesqa.terminology.structures import create_structure

PredictionSource: TypeAlias = str | Path | sitk.Image | Sequence[Contour]
"""A path, a label map in memory, or contours."""
_RESULT_SUMMARY, _RESULT_PROBABILITIES, _RESULT_LABELS = "result.json", "probabilities.nii.gz", "labels.nii.gz"


def open_member(source: PredictionSource, scan: Scan, dataset_json: Path | None = None) -> Member:
    """`dataset_json` replaces the one that is found beside `source`."""
    scan_grid = scan.grid.reorient_to_lps()
    if isinstance(source, sitk.Image):
        return _read_contour_member(source, scan, read_class_table(dataset_json) if dataset_json else None)
    if not isinstance(source, str | Path):
        return _create_contour_member(source, scan_grid)
    path = _resolve_directory(Path(source), scan.source)
    if not path.exists():
        raise create_file_error(path, "The prediction does not exist. Check the path.")
    if path.suffix.lower() == ".pkl":
        raise InputError("A .pkl file is a pickle, which is never opened. Give the .npz file beside it.")
    if is_npz(path):
        return open_nnunet_member(path, scan, dataset_json or find_dataset_json(path))
    if path.is_dir():
        paths = [each for each in list_visible_files(path, "*") if get_image_extension(each)]
        if any(images.is_probability_image(each, _read_header(each, scan_grid)) for each in paths):
            return images.open_image_directory_member(paths, scan_grid)
        return _read_contour_member(path, scan, None)
    table = read_class_table(dataset_json) if dataset_json else _find_result_class_table(path)
    if get_image_extension(path) and images.is_probability_image(path, header := _read_header(path, scan_grid)):
        if table is None and (found := find_dataset_json(path)):
            table = read_class_table(found)
        return images.open_image_member(path, header, scan_grid, table)
    return _read_contour_member(path, scan, table)


def list_source_files(path: Path, scan_path: Path) -> list[Path]:
    """Return every file that `open_member` may read for `path`."""
    path = _resolve_directory(path, scan_path)
    if path.is_dir():
        return list_visible_files(path, "*")
    dataset_json = find_dataset_json(path)
    paths = [path, dataset_json, dataset_json and dataset_json.with_name("plans.json")]
    return [each for each in (*paths, find_label_map(path) if is_npz(path) and path.exists() else None) if each]


def _resolve_directory(path: Path, scan_path: Path | None) -> Path:
    """Return the scan's prediction within a directory of cases, a result directory or nnU-Net's, or else `path`."""
    if not path.is_dir():
        return path
    if (path / _RESULT_SUMMARY).is_file():
        return path / (_RESULT_PROBABILITIES if (path / _RESULT_PROBABILITIES).is_file() else _RESULT_LABELS)
    paths, scan_name = index_predictions(path), get_case_name(scan_path) if scan_path else ""
    named_path = paths.get(get_case_key(scan_name))
    if scan_path and named_path and named_path.resolve() != scan_path.resolve():
        return _resolve_directory(named_path, None)
    archives = [each for each in paths.values() if is_npz(each)]
    if len(archives) == 1 and not scan_name.endswith(FIRST_CHANNEL_SUFFIX):
        return archives[0]
    if archives or (path / "plans.json").is_file():
        raise create_file_error(path, "No prediction in nnU-Net's directory is named after the scan. Give the file.")
    return path


def _find_result_class_table(path: Path) -> ClassTable | None:
    summary_path = path.with_name(_RESULT_SUMMARY)
    is_result = path.name in (_RESULT_PROBABILITIES, _RESULT_LABELS) and summary_path.is_file()
    return read_result_class_table(summary_path) if is_result else None


def _read_header(path: Path, scan_grid: Grid) -> sitk.ImageFileReader:
    header = read_image_header(path)
    require_scan_geometry(images.get_header_grid(header), scan_grid)
    return header


def _read_contour_member(source: Path | sitk.Image, scan: Scan, table: ClassTable | None) -> Member:
    if table and table.has_regions:
        raise InputError(f"Label maps of regions are named only by a {FILE_NAME} beside them. Copy it there.")
    labels = {structure.label: structure.name for structure in table.structures} if table else None
    return _create_contour_member(read_contours(source, scan, labels=labels), scan.grid.reorient_to_lps())


def _create_contour_member(contours: Sequence[Contour], scan_grid: Grid) -> Member:
    structures = []
    for number, contour in enumerate(contours, 1):
        structure = create_structure(contour.name, contour.label or number)
        structures.append(replace(structure, code=structure.code or contour.code, side=structure.side or contour.side))

    def generate_maps() -> Iterator[ProbabilityMap | None]:
        for contour in contours:
            grid = scan_grid.crop_to_overlap(contour.grid)
            is_absent = contour.is_empty or 0 in grid.size
            yield None if is_absent else ProbabilityMap(contour.resample_to(grid).astype(np.float32), grid)

    return Member(structures, generate_maps(), is_contour_set=True)
