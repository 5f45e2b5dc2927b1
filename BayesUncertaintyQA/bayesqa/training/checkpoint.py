"""Where a run stands, in one file that is replaced whole and never unpickled."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from bayesqa.core import schema
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import ModelCard
from bayesqa.core.storage import require_version, write_atomically

FORMAT_VERSION = 1


@dataclass
class TrainingProgress:
    stage: int = 0
    """0 is the locator, and each segmentation network follows."""
    step: int = 0
    seconds: float = 0.0
    """Spent in this stage."""
    curves: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Checkpoint:
    card: ModelCard
    position: TrainingProgress
    networks: dict[str, Tensor]
    optimizer: dict[str, Tensor]

    def write_file(self, path: Path) -> None:
        parts = {"networks": self.networks, "optimiser": self.optimizer}
        tensors = {f"{part}/{name}": value.cpu().contiguous() for part in parts for name, value in parts[part].items()}
        run = {
            "format_version": FORMAT_VERSION,
            "card": self.card.to_json(),
            "position": schema.TRAINING_PROGRESS.to_json(self.position),
        }
        with write_atomically(path) as partial:
            partial.write_bytes(save(tensors, {"run": json.dumps(run)}))

    @classmethod
    def from_file(cls, path: Path) -> "Checkpoint":
        parts: dict[str, dict[str, Tensor]] = {"networks": {}, "optimiser": {}}
        try:
            with safe_open(path, "pt") as stored:
                run = json.loads(stored.metadata()["run"])
                require_version(run, FORMAT_VERSION, path)
                for key in stored.keys():  # noqa: SIM118 (not a dict)
                    part, name = key.split("/")
                    parts[part][name] = stored.get_tensor(key).clone()
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The checkpoint {path} is damaged ({error}). Restore it, or train anew.") from error
        position = schema.TRAINING_PROGRESS.from_json(TrainingProgress, run["position"])
        position.curves = list(position.curves)
        return cls(ModelCard.from_json(run["card"]), position, parts["networks"], parts["optimiser"])
