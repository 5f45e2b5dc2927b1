"""The report of `bayesqa monitor`. Charts are inline SVG: matplotlib would take longer than the rest of a run."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from bayesqa.core.model_card import DISCLAIMER
from bayesqa.evaluation.edit_trends import EDITING_DIRECTIONS, Row, StructureTrend
from bayesqa.evaluation.vendor_comparison import EMPTY_REFERENCE, NO_REFERENCE, NO_TEST
from bayesqa.metrics.control_charts import MIN_BASELINE_COUNT
from bayesqa.output.history import SetRecord
from bayesqa.reports.page import write_page

_TITLES = {
    "unedited": "Fraction unedited",
    "added_path_length_mm": "Added path length when edited, mm",
    "surface_dice": "Surface Dice when edited",
}
_REASONS = {
    NO_TEST: "only in the approved set",
    NO_REFERENCE: "deleted or renamed in the approved set",
    EMPTY_REFERENCE: "empty in the approved set",
}
_MAX_PLOTTED_CASES, _MOVING_WINDOW, _MONTH_COUNT = 600, 20, 12
_PLOT_WIDTH, _VALUE_HEIGHT, _CUSUM_HEIGHT = 300, 100, 36
_MIN_TICK_DISTANCE = 55


def write_monitoring_report(
    path: Path,
    trends: Sequence[StructureTrend],
    *,
    regions: Sequence[Row],
    unmatched: Sequence[Row],
    unpaired: Sequence[tuple[str, Sequence[SetRecord]]],
    tolerance_mm: float,
) -> None:
    """`regions` and `unmatched` come from the history. `unpaired` holds each reason with its sets."""
    cases = trends[0].rows if trends else []
    first_dates = {row["software"]: row["date"] for row in reversed(cases)}
    case_counts = Counter(row["software"] for row in cases)
    versions = [
        {"number": number, "name": name, "date": first_dates[name], "count": count}
        for number, (name, count) in enumerate(case_counts.items(), 1)
    ]
    months = sorted({row["date"][:7] for row in cases})[-_MONTH_COUNT:]
    signals = [signal for trend in trends for signal in trend.signals]
    write_page(
        path,
        "monitoring.html",
        title="Editing of automatic contours",
        notice=DISCLAIMER,
        cases=cases,
        trends=trends,
        charts={t.structure: [_lay_out_chart(t, measure, versions) for measure in _TITLES] for t in trends},
        titles=_TITLES,
        signals=sorted(signals, key=lambda signal: (not signal["end_date"], signal["signal_date"]), reverse=True),
        versions=versions,
        months=months,
        monthly={trend.structure: _summarize_months(trend.rows, months) for trend in trends},
        regions=[{key: math.nan if value is None else value for key, value in row.items()} for row in regions],
        unmatched=[row | {"reason": _REASONS.get(row["reason"], row["reason"])} for row in unmatched],
        unpaired=unpaired,
        tolerance_mm=tolerance_mm,
        min_baseline_count=MIN_BASELINE_COUNT,
        moving_window=_MOVING_WINDOW,
        max_plotted_cases=_MAX_PLOTTED_CASES,
        today=date.today().isoformat(),
    )


def _summarize_months(rows: Sequence[Row], months: Sequence[str]) -> list[Row | None]:
    groups: dict[str, list[Row]] = {month: [] for month in months}
    for row in rows:
        groups.get(row["date"][:7], []).append(row)
    summaries: list[Row | None] = []
    for group in groups.values():
        lengths = [row["added_path_length_mm"] for row in group if row["unedited"] < 1]
        summary = {"count": len(group), "added_path_length_mm": median(lengths) if lengths else None}
        summaries.append(summary | {"unedited": fmean(row["unedited"] for row in group)} if group else None)
    return summaries


def _lay_out_chart(trend: StructureTrend, measure: str, versions: Sequence[Row]) -> dict[str, Any]:
    """SVG coordinates of one control chart. The x axis is the structure's case index."""
    chart, first_index = trend.charts[measure], max(0, len(trend.rows) - _MAX_PLOTTED_CASES)
    rows = trend.rows[first_index:]
    step = _PLOT_WIDTH / max(1, len(rows) - 1)
    x = (np.array(trend.row_indices[measure], float) - first_index) * step
    values, is_plotted = np.array(chart.values, float), x >= 0
    low, high = 0.0, 1.0
    if measure == "added_path_length_mm":
        high = max(10.0, 10 * math.ceil(values[is_plotted].max(initial=0) / 10))
    elif measure == "surface_dice":
        low = math.floor(10 * values[is_plotted].min(initial=0.9)) / 10

    def scale_values(unscaled: Any) -> Any:
        return _VALUE_HEIGHT * (high - unscaled) / (high - low)

    def format_points(y: np.ndarray, template: str = "{:.1f},{:.1f} ") -> str:
        return "".join(map(template.format, x[is_plotted].tolist(), y[is_plotted].tolist()))

    counts = np.minimum(np.arange(1, len(values) + 1), _MOVING_WINDOW)
    sums = np.cumsum(np.concatenate([[0], values]))
    moving_means = (sums[1:] - sums[np.arange(1, len(sums)) - counts]) / counts
    month_indices = {row["date"][:7]: index for index, row in reversed(list(enumerate(rows)))}
    ticks: list[tuple[float, str]] = []
    for month, index in sorted(month_indices.items()):
        if not ticks or index * step - ticks[-1][0] >= _MIN_TICK_DISTANCE:
            ticks.append((round(index * step, 1), month))
    version_indices = {row["software"]: index - first_index for index, row in reversed(list(enumerate(trend.rows)))}
    return {
        "title": _TITLES[measure],
        "has_baseline": chart.has_baseline,
        "low": low,
        "high": high,
        "center": scale_values(np.clip(chart.center, low, high)) if chart.has_baseline else None,
        "points": format_points(scale_values(values), "M{:.1f} {:.1f}h0"),
        "moving_mean": format_points(scale_values(moving_means)),
        "cusums": {
            kind: format_points(_CUSUM_HEIGHT * (1 - np.array(chart.cusums[sign * EDITING_DIRECTIONS[measure]])))
            for kind, sign in (("more", 1), ("less", -1))
        },
        "bands": [
            ("more" if each.direction == EDITING_DIRECTIONS[measure] else "less", max(0, x[each.signal_index]), end)
            for each in chart.excursions
            if (end := _PLOT_WIDTH if each.end_index is None else x[each.end_index]) > 0
        ],
        "ticks": ticks,
        "versions": [
            (version_indices[version["name"]] * step, version["number"])
            for version in versions
            if version_indices.get(version["name"], 0) > 0
        ],
    }
