"""A result directory: the files that it holds, and writing it so that it is complete or absent."""

import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.locking import acquire_lock
from bayesqa.core.storage import convert_write_errors, flush_file, read_json, rename_with_retry, require_version
from bayesqa.output import sparse_gzip
from bayesqa.output.replacement import BACKUP_DIRECTORY, recover_replacement, replace_files

FORMAT_VERSION = 1
SUMMARY = "result.json"
LABELS = "labels.nii.gz"
ENTROPY = "entropy.nii.gz"
RISK = "risk.nii.gz"
FINDINGS = "findings.nii.gz"
PROBABILITIES, MUTUAL_INFORMATION, FAILURES = "probabilities.nii.gz", "mutual_information.nii.gz", "failures.nii.gz"
REPORT, PREVIEW, ARCHIVE = "report.html", "preview.jpg", "reopen.npz"
SOURCES = "sources.private.json"
MANAGED_FILES = (
    SUMMARY,
    SOURCES,
    LABELS,
    ENTROPY,
    RISK,
    FINDINGS,
    PROBABILITIES,
    MUTUAL_INFORMATION,
    FAILURES,
    REPORT,
    PREVIEW,
    ARCHIVE,
)
REVIEWS, RECORD, REVIEWED_CONTOURS = "reviews", "review.json", "contours.npz"
QUANTIZED_MAPS, QUANTIZATION_LEVELS = ("entropy", "mutual_information", "risk"), 200
"""The archive holds these maps in half per cents, which is finer than the panel shows."""


def list_result_directories(cohort: Path) -> list[Path]:
    return sorted({path.parent for name in (SUMMARY, BACKUP_DIRECTORY) for path in cohort.glob(f"[!.]*/{name}")})


def read_summary(directory: Path) -> dict[str, Any]:
    path = directory / SUMMARY
    if not path.exists() and (directory / BACKUP_DIRECTORY).exists():
        # Wait for a replacement that is in progress, or roll back one that was killed.
        with lock_path(directory):
            pass
    summary = read_json(path)
    require_version(summary, FORMAT_VERSION, path)
    if not summary.keys() >= {"files", "fingerprints", "identity", "sources", "structures", "findings"}:
        raise InputError(f"{path} is damaged. Run the scan again with --overwrite.")
    return summary


def find_summary(directory: Path) -> dict[str, Any] | None:
    """Return None if `directory` holds no readable result."""
    try:
        return read_summary(directory)
    except InputError:
        return None


def compute_checksum(path: Path) -> str | None:
    return f"{zlib.crc32(path.read_bytes()):08x}" if path.is_file() else None


def list_review_directories(directory: Path) -> list[Path]:
    """Return the review directories, oldest first."""
    records = directory.glob(f"{REVIEWS}/[0-9]*/{RECORD}")
    return sorted((record.parent for record in records), key=lambda path: path.name.zfill(9))


def has_edited_labels(directory: Path, summary: dict[str, Any] | None) -> bool:
    """Without a `summary`, the gzip header distinguishes this program's label map from another program's."""
    labels = directory / LABELS
    if not labels.is_file():
        return False
    if summary is None:
        return (directory / ARCHIVE).exists() and not labels.read_bytes().startswith(sparse_gzip.HEADER)
    return compute_checksum(labels) != summary["files"][LABELS] and not sparse_gzip.is_truncated(labels.read_bytes())


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Exclude other writers of `path`, which need not exist. An `OSError` in the block becomes an `InputError`."""
    with convert_write_errors(path):
        resolved = path.resolve()
        resolved.parent.mkdir(parents=True, exist_ok=True)
        lock_directory = resolved if resolved.is_dir() and not _is_writable(resolved.parent) else resolved.parent
        with acquire_lock(lock_directory / f".lock-{_hash_name(resolved)}", str(path)):
            recover_replacement(path, MANAGED_FILES)
            yield


@contextmanager
def create_staging_directory(path: Path) -> Iterator[Path]:
    """Lock `path`, and yield a hidden directory on the same file system in which to prepare it.

    `tempfile.mkdtemp` is avoided: on Windows, files that are moved out of it stay readable only by their author.
    """
    prefix = f".partial-{_hash_name(path)}-"
    with lock_path(path):
        parent = path if path.is_dir() else path.parent
        # The lock is held, so these belong to processes that were killed.
        for abandoned_directory in parent.glob(f"{prefix}*"):
            shutil.rmtree(abandoned_directory, ignore_errors=True)
        staging_directory = parent / f"{prefix}{uuid.uuid4().hex[:8]}"
        try:
            staging_directory.mkdir()
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def require_writable(directory: Path) -> None:
    """Create `directory` and verify write access, before any time is spent on its content."""
    with convert_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        _write_probe_file(directory)


def publish_directory(staging_directory: Path, directory: Path) -> None:
    """Move the staged files to `directory`. A previous result stays until they are all in place."""
    for path in staging_directory.iterdir():
        flush_file(path)
    if directory.exists():
        replace_files(staging_directory, directory, MANAGED_FILES)
    else:
        rename_with_retry(staging_directory, directory)


def _write_probe_file(directory: Path) -> None:
    """On Windows `os.access` ignores access control lists, and `tempfile` therefore retries without end."""
    probe_path = directory / f".probe-{uuid.uuid4().hex[:8]}"
    probe_path.touch(exist_ok=False)
    with suppress(OSError):
        probe_path.unlink()


def _is_writable(directory: Path) -> bool:
    try:
        _write_probe_file(directory)
    except OSError:
        return False
    return True


def _hash_name(path: Path) -> str:
    return f"{zlib.crc32(os.fsencode(path.name.casefold())):08x}"
