"""Convolution by whichever route is fastest. Every route gives the same numbers."""

import torch
from torch import Tensor
from torch.nn import functional

_NARROW_CHANNELS = 8
_HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_SMALL_VOLUME = 20480
"""Channels x z x y, up to which torch gives a single float32 volume to a kernel that is eight times slower."""


def convolve_3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, ...] = (1, 1, 1),
    padding: tuple[int, ...] = (0, 0, 0),
    dilation: tuple[int, ...] = (1, 1, 1),
) -> Tensor:
    """In the precision of `x`, while the parameters stay in float32."""
    is_narrow = x.is_cpu and _HAS_WIDE_VECTORS and x.shape[1] == len(weight) == _NARROW_CHANNELS
    if is_narrow and padding[2] == 1 and x.shape[4] % 2 == 0:
        paired = convolve_3d(
            _regroup_channels(x, 2 * _NARROW_CHANNELS), *_expand_kernel_for_pairs(weight, bias), padding=padding
        )
        return _regroup_channels(paired, _NARROW_CHANNELS)
    weight = weight.to(x.dtype, memory_format=torch.channels_last_3d)
    bias = None if bias is None else bias.to(x.dtype)
    if weight.shape[2] == stride[0] == 1 and (x.is_cuda or torch.is_grad_enabled()):
        # In 3D, cuDNN has no tensor-core kernel for some of these, and the CPU's backward pass takes the slow kernel
        # for a small volume. Channels-last slices are a batch of images.
        slices = x.transpose(1, 2).flatten(0, 1)
        output = functional.conv2d(slices, weight[:, :, 0], bias, stride[1:], padding[1:], dilation[1:])
        return output.unflatten(0, (len(x), -1)).transpose(1, 2)
    if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        is_small = len(x) == 1 and x.shape[1:4].numel() <= _SMALL_VOLUME
        if is_small and padding[0] == 1 and torch.is_grad_enabled():
            # The backward pass cannot be told which kernel to use, but it takes the fast one for a batch.
            halves = convolve_3d(_split_halves(x), weight, bias, stride, (0, *padding[1:]), dilation)
            return _join_halves(halves)[:, :, : x.shape[2]]
        return torch.mkldnn_convolution(x, weight, bias, padding, stride, dilation, 1)
    return functional.conv3d(x, weight, bias, stride, padding, dilation)


def upsample_and_add(x: Tensor, weight: Tensor, skip: Tensor) -> Tensor:
    """`skip` plus a transposed convolution whose stride is its kernel size. A matrix product is faster at it."""
    blocks = x.permute(0, 2, 3, 4, 1) @ weight.permute(0, 2, 3, 4, 1).flatten(1).to(x.dtype)
    blocks = blocks.unflatten(-1, (*weight.shape[2:], -1)).permute(0, 1, 4, 2, 5, 3, 6, 7)
    total = skip.permute(0, 2, 3, 4, 1).reshape(len(skip), *blocks.shape[1:]) + blocks
    return total.reshape(len(x), *skip.shape[2:], -1).permute(0, 4, 1, 2, 3)


def _split_halves(x: Tensor) -> Tensor:
    """A volume as a batch of its lower and upper half, each with one more slice at both ends."""
    depth = (x.shape[2] + 1) // 2
    padded = functional.pad(x, (0, 0, 0, 0, 1, 1 + x.shape[2] % 2))
    return torch.cat([padded[:, :, : depth + 2], padded[:, :, depth:]])


def _join_halves(halves: Tensor) -> Tensor:
    return halves.permute(0, 2, 3, 4, 1).flatten(0, 1)[None].permute(0, 4, 1, 2, 3)


def _regroup_channels(x: Tensor, channels: int) -> Tensor:
    """Eight channels fill half a vector register, so view neighbours along x as one voxel, or the other way round."""
    return x.permute(0, 2, 3, 4, 1).reshape(len(x), *x.shape[2:4], -1, channels).permute(0, 4, 1, 2, 3)


def _expand_kernel_for_pairs(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The kernel that does for pairs of voxels what a kernel three wide does for single ones."""
    taps = functional.pad(weight, (2, 2))
    blocks = [torch.cat([taps[..., 1 + source - target :: 2][..., :3] for source in (0, 1)], 1) for target in (0, 1)]
    return torch.cat(blocks), None if bias is None else bias.repeat(2)
