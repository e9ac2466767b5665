"""A feature map of your own, which `experiment/channels.yaml` gives to a detector."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import visrec_torch


@visrec_torch.register
class Channels(nn.Module):
    """How strong the edges of four directions are in each cell, beside the mean strength around it."""

    def __init__(self, stride: int = 8) -> None:
        super().__init__()
        self.stride = stride
        self.channels = 4
        self.padding = stride + 1  # the neighbouring cells, and the pixel beyond them that a difference reads
        self.mirrored_channels = [0, 1, 3, 2]  # a mirror swaps the two diagonals

    def forward(self, images: Tensor) -> Tensor:
        colours = F.pad(images / 255, [1, 1, 1, 1], "replicate")
        dx = colours[:, :, 1:-1, 2:] - colours[:, :, 1:-1, :-2]
        dy = colours[:, :, 2:, 1:-1] - colours[:, :, :-2, 1:-1]
        edges = torch.stack([dx, dy, (dx + dy) / 2**0.5, (dx - dy) / 2**0.5], 1).square().mean(2)
        cells = F.avg_pool2d(edges, self.stride).sqrt()
        return cells / (F.avg_pool2d(cells.mean(1, keepdim=True), 3, 1, 1) + 0.02)
