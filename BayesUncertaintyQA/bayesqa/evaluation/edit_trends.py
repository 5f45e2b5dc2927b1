"""Control charts of the editing of automatic contours, for each structure and for all together, and their signals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from bayesqa.metrics.control_charts import DECREASE, INCREASE, ControlChart, Excursion, compute_control_chart

Row = dict[str, Any]
ALL_STRUCTURES = "all structures"
MORE_EDITING, LESS_EDITING = "more editing", "less editing"
EDITING_DIRECTIONS = {"unedited": DECREASE, "added_path_length_mm": INCREASE, "surface_dice": DECREASE}
"""The direction in which each charted measure moves with more editing."""


@dataclass(frozen=True)
class StructureTrend:
    structure: str
    rows: Sequence[Row]
    """One for each case, in chronological order, with the columns of edits.csv."""

    @cached_property
    def row_indices(self) -> dict[str, Sequence[int]]:
        """The rows in each measure's chart. The size of edits is charted apart from their frequency."""
        edited = [index for index, row in enumerate(self.rows) if row["unedited"] < 1]
        return {"unedited": range(len(self.rows)), "added_path_length_mm": edited, "surface_dice": edited}

    @cached_property
    def charts(self) -> dict[str, ControlChart]:
        return {
            measure: compute_control_chart(
                [self.rows[index][measure] for index in indices],
                binary=measure == "unedited" and self.structure != ALL_STRUCTURES,
            )
            for measure, indices in self.row_indices.items()
        }

    @cached_property
    def signals(self) -> list[Row]:
        """The rows of signals.csv, with `signal_index`. Simultaneous excursions of one kind are one signal."""
        signals: list[Row] = []
        for kind, sign in ((MORE_EDITING, 1), (LESS_EDITING, -1)):
            spans = sorted(
                (*self._get_row_span(measure, excursion), measure)
                for measure, chart in self.charts.items()
                for excursion in chart.excursions
                if excursion.direction == sign * EDITING_DIRECTIONS[measure]
            )
            groups: list[list[tuple[int, int, int, str]]] = []
            for span in spans:
                if not groups or span[0] > max(end_index for _, _, end_index, _ in groups[-1]):
                    groups.append([])
                groups[-1].append(span)
            signals += [self._create_signal(kind, group) for group in groups]
        return sorted(signals, key=lambda signal: signal["signal_index"])

    def _get_row_span(self, measure: str, excursion: Excursion) -> tuple[int, int, int]:
        """The row indices of its signal, its start and its end. An active excursion ends after the last row."""
        indices = self.row_indices[measure]
        end_index = len(self.rows) if excursion.end_index is None else indices[excursion.end_index]
        return indices[excursion.signal_index], indices[excursion.start_index], end_index

    def _create_signal(self, kind: str, spans: Sequence[tuple[int, int, int, str]]) -> Row:
        signal_indices, start_indices, end_indices, measures = zip(*spans, strict=True)
        return {
            "structure": self.structure,
            "signal": kind,
            "measures": " ".join(dict.fromkeys(measures)),
            "start_date": self.rows[min(start_indices)]["date"],
            "signal_index": min(signal_indices),
            "signal_date": self.rows[min(signal_indices)]["date"],
            "signal_case": self.rows[min(signal_indices)]["case"],
            "end_date": self.rows[max(end_indices)]["date"] if max(end_indices) < len(self.rows) else None,
        }


def compute_trends(edits: Sequence[Row]) -> list[StructureTrend]:
    """`edits` are the rows of edits.csv in chronological order. With several structures, the pooled trend is first."""
    by_structure, by_case = defaultdict(list), defaultdict(list)
    for row in edits:
        by_structure[row["structure"]].append(row)
        by_case[row["case"]].append(row)
    trends = [StructureTrend(name, by_structure[name]) for name in sorted(by_structure, key=str.casefold)]
    if len(trends) > 1:
        trends.insert(0, StructureTrend(ALL_STRUCTURES, [_pool_structures(rows) for rows in by_case.values()]))
    return trends


def _pool_structures(rows: Sequence[Row]) -> Row:
    """One case's means. That of the path length is geometric, so that the largest organ does not dominate."""
    edited = [row for row in rows if not row["unedited"]] or rows
    return {
        **rows[0],
        "structure": ALL_STRUCTURES,
        "unedited": fmean([row["unedited"] for row in rows]),
        "added_path_length_mm": math.expm1(fmean([math.log1p(row["added_path_length_mm"]) for row in edited])),
        "surface_dice": fmean([row["surface_dice"] for row in edited]),
    }
