"""The model card: all that is known about a model but its weights, and its stored form."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bayesqa.core import schema
from bayesqa.core.calibration import Calibration
from bayesqa.core.errors import InputError
from bayesqa.core.methods import find_method
from bayesqa.core.preprocessing_plan import PreprocessingPlan
from bayesqa.core.storage import read_json, require_version, write_json
from bayesqa.core.structure import Structure

FORMAT_VERSION = 2
DISCLAIMER = "Research software, not a medical device."
FAILURE_TOLERANCE_MM = {"MR": 1.5, "CT": 2.4}


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a result needs to know about its predictor, which need not be one of our networks."""

    name: str
    method: str
    modality: str
    structures: tuple[Structure, ...]
    tolerance_mm: float
    """Of voxel failures: errors thinner than this are tolerated."""
    description: str = ""
    """What the predictor is for and what it is not for. Every report repeats it."""
    terms: str = ""
    """Source, credit and terms of the training data, a parent model's included."""
    window_hu: tuple[float, ...] | None = None
    """For display."""
    weights_sha256: str = ""
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def notice(self) -> str:
        return f"{DISCLAIMER} {self.description}".strip()

    @property
    def calibration_note(self) -> str:
        """Where risk and predicted Dice come from."""
        calibration = self.calibration
        if parent := calibration.inherited_from:
            return f"There were too few cases to calibrate it, so it keeps the risk and predicted Dice of {parent}."
        if not calibration.held_out_case_count:
            return "No held-out case could calibrate its risk and predicted Dice, so every structure needs review."
        return (
            f"Its risk and predicted Dice are fitted on {calibration.case_count} cases, "
            f"{calibration.held_out_case_count} of them held out from training."
        )

    def summarize(self) -> "Task":
        """Without networks, for storage in a result."""
        calibration = replace(self.calibration, risk_networks=(), own_errors=None, checked_errors=None)
        return replace(Task.from_json(self.to_json()), calibration=calibration)

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "disclaimer": DISCLAIMER,
            "name": self.name,
            "method": self.method,
            "modality": self.modality,
            "description": self.description,
            "terms": self.terms,
            "structures": [schema.STRUCTURE.to_json(structure) for structure in self.structures],
            "tolerance_mm": self.tolerance_mm,
            "window_hu": self.window_hu,
            "weights_sha256": self.weights_sha256,
            "calibration": self.calibration.to_json(),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Task":
        window_hu = content.get("plan", content)["window_hu"]
        return Task(
            name=content["name"],
            method=content["method"],
            modality=content["modality"],
            structures=tuple(schema.STRUCTURE.from_json(Structure, row) for row in content["structures"]),
            tolerance_mm=content["tolerance_mm"],
            description=content.get("description", ""),
            terms=content.get("terms", ""),
            window_hu=window_hu and tuple(window_hu),
            weights_sha256=content.get("weights_sha256", ""),
            calibration=Calibration.from_json(content.get("calibration", {})),
        )


@dataclass(frozen=True, kw_only=True)
class ModelCard(Task):
    """A task, with the networks that perform it and their provenance."""

    plan: PreprocessingPlan
    members: int = 1
    """Segmentation networks for each region, trained independently. The posterior is their mixture."""
    training: dict[str, Any] = field(default_factory=dict)
    seen_cases: tuple[str, ...] = ()
    """Content signatures of the scans that this model or its parent was trained on."""
    scores: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "plan": self.plan.to_json(),
            "members": self.members,
            "training": self.training,
            "seen_cases": self.seen_cases,
            "scores": self.scores,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "ModelCard":
        return cls(
            **vars(Task.from_json(content)),
            plan=PreprocessingPlan.from_json(content["plan"]),
            members=content.get("members") or find_method(content["method"]).members,
            training=content.get("training", {}),
            seen_cases=tuple(content.get("seen_cases", ())),
            scores=content.get("scores", {}),
        )


def write_card(path: Path, card: ModelCard) -> None:
    write_json(path, card.to_json())


def read_card(path: Path) -> ModelCard:
    content = read_json(path)
    require_version(content, FORMAT_VERSION, path)
    try:
        return ModelCard.from_json(content)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"The model card {path} is damaged ({error}). Copy the model's directory again.") from error
