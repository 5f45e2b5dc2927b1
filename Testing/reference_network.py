"""OrganNet2.5D written the plain way, on stock torch layers: the oracle of the tests and the benchmarks' baseline."""

import torch
from torch import nn
from torch.nn import functional


class TextbookFlipOut(nn.Conv3d):
    """Two convolutions. `epsilon`, if set, replaces the random perturbation and its sign flips."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.rho = nn.Parameter(torch.randn_like(self.weight) * 0.1 - 3)
        self.epsilon = None

    def forward(self, x):
        if self.epsilon is None:
            epsilon = torch.randn_like(self.weight)
            before, after = (torch.randn(len(x), x.shape[1], 1, 1, 1, device=x.device).sign() for _ in range(2))
        else:
            epsilon, before, after = self.epsilon, 1, 1
        perturbation = self._conv_forward(x * before, functional.softplus(self.rho) * epsilon, None)
        return super().forward(x) + perturbation * after


class Gate(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.squeeze, self.excite = nn.Linear(channels, channels // 2), nn.Linear(channels // 2, channels)

    def forward(self, x):
        return x + x * self.excite(self.squeeze(x.mean((2, 3, 4))).relu()).sigmoid()[..., None, None, None]


class Block(nn.Module):
    def __init__(self, channels, depth=3, dilations=(1, 1), conv=nn.Conv3d, gated=True):
        super().__init__()
        self.convs = nn.ModuleList(
            conv(channels, channels, (depth, 3, 3), padding=(depth // 2, d, d), dilation=(1, d, d)) for d in dilations
        )
        self.norms = nn.ModuleList(nn.GroupNorm(channels // 4, channels) for _ in dilations)
        self.gate = Gate(channels) if gated else nn.Identity()

    def forward(self, x):
        y = x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            y = norm(conv(y)).relu()
        return self.gate(x + y)


class Merge(nn.Module):
    def __init__(self, channels, outputs, stride):
        super().__init__()
        self.up = nn.ConvTranspose3d(channels, channels, stride, stride) if stride else nn.Identity()
        self.project = nn.Conv3d(2 * channels, outputs, 1)

    def forward(self, x, skip):
        return self.project(torch.cat([self.up(x), skip], 1))


class Textbook(nn.Module):
    """With `all_3d`, the full-resolution kernels are 3 x 3 x 3, as in the authors' prostate code."""

    def __init__(self, classes, all_3d=False, flipout=TextbookFlipOut):
        super().__init__()
        depth = 3 if all_3d else 1
        self.project1, self.encoder1 = nn.Conv3d(1, 16, 1), Block(16, depth, gated=False)
        self.down1, self.project2, self.encoder2 = (
            nn.Conv3d(16, 16, (1, 2, 2), (1, 2, 2)),
            nn.Conv3d(16, 32, 1),
            Block(32),
        )
        self.down2, self.encoder3 = nn.Conv3d(32, 32, 2, 2), Block(32)
        self.middle = nn.Sequential(*(Block(32, dilations=(1, 3, 5, 9), conv=flipout) for _ in range(3)))
        self.merge3, self.decoder3 = Merge(32, 32, None), Block(32)
        self.merge2, self.decoder2 = Merge(32, 16, (2, 2, 2)), Block(16)
        self.merge1, self.decoder1 = Merge(16, 8, (1, 2, 2)), Block(8, depth)
        self.output = nn.Conv3d(8, classes, 1)

    def forward(self, x):
        level1 = self.encoder1(self.project1(x))
        level2 = self.encoder2(self.project2(self.down1(level1)))
        level3 = self.encoder3(self.down2(level2))
        y = self.decoder3(self.merge3(self.middle(level3), level3))
        y = self.decoder2(self.merge2(y, level2))
        return self.output(self.decoder1(self.merge1(y, level1)))

    def fix_draw(self, noise):
        """Use the weights that our network would draw from the same `Noise`."""
        for layer in self.modules():
            if isinstance(layer, TextbookFlipOut):
                layer.epsilon = noise.sample_normal(layer.weight.shape)[0]


def compute_reference_avu(probabilities, inaccurate, thresholds):
    """Equations 8 and 9, one threshold after another, with the sign of 8 put right. Classes are the first axis."""
    entropy = -(probabilities * probabilities.clamp(min=1e-12).log()).sum(0)
    confidence, doubt, losses = probabilities.amax(0), entropy.tanh(), []
    for threshold in thresholds:
        uncertain = entropy > threshold
        n_ac = (confidence * (1 - doubt) * (~inaccurate & ~uncertain)).sum()
        n_au = (confidence * doubt * (~inaccurate & uncertain)).sum()
        n_ic = ((1 - confidence) * (1 - doubt) * (inaccurate & ~uncertain)).sum()
        n_iu = ((1 - confidence) * doubt * (inaccurate & uncertain)).sum()
        losses.append(torch.log(1 + (n_au + n_ic) / (n_ac + n_iu + 1e-6)))
    return torch.stack(losses).mean()
