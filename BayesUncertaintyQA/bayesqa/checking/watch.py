"""Unattended intake: poll a directory, and check each case once it is complete.

All state is in the result directories and their fingerprints, so a restart after a kill repeats no finished check.
"""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NoReturn

from bayesqa.checking.batch import CheckSettings
from bayesqa.checking.cases import CheckInput, list_directory_cases
from bayesqa.core.errors import InputError
from bayesqa.imaging.dicom.identity import get_image_references
from bayesqa.imaging.dicom.inventory import Instance, read_instance
from bayesqa.imaging.directories import list_directory_tree
from bayesqa.output.batch_item import BatchItem
from bayesqa.output.naming import assign_directories
from bayesqa.output.refusals import read_refusals, remove_refusal, update_refusals
from bayesqa.output.result_directory import SUMMARY, require_writable
from bayesqa.output.worklist import WORKLIST, write_worklist
from bayesqa.reports.cohort import write_cohort_report
from bayesqa.workflows.batch import Batch, record_error

LOG_FILE = "watch.log"
INCOMPLETE_TIMEOUT_SECONDS = 600.0
"""After this time without a new file, a case that lacks referenced slices is checked or refused as it is."""
RETRY_SECONDS = 3600.0
"""A refusal may have had a transient cause, such as a full disk."""
_MAX_POLL_SECONDS, _MIN_POLL_SECONDS = 1.0, 0.05
FileStates = dict[Path, tuple[int, int]]
"""The size and the modification time of each file."""
_logger = logging.getLogger(__name__)


@dataclass
class _WatchedCase:
    item: BatchItem
    files: FileStates
    warnings: tuple[str, ...]
    due_time: float
    last_event: str = ""

    @property
    def modification_time(self) -> int:
        return max((time_ns for _, time_ns in self.files.values()), default=0)


@dataclass
class Watcher:
    directory: Path
    output_directory: Path
    settings: CheckSettings
    batch: Batch
    settle_seconds: float
    """How long a case's files must stay unchanged."""
    get_time: Callable[[], float] = time.monotonic
    _files: FileStates | None = None
    _cases: dict[str, _WatchedCase] = field(default_factory=dict)
    _instances: dict[Path, tuple[tuple[int, int] | None, Instance]] = field(default_factory=dict)
    _seen_messages: set[str] = field(default_factory=set)
    _last_failure: str = ""

    def __post_init__(self) -> None:
        if not self.directory.is_dir():
            raise InputError(f"{self.directory} is not a directory. Create it, or give the one that receives cases.")
        if not 0 <= self.settle_seconds < math.inf:
            raise InputError(f"--settle is {self.settle_seconds}; expected a finite number of seconds, at least 0.")
        for path in (self.directory, *self.settings.against):
            if self.output_directory.resolve().is_relative_to(path.resolve()):
                raise InputError(f"The output directory lies within {path}, which is watched. Choose one outside it.")
        require_writable(self.output_directory)

    def run_forever(self) -> NoReturn:
        self._log_event("started")
        try:
            while True:
                if not self.poll_safely():
                    time.sleep(min(_MAX_POLL_SECONDS, max(_MIN_POLL_SECONDS, self.settle_seconds / 2)))
        finally:
            self._log_event("stopped")

    def poll_safely(self) -> bool:
        """`poll_once`, which an error such as a lost network share must not end."""
        try:
            has_processed, self._last_failure = self.poll_once(), ""
        except Exception as error:
            if self._last_failure != repr(error):
                _logger.error("%s", error, exc_info=not isinstance(error, InputError | OSError))
                self._log_event(f"polling failed ({type(error).__name__}), and is repeated")
            has_processed, self._last_failure, self._files = False, repr(error), None
        return has_processed

    def poll_once(self) -> bool:
        """Look for changes, and process one case that is due. Returns whether there was one."""
        if not self.directory.is_dir():
            raise InputError(f"{self.directory} is not available.")
        files = _read_file_states([self.directory, *self.settings.against])
        if files != self._files:
            self._files = files
            with self._suppress_repeated_warnings():
                self._update_cases(files)
        due_names = [name for name, case in self._cases.items() if case.due_time <= self.get_time()]
        if due_names:
            # The newest first, so that the backlog after a restart does not delay today's patient.
            self._process_case(max(due_names, key=lambda name: self._cases[name].modification_time))
        return bool(due_names)

    def _update_cases(self, files: FileStates) -> None:
        self._instances = {path: entry for path, entry in self._instances.items() if path in files}
        cases = []
        with suppress(InputError):  # No contours have arrived yet.
            cases = list_directory_cases(self.directory, partial(self._read_instance, files))
        directories = self.settings.index_sources(is_cohort=True)
        items = [self.settings.create_item(case, directories) for case in cases]
        cases_by_reader = {id(item.read): case for item, case in zip(items, cases, strict=True)}
        items_by_name = assign_directories(items, self.output_directory, overwrite=self.batch.save_options.overwrite)
        watched_cases = {}
        for name, item in items_by_name.items():
            case = cases_by_reader[id(item.read)]
            paths = case.export.files if case.export else list(case.sources.values())
            states = _read_file_states([*paths, *(path for each in directories for path in each.find_sets(case))])
            # An unusable dose is not among the files, but changes the warnings.
            warnings = case.export.warnings if case.export else ()
            previous = self._cases.get(name)
            if previous and (previous.files, previous.warnings) == (states, warnings):
                watched_cases[name], previous.item = previous, item
                continue
            is_incomplete = self._lacks_slices(case, files)
            delay_seconds = max(self.settle_seconds, INCOMPLETE_TIMEOUT_SECONDS * is_incomplete)
            last_event = previous.last_event if previous else ""
            watched_cases[name] = _WatchedCase(item, states, warnings, self.get_time() + delay_seconds, last_event)
            if is_incomplete:
                self._log_case_event(name, watched_cases[name], "waiting for the slices that its contours reference")
        self._cases, refusals = watched_cases, read_refusals(self.output_directory)
        update_refusals(self.output_directory, items_by_name)
        if read_refusals(self.output_directory) != refusals:
            self._write_worklist()

    def _read_instance(self, files: FileStates, path: Path) -> Instance:
        if path not in self._instances or self._instances[path][0] != files.get(path):
            self._instances[path] = files.get(path), read_instance(path)
        return self._instances[path][1]

    def _lacks_slices(self, case: CheckInput, files: FileStates) -> bool:
        if not (case.export and case.export.series):
            return False
        present = case.export.series.instance_uids
        references = get_image_references(self._read_instance(files, case.contours).attributes)
        return any(uids & present and uids - present for series_uid, uids in references.items() if series_uid)

    def _process_case(self, name: str) -> None:
        case = self._cases[name]
        case.due_time = self.get_time() + RETRY_SECONDS
        (item_result,) = self.batch.process_items([(self.output_directory / name, case.item)])
        was_refused = name in read_refusals(self.output_directory)
        if item_result.error:
            record_error(item_result.directory, case.item, item_result.error)
            _logger.error("%s: %s", name, item_result.error)
            # The stored reason is free of paths.
            reason = read_refusals(self.output_directory).get(name) or "its result is locked, or has other options"
            event = f"refused: {reason}"
        else:
            remove_refusal(item_result.directory)
            case.due_time, summary = math.inf, item_result.summary
            verdict = "needs review" if summary["needs_review"] else "nothing flagged"
            action = "checked again" if item_result.is_updated else "checked"
            event = f"{action}: {summary['heading']}, {len(summary['findings'])} finding(s), {verdict}"
            event, case.last_event = "unchanged, skipped" if item_result.is_skipped else event, ""
        if was_refused or not item_result.is_skipped or not self._has_current_worklist(item_result.directory):
            self._write_worklist()
        self._log_case_event(name, case, event)

    def _has_current_worklist(self, result_directory: Path) -> bool:
        """A kill may have come between the result and the worklist."""
        path = self.output_directory / WORKLIST
        return path.exists() and path.stat().st_mtime >= (result_directory / SUMMARY).stat().st_mtime

    def _write_worklist(self) -> None:
        write_worklist(self.output_directory, partial(write_cohort_report, card=self.batch.card))

    def _log_case_event(self, name: str, case: _WatchedCase, event: str) -> None:
        if event != case.last_event:
            self._log_event(f"{name}: {event}")
            # A path may identify the patient, and a service's standard output is stored in a system log.
            if sys.stdout and sys.stdout.isatty():
                print(f"  input: {case.item.files['contours']}", flush=True)
        case.last_event = event

    def _log_event(self, event: str) -> None:
        line = f"{datetime.now().astimezone().isoformat(timespec='seconds')} {event}"
        print(line, flush=True)
        with suppress(OSError), (self.output_directory / LOG_FILE).open("a", encoding="utf-8") as log:
            print(line, file=log)

    @contextmanager
    def _suppress_repeated_warnings(self) -> Iterator[None]:
        """Discovery would otherwise repeat its warnings on all files whenever one file arrives."""

        def is_new(record: logging.LogRecord) -> bool:
            is_seen = record.getMessage() in self._seen_messages
            self._seen_messages.add(record.getMessage())
            return not is_seen

        handlers = list(logging.getLogger().handlers)
        for handler in handlers:
            handler.addFilter(is_new)
        try:
            yield
        finally:
            for handler in handlers:
                handler.removeFilter(is_new)


def _read_file_states(paths: Iterable[Path]) -> FileStates:
    states = {}
    for path in paths:
        for file in list_directory_tree(path).files if path.is_dir() else [path]:
            with suppress(OSError):
                status = file.stat()
                states[file] = status.st_size, status.st_mtime_ns
    return states
