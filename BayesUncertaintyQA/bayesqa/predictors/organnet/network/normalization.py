"""Group normalisation and ReLU at memory speed.

torch vectorises channels-last kernels over the channels, and 8 to 32 of them leave most lanes idle. Viewing several
voxels as one row gives the same numbers from its batch-normalisation kernels, up to ten times faster.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

CHANNELS_PER_GROUP = 4
_ROW_LENGTH = 128
_EPSILON = 1e-5


def to_wide_rows(x: Tensor) -> Tensor:
    """View a channels-last volume as (batch, rows, several voxels' channels)."""
    batch, channels = x.shape[:2]
    voxels_per_row = math.gcd(x.shape[2:].numel(), 2 ** max(0, (_ROW_LENGTH // channels).bit_length() - 1))
    return x.permute(0, 2, 3, 4, 1).reshape(batch, -1, voxels_per_row * channels)


def from_wide_rows(rows: Tensor, like: Tensor) -> Tensor:
    """Undo `to_wide_rows`."""
    return rows.view(len(like), *like.shape[2:], like.shape[1]).permute(0, 4, 1, 2, 3)


class NormReLU(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        # On a GPU, group_norm reduces each group in one thread block, and converts `x` from channels-last and back.
        # On a CPU, addcmul is slow for mixed types.
        if not torch.is_grad_enabled() and (x.is_cuda or x.dtype == torch.float32):
            return _normalize_in_place(x, self.weight, self.bias)
        if len(x) == 1:
            return _WideNormReLU.apply(x, self.weight, self.bias)
        groups = x.shape[1] // CHANNELS_PER_GROUP
        return functional.group_norm(x, groups, self.weight.to(x.dtype), self.bias.to(x.dtype), _EPSILON).relu_()


def _normalize_in_place(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows = to_wide_rows(x)
    repeats = rows.shape[2] // len(weight)
    if x.is_cuda:
        means = rows.mean(1, dtype=torch.float32)
        squares = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float32).square() / rows.shape[1]
        variances = squares - means.square()
    else:
        means, variances = map(torch.stack, zip(*map(_compute_column_moments, rows), strict=True))
    mean, variance = _pool_moments(means, variances, repeats)
    scale = (variance.clamp(min=0) + _EPSILON).rsqrt() * weight.repeat(repeats)
    shift = bias.repeat(repeats) - mean * scale
    return from_wide_rows(torch.addcmul(shift[:, None], rows, scale[:, None], out=rows).relu_(), x)


def _compute_column_moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    # Running statistics in float32 make the kernel answer in float32.
    running_mean, running_variance = rows.new_zeros((2, rows.shape[1]), dtype=torch.float32)
    return torch.batch_norm_update_stats(rows, running_mean, running_variance, 0.0)


def _pool_moments(means: Tensor, variances: Tensor, repeats: int) -> tuple[Tensor, Tensor]:
    """From the mean and variance of each column to those of its group."""
    mean = _compute_group_mean(means, repeats)
    return mean, _compute_group_mean(variances + (means - mean).square(), repeats)


class _WideNormReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        rows = to_wide_rows(x)[0]
        repeats = rows.shape[1] // len(weight)
        weight, bias = weight.repeat(repeats), bias.repeat(repeats)
        mean, variance = _pool_moments(*_compute_column_moments(rows), repeats)
        y = from_wide_rows(torch.batch_norm(rows, weight, bias, mean, variance, False, 0.0, _EPSILON, False).relu_(), x)
        ctx.save_for_backward(rows, y, weight, mean, variance)
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, y, weight, mean, variance = ctx.saved_tensors
        repeats = rows.shape[1] // y.shape[1]
        gradient = torch.ops.aten.threshold_backward(to_wide_rows(upstream)[0], to_wide_rows(y)[0], 0)
        scale = (variance + _EPSILON).rsqrt()
        _, by_weight, by_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, rows, weight, None, None, mean, scale, True, _EPSILON, [False, True, True]
        )
        slope, offset = (
            -scale / len(rows) * _compute_group_mean(weight * sums, repeats) for sums in (by_weight, by_bias)
        )
        by_input = torch.batch_norm(rows, slope, offset, mean, variance, False, 0.0, _EPSILON, False)
        by_input.addcmul_(gradient, (weight * scale).to(rows.dtype))
        return from_wide_rows(by_input, y), by_weight.view(repeats, -1).sum(0), by_bias.view(repeats, -1).sum(0)


def _compute_group_mean(columns: Tensor, repeats: int) -> Tensor:
    """Give each column of a widened volume the mean over its group."""
    grouped = columns.unflatten(-1, (repeats, -1, CHANNELS_PER_GROUP))
    return grouped.mean((-3, -1), keepdim=True).expand_as(grouped).flatten(-3)
