"""The result of checking contours that were made elsewhere."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from bayesqa.core.contour import Contour
from bayesqa.core.prediction import StructurePrediction, Visibility
from bayesqa.core.result import Result


@dataclass(frozen=True)
class CheckedContour:
    name: str
    status: str
    """Checked by "model", "second opinion" or "rules"; or else "unchecked", "empty", "missing" or "outside"."""
    structure: str | None
    """Its canonical name."""
    volume_ml: float
    reasons: tuple[str, ...] = ()
    """Why it needs review, if it does."""
    checks: tuple[str, ...] = ()
    """The second opinions and the rules that it was checked against."""


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    """What `check` returns.

    `segments` are the input contours, and `predicted_dice` in `structures` is their Dice with the second opinion.
    """

    checked: tuple[CheckedContour, ...]
    """One row for each of `segments`, in order, followed by the missing structures."""
    opinions: Mapping[str, Contour] = field(default_factory=dict)
    """The first second opinion, by structure name."""

    @property
    def heading(self) -> str:
        """How many contours were checked, and how, so that an unchecked one is not taken for a pass."""
        counts = Counter(row.status for row in self.checked)
        descriptions = {"model": "by the model", "second opinion": "against a second opinion", "rules": "by rules only"}
        has_model = bool(self.card.weights_sha256 or counts["model"])
        first = "model" if has_model else "second opinion" if counts["second opinion"] else "rules"
        parts = [f"{counts[first]} of {len(self.checked)} checked {descriptions[first]}"]
        if has_model and counts["second opinion"]:
            parts.append(f"{counts['second opinion']} {descriptions['second opinion']}")
        if counts["unchecked"]:
            parts.append(f"{counts['unchecked']} unchecked")
        return ", ".join(parts)

    @property
    def needs_review(self) -> bool:
        return super().needs_review or any(row.reasons for row in self.checked)

    def contours(self) -> list[Contour]:
        """Return the input contour of each of `card.structures`, or an empty one, under the structure's name."""
        matched = {row.structure: contour for contour, row in zip(self.segments, self.checked, strict=False)}
        return [
            replace(matched[s.name], name=s.name, label=s.label, color=s.color, code=s.code, side=s.side)
            if s.name in matched
            else StructurePrediction.create_empty(s, self.grid, Visibility.INSIDE).contour
            for s in self.card.structures
        ]

    def list_named_segments(self) -> list[tuple[str, Contour]]:
        return [(row.structure or row.name, each) for row, each in zip(self.checked, self.segments, strict=False)]
