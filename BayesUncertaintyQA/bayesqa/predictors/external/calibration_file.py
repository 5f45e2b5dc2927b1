"""The calibration of someone else's model, as `bayesqa calibrate --predictions` stores it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bayesqa.core.errors import InputError
from bayesqa.core.model_card import FORMAT_VERSION, Task
from bayesqa.core.prediction import StructurePrediction, Visibility
from bayesqa.core.storage import read_json, require_version, write_json
from bayesqa.predictors.base import PredictorOutput


@dataclass(frozen=True)
class CalibrationFile:
    task: Task
    typical_volumes_ml: tuple[float | None, ...]
    """For each structure, the median of the reference contours. None if there were none."""

    @classmethod
    def read(cls, path: Path) -> "CalibrationFile":
        content = read_json(path)
        require_version(content, FORMAT_VERSION, path)
        try:
            task = Task.from_json(content)
            volumes_ml = tuple(content["typical_volumes_ml"][structure.name] for structure in task.structures)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a calibration file ({error!r}). Write one with `bayesqa calibrate --predictions`."
            ) from error
        return cls(task, volumes_ml)

    def write(self, path: Path) -> None:
        names = [structure.name for structure in self.task.structures]
        volumes_ml = dict(zip(names, self.typical_volumes_ml, strict=True))
        write_json(path, self.task.to_json() | {"typical_volumes_ml": volumes_ml})

    def apply(self, output: PredictorOutput) -> PredictorOutput:
        """Match by name. Structures that the calibration lacks stay uncalibrated; those `output` lacks are empty."""
        task, prediction = output
        require_same_predictor(task, self.task)
        indices = {structure.name: index for index, structure in enumerate(self.task.structures)}
        structures = {each.structure.name: each for each in prediction.structures}
        if not indices.keys() & structures.keys():
            raise InputError(
                f"The calibration is for {', '.join(indices)}, and the prediction has {', '.join(structures)}. "
                "Give the calibration of this model, with the same --names."
            )
        for structure, volume_ml in zip(self.task.structures, self.typical_volumes_ml, strict=True):
            if structure.name in structures:
                structures[structure.name] = replace(structures[structure.name], typical_volume_ml=volume_ml)
            elif volume_ml:
                label = max(each.structure.label for each in structures.values()) + 1
                absent = replace(structure, label=label)
                structures[structure.name] = StructurePrediction.create_empty(
                    absent, prediction.grid, Visibility.INSIDE
                )
        calibration = self.task.calibration
        typical_dice = [calibration.get_typical_dice(indices[name]) if name in indices else None for name in structures]
        calibration = replace(calibration, typical_dice=tuple(typical_dice))
        if dice := calibration.dice:
            default_offset = float(np.median(dice.offsets))
            offsets = [dice.offsets[indices[name]] if name in indices else default_offset for name in structures]
            calibration = replace(calibration, dice=replace(dice, offsets=tuple(offsets)))
        task = replace(
            task,
            structures=tuple(each.structure for each in structures.values()),
            description=self.task.description,
            calibration=calibration,
        )
        return PredictorOutput(task, replace(prediction, structures=tuple(structures.values())))


def require_same_predictor(task: Task, calibrated: Task) -> None:
    """One fold is more confident than the mean of five, so a calibration holds only for one kind of input."""
    actual, expected = (f"{each.name} ({each.method})" for each in (task, calibrated))
    if actual != expected:
        raise InputError(
            f"The calibration is for {expected}, and this prediction is from {actual}. "
            "Calibrate and assess with the same model and the same number of predictions."
        )
