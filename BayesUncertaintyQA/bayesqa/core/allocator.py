"""Process-wide settings of the allocator and the garbage collector, for the command and the worker."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_GC_THRESHOLD = 20_000


def configure_allocator() -> None:
    # Scanning the objects of torch, during its import and at exit, would take a fifth of a cold start.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    # Keep freed blocks: page faults on new ones would take longer than the networks' arithmetic.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)
