"""Arrays, contours and metadata in one `.npz` file. Opening one never unpickles."""

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bayesqa.core import schema
from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.storage import require_version

FORMAT_VERSION = 1
_METADATA_KEY = "about.json"


@dataclass(frozen=True)
class Archive:
    contours: Sequence[Contour]
    arrays: Mapping[str, np.ndarray]
    metadata: Mapping[str, Any]
    opinions: Mapping[str, Contour] = field(default_factory=dict)
    """By structure name."""

    def write_file(self, path: Path) -> None:
        contours = [_describe_contour(contour) for contour in self.contours]
        opinions = {name: _describe_contour(contour) for name, contour in self.opinions.items()}
        masks = {f"contour_{index}": np.packbits(contour.mask) for index, contour in enumerate(self.contours)}
        masks |= {f"opinion_{index}": np.packbits(each.mask) for index, each in enumerate(self.opinions.values())}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            metadata = {"format_version": FORMAT_VERSION, **self.metadata, "contours": contours, "opinions": opinions}
            with file.open(_METADATA_KEY, "w") as member:
                member.write(json.dumps(metadata, default=lambda number: number.tolist()).encode())
            for name, array in {**self.arrays, **masks}.items():
                with file.open(f"{name}.npy", "w") as member:
                    np.save(member, array, allow_pickle=False)

    @classmethod
    def from_file(cls, path: Path) -> "Archive":
        try:
            with np.load(path, allow_pickle=False) as file:
                arrays = dict(file)
            metadata = json.loads(arrays.pop(_METADATA_KEY))
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is missing or damaged. Copy the result directory again.") from error
        require_version(metadata, FORMAT_VERSION, path)
        contours = [
            _restore_contour(fields, arrays.pop(f"contour_{index}"))
            for index, fields in enumerate(metadata.pop("contours"))
        ]
        opinions = {
            name: _restore_contour(fields, arrays.pop(f"opinion_{index}"))
            for index, (name, fields) in enumerate(metadata.pop("opinions", {}).items())
        }
        return cls(contours, arrays, metadata, opinions)


def _describe_contour(contour: Contour) -> dict[str, Any]:
    return {**schema.CONTOUR.to_json(contour), "mask": None, "grid": schema.GRID.to_json(contour.grid)}


def _restore_contour(fields: Mapping[str, Any], packed_mask: np.ndarray) -> Contour:
    grid = schema.GRID.from_json(Grid, fields["grid"])
    mask = np.unpackbits(packed_mask, count=int(np.prod(grid.shape))).reshape(grid.shape).view(bool)
    return schema.CONTOUR.from_json(Contour, {**fields, "mask": mask, "grid": grid})
