"""File work in a thread of Slicer's own process, which neither Cancel nor the exit of Slicer interrupts."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from bayesqa.core.error_handling import convert_resource_error
from bayesqa.core.errors import InputError


class BackgroundTasks:
    """Tasks run in order, and must touch no MRML node. Their callbacks run in the thread that polls."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._tasks: deque[tuple[Future, Callable[[Any], None], Callable[[InputError], None]]] = deque()

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def submit_task(
        self, task: Callable[[], Any], on_done: Callable[[Any], None], on_failed: Callable[[InputError], None]
    ) -> None:
        self._tasks.append((self._executor.submit(task), on_done, on_failed))

    def poll_task(self, timeout_seconds: float | None = 0.01) -> None:
        """Slicer runs other Python threads only during such a wait."""
        if not self._tasks or not wait([self._tasks[0][0]], timeout_seconds).done:
            return
        future, on_done, on_failed = self._tasks.popleft()
        try:
            value = future.result()
        except Exception as error:
            if not isinstance(converted := convert_resource_error(error), InputError):
                raise
            on_failed(converted)
        else:
            on_done(value)

    def wait_until_idle(self) -> None:
        while self._tasks:
            self.poll_task(None)
