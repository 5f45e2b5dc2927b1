"""The inputs of a result, and the fingerprints that detect a change in them."""

import glob
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bayesqa.core import schema
from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.model_card import Task
from bayesqa.core.scan import Scan
from bayesqa.core.structure import Structure
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.files import get_image_extension, list_visible_files
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from bayesqa.terminology.matching import match_structures
from bayesqa.terminology.name_maps import load_known_names


@dataclass(frozen=True)
class CaseInputs:
    scan: Scan
    contours: Sequence[Contour] = ()
    """The input contours of a check."""
    reference: Sequence[Contour | None] = ()
    """In the order of the model's structures."""
    dose: Dose | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Further JSON values that change the result."""
    uids: Mapping[str, str] = field(default_factory=dict)
    """Source UIDs that the scan's header lacks, such as a structure set's."""

    def compute_fingerprints(self, card: Task, options: Mapping[str, Any]) -> dict[str, str]:
        """Return content hashes, which survive copying and also cover a data file beside its header."""
        contours = hash_contours([*self.contours, *self.reference])
        dose = self.dose and _hash_map(self.dose.gray, self.dose.grid)
        return {
            "scan": hash_scan(self.scan),
            "others": _hash_json([contours, dose, dict(self.settings)]),
            "model": _hash_json(
                [card.weights_sha256, card.calibration.to_json(), card.tolerance_mm, format_structures(card.structures)]
            ),
            "options": _hash_json(dict(options)),
        }


@dataclass(frozen=True)
class BatchItem:
    name: str
    sources: Mapping[str, Path]
    """The input paths by role: "scan", and for a check "contours"."""
    read: Callable[[], CaseInputs]
    identity: str = ""
    """Distinguishes cases that share their sources, as those of one export directory do."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """The contours and the dose, by role. Their content hashes show later whether they have changed."""


def list_scans(paths: Sequence[Path]) -> list[Path]:
    """Expand wildcards and directories of image files."""
    scans = []
    for path in expand_wildcards(paths):
        files = list_visible_files(path, "*") if path.is_dir() else []
        images = [file for file in files if get_image_extension(file)]
        scans += images if images and not any(map(is_dicom, files)) else [path]
    return scans


def expand_wildcards(arguments: Sequence[Path]) -> list[Path]:
    """The Windows shell does not expand them."""
    paths = []
    for argument in arguments:
        matches = [] if argument.exists() else sorted(map(Path, glob.glob(str(argument))))  # noqa: PTH207
        paths += matches or [argument]
    return paths


def read_inputs(
    source: Path | Scan, card: Task, reference: str | Path | None = None, names: Path | None = None
) -> CaseInputs:
    """Read a scan to segment. A `reference` without names is matched by the label values of `card`."""
    scan = source if isinstance(source, Scan) else read_scan(source)
    if reference is None:
        return CaseInputs(scan)
    found = read_contours(reference, scan, labels={structure.label: structure.name for structure in card.structures})
    matched = match_structures(card.structures, found, load_known_names(names)).select_matched(found)
    if not any(matched):
        raise InputError(
            f"{Path(reference).name} holds none of the structures of {card.name} "
            f"({', '.join(structure.name for structure in card.structures)}). Check the file, or give --names."
        )
    return CaseInputs(scan, reference=matched)


def hash_contours(contours: Sequence[Contour | None]) -> list[tuple[str, str] | None]:
    return [(each.name, _hash_map(each.mask, each.grid)) if each else None for each in contours]


def hash_scan(scan: Scan) -> str:
    return _hash_map(scan.voxels, scan.grid)


def format_structures(structures: Sequence[Structure]) -> str:
    """Return the text that the "model" fingerprint hashes. Any change to it would outdate every stored result."""
    text = ", ".join(schema.STRUCTURE.format_instance("Structure", structure) for structure in structures)
    return f"({text},)" if len(structures) == 1 else f"({text})"


def _hash_map(values: np.ndarray, grid: Grid) -> str:
    geometry = _hash_json([grid.shape, (grid.affine.round(3) + 0).tolist()])
    return f"{zlib.crc32(np.ascontiguousarray(values).data):08x}{geometry}"


def _hash_json(content: Any) -> str:
    return f"{zlib.crc32(json.dumps(content, sort_keys=True, default=str).encode()):08x}"
