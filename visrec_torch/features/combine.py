"""Features made of other features."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from visrec_torch.features.images import Images


class Chain(nn.Module):
    """`encode(extract(images))`. Unlike `nn.Sequential`, it scripts for lists."""

    def __init__(self, extract: nn.Module, encode: nn.Module) -> None:
        super().__init__()
        self.extract, self.encode = extract, encode

    def forward(self, images: Images) -> Tensor:
        return self.encode(self.extract(images))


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
