"""Segment a scan with a trained model."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from bayesqa.core.calibration import DEFAULT_SENSITIVITY
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.model_card import ModelCard
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.core.result import Result
from bayesqa.core.scan import Scan
from bayesqa.predictors.base import PredictorOutput
from bayesqa.predictors.model_directory import Model
from bayesqa.predictors.organnet.input_validation import require_anatomy, require_modality, require_sample_agreement
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.posterior import compute_label_map
from bayesqa.predictors.organnet.predictor import FirstPass, SamplingOptions, run_inference
from bayesqa.workflows.assess import predict_and_assess

_logger = logging.getLogger(__name__)


def segment(
    scan: str | Path | sitk.Image | Scan,
    model: Model,
    *,
    samples: int | None = None,
    seed: int = 0,
    device: str = "auto",
    sensitivity: float = DEFAULT_SENSITIVITY,
    progress: Progress = ignore_progress,
    on_preview: Callable[[np.ndarray, Grid], None] | None = None,
) -> Result:
    """Segment a scan, and locate the probable errors in its contours.

    Args:
        scan: A NIfTI, NRRD or MetaImage file, a DICOM directory or a SimpleITK image.
        model: From `load_model`.
        samples: The number of Monte Carlo samples.
        seed: One seed gives one result.
        device: "auto", "cpu" or "cuda".
        sensitivity: From 0, few findings, to 1, many.
        progress: Called with a fraction and the name of the stage.
        on_preview: Called with a first class map and its grid, before sampling starts.

    Returns:
        The contours, uncertainty maps and findings.

    Raises:
        InputError: If the scan does not suit the model.
    """
    predictor = NetworkPredictor(model, samples, seed, device, on_preview)
    return predict_and_assess(scan, predictor.predict, sensitivity, progress, prediction_fraction=0.9)


@dataclass(frozen=True)
class NetworkPredictor:
    """A trained model as a `Predictor`. The fields are the arguments of `segment`."""

    model: Model
    samples: int | None = None
    seed: int = 0
    device: str = "auto"
    on_preview: Callable[[np.ndarray, Grid], None] | None = None

    def predict(self, scan: Scan, progress: Progress = ignore_progress) -> PredictorOutput:
        """Run the model.

        Args:
            scan: A scan in memory.
            progress: Called with a fraction and the name of the stage.

        Returns:
            The model's card and its prediction.

        Raises:
            InputError: If `scan` does not suit the model.
        """
        card, sampling = self.model.card, SamplingOptions(self.samples, self.seed)
        require_modality(scan, card)

        def on_first_pass(first: FirstPass) -> None:
            require_anatomy(scan, card, first)
            if self.on_preview and first.posteriors:
                self.on_preview(*_compute_preview(first, card, scan.grid.reorient_to_lps()))

        def run_on_device(name: str) -> PredictorOutput:
            loaded_model = LoadedModel.from_model(self.model, name)
            inference = run_inference(scan, loaded_model, sampling, progress=progress, on_first_pass=on_first_pass)
            require_sample_agreement(scan, card, inference.prediction)
            return PredictorOutput(card, inference.prediction)

        try:
            return run_on_device(self.device)
        except torch.cuda.OutOfMemoryError:
            _logger.warning("The GPU is out of memory. Continuing on the CPU.")
            return run_on_device("cpu")


def _compute_preview(first: FirstPass, card: ModelCard, axial: Grid) -> tuple[np.ndarray, Grid]:
    grid = axial.crop_to_overlap(*(posterior.scan_box for posterior in first.posteriors.values()))
    classes = np.zeros(grid.shape, np.uint8)
    for index, posterior in first.posteriors.items():
        labels = np.array([0, *np.add(card.plan.regions[index].structure_indices, 1)], np.uint8)
        region_classes = labels[compute_label_map(posterior.resample_probabilities(posterior.scan_box))]
        np.maximum(classes, resample_array(region_classes, posterior.scan_box, grid), out=classes)
    return classes, grid
