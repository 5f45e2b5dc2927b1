"""Read the next case of a worklist in the worker while the open one is reviewed."""

from functools import partial
from pathlib import Path

from bayesqa.output import result_directory
from bayesqa.worker import jobs
from bayesqa.worker.client import WorkerRequest
from bayesqa.worker.saved_review import SavedReview
from BayesUncertaintyQALib.logic import cohort
from BayesUncertaintyQALib.logic.runner import Runner


class CasePrefetcher:
    """It holds one case, outside the scene."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._key: tuple[object, ...] | None = None
        self._saved: SavedReview | None = None
        self._notices: list[str] = []

    @property
    def is_loaded(self) -> bool:
        return self._saved is not None

    def prefetch_case(self, directory: Path) -> None:
        key = _get_key(directory)
        if key == self._key and (self._saved or self._runner.worker.is_busy):
            return
        self._key, self._saved, self._notices = key, None, []

        def store_case(saved: SavedReview) -> None:
            if self._key == key:
                self._saved = saved

        # An error is shown when the case is opened, which then reads it again.
        request = WorkerRequest(
            jobs.open_saved, (directory, None), store_case, lambda _: None, on_notice=self._notices.append
        )
        self._runner.submit_request(request)

    def open_case(self, directory: Path, moved_scan: Path | None = None) -> None:
        """Like `cohort.open_saved`. The prefetched case is used unless its result or its reviews have changed since."""
        is_prefetched = not moved_scan and _get_key(directory) == self._key
        if is_prefetched and (saved := self._saved):
            self._key = self._saved = None
            self._runner.finish_immediately(
                partial(cohort.create_case, self._runner.scene, directory, saved), self._notices
            )
        elif is_prefetched and self._runner.worker.is_busy:
            self._runner.start_job(jobs.wait_for_queue, (), lambda _: self.open_case(directory))
        else:
            cohort.open_saved(self._runner, directory, moved_scan)


def _get_key(directory: Path) -> tuple[object, ...]:
    paths = (directory / name for name in (result_directory.SUMMARY, result_directory.LABELS))
    times = [path.stat().st_mtime_ns for path in paths if path.exists()]
    return directory, times, result_directory.list_review_directories(directory)
