"""Progress in a terminal, or in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache
from typing import Any

from bayesqa.core.progress import Progress

_LOG_SECONDS = 30


@contextmanager
def create_progress_bar() -> Iterator[Progress]:
    """Yield a progress callback. Its first call creates the bar, and later output is printed above the bar."""
    if not sys.stderr.isatty():
        yield _create_progress_logger()
        return
    with ExitStack() as stack:

        @cache
        def get_bar() -> Any:
            from tqdm import tqdm
            from tqdm.contrib import DummyTqdmFile
            from tqdm.contrib.logging import logging_redirect_tqdm

            stack.enter_context(redirect_stdout(DummyTqdmFile(sys.stdout)))
            stack.enter_context(logging_redirect_tqdm())
            layout = "{percentage:3.0f}% |{bar:24}| {remaining} left  {desc}"
            return stack.enter_context(tqdm(total=1, bar_format=layout, leave=False, miniters=0, smoothing=0))

        def report_progress(fraction: float, stage: str) -> None:
            get_bar().set_description_str(stage, refresh=False)
            get_bar().update(min(fraction, 1) - get_bar().n)

        yield report_progress


def _create_progress_logger() -> Progress:
    last_time = time.monotonic()

    def report_progress(fraction: float, stage: str) -> None:
        nonlocal last_time
        if time.monotonic() - last_time >= _LOG_SECONDS:
            last_time = time.monotonic()
            print(f"{fraction:4.0%}  {stage}", file=sys.stderr, flush=True)

    return report_progress
