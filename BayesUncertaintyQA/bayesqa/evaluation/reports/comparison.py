"""The report of `bayesqa compare`. With limits, it is a vendor's commissioning page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from bayesqa.core.model_card import DISCLAIMER
from bayesqa.core.scan import Scan
from bayesqa.evaluation.limits import MIN_PATIENTS
from bayesqa.evaluation.measures import CONTOUR, DIFFERENCE
from bayesqa.evaluation.statistics import SIGNIFICANCE_LEVEL, compute_mean
from bayesqa.evaluation.vendor_comparison import Row, VendorComparison
from bayesqa.metrics.contour_scores import REGION_KEYS, AlignedContours, find_largest_difference
from bayesqa.reports.page import write_page
from bayesqa.reports.slices import PLANE_AXES, image_to_data_uri, render_slice

_REFERENCE_COLOR, _TEST_COLOR = (70, 230, 110), (255, 120, 220)
_WORST_COUNT = 4
_CT_WINDOW_HU, _MAX_AIR_HU = (-160, 240), -500
_MIN_WIDTH_MM, _MAX_WIDTH_MM = 50, 200


def select_worst_scores(comparison: VendorComparison) -> list[Row]:
    """For each vendor, the rows with the largest HD95, one for each structure. Dice would select small organs."""
    selected = []
    for vendor in comparison.vendors:
        rows = [row for row in comparison.scores if row["vendor"] == vendor and row["dice"] < 1]
        rows.sort(key=lambda row: (-row["hd95_mm"], row["dice"]))
        worst_by_structure = {row["structure"]: row for row in reversed(rows)}
        rows.sort(key=lambda row: worst_by_structure[row["structure"]] is not row)
        selected += rows[:_WORST_COUNT]
    return selected


def render_planes(aligned: AlignedContours, scan: Scan | None) -> dict[str, str]:
    """Data URIs, by plane, of the slices through the largest difference."""
    center = find_largest_difference(aligned)
    width_mm = np.clip(1.3 * np.multiply(aligned.grid.size, aligned.grid.spacing).max(), _MIN_WIDTH_MM, _MAX_WIDTH_MM)
    outlines = [replace(aligned.reference, color=_REFERENCE_COLOR), replace(aligned.test, color=_TEST_COLOR)]
    window = _CT_WINDOW_HU if scan and scan.voxels[::2, ::4, ::4].min() < _MAX_AIR_HU else None
    box_center = aligned.grid.index_to_physical((np.array(aligned.grid.shape) - 1) / 2)
    images = {}
    for plane, (*_, normal) in PLANE_AXES.items():
        # Within the plane, the view moves toward the structure's center while the difference stays visible.
        axis = np.reshape(aligned.grid.direction, (3, 3)) @ normal
        shift = np.clip(box_center - center, -0.35 * width_mm, 0.35 * width_mm)
        view_center = center + shift - axis * (shift @ axis)
        image = render_slice(scan or aligned.grid, view_center, width_mm, outlines=outlines, window=window, plane=plane)
        images[plane] = image_to_data_uri(image)
    return images


def write_comparison_report(
    path: Path, comparison: VendorComparison, worst_cases: Sequence[tuple[Row, dict[str, str]]]
) -> None:
    """`worst_cases` holds score rows with their images from `render_planes`."""
    vendor_count = len(comparison.vendors)
    summary = comparison.summary
    side_by_side = [summary[index : index + vendor_count] for index in range(0, len(summary), vendor_count)]
    means: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for row in summary:
        means[row["structure"], row["vendor"]][row["measure"]] = row
    regions = {
        key: {name: compute_mean(comparison.get_patient_values(key[1], key[0], name).values()) for name in REGION_KEYS}
        for key in means
    }
    unmatched = defaultdict(list)
    for row in comparison.unmatched:
        unmatched[row["structure"], row["vendor"], row["reason"]].append(row["case"])
    paired_tests: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(dict)
    for row in comparison.paired_tests:
        paired_tests[row["vendor"], row["other_vendor"]].setdefault(row["structure"], []).append(row)
    scored_cases = {row["case"] for row in comparison.scores}
    write_page(
        path,
        "comparison.html",
        title="Commissioning of automatic contours" if comparison.limits else "Comparison of contours",
        notice=DISCLAIMER,
        comparison=comparison,
        measures=CONTOUR | DIFFERENCE,
        contour_measures=CONTOUR,
        limit_rows=[rows for rows in side_by_side if rows[0]["limit"] is not None],
        means=means,
        regions=regions,
        unmatched=dict(sorted(unmatched.items())),
        paired_tests=paired_tests,
        significance_level=SIGNIFICANCE_LEVEL,
        worst_cases=worst_cases,
        case_count=len(scored_cases),
        patient_count=len({case.patient_index for case in comparison.cases if case.name in scored_cases}),
        least_patients=MIN_PATIENTS,
        today=date.today().isoformat(),
    )
