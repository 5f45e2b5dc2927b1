"""The part of a result that is not a map or a contour, as result.json and saved scenes store it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesqa.core import schema
from bayesqa.core.check_result import CheckedContour, CheckResult
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.model_card import Task
from bayesqa.core.result import DoseFigures, Finding, Result, StructureScore
from bayesqa.core.scan import Scan

_ROW_SCHEMAS: dict[str, tuple[type, schema.Schema]] = {
    "structures": (StructureScore, schema.STRUCTURE_SCORE),
    "findings": (Finding, schema.FINDING),
    "checked": (CheckedContour, schema.CHECKED_CONTOUR),
    "doses": (DoseFigures, schema.DOSE_FIGURES),
}
"""The type and the schema of the rows under each stored key."""


@dataclass(frozen=True)
class ResultSummary:
    card: Task
    run: dict[str, Any]
    structures: tuple[StructureScore, ...]
    findings: tuple[Finding, ...]
    doses: tuple[DoseFigures, ...]
    checked: tuple[CheckedContour, ...] = ()
    """Empty unless the result is a `CheckResult`."""
    heading: str = ""

    @classmethod
    def from_result(cls, result: Result) -> "ResultSummary":
        checked, heading = (result.checked, result.heading) if isinstance(result, CheckResult) else ((), "")
        card = result.card.summarize()
        return cls(card, result.run, result.structures, result.findings, result.doses, checked, heading)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "ResultSummary":
        rows: dict[str, Any] = {
            key: tuple(row_schema.from_json(row_type, row) for row in content.get(key, ()))
            for key, (row_type, row_schema) in _ROW_SCHEMAS.items()
        }
        return cls(Task.from_json(dict(content["card"])), content["run"], heading=content.get("heading", ""), **rows)

    def to_json(self) -> dict[str, Any]:
        rows = {key: list(map(row_schema.to_json, getattr(self, key))) for key, (_, row_schema) in _ROW_SCHEMAS.items()}
        return {"card": self.card.to_json(), "run": self.run, "heading": self.heading, **rows}

    @property
    def is_calibrated(self) -> bool:
        """Whether the risk is a calibrated probability. Format 1 calibrated it only for a model's own contours."""
        return bool(self.run.get("is_calibrated", not self.checked and self.card.calibration.held_out_case_count))

    def get_structure_names_by_contour(self) -> dict[str, str]:
        """Map each contour's name to its structure's name. In a check the two may differ."""
        if self.checked:
            return {row.name: row.structure for row in self.checked if row.structure}
        return {structure.name: structure.name for structure in self.card.structures}

    def restore_result(
        self,
        scan: Scan,
        grid: Grid,
        maps: Mapping[str, np.ndarray],
        segments: Sequence[Contour],
        opinions: Mapping[str, Contour],
    ) -> Result:
        """Return the summarized result, without its prediction. `maps` holds its arrays on `grid` by attribute name."""
        fields: dict[str, Any] = {key: getattr(self, key) for key in ("card", "run", "structures", "findings", "doses")}
        fields |= {"scan": scan, "grid": grid, "segments": tuple(segments), **maps}
        return CheckResult(**fields, checked=self.checked, opinions=opinions) if self.checked else Result(**fields)
