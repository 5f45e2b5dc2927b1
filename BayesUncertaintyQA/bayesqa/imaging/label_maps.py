"""Contours from label maps: plain ones, Slicer's `.seg.nrrd`, and directories with one mask per organ."""

import html
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid, compute_bounding_box, grow_box
from bayesqa.imaging.dataset_description import read_description
from bayesqa.imaging.files import create_file_error, get_image_stem, read_image
from bayesqa.imaging.integrity import read_leading_bytes
from bayesqa.imaging.read_scan import get_frames
from bayesqa.terminology.matching import format_unnamed_label
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.parser import parse_name
from bayesqa.terminology.structures import SIDE_CODES

_MAX_LABEL_VALUE = 65535
_MAX_LABEL_COUNT = 1000


def read_label_map(path: Path, names: Mapping[int, str] | None = None) -> list[Contour]:
    """Name the values by the first that applies: the header, an organ's file name, `dataset.json`, `names`."""
    image = read_image(path)
    embedded_names = _read_embedded_names(path, image)
    if embedded_names or image.HasMetaDataKey("Segment0_Name"):
        return image_to_contours(image, "The contours file", embedded_names)
    description = read_description(get_dataset_directory(path))
    contours = image_to_contours(image, "The contours file", None if description.values else names)
    stem = get_image_stem(path)
    # In a data set, a numbered file such as prostate_01 is named after its case.
    is_case_name = bool(description.values) and any(map(str.isdigit, stem))
    if len(contours) == 1 and parse_name(stem).organ in ORGANS and not is_case_name:
        return [replace(contours[0], name=stem)]
    return description.assign_names(contours)


def get_dataset_directory(path: Path) -> Path:
    """Return the directory in which nnU-Net keeps the `dataset.json` of the label map at `path`."""
    directory = path.absolute().parent
    if (directory / "dataset.json").exists():
        return directory
    if directory.name == "validation" and directory.parent.name.startswith("fold_"):
        return directory.parents[1]
    return directory.parent if directory.name.startswith(("labelsT", "gt_segmentations")) else directory


def image_to_contours(image: sitk.Image, source: str, names: Mapping[int, str] | None = None) -> list[Contour]:
    layers, grid = get_frames(image, source)
    if image.HasMetaDataKey("Segment0_Name"):
        return _read_segments({key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}, layers, grid)
    if len(layers) > 1:
        raise InputError(f"{source} holds {len(layers)} volumes and no names. Save one label map, or a .seg.nrrd.")
    return split_labels(layers[0], grid, source, names)


def split_labels(values: np.ndarray, grid: Grid, source: str, names: Mapping[int, str] | None = None) -> list[Contour]:
    """Return one contour for each nonzero label in `values`. `source` names the label map in error messages."""
    box = compute_bounding_box(values, (1, 1, 1))
    if box is None:
        return []
    part = values[box]
    labels = np.rint(np.nan_to_num(part)) if part.dtype.kind == "f" else part
    is_integral = labels is part or not (np.abs(part - labels) > 0.01).any()
    is_in_range = labels.min() >= 0 and labels.max() <= _MAX_LABEL_VALUE
    labels = labels.astype(np.uint16) if is_integral and is_in_range else np.zeros((1, 1, 1), np.uint16)
    boxes = {label: found for label, found in enumerate(ndimage.find_objects(labels), 1) if found}
    if not (is_integral and is_in_range) or len(boxes) > _MAX_LABEL_COUNT:
        raise InputError(
            f"{source} is not a label map: its values are fractional, negative or too many. "
            "Check that it is not the scan or a probability map."
        )
    contours = []
    for label, object_box in boxes.items():
        padded_box = grow_box(object_box, (1, 1, 1), labels.shape)
        name = (names or {}).get(label, format_unnamed_label(label))
        contours.append(
            Contour(name, labels[padded_box] == label, grid.crop_to_box(box).crop_to_box(padded_box), label)
        )
    return contours


def read_mask(path: Path) -> list[Contour]:
    """Read one file of a directory of masks. The contour is named after the file, unless the header has names."""
    image = read_image(path)
    contours = image_to_contours(image, "A mask file", _read_embedded_names(path, image))
    if not contours:
        return [Contour(get_image_stem(path), np.zeros((1, 1, 1), bool), Grid((1, 1, 1), image.GetSpacing()[:3]))]
    if contours[0].name != format_unnamed_label(contours[0].label or 0):
        return contours
    if len(contours) > 1:
        raise create_file_error(
            path,
            f"A mask file holds {len(contours)} values, so it is not one organ's mask. "
            "Move it out of the directory, or give it alone as a label map.",
        )
    return [replace(contours[0], name=get_image_stem(path), label=None)]


def parse_terminology(entry: str) -> tuple[str | None, str | None]:
    """The SNOMED CT code and the side in one of Slicer's terminology entries."""
    _, _, kind, modifier, *_ = [part.split("^") for part in entry.split("~")] + [[""]] * 3
    side = next((side for side, code in SIDE_CODES.items() if modifier[:2] == ["SCT", code]), None)
    return kind[1] if kind[0] == "SCT" else None, side


def _read_segments(header: dict[str, str], layers: np.ndarray, grid: Grid) -> list[Contour]:
    contours: list[Contour] = []
    while (prefix := f"Segment{len(contours)}_") + "Name" in header:
        # Before Slicer 4.11 each segment had a layer to itself.
        layer = layers[int(header.get(prefix + "Layer", len(contours)))]
        label = int(header.get(prefix + "LabelValue", 1))
        tags = dict(tag.partition(":")[::2] for tag in header.get(prefix + "Tags", "").split("|"))
        code, side = parse_terminology(tags.get("TerminologyEntry", ""))
        color = tuple(round(255 * float(part)) for part in header.get(prefix + "Color", "").split()) or None
        name = header[prefix + "Name"].encode(errors="replace").decode()
        contours.append(Contour.from_mask(name, layer == label, grid, label=label, color=color, code=code, side=side))
    return contours


def _read_embedded_names(path: Path, image: sitk.Image) -> dict[int, str]:
    """The label table that TotalSegmentator and Connectome Workbench put in a NIfTI extension."""
    if not image.HasMetaDataKey("vox_offset") or ".nii" not in path.name.lower():
        return {}
    text = read_leading_bytes(path, int(float(image.GetMetaData("vox_offset")))).decode(errors="replace")
    found = re.findall(r'<Label [^>]*Key="(\d+)"[^>]*>(?:<!\[CDATA\[)?(.*?)(?:\]\]>)?</Label>', text)
    return {int(key): html.unescape(name) for key, name in found}
