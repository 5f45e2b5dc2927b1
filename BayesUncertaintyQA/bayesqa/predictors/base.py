"""The interface between any source of probabilities and the assessment."""

from typing import NamedTuple, Protocol, runtime_checkable

from bayesqa.core.model_card import Task
from bayesqa.core.prediction import Prediction
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.core.scan import Scan


class PredictorOutput(NamedTuple):
    task: Task
    """Its structures are those of `prediction`, in the same order."""
    prediction: Prediction


@runtime_checkable
class Predictor(Protocol):
    """A network, probability files or contour sets."""

    def predict(self, scan: Scan, progress: Progress = ignore_progress) -> PredictorOutput:
        """Raise `InputError` if the predictor does not suit `scan`."""
        ...
