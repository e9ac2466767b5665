"""Features made of other features."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from visrec_torch.features.images import Images, Resize


class Chain(nn.Module):
    """`encode(extract(images))`. Unlike `nn.Sequential`, it exports to TorchScript for lists of images.

    Args:
        extract: a module that takes images.
        encode: a module that takes what `extract` gives.

    Shape:
        Images to the tensor that `encode` gives.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.Chain(features.HOG(), features.Normalise())(images).shape
        torch.Size([2, 1116])
    """

    def __init__(self, extract: nn.Module, encode: nn.Module) -> None:
        super().__init__()
        self.extract, self.encode = extract, encode

    def forward(self, images: Images) -> Tensor:
        return self.encode(self.extract(images))


class Concatenate(nn.Module):
    """Several features of the same images, side by side.

    Args:
        parts: modules from images to `[N, D]`.

    Shape:
        Images to `[N, the sum of D]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.Concatenate([features.Thumbnail(4, 4), features.LBP()])(images).shape
        torch.Size([2, 75])
    """

    def __init__(self, parts: Iterable[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, images: Images) -> Tensor:
        values: list[Tensor] = []
        for part in self.parts:
            values.append(part(images))
        return torch.cat(values, 1)


class Normalise(nn.Module):
    """Flatten each example, and scale it to one Euclidean length.

    Args:
        length: which is a feature's weight in a kernel, where several are concatenated.
        root: first take signed square roots, so that a few large values do not outweigh the rest.

    Shape:
        `[N, ...]` to `[N, D]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> features.Normalise()(torch.tensor([[3.0, 4.0]]))
        tensor([[0.6000, 0.8000]])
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
