"""What was fitted to a predictor's real errors: the outline error models, voxel risk and predicted Dice."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.perceptron import Perceptron

DEFAULT_SENSITIVITY = 0.5
THRESHOLD_RANGE = 16
"""The ratio of the thresholds at sensitivity 0 and 1."""


@dataclass(frozen=True)
class OperatingPoint:
    """Measured on the held-out cases of the calibration."""

    sensitivity: float
    recall: float
    coverage: float


@dataclass(frozen=True)
class ErrorModel:
    network: Perceptron
    """From `qa.error_features` to the outputs that `qa.outline_errors` reads."""
    organs: tuple[str, ...] = ()
    """Those that have an input of their own. Empty in a model for any structure."""
    threshold: float = 0.2
    """At the default sensitivity, on the expected number of wrong voxels that an outline voxel answers for."""
    min_correction_confidence: float | None = None
    """From this confidence on, corrections were validated to help. None if they never were."""
    operating_points: tuple[OperatingPoint, ...] = ()

    def get_threshold(self, sensitivity: float) -> float:
        require_sensitivity(sensitivity)
        return self.threshold * THRESHOLD_RANGE ** (DEFAULT_SENSITIVITY - sensitivity)

    def to_json(self) -> dict[str, Any]:
        return {
            "organs": list(self.organs),
            "threshold": self.threshold,
            "min_correction_confidence": self.min_correction_confidence,
            "operating_points": [
                {"sensitivity": point.sensitivity, "recall": point.recall, "coverage": point.coverage}
                for point in self.operating_points
            ],
            "network": self.network.to_json(),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "ErrorModel":
        points = content["operating_points"]
        return cls(
            network=Perceptron.from_json(content["network"]),
            organs=tuple(content["organs"]),
            threshold=content["threshold"],
            min_correction_confidence=content["min_correction_confidence"],
            operating_points=tuple(OperatingPoint(p["sensitivity"], p["recall"], p["coverage"]) for p in points),
        )


@dataclass(frozen=True)
class DiceRegression:
    """ln(1 - Dice) = features @ slopes + offset. Features beyond the slopes given are not used."""

    slopes: tuple[float, ...]
    offsets: tuple[float, ...]
    """One for each structure."""
    margin: float
    """Half the width of the 80% interval, on the same scale."""


@dataclass(frozen=True)
class Calibration:
    case_count: int = 0
    held_out_case_count: int = 0
    typical_dice: tuple[float | None, ...] = ()
    """For each structure, the median on held-out cases. None if there were none."""
    min_locator_agreement: float = 0.0
    risk_threshold: float | None = None
    risk_threshold_recall: float | None = None
    """The fraction of failure voxels whose risk exceeds `risk_threshold`."""
    dice: DiceRegression | None = None
    risk_networks: tuple[Perceptron | None, ...] = ()
    """One for each region."""
    own_errors: ErrorModel | None = None
    """For the predictor's own contours."""
    checked_errors: ErrorModel | None = None
    """For other contours, with the predictor as the second opinion."""
    inherited_from: str | None = None

    def get_typical_dice(self, index: int) -> float | None:
        return (self.typical_dice[index] or None) if index < len(self.typical_dice) else None

    def to_json(self) -> dict[str, Any]:
        dice = self.dice
        content = {
            "inherited_from": self.inherited_from,
            "cases": self.case_count,
            "held_out_cases": self.held_out_case_count,
            "typical_dice": list(self.typical_dice),
            "least_locator_agreement": self.min_locator_agreement,
            "risk_threshold": self.risk_threshold,
            "risk_threshold_catches": self.risk_threshold_recall,
            "dice": dice and {"slopes": list(dice.slopes), "offsets": list(dice.offsets), "margin": dice.margin},
            "risk_networks": [network and network.to_json() for network in self.risk_networks],
            "own_errors": self.own_errors and self.own_errors.to_json(),
            "checked_errors": self.checked_errors and self.checked_errors.to_json(),
        }
        return {key: value for key, value in content.items() if value}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Calibration":
        dice, own, checked = (content.get(key) for key in ("dice", "own_errors", "checked_errors"))
        # Format 1 has one region.
        networks = [content["risk_network"]] if "risk_network" in content else content.get("risk_networks", ())
        return cls(
            case_count=content.get("cases", 0),
            held_out_case_count=content.get("held_out_cases", 0),
            typical_dice=tuple(content.get("typical_dice", ())),
            min_locator_agreement=content.get("least_locator_agreement", 0.0),
            risk_threshold=content.get("risk_threshold"),
            risk_threshold_recall=content.get("risk_threshold_catches"),
            dice=DiceRegression(tuple(dice["slopes"]), tuple(dice["offsets"]), dice["margin"]) if dice else None,
            risk_networks=tuple(Perceptron.from_json(rows) if rows else None for rows in networks),
            own_errors=ErrorModel.from_json(own) if own else None,
            checked_errors=ErrorModel.from_json(checked) if checked else None,
            inherited_from=content.get("inherited_from"),
        )


def require_sensitivity(sensitivity: float) -> None:
    if not 0 <= sensitivity <= 1:
        raise InputError(f"sensitivity is {sensitivity}; expected a value from 0 to 1.")


def describe_operating_point(run: Mapping[str, Any]) -> str:
    """One sentence on the sensitivity, recall and coverage in a result's `run`."""
    origin = "this predictor's held-out cases" if run["is_calibrated"] else "other data; not calibrated for this source"
    return (
        f"At sensitivity {run['sensitivity']:g}, findings marked {run['measured_coverage']:.0%} of the outline and "
        f"{run['measured_recall']:.0%} of the errors (measured on {origin})."
    )
