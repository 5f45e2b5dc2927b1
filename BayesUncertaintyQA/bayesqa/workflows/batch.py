"""Process many scans in a pipeline: the next is read, and the previous is written, while one is computed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bayesqa.core.error_handling import convert_resource_error
from bayesqa.core.errors import InputError
from bayesqa.core.locking import LockTimeoutError
from bayesqa.core.model_card import Task
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.core.result import Result
from bayesqa.core.storage import read_json, write_json
from bayesqa.output import result_directory
from bayesqa.output.batch_item import BatchItem, CaseInputs
from bayesqa.output.freshness import OptionsConflictError, ResultVersion, is_up_to_date
from bayesqa.output.refusals import save_refusal
from bayesqa.output.sources import compute_content_hash, describe_sources, find_sources, hash_path
from bayesqa.workflows.result_writer import SaveOptions, write_result

Compute = Callable[[CaseInputs, Progress], Result]


@dataclass(frozen=True)
class BatchItemResult:
    directory: Path
    summary: dict[str, Any] = field(default_factory=dict)
    """The content of result.json, unless there was an error."""
    is_skipped: bool = False
    error: Exception | None = None
    is_updated: bool = False
    """Whether the result replaced an earlier one."""


@dataclass(frozen=True)
class _PendingItem:
    inputs: CaseInputs
    version: ResultVersion
    input_files: dict[str, Any]
    is_update: bool


@dataclass(frozen=True)
class Batch:
    card: Task
    compute: Compute
    options: Mapping[str, Any]
    """Those that change a result. A result with the same options and the same inputs is skipped."""
    save_options: SaveOptions

    def process_items(
        self, items: Sequence[tuple[Path, BatchItem]], progress: Progress = ignore_progress
    ) -> Iterator[BatchItemResult]:
        """`items` pairs each item with its result directory. An error ends only its own item."""
        if not items:
            return
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            next_read, pending_write = reader.submit(self._read_item, *items[0]), None
            for index, (directory, item) in enumerate(items):

                def report_progress(fraction: float, stage: str, index: int = index) -> None:
                    progress((index + fraction) / len(items), f"{items[index][0].name}: {stage}")

                current_read = next_read
                if index + 1 < len(items):
                    next_read = reader.submit(self._read_item, *items[index + 1])
                write = self._compute_item(current_read, directory, item, report_progress)
                if pending_write:
                    yield pending_write.result()
                pending_write = writer.submit(_capture_error, write, directory)
            if pending_write:
                yield pending_write.result()

    def _read_item(self, directory: Path, item: BatchItem) -> _PendingItem | BatchItemResult:
        """Return the inputs to compute, or the result of an item that is up to date."""
        # Hashed before reading, so that a file that changes meanwhile counts as changed.
        input_files = {
            role: {"sha256": compute_content_hash(path), "path_hash": hash_path(path)}
            for role, path in item.files.items()
        }
        inputs = item.read()
        inputs = replace(inputs, scan=replace(inputs.scan, name=item.name))
        options = {
            **self.options,
            "probabilities": self.save_options.probabilities,
            "identify": self.save_options.identify,
        }
        with result_directory.lock_path(directory):
            summary = result_directory.find_summary(directory)
            version = ResultVersion(
                inputs.compute_fingerprints(self.card, options),
                inputs.scan.header.get("SeriesInstanceUID") or None,
                # A command that omits --dose is not the same command.
                allows_update=not summary or find_sources(summary, directory).keys() <= item.sources.keys(),
            )
            if is_up_to_date(directory, version, overwrite=self.save_options.overwrite) and summary:
                return BatchItemResult(
                    directory, _update_sources(directory, summary, item, input_files), is_skipped=True
                )
        return _PendingItem(inputs, version, input_files, is_update=summary is not None)

    def _compute_item(
        self, read: Future, directory: Path, item: BatchItem, progress: Progress
    ) -> Callable[[], BatchItemResult]:
        """Return the function that the writer thread calls."""
        try:
            progress(0, "Reading")
            pending = read.result()
            if isinstance(pending, BatchItemResult):
                return lambda: pending
            result = self.compute(pending.inputs, progress)
        except Exception as error:
            item_result = BatchItemResult(directory, error=convert_resource_error(error))
            return lambda: item_result

        def write() -> BatchItemResult:
            arguments = item, pending.inputs, pending.version, self.save_options, pending.input_files
            return BatchItemResult(directory, write_result(result, directory, *arguments), is_updated=pending.is_update)

        return write


def record_error(directory: Path, item: BatchItem, error: Exception) -> str:
    """Replace the case's worklist row with a refusal, unless its result is still valid. Returns the reason."""
    if isinstance(error, InputError):
        reason = str(error)
    else:
        reason = f"A fault of this program ({type(error).__name__}: {error}). Please report it."
    if not isinstance(error, OptionsConflictError | LockTimeoutError):
        save_refusal(directory, item, reason)
    return reason


def _update_sources(
    directory: Path, summary: dict[str, Any], item: BatchItem, input_files: dict[str, Any]
) -> dict[str, Any]:
    """Record that unchanged inputs have moved or were saved again. Also moves paths out of an older result.json."""
    path, sources = directory / result_directory.SOURCES, describe_sources(item.sources, directory)
    if not path.exists() or read_json(path) != sources:
        write_json(path, sources)
    updated_summary = summary | {"sources": {}, "input_files": input_files}
    if updated_summary != summary:
        write_json(directory / result_directory.SUMMARY, updated_summary)
    return updated_summary


def _capture_error(write: Callable[[], BatchItemResult], directory: Path) -> BatchItemResult:
    try:
        return write()
    except Exception as error:
        return BatchItemResult(directory, error=convert_resource_error(error))
