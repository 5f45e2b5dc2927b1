"""Errors that the machine's resources cause, as opposed to faults of this program."""

import errno

from bayesqa.core.errors import InputError

_FILE_SYSTEM_ERRNOS = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM, errno.EBUSY, errno.EIO),
    *(errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG),
)
# torch and ITK raise RuntimeError for a failed allocation.
_ALLOCATION_MESSAGES = ("allocate memory", "enough memory", "out of memory", "bad_alloc", "bad allocation")


def convert_resource_error(error: Exception) -> Exception:
    """Return an `InputError` for exhausted memory or an unusable path, and any other `error` unchanged.

    The new error has no traceback, so it does not keep the failed computation's arrays alive.
    """
    if _is_out_of_memory(error):
        if "CUDA" in str(error):
            return InputError("There is not enough memory on the GPU. Close other GPU programs, or use --device cpu.")
        return InputError("There is not enough memory. Close other programs or crop the scan, then try again.")
    if isinstance(error, OSError) and error.errno in _FILE_SYSTEM_ERRNOS:
        return InputError(
            f"Cannot use {error.filename or 'the disk'}: {error.strerror}. Free disk space, or choose another path."
        )
    return error


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    if isinstance(error, RuntimeError) and any(message in str(error) for message in _ALLOCATION_MESSAGES):
        return True
    # A reader may have reported a failed allocation as a damaged file.
    return error.__cause__ is not None and _is_out_of_memory(error.__cause__)
