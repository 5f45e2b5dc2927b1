"""Atomic writes, and versioned JSON."""

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError

_RETRY_DELAYS_SECONDS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.5)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling with the same extension, which replaces `path` once it is complete."""
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary_path
        flush_file(temporary_path)
        rename_with_retry(temporary_path, path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` within the block as an `InputError` that names `path` and the remedy."""
    try:
        yield
    except OSError as error:
        remedy = "Free disk space, or choose another path."
        if isinstance(error, PermissionError):
            remedy = "Check the permissions, and close programs that have its files open."
        raise InputError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from error


def flush_file(path: Path) -> None:
    with path.open("rb+") as stream:
        os.fsync(stream.fileno())


def rename_with_retry(source: Path, destination: Path) -> None:
    """Rename `source` over `destination`. On Windows that fails while a virus scanner has either one open."""
    for delay in _RETRY_DELAYS_SECONDS:
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(delay)
    source.replace(destination)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with write_atomically(path) as temporary_path:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
        # A path that is not valid UTF-8 has lone surrogates, which this handler writes as JSON escapes.
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct it or copy it again.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold one JSON object, in braces.")
    return content


def require_version(content: dict[str, Any], max_version: int, source: Path) -> None:
    """Raise `InputError` unless the format_version of `content`, read from `source`, is at most `max_version`."""
    version = content.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{source} has no integer format_version: it is corrupt or of another program. Copy it again.")
    if version > max_version:
        raise InputError(
            f"{source} is from a newer release (format {version}; this one reads up to {max_version}). "
            "Update BayesUncertaintyQA."
        )
