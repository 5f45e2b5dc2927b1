"""Progress callbacks."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the completed fraction, from 0 to 1, and the name of the current stage."""


def ignore_progress(fraction: float, stage: str) -> None:
    """The default callback, which does nothing."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Return a callback that maps fractions from 0 to 1 onto `start` to `end` of `progress`."""
    return lambda fraction, stage: progress(start + fraction * (end - start), stage)
