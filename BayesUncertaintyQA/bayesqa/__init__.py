"""Segment a CT or MR scan with a Bayesian network and see where the contour is probably wrong.

Research software, not a medical device. Each name loads on first use, so importing this package is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bayesqa.core.errors import InputError
from bayesqa.version import __version__

if TYPE_CHECKING:
    from bayesqa.checking.workflow import check
    from bayesqa.predictors.base import Predictor, PredictorOutput
    from bayesqa.predictors.model_directory import load_model
    from bayesqa.workflows.assess import assess
    from bayesqa.workflows.compare import compare
    from bayesqa.workflows.segment import NetworkPredictor, segment

__all__ = [
    "InputError",
    "NetworkPredictor",
    "Predictor",
    "PredictorOutput",
    "__version__",
    "assess",
    "check",
    "compare",
    "load_model",
    "segment",
]
_MODULES = {
    "NetworkPredictor": "bayesqa.workflows.segment",
    "Predictor": "bayesqa.predictors.base",
    "PredictorOutput": "bayesqa.predictors.base",
    "assess": "bayesqa.workflows.assess",
    "check": "bayesqa.checking.workflow",
    "compare": "bayesqa.workflows.compare",
    "load_model": "bayesqa.predictors.model_directory",
    "segment": "bayesqa.workflows.segment",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bayesqa' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)
