"""Check contours that were made elsewhere. torch is imported only when a model runs."""

from bayesqa.checking.workflow import check

__all__ = ["check"]
