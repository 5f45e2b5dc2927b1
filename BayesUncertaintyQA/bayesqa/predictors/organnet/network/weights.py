"""All the networks of one model, and their file."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import nn

from bayesqa.core.methods import METHODS
from bayesqa.core.model_card import ModelCard
from bayesqa.core.storage import write_atomically
from bayesqa.predictors.organnet.network.localizer import Localizer
from bayesqa.predictors.organnet.network.organnet import OrganNet


class Networks(nn.Module):
    def __init__(self, card: ModelCard) -> None:
        super().__init__()
        method, classes = METHODS[card.method], len(card.structures) + 1
        self.locator = Localizer(classes).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self._member_count = card.members
        self.members = nn.ModuleList(
            OrganNet(region.class_count, method.flipout, method.dropout)
            for region in card.plan.regions
            for _ in range(card.members)
        )

    def get_members(self, region_index: int) -> list[OrganNet]:
        start = region_index * self._member_count
        return [member for member in self.members if isinstance(member, OrganNet)][start : start + self._member_count]

    def save_weights(self, path: Path) -> None:
        """Store in float16, which is finer than the arithmetic of a sample and halves the file."""
        tensors = {name: value.half() if value.ndim > 1 else value for name, value in self.state_dict().items()}
        with write_atomically(path) as partial:
            partial.write_bytes(save({name: value.cpu().contiguous() for name, value in tensors.items()}))

    def load_weights(self, path: Path) -> None:
        self.load_state_dict(load_file(path))
