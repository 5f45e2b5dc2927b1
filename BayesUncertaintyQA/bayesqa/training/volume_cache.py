"""Training cases as arrays on disk, mapped when needed, so that memory does not grow with their number."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class MemmapVolume:
    """A (channel, z, y, x) array, placed in a frame of mm that all fields of a case share."""

    file: BinaryIO
    offset: int
    channels: int
    origin: np.ndarray
    spacing_zyx: np.ndarray
    shape: np.ndarray

    @classmethod
    def from_array(cls, file: BinaryIO, array: np.ndarray, origin: np.ndarray, steps: np.ndarray) -> "MemmapVolume":
        offset = file.seek(0, os.SEEK_END)
        file.write(array.astype(np.float16).tobytes())
        file.flush()
        return cls(file, offset, len(array), origin, steps, np.array(array.shape[1:]))

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.origin - self.spacing_zyx / 2, self.origin + (self.shape - 0.5) * self.spacing_zyx

    def sample_lattice(
        self, lattice: np.ndarray, shape: tuple[int, ...], device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """Values, and whether they lie within the field, at the points that a coarse (3, z, y, x) lattice spans."""
        indices = (lattice - self.origin[:, None, None, None]) / self.spacing_zyx[:, None, None, None]
        start = np.clip(np.floor(indices.min((1, 2, 3))), 0, self.shape - 1).astype(int)
        stop = np.clip(np.ceil(indices.max((1, 2, 3))) + 1, start + 1, self.shape).astype(int)
        stored = np.memmap(self.file, np.float16, "r", self.offset, (self.channels, *self.shape))
        part = np.array(stored[(slice(None), *map(slice, start, stop))])
        scaled = (np.moveaxis(indices, 0, -1) - start + 0.5) / (stop - start) * 2 - 1
        points = upsample_trilinear(to_device(np.moveaxis(scaled[..., ::-1], -1, 0).copy(), device), shape)
        values = functional.grid_sample(
            to_device(part, device)[None],
            points.permute(1, 2, 3, 0)[None],
            padding_mode="border",
            align_corners=False,
        )
        return values[0], points.abs().amax(0) <= 1


@dataclass(frozen=True)
class TrainingSubject:
    """One case, as one network is trained on it."""

    image: MemmapVolume
    masks: MemmapVolume
    """The fraction of each voxel that each class fills, without the background."""
    known: tuple[bool, ...]
    centers: np.ndarray
    """(points, 3) positions within the labelled structures."""
    source_index: int = 0
    is_coarse: bool = False
    """Whether its voxels are much larger than those that the model is planned for."""


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """As float32. From pinned memory, a copy need not wait for the GPU to finish what it was given before."""
    values = torch.from_numpy(array)
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True).float()


def select_channels(values: Tensor, indices: Sequence[int], axis: int = 0) -> Tensor:
    """Indexing with a list would copy it to the GPU, and wait."""
    return torch.stack([values.select(axis, index) for index in indices], axis)


def upsample_trilinear(coarse: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Trilinear from corner to corner, as one small matrix product for each axis of (..., z, y, x)."""
    along_z, along_y, along_x = (
        _compute_interpolation_matrix(old, new, coarse.device)
        for old, new in zip(coarse.shape[-3:], shape, strict=True)
    )
    planes = along_y @ coarse @ along_x.T
    return (along_z @ planes.flatten(-2)).unflatten(-1, shape[1:])


@cache
def _compute_interpolation_matrix(old: int, new: int, device: torch.device) -> Tensor:
    return (1 - (torch.linspace(0, old - 1, new)[:, None] - torch.arange(old)).abs()).clamp(min=0).to(device)
