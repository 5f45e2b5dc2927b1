"""Open a saved result again, with the state of its review."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesqa.core import schema
from bayesqa.core.contour import Contour, resample_pair
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.result import Result
from bayesqa.core.result_summary import ResultSummary
from bayesqa.core.scan import Scan
from bayesqa.imaging.files import list_visible_files
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output import result_directory
from bayesqa.output.archive import Archive
from bayesqa.output.batch_item import hash_scan
from bayesqa.output.edits import ReviewBaseline
from bayesqa.output.record import ContourNote, has_edits_after_review, read_latest_review
from bayesqa.output.sources import describe_changed_input, find_sources, has_changed

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedCase:
    result: Result
    """Its `probabilities` are empty."""
    original: list[Contour]
    """The contours before any review."""
    contours: list[Contour]
    """With the edits so far."""
    decisions: dict[int, str]
    """By the finding's rank."""
    flagged: tuple[str, ...]
    """Names of the contours that the reviewer flagged as a whole."""
    sources: dict[str, Path]
    uids: dict[str, str]
    is_done: bool = False
    """Whether the latest review approved `contours`, and they have not been edited since."""
    reviewer: str = ""
    """Who saved the latest review."""
    input_hashes: dict[str, str] = field(default_factory=dict)
    """By role, the content hash of each input file when it was checked."""
    changed_inputs: dict[str, Path] = field(default_factory=dict)
    """By role, the input files whose content differs from what was checked."""
    revision: str = ""
    """See `compute_revision`."""
    notes: dict[str, ContourNote] = field(default_factory=dict)
    """By contour name."""

    @property
    def baseline(self) -> ReviewBaseline:
        return _create_baseline(self.result, self.uids)

    @property
    def comments(self) -> dict[str, ContourNote]:
        """`notes` for contours that may have been edited since they were accepted."""
        return {name: ContourNote(comment=note.comment) for name, note in self.notes.items()}


def open_case(folder: str | Path, scan: str | Path | Scan | None = None) -> SavedCase:
    """Open a saved result with its latest review.

    Args:
        folder: The result directory.
        scan: The scan or its path, if it has moved or was never a file.

    Returns:
        The result, its original and current contours, and the review's decisions.

    Raises:
        InputError: If the result is damaged, or its scan is missing or differs from the original.
    """
    directory = Path(folder)
    summary, archive = result_directory.read_summary(directory), Archive.from_file(directory / result_directory.ARCHIVE)
    result = _restore_result(open_scan(directory, summary, scan), summary, archive)
    review_directory, record = read_latest_review(directory) or (None, {})
    original = list(archive.contours)
    contours = list(
        Archive.from_file(review_directory / result_directory.REVIEWED_CONTOURS).contours
        if review_directory
        else original
    )
    is_done = any(row["approved"] for row in record.get("contours", ()))
    if is_edited := has_edits_after_review(directory, summary, record):
        contours, is_done = _apply_label_edits(contours, directory / result_directory.LABELS, result), False
    sources, uids = find_sources(summary, directory), summary["source_uids"]
    if uid := uids.get("ContoursSOPInstanceUID"):
        search_paths = [sources.get("contours") or sources.get("scan"), result.scan.source]
        sources["contours"] = _find_contour_file([path for path in search_paths if path], uid)
    input_hashes = {role: entry["sha256"] for role, entry in summary.get("input_files", {}).items()}
    changed_inputs = {role: path for role, path in sources.items() if has_changed(path, input_hashes.get(role))}
    for role, path in changed_inputs.items():
        _logger.warning("%s", describe_changed_input(role, path))
    return SavedCase(
        result=result,
        original=original,
        contours=contours,
        decisions={row["rank"]: row["decision"] for row in record.get("findings", ()) if row["decision"]},
        flagged=tuple(row["name"] for row in record.get("contours", ()) if row["flagged"]),
        sources=sources,
        uids=uids,
        is_done=is_done,
        reviewer=record.get("reviewer", ""),
        input_hashes=input_hashes,
        changed_inputs=changed_inputs,
        revision=compute_revision(summary),
        notes={
            row["name"]: ContourNote(row.get("accepted", False) and not is_edited, row.get("comment", ""))
            for row in record.get("contours", ())
        },
    )


def compute_revision(summary: Mapping[str, Any]) -> str:
    """Return a hash of what a review refers to: the scan, the contours and the findings. A dose does not change it."""
    findings = [(row["rank"], row["structure"], row["centre_lps"]) for row in summary["findings"]]
    contours = summary.get("checked"), summary["files"].get(result_directory.LABELS)
    return hashlib.sha256(json.dumps([summary["fingerprints"]["scan"], contours, findings]).encode()).hexdigest()[:16]


def require_unchanged_contours(case: SavedCase, edited: Path | None = None) -> None:
    """Refuse to write contours that would revert a later change of the checked file.

    A label map that was corrected in place is accepted as `edited`. A DICOM file is not: it is the export's template.
    """
    path = case.changed_inputs.get("contours")
    if path and not (edited and edited.resolve() == path.resolve() and "ContoursSOPInstanceUID" not in case.uids):
        raise InputError(describe_changed_input("contours", path))


def open_scan(directory: Path, summary: dict[str, Any], source: str | Path | Scan | None = None) -> Scan:
    """Read the scan that the result was computed from, and refuse any other."""
    source = source or find_sources(summary, directory).get("scan")
    if source is None or (isinstance(source, Path) and not source.exists()):
        cause = f"is no longer at {source}" if source else f"has no path in {result_directory.SOURCES}"
        raise InputError(
            f"The scan of {directory.name} {cause}. Give its current path, or segment it into the directory again."
        )
    scan = read_scan(source, summary["source_uids"].get("SeriesInstanceUID"), as_format_1=bool(summary["sources"]))
    if hash_scan(scan) != summary["fingerprints"]["scan"]:
        raise InputError(f"{scan.name} is not the scan that {directory} was made from. Give the original scan.")
    # An export directory is often named after the patient, and the name goes into the review's record.
    return replace(scan, name=summary["scan"])


def _find_contour_file(search_paths: Sequence[Path], uid: str) -> Path:
    """Return the file with SOPInstanceUID `uid`, or else a nonexistent path that names `uid`."""
    from bayesqa.imaging.dicom.discovery import find_instance

    for path in dict.fromkeys(search_paths):
        if path.exists() and (found := find_instance(list_visible_files(path) if path.is_dir() else [path], uid)):
            return found
    path = search_paths[0] if search_paths else Path()
    return path / f"{uid}.dcm" if path.is_dir() else path.with_name(f"{uid}.dcm") if path.exists() else path


def _create_baseline(result: Result, uids: Mapping[str, str]) -> ReviewBaseline:
    finding_ranks = result.finding_ranks, result.grid
    return ReviewBaseline(ResultSummary.from_result(result), result.scan, result.segments, uids, finding_ranks)


def _restore_result(scan: Scan, summary: dict[str, Any], archive: Archive) -> Result:
    maps, grid = dict(archive.arrays), schema.GRID.from_json(Grid, archive.metadata["grid"])
    for name in result_directory.QUANTIZED_MAPS:
        maps[name] = maps[name] / np.float32(result_directory.QUANTIZATION_LEVELS)
    restored = ResultSummary.from_json({**summary, **archive.metadata})
    return restored.restore_result(scan, grid, maps, archive.contours, archive.opinions)


def _apply_label_edits(contours: Sequence[Contour], path: Path, result: Result) -> list[Contour]:
    """Apply what another program changed in labels.nii.gz. Only the changed voxels count, as it holds no overlaps."""
    structures = result.card.structures
    labels = {structure.label: structure.name for structure in structures}
    edited = {contour.name: contour for contour in read_contours(path, result.scan, labels=labels)}
    written = {s.name: Contour.from_mask(s.name, result.classes == i, result.grid) for i, s in enumerate(structures, 1)}
    current, axial_grid = {contour.name: contour for contour in contours}, result.scan.grid.reorient_to_lps()
    for name, structure in _create_baseline(result, {}).map_structures(contours).items():
        if structure not in written:
            continue  # Checked by rules only, and so not in the label map.
        old_mask, new_mask, grid = resample_pair(written[structure], edited.get(structure), axial_grid)
        if (old_mask != new_mask).any():
            contour = current.get(name, replace(written[structure], name=name))
            mask, added, union_grid = resample_pair(contour, Contour(name, new_mask & ~old_mask, grid), axial_grid)
            removed = Contour(name, old_mask & ~new_mask, grid).resample_to(union_grid)
            cropped = Contour.from_mask(name, (mask | added) & ~removed, union_grid)
            current[name] = replace(contour, mask=cropped.mask, grid=cropped.grid)
    return list(current.values())
