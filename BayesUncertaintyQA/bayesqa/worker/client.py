"""The worker's client. Requests are asynchronous, and every callback runs in the thread that calls `poll_event`."""

import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.worker.channel import receive_messages, send_message, unpack_message

_WORKER_EXIT_MESSAGE = (
    "The background process stopped, perhaps for lack of memory. Close other programs, then try again."
)
_logger = logging.getLogger(__name__)


def _ignore_event(*values: Any) -> None:
    """The default callback."""


@dataclass(eq=False)
class WorkerRequest:
    """A call of `function(emit_event, *arguments)` in the worker. `emit_event("x", ...)` calls `on_x(...)` here."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    on_done: Callable[[Any], None] = _ignore_event
    on_failed: Callable[[str], None] = _logger.warning
    on_progress: Progress = ignore_progress
    on_preview: Callable[..., None] = _ignore_event
    on_notice: Callable[[str], None] = _logger.warning


class Worker:
    """Starts its process with the first job, and again after a `stop_process` or a crash."""

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._requests: deque[WorkerRequest] = deque()

    @property
    def is_busy(self) -> bool:
        return bool(self._requests)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def submit_request(self, request: WorkerRequest) -> None:
        if self._process and not self._requests and self._process.popen.poll() is not None:
            self.stop_process()
        self._process = self._process or _Process()
        self._requests.append(request)
        self._process.outbox.put((request.function, request.arguments))

    def poll_event(self, seconds: float = 0.01) -> None:
        """Deliver at most one event. Slicer runs other Python threads only during such a wait."""
        if not self._process:
            return
        try:
            kind, content = self._process.inbox.get(timeout=seconds)
        except queue.Empty:
            return
        if kind == "output":
            _logger.info("%s", content)
        elif kind == "closed":
            requests = list(self._requests)
            self.stop_process()
            for request in requests:
                request.on_failed(_WORKER_EXIT_MESSAGE)
        else:
            event, values = unpack_message(content)
            if event == "started":
                (self._process.pid,) = values
            elif self._requests:
                request = self._requests.popleft() if event in ("done", "failed") else self._requests[0]
                getattr(request, f"on_{event}")(*values)

    def poll_events(self) -> None:
        """Deliver all events that have arrived, for a front end that polls seldom."""
        self.poll_event()
        while self._process and not self._process.inbox.empty():
            self.poll_event()

    def wait_until_idle(self, seconds: float = 3600) -> None:
        """For scripts: deliver events until every job has ended."""
        deadline = time.monotonic() + seconds
        while self.is_busy:
            if time.monotonic() > deadline:
                raise TimeoutError(f"The worker is still busy after {seconds} s.")
            self.poll_event()

    def stop_process(self) -> None:
        """End the process at once. Its jobs are dropped, and none of their callbacks runs."""
        self._requests.clear()
        if self._process:
            self._process.kill_process()
            self._process = None


class _Process:
    def __init__(self) -> None:
        self.pid: int | None = None
        """Reported by the worker itself, since Slicer's Python is a launcher with a child."""
        self.inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.popen: Any = subprocess.Popen(
            [sys.executable, "-m", "bayesqa.worker"],
            cwd=Path(__file__).parents[2],  # So that it imports this copy of the package.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._writer, *_ = threads = [
            threading.Thread(target=target, daemon=True)
            for target in (self._write_requests, self._read_events, self._read_output)
        ]
        for thread in threads:
            thread.start()

    def kill_process(self) -> None:
        if self.pid and self.popen.poll() is None:
            with suppress(OSError):
                os.kill(self.pid, signal.SIGTERM)
        self.popen.kill()
        self.outbox.put(None)
        # A worker that has not yet reported its process ID exits when its input closes.
        self._writer.join(0.1)
        self.popen.wait()

    def _write_requests(self) -> None:
        with suppress(OSError), self.popen.stdin as pipe:
            while (request := self.outbox.get()) is not None:
                send_message(pipe, request)
                del request  # It may hold a scan.

    def _read_events(self) -> None:
        with self.popen.stdout as pipe:
            try:
                for parts in receive_messages(pipe):
                    self.inbox.put(("message", parts))
            finally:
                self.inbox.put(("closed", None))

    def _read_output(self) -> None:
        with self.popen.stderr as pipe:
            for line in pipe:
                self.inbox.put(("output", line.decode(errors="replace").rstrip()))
