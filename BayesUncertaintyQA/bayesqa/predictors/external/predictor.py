"""Probability files and contour sets as a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.core.model_card import FAILURE_TOLERANCE_MM, Task
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.core.scan import Scan
from bayesqa.imaging.modality import get_modality
from bayesqa.predictors.base import PredictorOutput
from bayesqa.predictors.external.calibration_file import CalibrationFile
from bayesqa.predictors.external.ensemble import EnsembleAccumulator
from bayesqa.predictors.external.sources import PredictionSource, open_member

DEFAULT_NAME = "external model"
UNCALIBRATED_NOTICE = (
    "Uncalibrated: the findings, risk and predicted Dice have not been fitted to this model's errors on local cases."
)
_CT_WINDOW_HU = (-160.0, 240.0)


@dataclass(frozen=True)
class ExternalPredictor:
    """Predictions of one scan that other software made. Several are an ensemble, and are read one after another.

    A single contour set gives probabilities of 0 and 1, which can serve as a second opinion but not be assessed.
    """

    sources: Sequence[PredictionSource]
    """Each an nnU-Net .npz file, a probability image, a result directory, a directory with one image for each
    structure, or anything that `read_contours` reads."""
    dataset_json: Path | None = None
    """Names the channels or label values, instead of the dataset.json beside each source."""
    names: Mapping[str, str] | None = None
    calibration: CalibrationFile | None = None

    def predict(self, scan: Scan, progress: Progress = ignore_progress) -> PredictorOutput:
        paths = [Path(source).resolve() for source in self.sources if isinstance(source, str | Path)]
        if not self.sources or len(set(paths)) < len(paths):
            raise InputError("Give at least one prediction, and each only once.")
        accumulator, members = EnsembleAccumulator(scan.grid.reorient_to_lps(), self.names), []
        for index, source in enumerate(self.sources):
            progress(index / len(self.sources), "Reading the predictions")
            try:
                member = open_member(source, scan, self.dataset_json)
                accumulator.add_member(member)
            except InputError as error:
                if len(self.sources) == 1:
                    raise
                raise InputError(f"Prediction {index + 1} of {len(self.sources)}: {error}") from error
            members.append(replace(member, maps=()))
        modality = get_modality(scan)
        prediction = accumulator.compute_prediction()
        if not prediction.structures:
            raise InputError("The prediction holds no structure: every label map is empty.")
        kind = "label map" if all(each.is_contour_set for each in members) else "probability map"
        task = Task(
            name=" + ".join(sorted({each.model_name or DEFAULT_NAME for each in members})),
            method=f"ensemble of {len(self.sources)} {kind}s" if len(self.sources) > 1 else f"one {kind}",
            modality=modality,
            structures=tuple(each.structure for each in prediction.structures),
            tolerance_mm=FAILURE_TOLERANCE_MM.get(modality, FAILURE_TOLERANCE_MM["CT"]),
            description=UNCALIBRATED_NOTICE,
            window_hu=_CT_WINDOW_HU if modality == "CT" else None,
        )
        output = PredictorOutput(task, prediction)
        return self.calibration.apply(output) if self.calibration else output
