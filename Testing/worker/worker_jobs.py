"""Jobs for the worker's tests. The worker imports them by name."""

import logging
import os
import sys
import time

import numpy as np

from bayesqa.core.errors import InputError


def double(emit_event, values):
    print("Libraries print.")
    emit_event("progress", 0.5, "Half")
    logging.getLogger("bayesqa.anything").warning("Mind %s", "this")
    return values * 2


def refuse(emit_event):
    raise InputError("The cause. The cure.")


def exhaust_memory(emit_event):
    return np.ones(2**60, np.uint8)


def crash(emit_event):
    os._exit(9)


def toil(emit_event):
    emit_event("progress", 0, "Started")
    while True:
        time.process_time()


def has_torch(emit_event):
    return "torch" in sys.modules
