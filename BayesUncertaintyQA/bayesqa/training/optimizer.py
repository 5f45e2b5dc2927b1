"""Muon (Jordan et al. 2024) for the convolution kernels and Adam for the rest.

torch's own Muon takes matrices only, and is missing from the older versions that Slicer on macOS is held to.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.1
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class MuonOptimizer:
    def __init__(self, network: nn.Module) -> None:
        self._kernels: dict[torch.Size, list[Tensor]] = defaultdict(list)
        self._others = []
        for name, parameter in network.named_parameters():
            if name.endswith("weight") and parameter.ndim == 5 and min(parameter.shape[:2]) >= 8:
                self._kernels[parameter.shape].append(parameter)
            else:
                self._others.append(parameter)
        self._momenta = [torch.zeros_like(torch.stack(group).flatten(2)) for group in self._kernels.values()]
        self._adam = torch.optim.Adam(self._others, betas=(0.9, 0.99), eps=1e-12, foreach=True)

    @torch.no_grad()
    def update_parameters(self, rate: float) -> None:
        for group, momentum in zip(self._kernels.values(), self._momenta, strict=True):
            gradient = torch.stack([kernel.grad for kernel in group]).flatten(2)  # type: ignore[misc]
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            # The factor gives the update the size that Adam's has, so that one rate serves both.
            updates = (
                _orthogonalize_matrices(gradient.lerp_(momentum, _MOMENTUM)) * 0.2 * max(gradient.shape[1:]) ** 0.5
            )
            torch._foreach_mul_(group, 1 - rate * _WEIGHT_DECAY)
            torch._foreach_sub_(group, updates.view(-1, *group[0].shape).unbind(), alpha=rate)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()

    def get_state(self) -> dict[str, Tensor]:
        adam = self._adam.state_dict()["state"]
        return {f"muon.{index}": momentum for index, momentum in enumerate(self._momenta)} | {
            f"adam.{index}.{name}": value for index, state in adam.items() for name, value in state.items()
        }

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        adam: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            kind, index, *name = key.split(".")
            if kind == "muon":
                self._momenta[int(index)].copy_(value)
            else:
                adam[int(index)][name[0]] = value
        self._adam.load_state_dict({**self._adam.state_dict(), "state": adam})


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring every singular value of each matrix close to 1."""
    a, b, c = _NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, b * gram + c * gram @ gram, x, beta=a)
    return x
