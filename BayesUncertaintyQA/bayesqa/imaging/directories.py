"""List directory trees, following links and reporting every entry that cannot be read."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class DirectoryListing:
    files: list[Path] = field(default_factory=list)
    hidden_files: list[Path] = field(default_factory=list)
    errors: dict[Path, str] = field(default_factory=dict)
    """For each unreadable entry, a message without its path."""


def list_directory_tree(directory: Path, *, recursive: bool = True) -> DirectoryListing:
    """List each directory once, however many links lead to it. Links to ancestors of `directory` are cycles."""
    listing, pending = DirectoryListing(), [directory]
    visited = {directory.resolve(), *directory.resolve().parents}
    while pending:
        current = pending.pop(0)
        try:
            paths = sorted(current.iterdir())
        except OSError as error:
            listing.errors[current] = f"A directory cannot be read: {error.strerror}. Check its permissions."
            continue
        for path in paths:
            try:
                mode = path.stat().st_mode
            except OSError as error:
                if not path.name.startswith("."):
                    listing.errors[path] = f"A link or directory entry cannot be read: {error.strerror}. Restore it."
                continue
            if stat.S_ISDIR(mode) and recursive and path.resolve() not in visited:
                visited.add(path.resolve())
                pending.append(path)
            elif stat.S_ISREG(mode) and path.name.startswith("."):
                listing.hidden_files.append(path)
            elif stat.S_ISREG(mode):
                listing.files.append(path)
                if not os.access(path, os.R_OK):
                    listing.errors[listing.files.pop()] = (
                        "A file cannot be read: Permission denied. Check its permissions."
                    )
    listing.files.sort()
    return listing
