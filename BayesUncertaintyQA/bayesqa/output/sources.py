"""The paths of a result's inputs. They often name the patient, so one private file holds them and no other does."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bayesqa.core.storage import read_json, require_version
from bayesqa.output import result_directory


def describe_sources(sources: Mapping[str, Path], directory: Path) -> dict[str, Any]:
    """Return the content of the private file: each path relative to `directory`, and absolute."""
    directory = directory.resolve()

    def list_forms(path: Path) -> list[str]:
        relative = [os.path.relpath(path, directory)] if path.drive == directory.drive else []
        return [form.replace(os.sep, "/") for form in (*relative, str(path))]

    paths = {role: list_forms(resolve_source(path)) for role, path in sources.items()}
    return {"format_version": result_directory.FORMAT_VERSION, "sources": paths}


def find_sources(summary: Mapping[str, Any], directory: Path) -> dict[str, Path]:
    """Return, by role, the first form of each path that exists, or else the absolute one."""
    content = summary  # The first release stored the paths in result.json.
    if (directory / result_directory.SOURCES).exists():
        content = read_json(directory / result_directory.SOURCES)
        require_version(content, result_directory.FORMAT_VERSION, directory / result_directory.SOURCES)
    sources = {}
    for role, forms in content["sources"].items():
        paths = [Path(os.path.normpath(directory.resolve() / form)) for form in forms]
        sources[role] = next((path for path in paths if path.exists()), paths[-1])
    return sources


def resolve_source(path: Path) -> Path:
    """Return the absolute path. A link to a file keeps its name, which determines the scan's name and format."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def compute_content_hash(path: Path) -> str | None:
    """Return the SHA-256 of a file or of a directory's files, or None if `path` cannot be read."""
    digest = hashlib.sha256()
    try:
        if not path.is_dir():
            return hashlib.sha256(path.read_bytes()).hexdigest()
        for file in sorted(filter(Path.is_file, path.glob("[!.]*"))):
            digest.update(os.fsencode(file.name) + file.read_bytes())
    except OSError:
        return None
    return digest.hexdigest()


def hash_path(path: Path) -> str:
    """Return a short hash by which a later run recognizes `path`, without storing it."""
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:8]


def has_changed(path: Path, expected_hash: str | None) -> bool:
    """Return whether `path` is readable and its content hash differs from a known `expected_hash`."""
    return expected_hash is not None and compute_content_hash(path) not in (None, expected_hash)


def describe_changed_input(role: str, path: Path) -> str:
    return f"The {role} input {path} has changed since the check, so the result is out of date. Run the check again."
