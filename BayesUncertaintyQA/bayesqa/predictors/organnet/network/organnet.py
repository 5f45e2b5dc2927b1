"""OrganNet2.5D (Chen et al. 2021) with the stochastic layers of Mody et al. 2024."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bayesqa.predictors.organnet.network.convolution import convolve_3d
from bayesqa.predictors.organnet.network.layers import Conv, FlipOutConv, ResidualBlock, UpsampleMerge
from bayesqa.predictors.organnet.network.noise import NoiseSource
from bayesqa.predictors.organnet.network.normalization import CHANNELS_PER_GROUP

STRIDE = (2, 4, 4)
"""An input's (z, y, x) size must be a multiple of this."""
_IN_PLANE = (1, 3, 3)


class OrganNet(nn.Module):
    """From (batch, 1, z, y, x) intensities to class logits. `flipout` is "middle", "head" or None."""

    def __init__(self, classes: int, flipout: str | None = None, dropout: float = 0.0) -> None:
        super().__init__()
        middle_conv = FlipOutConv if flipout == "middle" else Conv
        head_conv = FlipOutConv if flipout == "head" else Conv
        last = max(8, math.ceil(classes / CHANNELS_PER_GROUP) * CHANNELS_PER_GROUP)
        self.has_stochastic_middle = flipout == "middle" or dropout > 0
        self.project1 = nn.Conv3d(1, 16, 1)
        self.encoder1 = ResidualBlock(16, _IN_PLANE, gated=False)
        self.down1 = nn.Conv3d(16, 16, (1, 2, 2), (1, 2, 2))
        self.project2 = nn.Conv3d(16, 32, 1)
        self.encoder2 = ResidualBlock(32)
        self.down2 = nn.Conv3d(32, 32, 2, 2)
        self.encoder3 = ResidualBlock(32)
        self.middle = nn.ModuleList(
            ResidualBlock(32, dilations=(1, 3, 5, 9), conv=middle_conv, dropout=dropout) for _ in range(3)
        )
        self.merge3 = UpsampleMerge(32, 32, None)
        self.decoder3 = ResidualBlock(32)
        self.merge2 = UpsampleMerge(32, 16, (2, 2, 2))
        self.decoder2 = ResidualBlock(16, conv=head_conv)
        self.merge1 = UpsampleMerge(16, last, (1, 2, 2))
        self.decoder1 = ResidualBlock(last, _IN_PLANE, conv=head_conv)
        self.output = head_conv(last, classes, (1, 1, 1))

    def forward(self, x: Tensor, noise: NoiseSource | None = None) -> Tensor:
        return self.prepare_forward(x)(noise)

    def prepare_forward(self, x: Tensor) -> Callable[[NoiseSource | None], Tensor]:
        """Do the work that no sample changes, and return the function that finishes one batch of samples."""
        level1 = self.encoder1(_apply_convolution(self.project1, x).contiguous(memory_format=torch.channels_last_3d))
        level2 = self.encoder2(_apply_convolution(self.project2, _apply_convolution(self.down1, level1)))
        level3 = self.encoder3(_apply_convolution(self.down2, level2))
        skip1, skip2, skip3 = (
            self.merge1.project_skip(level1),
            self.merge2.project_skip(level2),
            self.merge3.project_skip(level3),
        )

        def through_middle(y: Tensor, noise: NoiseSource | None) -> Tensor:
            for block in self.middle:
                y = block(y, noise)
            return self.decoder3(self.merge3(y, skip3))

        shared = level3 if self.has_stochastic_middle else through_middle(level3, None)

        def finish(noise: NoiseSource | None) -> Tensor:
            y = shared if noise is None or len(noise) == 1 else shared.expand(len(noise), -1, -1, -1, -1)
            if self.has_stochastic_middle:
                y = through_middle(y, noise)
            y = self.decoder2(self.merge2(y, skip2), noise)
            return self.output(self.decoder1(self.merge1(y, skip1), noise), noise)

        return finish

    def compute_kl_divergence(self) -> Tensor:
        divergences = [layer.compute_kl_divergence() for layer in self.modules() if isinstance(layer, FlipOutConv)]
        return sum(divergences, self.output.bias.new_zeros(()))


def _apply_convolution(conv: nn.Conv3d, x: Tensor) -> Tensor:
    return convolve_3d(x, conv.weight, conv.bias, conv.stride)
