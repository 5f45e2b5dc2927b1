"""The worker process: run requests in order, and exit as soon as the front end closes the pipe."""

import logging
import os
import queue
import threading
import traceback
from typing import IO, Any

from bayesqa.core.allocator import configure_allocator
from bayesqa.core.error_handling import convert_resource_error
from bayesqa.core.errors import InputError
from bayesqa.worker.channel import Parts, receive_messages, send_message, unpack_message


def serve_requests() -> None:
    configure_allocator()
    requests, replies = _take_standard_streams()

    def emit_event(event: str, *values: Any) -> None:
        send_message(replies, (event, values))

    class NoticeHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            emit_event("notice", record.getMessage())

    logging.getLogger("bayesqa").addHandler(NoticeHandler(logging.WARNING))
    emit_event("started", os.getpid())
    pending_requests: queue.SimpleQueue[Parts] = queue.SimpleQueue()
    threading.Thread(target=_receive_requests, args=(requests, pending_requests), daemon=True).start()
    while True:
        try:
            emit_event("done", _run_request(pending_requests.get(), emit_event))
        except Exception as error:
            emit_event("failed", describe_error(error))


def describe_error(error: Exception) -> str:
    if isinstance(converted := convert_resource_error(error), InputError):
        return str(converted)
    traceback.print_exception(error)
    if isinstance(error, ModuleNotFoundError):
        return f"The package {error.name} is missing. Install it, then try again."
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot use {error.filename or 'a file'}: {error.strerror}. Check the directory and its free space."
    return f"The work stopped on an unexpected error ({type(error).__name__}: {error}). The error log has the details."


def _run_request(request: Parts, emit_event: Any) -> Any:
    function, arguments = unpack_message(request)
    return function(emit_event, *arguments)


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Libraries may print, and on Windows loading one blocks for as long as another thread reads standard input."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _receive_requests(requests: IO[bytes], pending_requests: queue.SimpleQueue[Parts]) -> None:
    try:
        for request in receive_messages(requests):
            pending_requests.put(request)
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve_requests()
