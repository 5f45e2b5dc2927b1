"""The dose of a case: its color wash, and the dose statistics of a contour before and after the edits."""

import numpy as np

from bayesqa.core.dose import Dose
from bayesqa.core.scan import Scan
from bayesqa.qa.dose_metrics import compute_dose_figures
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.segments import transform_contour
from BayesUncertaintyQALib.logic.volumes import Node, add_scan, get_volume_grid, get_volume_voxels, has_voxels

_WASH_COLORS_ID = "vtkMRMLColorTableNodeFileColdToHotRainbow.txt"
_MIN_WASH_FRACTION = 0.1
_DVH_POINT_COUNT = 101
_MAX_DVH_SAMPLE_COUNT = 100_000


def add_dose(case: SceneCase, dose: Dose) -> None:
    case.add_helper_node("dose", add_scan(case.scene, Scan(dose.gray, dose.grid, f"{case.scan.GetName()} dose, Gy")))


def get_dose(case: SceneCase) -> Dose | None:
    volume = case.get_node("dose")
    return Dose(get_volume_voxels(volume), get_volume_grid(volume)) if has_voxels(volume) else None


def get_wash_range(case: SceneCase) -> tuple[float, float]:
    """In Gy. A lower dose is transparent."""
    max_gy = case.get_node("dose").GetImageData().GetScalarRange()[1]
    return _MIN_WASH_FRACTION * max_gy, max_gy


def get_dose_wash(case: SceneCase) -> Node:
    """Return the dose volume, set up as a color wash, or None."""
    volume = case.get_node("dose")
    if not has_voxels(volume):
        return None
    display, (min_gy, max_gy) = volume.GetDisplayNode(), get_wash_range(case)
    if not display.GetApplyThreshold():
        display.SetAndObserveColorNodeID(_WASH_COLORS_ID)
        display.AutoWindowLevelOff()
        display.SetWindowLevelMinMax(0, max_gy)
        display.SetThreshold(min_gy, max_gy)
        display.ApplyThresholdOn()
    return volume


def compute_segment_dose(case: SceneCase, segment_id: str, role: str = "segmentation") -> tuple[float, float] | None:
    """Return the mean dose and D0.03cc in Gy. The role "original" gives them for the unedited contour."""
    dose, contour = get_dose(case), case.get_segment_contour(segment_id, role)
    if not (dose and contour):
        return None
    return compute_dose_figures(dose, transform_contour(contour, case.segmentation, case.get_node("dose")))


def compute_dvh(case: SceneCase, segment_id: str, role: str = "segmentation") -> np.ndarray:
    """Return the cumulative DVH as rows of Gy and per cent of volume. No rows where `compute_segment_dose` is None."""
    dose, contour = get_dose(case), case.get_segment_contour(segment_id, role)
    if not (dose and contour and compute_segment_dose(case, segment_id, role)):
        return np.empty((0, 2))
    contour = transform_contour(contour, case.segmentation, case.get_node("dose"))
    indices = np.argwhere(contour.mask)
    gray = dose.sample_at(contour.grid.index_to_physical(indices[:: 1 + len(indices) // _MAX_DVH_SAMPLE_COUNT]))
    gray = np.sort(gray[~np.isnan(gray)])
    levels = np.linspace(0, 1.02 * dose.gray.max(), _DVH_POINT_COUNT)
    return np.column_stack([levels, 100 * (1 - np.searchsorted(gray, levels) / gray.size)])
