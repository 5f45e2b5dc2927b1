"""Run independent array computations on several cores. numpy, scipy and SimpleITK release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")
_MAX_THREAD_COUNT = 4
"""Each thread holds the temporary arrays of one item."""


def map_in_threads(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """The outputs, in the order of `items`."""
    with ThreadPoolExecutor(min(_MAX_THREAD_COUNT, os.cpu_count() or 1)) as executor:
        return list(executor.map(function, items))
