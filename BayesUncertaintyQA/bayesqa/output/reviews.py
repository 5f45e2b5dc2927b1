"""Save a review beside its result. Each save is a new numbered directory, so none replaces another."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from bayesqa.core.contour import Contour, masks_to_label_map
from bayesqa.core.errors import InputError
from bayesqa.core.storage import write_json
from bayesqa.output import nifti, result_directory
from bayesqa.output.archive import Archive
from bayesqa.output.record import ContourNote, ReviewSnapshot, build_review_record
from bayesqa.output.reopening import SavedCase, compute_revision, require_unchanged_contours
from bayesqa.output.worklist import WORKLIST, write_worklist

_logger = logging.getLogger(__name__)


class OutdatedResultError(InputError):
    """The result was replaced after the case was opened."""


def save_review(
    folder: str | Path,
    case: SavedCase,
    contours: Sequence[Contour],
    decisions: Mapping[int, str],
    reviewer: str,
    done: bool = False,
    flagged: Collection[str] = (),
    notes: Mapping[str, ContourNote] | None = None,
) -> Path:
    """Save a review in a new numbered subdirectory of the result.

    Args:
        folder: The result directory.
        case: The case as `open_case` returned it.
        contours: The contours with the reviewer's edits.
        decisions: "fine", "fixed" or "flagged", by finding rank.
        reviewer: The reviewer's name, which an approval requires.
        done: Whether the reviewer approves the case.
        flagged: The names of contours that are excluded from the approval.
        notes: The acceptance and the comment by contour name. By default, the comments of the latest review.

    Returns:
        The review's directory.

    Raises:
        InputError: The approval has no name, or the result was replaced after `case` was opened.
    """
    review = ReviewSnapshot(contours, decisions, reviewer, done, flagged, case.comments if notes is None else notes)
    return save_snapshot(Path(folder), case, review)


def save_snapshot(directory: Path, case: SavedCase, review: ReviewSnapshot) -> Path:
    """Save `review` as `save_review` does."""
    if review.is_approved:
        require_reviewer_name(review.reviewer)
        require_unchanged_contours(case)
    record = build_review_record(case.baseline, review)
    with result_directory.lock_path(directory):
        if case.revision and case.revision != compute_revision(result_directory.read_summary(directory)):
            raise OutdatedResultError(f"The result in {directory} was replaced after it was opened. Open it again.")
        numbers = [int(path.name) for path in directory.glob(f"{result_directory.REVIEWS}/*") if path.name.isdecimal()]
        review_directory = directory / result_directory.REVIEWS / f"{max(numbers, default=0) + 1:04d}"
        with result_directory.create_staging_directory(review_directory) as staging_directory:
            _write_labels(staging_directory / result_directory.LABELS, case, review.contours)
            Archive(review.contours, {}, {}).write_file(staging_directory / result_directory.REVIEWED_CONTOURS)
            labels_checksum = result_directory.compute_checksum(directory / result_directory.LABELS)
            write_json(staging_directory / result_directory.RECORD, record | {"labels_then": labels_checksum})
            result_directory.publish_directory(staging_directory, review_directory)
    if (directory.parent / WORKLIST).exists():
        try:
            write_worklist(directory.parent)
        except InputError as error:
            _logger.warning("The review is saved. %s", error)
    return review_directory


def require_reviewer_name(reviewer: str) -> None:
    if not reviewer.strip():
        raise InputError("An approval needs the reviewer's name. Enter it, then approve again.")


def _write_labels(path: Path, case: SavedCase, contours: Sequence[Contour]) -> None:
    """Write the model's structures, as in the result's own label map."""
    result = case.result
    names = case.baseline.map_structures(contours)
    axial, labels = result.scan.grid.reorient_to_lps(), {each.name: each.label for each in result.card.structures}
    contours_by_structure = {names[contour.name]: contour for contour in contours if names.get(contour.name) in labels}
    grid = axial.crop_to_overlap(result.grid, *(contour.grid for contour in contours_by_structure.values()))
    # The largest is painted first, so that the inner one of two nested structures stays visible.
    order = sorted(contours_by_structure, key=lambda name: -contours_by_structure[name].volume_ml)
    values = np.array([0, *(labels[name] for name in order)], result.labels.dtype)
    nifti.write_labels(
        path, values[masks_to_label_map([contours_by_structure[name] for name in order], grid)], grid, result.scan.grid
    )
