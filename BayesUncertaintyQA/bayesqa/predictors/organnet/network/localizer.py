"""A small, coarse network that finds the structures in a whole scan.

OrganNet2.5D normalises over its whole input, so its answer depends on the field of view. This one's does not.
"""

from torch import Tensor, nn

STRIDE = 4
"""An input's size must be a multiple of this."""
_CHANNELS = 32


class Localizer(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(_create_layer(1, 4, stride=2), _create_layer(_CHANNELS))
        self.coarse = nn.Sequential(
            _create_layer(_CHANNELS, 2, stride=2),
            *(_create_layer(_CHANNELS, dilation=dilation) for dilation in (1, 2, 1, 3, 1)),
            nn.ConvTranspose3d(_CHANNELS, _CHANNELS, 2, 2),
        )
        self.output = nn.Sequential(_create_layer(_CHANNELS), nn.ConvTranspose3d(_CHANNELS, classes, 2, 2))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        return self.output(fine + self.coarse(fine))


def _create_layer(inputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Module:
    conv = nn.Conv3d(inputs, _CHANNELS, kernel, stride, (kernel - 1) // 2 * dilation, dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm3d(_CHANNELS, momentum=0.03), nn.ReLU(inplace=True))
