"""The rows of the structure list: each contour with its checks and findings, worst first."""

from dataclasses import dataclass, replace

from bayesqa.core.prediction import Visibility
from bayesqa.core.result import Finding
from bayesqa.qa.dose_metrics import sort_by_dose
from BayesUncertaintyQALib.logic.case import SceneCase

ADDED, MISSING, EMPTY, OUTSIDE = "added", "missing", "empty", "outside"
"""Statuses of a structure on which no check ran."""


@dataclass(frozen=True)
class StructureRow:
    key: str
    """The segment ID, if the structure has ever had a segment."""
    name: str
    structure: str
    """As the findings and the second opinions name it."""
    status: str
    """As in `CheckedContour`, or ADDED or OUTSIDE."""
    reasons: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    dice: float | None = None
    """Predicted or, in a check, with the second opinion."""
    dice_interval: tuple[float, float] | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def needs_review(self) -> bool:
        return bool(self.reasons or self.findings)


def list_structure_rows(case: SceneCase, *, by_dose: bool = False) -> list[StructureRow]:
    """Return the rows in the order of their worst finding, or with `by_dose` of their finding with the highest dose."""
    segments, segment_ids = case.segmentation.GetSegmentation(), case.segment_ids
    rows = {row.key: row for row in (_list_checked(case) if case.summary.checked else _list_segmented(case))}
    for key in segments.GetSegmentIDs():
        name = segments.GetSegment(key).GetName()
        rows[key] = replace(rows[key], name=name) if key in rows else StructureRow(key, name, name, ADDED)
    findings = sort_by_dose(case.summary.findings) if by_dose else case.summary.findings
    for finding in findings:
        key = segment_ids.get(finding.structure, finding.structure)
        row = rows.get(key) or StructureRow(key, finding.structure, finding.structure, MISSING)
        rows[key] = replace(row, findings=(*row.findings, finding))
    order = {finding.rank: index for index, finding in enumerate(findings)}
    return sorted(
        rows.values(),
        key=lambda row: (
            order[row.findings[0].rank] if row.findings else len(order),
            not row.reasons,
            row.status in (MISSING, EMPTY, OUTSIDE),
            1 if row.dice is None else row.dice,
        ),
    )


def _list_segmented(case: SceneCase) -> list[StructureRow]:
    rows, segment_ids = [], case.segment_ids
    for score in case.summary.structures:
        status = OUTSIDE if score.visibility == Visibility.OUTSIDE else "model" if score.volume_ml else EMPTY
        reasons = (score.reasons or ("needs review",)) if score.needs_review else ()
        row = StructureRow(segment_ids.get(score.name, score.name), score.name, score.name, status, reasons)
        if status == "model":
            row = replace(
                row, checks=(case.summary.card.name,), dice=score.predicted_dice, dice_interval=score.dice_interval
            )
        rows.append(row)
    return rows


def _list_checked(case: SceneCase) -> list[StructureRow]:
    scores = {score.name: score for score in case.summary.structures}
    original_ids, rows = case.get_node("original").GetSegmentation().GetSegmentIDs(), []
    # `checked` lists the given contours in order, and then the missing structures.
    for index, entry in enumerate(case.summary.checked):
        structure = entry.structure or entry.name
        key, score = original_ids[index] if index < len(original_ids) else structure, scores.get(structure)
        is_outside = entry.status == MISSING and score is not None and score.visibility == Visibility.OUTSIDE
        dice = score.predicted_dice if score and entry.status in ("model", "second opinion") else None
        status = OUTSIDE if is_outside else entry.status
        rows.append(StructureRow(key, entry.name, structure, status, entry.reasons, entry.checks, dice))
    return rows
