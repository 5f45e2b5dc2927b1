"""Warnings that qualify a case's result, and are therefore stored in it. They contain no path or patient identifier."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)
_logger = logging.getLogger(__name__)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each distinct warning that this thread records within the block."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def record_warning(message: str) -> None:
    """Add `message` to the innermost `collect_warnings`, without logging it."""
    if (messages := _collected.get()) is not None and message not in messages:
        messages.append(message)


def report_warning(message: str) -> None:
    """Log and record `message`."""
    _logger.warning("%s", message)
    record_warning(message)
