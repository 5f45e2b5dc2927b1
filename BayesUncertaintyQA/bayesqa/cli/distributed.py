"""Distribute a batch over the processes that torchrun starts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def select_process_items(items: Sequence[Item], device: str, prepare: Callable[[], None]) -> Iterator[Sequence[Item]]:
    """Yield this process's part of `items`, after rank 0 has called `prepare`.

    The exit is a barrier, because torchrun kills all processes as soon as one reports a refused scan.
    """
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if rank == 0:
        prepare()
    if "TORCHELASTIC_RUN_ID" not in os.environ or processes == 1:
        yield items[rank::processes]
        return
    import torch
    from torch import distributed

    if device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=timedelta(days=7))
    distributed.barrier()
    yield items[rank::processes]
    distributed.barrier()
    distributed.destroy_process_group()
