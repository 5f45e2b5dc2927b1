"""Training in several processes, as started by torchrun."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed

from bayesqa.predictors.organnet.network.device_config import DeviceConfig


@contextmanager
def join_process_group(device: str) -> Iterator[DeviceConfig]:
    """Join the other processes, if there are any, and give this one its own GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DeviceConfig.from_name(device)
        return
    if device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    device_config = DeviceConfig.from_name(device)
    # It is about axes of length one, whose strides mean nothing.
    warnings.filterwarnings("ignore", "Grad strides do not match")
    uses_nccl = device_config.device.type == "cuda" and distributed.is_nccl_available()
    distributed.init_process_group("nccl" if uses_nccl else "gloo")
    try:
        yield device_config
    finally:
        distributed.destroy_process_group()


def is_shared() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def get_rank() -> int:
    """Process 0 writes the files."""
    return int(os.environ.get("RANK", 0))
