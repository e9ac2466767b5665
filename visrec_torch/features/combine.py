"""Features made of other features."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from visrec_torch.features.images import Images


class Chain(nn.Module):
    """Modules in a row, of which the first takes images. Unlike `nn.Sequential`, it scripts for lists."""

    def __init__(self, steps: Iterable[nn.Module]) -> None:
        super().__init__()
        self.steps = nn.ModuleList(steps)

    def forward(self, images: Images):  # type: ignore[no-untyped-def]  # TorchScript infers the last step's type
        values = images
        for step in self.steps:
            values = step(values)
        return values


class Concatenate(nn.Module):
    """Several features of the same images, side by side."""

    def __init__(self, parts: Iterable[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, images: Images) -> Tensor:
        values: list[Tensor] = []
        for part in self.parts:
            values.append(part(images))
        return torch.cat(values, 1)
