"""A feature and a kernel of your own, which `experiment/profiles.yaml` uses."""

import torch
from torch import Tensor, nn

import visrec_torch
from visrec_torch.features import Resize
from visrec_torch.features.images import Images, grey


@visrec_torch.register
class Profiles(nn.Module):
    """How much the brightness changes across each row and each column."""

    def __init__(self, size: int = 32) -> None:
        super().__init__()
        self.size, self.resize = size, Resize(size, size)

    def forward(self, images: Images) -> Tensor:
        planes = grey(self.resize(images)) / 255
        return torch.cat([planes.diff(dim=1).abs().mean(2), planes.diff(dim=2).abs().mean(1)], 1)


@visrec_torch.register
class Cauchy(nn.Module):
    """A kernel takes rows `[N, D]` and `[M, D]`, and gives `[N, M]`."""

    def __init__(self, width: float = 1.0) -> None:
        super().__init__()
        self.width = float(width)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return 1 / (1 + (x[:, None] - z).square().sum(2) / self.width**2)
