"""An exclusive lock between processes, which the operating system releases when its holder is killed.

It uses the standard library only, because Slicer saves reviews before any package has been installed.
"""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesqa.core.errors import InputError

_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.05
_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class LockTimeoutError(InputError):
    """Another process held the lock for longer than the timeout."""


@contextmanager
def acquire_lock(lock_path: Path, resource_name: str) -> Iterator[None]:
    """Hold `lock_path`, which exists only while it is held. The lock is not reentrant."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while (descriptor := _try_lock(lock_path)) is None:
        if time.monotonic() > deadline:
            raise LockTimeoutError(
                f"Another process is writing {resource_name} (timeout after {_TIMEOUT_SECONDS} s). "
                "Run the command again when it has finished."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)
    try:
        yield
    finally:
        # Windows cannot unlink an open file. POSIX must unlink first, or it could remove the next holder's file.
        if sys.platform == "win32":
            os.close(descriptor)
        with suppress(OSError):
            lock_path.unlink()
        if sys.platform != "win32":
            os.close(descriptor)


def _try_lock(lock_path: Path) -> int | None:
    """Return the locked file descriptor, or None if the lock is held elsewhere."""
    # A lock file that another user's killed process left may be read-only, which suffices for a local lock.
    is_read_only = lock_path.exists() and not os.access(lock_path, os.W_OK)
    try:
        descriptor = os.open(lock_path, os.O_RDONLY if is_read_only else os.O_CREAT | os.O_RDWR, 0o666)
    except PermissionError:
        if os.path.lexists(lock_path):  # On Windows, its holder is deleting it.
            return None
        raise
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The previous holder may have unlinked the file after it was opened here.
        if os.path.samestat(os.fstat(descriptor), lock_path.stat()):
            return descriptor
    except OSError as error:
        if error.errno in _UNSUPPORTED_ERRNOS:
            return descriptor
    os.close(descriptor)
    return None
