"""The layers of OrganNet2.5D. Tensors are (batch, channel, z, y, x)."""

from statistics import NormalDist

import torch
from torch import Tensor, nn
from torch.nn import functional

from bayesqa.predictors.organnet.network.convolution import convolve_3d, upsample_and_add
from bayesqa.predictors.organnet.network.noise import NoiseSource
from bayesqa.predictors.organnet.network.normalization import NormReLU, from_wide_rows, to_wide_rows

Triple = tuple[int, int, int]


class Conv(nn.Module):
    """A convolution that keeps the size of its input. Dilation is in plane."""

    def __init__(self, inputs: int, outputs: int, kernel: Triple, dilation: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, *kernel) * 0.1)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.dilation = (1, dilation, dilation)
        self.padding = tuple(size // 2 * step for size, step in zip(kernel, self.dilation, strict=True))

    def forward(self, x: Tensor, noise: NoiseSource | None = None) -> Tensor:
        return self.apply_kernel(x, self.weight, self.bias)

    def apply_kernel(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return convolve_3d(x, weight, bias, padding=self.padding, dilation=self.dilation)


class FlipOutConv(Conv):
    """Gaussian weights with a standard normal prior (Wen et al. 2018). Without noise it uses their means."""

    def __init__(self, inputs: int, outputs: int, kernel: Triple, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, dilation)
        self.rho = nn.Parameter(torch.randn_like(self.weight) * 0.1 - 3)

    @property
    def sigma(self) -> Tensor:
        return functional.softplus(self.rho)

    def compute_kl_divergence(self) -> Tensor:
        sigma = self.sigma
        return (0.5 * (sigma**2 + self.weight**2 - 1) - sigma.log()).sum()

    def forward(self, x: Tensor, noise: NoiseSource | None = None) -> Tensor:
        if noise is None:
            return super().forward(x)
        perturbations = self.sigma * noise.sample_normal(self.weight.shape)
        if len(noise) < len(x):
            return super().forward(x) + self._apply_flipout(x, perturbations[0], noise)
        # With a perturbation for each example the sign flips change nothing, and one convolution is enough.
        # One grouped convolution is slower than these, since it has to transpose the batch twice.
        kernels = (
            (self.weight + perturbations).permute(0, 1, 3, 4, 5, 2).to(x.dtype, memory_format=torch.contiguous_format)
        )
        bias = self.bias.to(x.dtype)
        outputs = [
            self.apply_kernel(example, kernel.permute(0, 4, 1, 2, 3), bias)
            for example, kernel in zip(x.split(1), kernels, strict=True)
        ]
        return outputs[0] if len(x) == 1 else torch.cat(outputs)

    def _apply_flipout(self, x: Tensor, perturbation: Tensor, noise: NoiseSource) -> Tensor:
        """Share one perturbation across a batch, decorrelated by random signs."""
        before, after = (
            noise.sample_normal((len(x), channels, 1, 1, 1))[0].sign().to(x.dtype)
            for channels in (perturbation.shape[1], perturbation.shape[0])
        )
        return self.apply_kernel(x * before, perturbation, None) * after


class SqueezeExcitation(nn.Module):
    """Squeeze and excite, applied as x + x * gate."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, channels // 2)
        self.excite = nn.Linear(channels // 2, channels)

    def forward(self, x: Tensor) -> Tensor:
        rows = to_wide_rows(x)
        means = rows.sum(1).float().unflatten(1, (-1, x.shape[1])).mean(1) / rows.shape[1]
        gate = self.excite(self.squeeze(means).relu()).sigmoid()
        return from_wide_rows(rows * (1 + gate).to(x.dtype).repeat(1, rows.shape[2] // x.shape[1])[:, None], x)


class ResidualBlock(nn.Module):
    """Convolutions with group normalisation and ReLU, added to the input, then gated."""

    def __init__(
        self,
        channels: int,
        kernel: Triple = (3, 3, 3),
        dilations: tuple[int, ...] = (1, 1),
        conv: type[Conv] = Conv,
        gated: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(channels, channels, kernel, dilation) for dilation in dilations)
        self.norms = nn.ModuleList(NormReLU(channels) for _ in dilations)
        self.gate = SqueezeExcitation(channels) if gated else nn.Identity()
        self.dropout = dropout

    def forward(self, x: Tensor, noise: NoiseSource | None = None) -> Tensor:
        y = x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            y = norm(conv(y, noise))
            if self.dropout and noise is not None:
                is_kept = noise.sample_normal((y.shape[1], 1, 1, 1)) > NormalDist().inv_cdf(self.dropout)
                y = y * (is_kept / (1 - self.dropout)).to(y.dtype)
        return self.gate(x + y)


class UpsampleMerge(nn.Module):
    """A transposed convolution, concatenation with a skip and a 1 x 1 x 1 projection, as two smaller steps.

    The projection is linear, so its skip half can be computed once for all samples, and its other half folds into the
    transposed convolution.
    """

    def __init__(self, channels: int, outputs: int, stride: Triple | None) -> None:
        super().__init__()
        self.up = nn.ConvTranspose3d(channels, channels, stride, stride) if stride else None
        self.project = nn.Conv3d(2 * channels, outputs, 1)

    def project_skip(self, skip: Tensor) -> Tensor:
        """The part of the output that does not depend on the other input."""
        projection, skip_projection = self.project.weight.chunk(2, 1)
        bias = self.project.bias
        if self.up is not None:
            assert self.up.bias is not None
            bias = functional.linear(self.up.bias, projection.flatten(1), bias)
        return convolve_3d(skip, skip_projection, bias)

    def forward(self, x: Tensor, projected_skip: Tensor) -> Tensor:
        projection = self.project.weight.chunk(2, 1)[0]
        if self.up is None:
            return convolve_3d(x, projection, None).add_(projected_skip)
        return upsample_and_add(
            x, torch.einsum("imzyx,om->iozyx", self.up.weight, projection.flatten(1)), projected_skip
        )
