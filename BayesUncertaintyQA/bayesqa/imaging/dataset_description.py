"""Parse `dataset.json`, as nnU-Net and the Medical Segmentation Decathlon write it."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.storage import read_json
from bayesqa.core.tables import normalize_column_name
from bayesqa.terminology.matching import format_unnamed_label

FILE_NAME = "dataset.json"
_MR = re.compile(r"mri?\b|t[12]|flair|adc|dwi")


@dataclass(frozen=True)
class DatasetDescription:
    values: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Each structure's values in the label maps."""
    modality: str | None = None
    channels: int = 1
    terms: str = ""

    def assign_names(self, contours: list[Contour]) -> list[Contour]:
        """Name the contours of a label map by value. Values with the same name are merged into one contour."""
        by_value = {c.label: c for c in contours if c.label is not None and c.name == format_unnamed_label(c.label)}
        if not self.values or not by_value:
            return contours
        if undeclared := sorted(by_value.keys() - {value for values in self.values.values() for value in values}):
            raise InputError(
                f"The labels hold the value {undeclared[0]}, which is no structure in {FILE_NAME}. Name or erase it."
            )
        parts = {name: [by_value[v] for v in values if v in by_value] for name, values in self.values.items()}
        return [_merge_contours(name, found) for name, found in parts.items() if found]


def read_description(directory: Path) -> DatasetDescription:
    path = next((path for path in directory.iterdir() if path.name.lower() == FILE_NAME), None)
    if path is None:
        return DatasetDescription()
    content = {normalize_column_name(key): value for key, value in read_json(path).items()}
    try:
        channels = content.get("channel_names") or content.get("modality") or {}
        channel_names = (
            [channels] if isinstance(channels, str) else [channels[key] for key in sorted(channels) if key.isdecimal()]
        )
        first = normalize_column_name(channel_names[0]).replace("_", " ") if channel_names else ""
        return DatasetDescription(
            values=parse_label_values(content.get("labels") or {}),
            modality="CT" if "ct" in first.split() else "MR" if _MR.match(first) else None,
            channels=max(1, len(channel_names)),
            terms=" ".join(str(content[key]) for key in ("reference", "licence", "license") if content.get(key)),
        )
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f'The labels or channels in {path} are not understood. Write them like "labels": {{"prostate": 1}} and '
            '"channel_names": {"0": "T2"}.'
        ) from error


def parse_label_values(labels: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """From {"name": value or values}, or from the older {"value": "name"}."""
    values: dict[str, tuple[int, ...]] = {}
    for key, entry in labels.items():
        name, numbers = (entry, key) if key.strip().isdecimal() and isinstance(entry, str) else (key, entry)
        found = tuple(filter(None, map(int, numbers if isinstance(numbers, list) else [numbers])))
        # nnU-Net's "ignore" marks voxels that nobody judged. They must not pass for an organ, or for background.
        if found and name.strip().lower() != "ignore":
            values[name.strip()] = values.get(name.strip(), ()) + found
    return dict(sorted(values.items(), key=lambda item: (-len(item[1]), item[1])))


def _merge_contours(name: str, parts: list[Contour]) -> Contour:
    if len(parts) == 1:
        return replace(parts[0], name=name)
    grid = parts[0].grid.create_covering_grid(*(part.grid for part in parts))
    return Contour(name, np.any([part.resample_to(grid) for part in parts], axis=0), grid)
