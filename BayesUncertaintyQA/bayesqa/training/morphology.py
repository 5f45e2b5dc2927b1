"""Dilation of boolean (z, y, x) tensors, on whichever device they lie."""

import torch
from torch import Tensor


def dilate_mask(mask: Tensor, shifts: range, axes: tuple[int, ...] = (1, 2)) -> Tensor:
    """By a box, in plane unless told otherwise. It wraps around, which a patch's edge can bear."""
    for axis in axes:
        mask = torch.stack([mask.roll(shift, axis) for shift in shifts]).view(torch.uint8).amax(0).view(torch.bool)
    return mask
