"""Read a scan, run a predictor and assess its prediction. Only a `NetworkPredictor` imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from bayesqa.core.calibration import DEFAULT_SENSITIVITY, require_sensitivity
from bayesqa.core.model_card import ModelCard
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.core.result import Result
from bayesqa.core.scan import Scan
from bayesqa.imaging.read_scan import read_scan
from bayesqa.predictors.base import Predictor, PredictorOutput
from bayesqa.predictors.external.calibration_file import CalibrationFile
from bayesqa.predictors.external.ensemble import require_uncertainty
from bayesqa.predictors.external.predictor import ExternalPredictor
from bayesqa.predictors.external.sources import PredictionSource
from bayesqa.qa.assessment import assess_prediction


def assess(
    scan: str | Path | sitk.Image | Scan,
    predictions: str | Path | Sequence[PredictionSource] | Predictor,
    *,
    calibration: str | Path | None = None,
    dataset_json: str | Path | None = None,
    names: Mapping[str, str] | None = None,
    sensitivity: float = DEFAULT_SENSITIVITY,
    progress: Progress = ignore_progress,
) -> Result:
    """Locate the probable errors in another model's contours.

    Args:
        scan: A NIfTI, NRRD or MetaImage file, a DICOM directory or a SimpleITK image.
        predictions: One prediction, a list of them, which is an ensemble, or a `Predictor`. A prediction is an
            nnU-Net .npz file, a probability image, a directory with one image for each structure, or a contour set.
        calibration: A file from `bayesqa calibrate --predictions`. Without it every structure needs review.
        dataset_json: Names the channels or label values, instead of the dataset.json beside each prediction.
        names: Maps the predictions' names to structure names, or to "" to leave a structure out.
        sensitivity: From 0, few findings, to 1, many.
        progress: Called with a fraction and the name of the stage.

    Returns:
        The contours, uncertainty maps and findings, as from `segment`.

    Raises:
        InputError: If a prediction does not fit the scan, or if there is no uncertainty to assess.
    """
    calibration_file = CalibrationFile.read(Path(calibration)) if calibration else None
    if isinstance(predictions, Predictor):
        predictor = predictions
    else:
        sources = [predictions] if isinstance(predictions, str | Path | sitk.Image) else predictions
        predictor = ExternalPredictor(sources, Path(dataset_json) if dataset_json else None, names)

    def predict(loaded_scan: Scan, progress: Progress) -> PredictorOutput:
        output = predictor.predict(loaded_scan, progress)
        require_uncertainty(output.prediction)
        return calibration_file.apply(output) if calibration_file else output

    result = predict_and_assess(scan, predict, sensitivity, progress, prediction_fraction=0.7)
    if result.run["is_calibrated"]:
        return result
    # These were measured on other models' errors.
    return replace(result, run={key: v for key, v in result.run.items() if not key.startswith("measured_")})


def predict_and_assess(
    scan: str | Path | sitk.Image | Scan,
    predict: Callable[[Scan, Progress], PredictorOutput],
    sensitivity: float,
    progress: Progress,
    prediction_fraction: float,
) -> Result:
    """The workflow of `segment` and `assess`. `predict` takes `prediction_fraction` of the progress."""
    require_sensitivity(sensitivity)
    loaded_scan = read_scan(scan)
    task, prediction = predict(loaded_scan, scale_progress(progress, 0, prediction_fraction))
    progress(prediction_fraction, "Ranking the findings")
    result = assess_prediction(loaded_scan, task, prediction, sensitivity, has_risk=isinstance(task, ModelCard))
    progress(1, "Done")
    return result
