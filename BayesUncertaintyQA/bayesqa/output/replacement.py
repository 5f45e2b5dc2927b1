"""Replace a set of files in a directory as one transaction, and leave the directory's other files untouched.

The old files move to a backup directory and are deleted only after the new ones are in place. The commit file moves
out first and in last, so a directory that has it is complete. The caller holds the directory's lock.
"""

import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bayesqa.core.storage import read_json, rename_with_retry, write_json

BACKUP_DIRECTORY = ".previous-result"
_MANIFEST = "manifest.json"


def replace_files(staging_directory: Path, directory: Path, managed_names: Sequence[str]) -> None:
    """Replace `managed_names` in `directory` with the staged files. `managed_names[0]` is the commit file."""
    backup_directory = directory / BACKUP_DIRECTORY
    old_names = [name for name in managed_names if (directory / name).exists()]
    try:
        backup_directory.mkdir()
        write_json(backup_directory / _MANIFEST, {"files": old_names})
        for name in old_names:
            rename_with_retry(directory / name, backup_directory / name)
        for name in reversed(managed_names):
            if (staging_directory / name).exists():
                rename_with_retry(staging_directory / name, directory / name)
    finally:
        # If the rollback fails too, the backup stays and the next access repeats it.
        with suppress(OSError):
            recover_replacement(directory, managed_names)


def recover_replacement(directory: Path, managed_names: Sequence[str]) -> None:
    """Roll back a replacement that was not committed, and remove its backup. Idempotent."""
    backup_directory = directory / BACKUP_DIRECTORY
    if not backup_directory.exists():
        return
    if not (directory / managed_names[0]).exists() and (backup_directory / _MANIFEST).exists():
        old_names = read_json(backup_directory / _MANIFEST)["files"]
        for name in reversed(managed_names):
            if (backup_directory / name).exists():
                rename_with_retry(backup_directory / name, directory / name)
            elif name not in old_names:
                (directory / name).unlink(missing_ok=True)
    # Renamed first, so that a backup that is only partly deleted is never restored.
    obsolete_directory = directory / f".obsolete-{uuid.uuid4().hex[:8]}"
    rename_with_retry(backup_directory, obsolete_directory)
    for path in directory.glob(".obsolete-*"):
        shutil.rmtree(path, ignore_errors=True)
