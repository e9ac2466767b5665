"""Features made of other features."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from visrec_torch.features.images import Images, Resize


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


class Normalise(nn.Module):
    """Flattens each example and gives it this length.

    `root` first takes signed square roots, so that a few large values do not outweigh the rest.
    """

    def __init__(self, length: float = 1.0, root: bool = False) -> None:
        super().__init__()
        self.length, self.root = float(length), root

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize((x.sign() * x.abs().sqrt() if self.root else x).flatten(1)) * self.length


def scaled(
    feature: nn.Module, size: list[int], length: float, root: bool = False, crop: list[float] | None = None
) -> Chain:
    """A feature of images that are cropped and resized to `size`, as a vector of this length."""
    return Chain(Chain(Resize(size[0], size[1], crop), feature), Normalise(length, root))
