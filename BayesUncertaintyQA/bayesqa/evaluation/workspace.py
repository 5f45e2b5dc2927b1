"""An evaluation's output directory, with its settings and its cache of scores."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bayesqa.core import schema
from bayesqa.core.errors import InputError
from bayesqa.core.storage import read_json, require_version, write_atomically, write_json
from bayesqa.evaluation.scores import CaseScores
from bayesqa.version import __version__

FORMAT_VERSION = 1
REPORT_FILE = "report.html"
_RECORD, _SCORES, _MODELS = "settings.json", "scored", "models"


class Workspace:
    def __init__(self, directory: Path, settings: dict[str, Any], overwrite: bool = False) -> None:
        """Resume if `settings` equal the stored ones. Otherwise require `overwrite` before replacing any file."""
        self.directory, self.models = directory, directory / _MODELS
        record = json.loads(json.dumps({"format_version": FORMAT_VERSION, "version": __version__, **settings}))
        stored = read_json(directory / _RECORD) if (directory / _RECORD).is_file() else {}
        is_same_command = stored.get("command") == record["command"]
        if is_same_command and not overwrite:
            require_version(stored, FORMAT_VERSION, directory / _RECORD)
            if changed := [key.replace("_", " ") for key in record if record[key] != stored.get(key)]:
                raise InputError(
                    f"{directory} holds results for other {' and '.join(changed)}. "
                    "Choose another directory, or replace them with --overwrite."
                )
        elif not overwrite and (conflicts := [path.name for path in _find_conflicting_files(directory)]):
            raise InputError(f"{directory} already holds {conflicts[0]}. Choose another directory, or add --overwrite.")
        try:
            if overwrite and is_same_command:
                (directory / REPORT_FILE).unlink(missing_ok=True)
                shutil.rmtree(directory / _SCORES, ignore_errors=True)
                if record["command"] != "evaluate":
                    shutil.rmtree(self.models, ignore_errors=True)
            elif not is_same_command and record["command"] != "evaluate" and self.models.exists():
                raise InputError(
                    f"{self.models} is there already, and not from this command. Choose another directory."
                )
            (directory / _SCORES).mkdir(parents=True, exist_ok=True)
            write_json(directory / _RECORD, record)
        except OSError as error:
            raise InputError(f"Cannot write to {directory}: {error.strerror}. Choose another directory.") from error

    def get_or_compute_scores(self, key: object, compute: Callable[[], CaseScores]) -> CaseScores:
        """Return the scores cached under `key`, or call `compute` and cache its result."""
        path = self.directory / _SCORES / f"{hash_json(key)}.json"
        if path.is_file():
            return schema.CASE_SCORES.from_json(CaseScores, read_json(path)["scores"])
        scores = compute()
        with write_atomically(path) as temporary_path:  # Unlike our public JSON, this holds NaN.
            temporary_path.write_text(
                json.dumps({"format_version": FORMAT_VERSION, "scores": schema.CASE_SCORES.to_json(scores)})
            )
        return scores


def hash_json(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


def _find_conflicting_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that an evaluation would overwrite."""
    names = (REPORT_FILE, _RECORD, "summary.csv", "wilcoxon.csv", "curves.csv", "left_out.csv", "verdicts.csv")
    return [*(directory / name for name in names if (directory / name).exists()), *directory.glob("*_scores.csv")]
