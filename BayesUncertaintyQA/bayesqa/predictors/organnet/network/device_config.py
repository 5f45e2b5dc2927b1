"""Where the networks run, and in which precision."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bayesqa.core.errors import InputError

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def from_name(cls, device: str = "auto") -> "DeviceConfig":
        """The fastest precision that the device computes natively. `device` is auto, cpu or cuda."""
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError(
                "torch finds no CUDA GPU. Use the device 'auto' or 'cpu', or install a CUDA build of torch."
            )
        if device != "cpu" and torch.cuda.is_available() and _is_gpu_usable(is_required=device == "cuda"):
            has_bfloat16 = torch.cuda.get_device_capability()[0] >= 8
            return cls(
                torch.device("cuda", torch.cuda.current_device()), torch.bfloat16 if has_bfloat16 else torch.float32
            )
        # Older torch cannot tell native bfloat16 from its slow emulation.
        is_native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
        return cls(torch.device("cpu"), torch.bfloat16 if is_native() else torch.float32)

    def __str__(self) -> str:
        name = f"GPU ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else "CPU"
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"

    def to_network_input(self, intensities: Tensor | np.ndarray) -> Tensor:
        """From (batch, z, y, x) normalised intensities, which lie around 1, to what the networks take."""
        centered = (torch.as_tensor(intensities, device=self.device) - 1) * 2
        return centered[:, None].to(self.dtype, memory_format=torch.channels_last_3d)

    def enable_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def _is_gpu_usable(*, is_required: bool) -> bool:
    """torch also reports a GPU as available if it has no kernels for it, or if its memory is full."""
    try:
        probe = torch.ones((1, 1, 3, 3, 3), device="cuda")
        torch.nn.functional.conv3d(probe, probe).item()
    except RuntimeError as error:
        cause = f"torch cannot use the GPU ({str(error).splitlines()[0]})."
        if is_required:
            raise InputError(f"{cause} Use the device 'auto' or 'cpu', or install a torch built for it.") from error
        _logger.warning("%s Continuing on the CPU.", cause)
        return False
    return True
