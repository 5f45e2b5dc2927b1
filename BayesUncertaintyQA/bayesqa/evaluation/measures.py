"""The measures that tables show and limits may name. docs/metrics.md defines each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    title: str
    higher_is_better: bool | None
    """None if neither direction is better."""
    digits: int = 3


CONTOUR = {
    "dice": Measure("Dice", True),
    "surface_dice": Measure("Surface Dice", True),
    "hd95_mm": Measure("HD95, mm", False, 1),
    "mean_surface_distance_mm": Measure("Mean surface distance, mm", False, 2),
    "added_path_length_mm": Measure("Added path length, mm", False, 0),
}
DIFFERENCE = {
    "volume_difference_ml": Measure("Volume difference, ml", None, 2),
    "centroid_distance_mm": Measure("Centroid distance, mm", None, 1),
    "mean_dose_difference_gy": Measure("Mean dose difference, Gy", None, 2),
    "d003cc_difference_gy": Measure("D0.03cc difference, Gy", None, 2),
}
"""Of a test contour from its reference. They take no limit."""
UNCERTAINTY = {
    "ece": Measure("ECE", False),
    "avu_auc": Measure("AvU-AUC", True),
    "roc_auc": Measure("ROC-AUC", True),
    "prc_auc": Measure("PRC-AUC", True),
    "chance": Measure("Chance", None),
}
"""Of the entropy, in the band."""
REVIEW = {
    "surround_entropy_prc_auc": Measure("PRC-AUC of entropy", True),
    "surround_risk_prc_auc": Measure("PRC-AUC of risk", True),
    "surround_chance": Measure("Chance", None),
    "surround_mean_risk": Measure("Mean risk", None),
    "failures_in_findings": Measure("Failures within findings", True),
    "findings_volume_share": Measure("Findings, share of volume", None),
    "predicted_dice_error": Measure("Predicted Dice, error", False),
}
PAPER = {name: (CONTOUR | UNCERTAINTY)[name] for name in ("dice", *UNCERTAINTY)}
ALL = CONTOUR | UNCERTAINTY | REVIEW
