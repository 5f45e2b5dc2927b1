"""One case's page: its structures, and each finding in three planes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from bayesqa.core.calibration import describe_operating_point
from bayesqa.core.check_result import CheckResult
from bayesqa.core.colors import HEAT
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Box, compute_bounding_box
from bayesqa.core.result import Finding, Result
from bayesqa.output.result_directory import PREVIEW, REPORT
from bayesqa.qa.dose_metrics import DOSE_NOTICE, sort_by_dose
from bayesqa.reports.page import write_page
from bayesqa.reports.slices import PLANE_AXES, Overlay, image_to_data_uri, render_slice

FINDING_COLOR, REFERENCE_COLOR = (255, 255, 255), (60, 230, 120)
TOP_RISK = 0.6
"""Risk rarely passes one half, since such a voxel would have had the other label."""
CONTOUR_COLOR, OPINION_COLOR = (255, 214, 0), (0, 200, 255)
_MAX_ILLUSTRATED_FINDINGS = 100
_FINDING_PIXELS, _PREVIEW_PIXELS = 192, 136
_FINDING_LEVEL = 0.33
"""Red, in the colors of an overlay."""
_OVERVIEW_HEIGHTS = (0.12, 0.37, 0.63, 0.88)


class CaseRenderer:
    """Slices of one result, with its contours."""

    def __init__(self, result: Result, reference: Sequence[Contour | None] = (), pixels: int = 272) -> None:
        self.result, self.pixels = result, pixels
        self.contours = [contour for contour in result.contours() if not contour.is_empty] or list(result.segments)
        self.reference = [replace(contour, color=REFERENCE_COLOR) for contour in reference if contour]
        self._references = {
            each.name: contour for each, contour in zip(result.card.structures, reference, strict=False)
        }
        self._by_structure = {contour.name: contour for contour in result.contours()} | dict(
            result.list_named_segments()
        )
        self.opinions = result.opinions if isinstance(result, CheckResult) else {}

    def render_slice(self, center: Any, width_mm: float, overlay: Overlay | None, *extra: Contour) -> Image.Image:
        outlines, window = [*extra, *self.reference, *self.contours], self.result.card.window_hu
        return render_slice(
            self.result.scan, center, width_mm, outlines=outlines, overlay=overlay, window=window, pixels=self.pixels
        )

    def render_finding(self, finding: Finding) -> Image.Image:
        """Render the axial slice of `finding`, with the view shifted toward its structure's center."""
        result = self.result
        index = (
            np.round(result.grid.physical_to_index(finding.centre_lps))
            .astype(int)
            .clip(0, np.subtract(result.grid.shape, 1))
        )
        plane = result.grid.crop_to_slices(index[0], index[0] + 1)
        region = result.finding_ranks[index[0]][None] == finding.rank
        extent = next((contour.grid for contour in self.contours if contour.name == finding.structure), plane)
        width = float(np.clip(1.4 * np.multiply(extent.size, extent.spacing)[:2].max(), 70, 110))
        offset = result.grid.physical_to_index(extent.index_to_physical(np.subtract(extent.shape, 1) / 2)) - index
        max_offset = np.divide((0, width / 4, width / 4), result.grid.spacing_zyx)
        center = result.grid.index_to_physical(index + offset.clip(-max_offset, max_offset))
        risk = Overlay(result.risk[index[0]][None] * region, plane, TOP_RISK)
        return self.render_slice(center, width, risk, Contour("finding", region, plane, color=FINDING_COLOR))

    def render_planes(self, finding: Finding, box: Box) -> dict[str, Image.Image]:
        """Render `finding`, whose bounding box is `box`, in three planes with its contour and the other outlines."""
        result, name = self.result, finding.structure
        grid = result.grid.crop_to_box(box)
        region = result.finding_ranks[box] == finding.rank
        others = [(self._references.get(name), REFERENCE_COLOR), (self.opinions.get(name), OPINION_COLOR)]
        outlines = [
            replace(each, color=color)
            for each, color in (*others, (self._by_structure.get(name), CONTOUR_COLOR))
            if each
        ]
        width_mm = float(np.clip(2 * np.multiply(grid.size, grid.spacing).max(), 60, 200))
        return {
            plane: render_slice(
                result.scan,
                finding.centre_lps,
                width_mm,
                outlines=outlines,
                overlay=Overlay(region * np.float32(_FINDING_LEVEL), grid),
                window=result.card.window_hu,
                pixels=_FINDING_PIXELS,
                plane=plane,
            )
            for plane in PLANE_AXES
        }

    def render_overview(self, heights: Sequence[float] = _OVERVIEW_HEIGHTS) -> list[Image.Image]:
        """Render the entropy on the slices at `heights`, which are fractions of the structures' height."""
        result = self.result
        box = compute_bounding_box(result.classes) if heights else None
        extent = result.grid.crop_to_box(box) if box else result.scan.grid.reorient_to_lps()
        width = max(70, 1.4 * np.multiply(extent.size, extent.spacing)[:2].max())
        centers = [extent.index_to_physical(np.subtract(extent.shape, 1) * (height, 0.5, 0.5)) for height in heights]
        return [self.render_slice(center, width, Overlay(result.entropy, result.grid)) for center in centers]


def write_case_report(
    directory: Path,
    name: str,
    result: Result,
    reference: Sequence[Contour | None] = (),
    scores: dict[str, Any] | None = None,
    *,
    identify: bool = False,
) -> None:
    """Write the report and the preview image to `directory`. `scores` are those against `reference`."""
    renderer = CaseRenderer(result, reference)
    boxes = ndimage.find_objects(result.finding_ranks, _MAX_ILLUSTRATED_FINDINGS) if result.findings else []
    planes = {
        finding.rank: renderer.render_planes(finding, box)
        for finding, box in zip(result.findings, boxes, strict=False)
        if box
    }
    has_uncertainty = not isinstance(result, CheckResult) or bool(result.card.weights_sha256)
    overview = renderer.render_overview(_OVERVIEW_HEIGHTS if has_uncertainty else (0.5,) * (not planes))
    preview = next(iter(planes.values()))["axial"] if planes else overview[len(overview) // 3]
    preview.resize((_PREVIEW_PIXELS,) * 2).save(directory / PREVIEW, quality=85)
    header = result.scan.header if identify else {}
    write_page(
        directory / REPORT,
        "case.html",
        title=name,
        notice=result.card.notice,
        result=result,
        is_check=isinstance(result, CheckResult),
        patient=", ".join(filter(None, (header.get("PatientName", "").replace("^", " "), header.get("PatientID")))),
        finding_images={
            rank: {plane: image_to_data_uri(image) for plane, image in images.items()}
            for rank, images in planes.items()
        },
        overview_images=[image_to_data_uri(image) for image in overview] if has_uncertainty else [],
        operating_point=describe_operating_point(result.run) if "measured_recall" in result.run else "",
        scores=scores,
        dose_notice=DOSE_NOTICE,
        findings_by_dose=[finding for finding in sort_by_dose(result.findings) if finding.dose_gy is not None],
        heat=HEAT,
        contour_color=CONTOUR_COLOR,
        opinion_color=OPINION_COLOR,
        reference_color=REFERENCE_COLOR,
    )
