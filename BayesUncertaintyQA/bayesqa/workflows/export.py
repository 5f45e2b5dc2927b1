"""Write reviewed contours as an RTSTRUCT or a DICOM SEG, for the command and the panel."""

from dataclasses import replace
from pathlib import Path

from bayesqa.core.contour import include_deleted_contours
from bayesqa.core.errors import InputError
from bayesqa.core.storage import write_json
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.common import read_instance_uid
from bayesqa.imaging.dicom.contours import write_dicom_contours
from bayesqa.imaging.original_contours import find_original_contours
from bayesqa.imaging.read_contours import read_contours
from bayesqa.output.edits import ReviewBaseline
from bayesqa.output.record import ReviewSnapshot, build_review_record
from bayesqa.output.reopening import SavedCase, require_unchanged_contours

EditedSlices = dict[str, list[int]] | None
"""The indices of the redrawn slices by contour name. None for a new set."""


def export_review(
    target: Path, baseline: ReviewBaseline, review: ReviewSnapshot, source: Path | None = None, *, as_seg: bool = False
) -> EditedSlices:
    """Write the contours of `review` to `target`, and its record beside it.

    `source` is the file that `baseline.original` was read from. If it is an RTSTRUCT, `target` is an update of it.
    """
    contours = include_deleted_contours(review.contours, baseline.original) if source else review.contours
    slices = write_dicom_contours(target, baseline.scan, contours, source, original=baseline.original, as_seg=as_seg)
    uids = {**baseline.uids, "ExportedSOPInstanceUID": read_instance_uid(target)}
    write_json(get_record_path(target), build_review_record(replace(baseline, uids=uids), review))
    return slices


def export_saved_case(
    case: SavedCase, target: Path, edited: Path | None = None, *, as_seg: bool = False
) -> EditedSlices:
    """Export the latest review of `case`, with the contours of the file `edited` if there is one."""
    source, review = find_export_source(case, edited), create_export_snapshot(case, edited)
    target.parent.mkdir(parents=True, exist_ok=True)
    return export_review(target, case.baseline, review, source, as_seg=as_seg)


def find_export_source(case: SavedCase, edited: Path | None = None) -> Path | None:
    """Return the contours file that `case` checked, if any. Raise `InputError` if it is missing or has changed."""
    require_unchanged_contours(case, edited)
    source = case.sources.get("contours")
    if source and edited and edited.resolve() == source.resolve() and not is_dicom(edited):
        return source
    return find_original_contours(case.sources, case.uids, case.result.scan, case.original)


def create_export_snapshot(case: SavedCase, edited: Path | None = None) -> ReviewSnapshot:
    """Return the latest review of `case`, in which a deleted contour is empty.

    The contours in the file `edited` replace those of the same names, and withdraw the approval.
    """
    contours = {contour.name: contour for contour in include_deleted_contours(case.contours, case.original)}
    names = {structure: name for name, structure in case.baseline.map_structures(case.contours).items()}
    labels = {s.label: names.get(s.name, s.name) for s in case.result.card.structures}
    for contour in read_contours(edited, case.result.scan, labels=labels) if edited else []:
        name = contour.name if contour.name in contours else names.get(contour.name, "")
        if name not in contours:
            raise InputError(
                f"The result has no contour called {contour.name}; expected one of: {', '.join(contours)}."
            )
        contours[name] = replace(contours[name], mask=contour.mask, grid=contour.grid)
    is_approved, notes = (False, case.comments) if edited else (case.is_done, case.notes)
    return ReviewSnapshot(list(contours.values()), case.decisions, case.reviewer, is_approved, case.flagged, notes)


def get_record_path(path: Path) -> Path:
    return path.with_name(f"{path.name.removesuffix('.dcm').removesuffix('.seg.nrrd')}.review.json")
