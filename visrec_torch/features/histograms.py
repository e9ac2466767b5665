"""Histograms of colours and of local binary patterns, over a grid of cells."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch.errors import InputError
from visrec_torch.features.images import Images, batches, grey


def as_grid(grid: Sequence[int]) -> list[int]:
    if len(grid) != 2 or min(grid) < 1:
        raise InputError(f"A grid is its numbers of rows and columns, as in [2,2], not {list(grid)}.")
    return list(grid)


def grid_histograms(codes: Tensor, bins: int, grid: list[int]) -> Tensor:
    """Codes `[N, H, W]` to `[N, cells × bins]`, which sums to 1. `grid` is rows and columns of cells."""
    height, width = codes.shape[1], codes.shape[2]
    rows = torch.arange(height, device=codes.device) * grid[0] // height
    columns = torch.arange(width, device=codes.device) * grid[1] // width
    places = (codes + (rows[:, None] * grid[1] + columns) * bins).flatten(1)
    counts = torch.zeros(codes.shape[0], grid[0] * grid[1] * bins, device=codes.device)
    return counts.scatter_add_(1, places, counts.new_ones(1, 1).expand_as(places)) / (height * width)


def pattern_bins(planes: Tensor, bin_of_pattern: Tensor, radius: int, excess: int, row_step: int) -> Tensor:
    """The LBP bin of each pixel in every `row_step`-th row of `[N, H, W]`. A neighbour must be `excess` brighter."""
    planes = planes.short()  # whole levels, so that flat areas tie on any device
    padded = F.pad(planes, [radius] * 4, "replicate")
    neighbours = [
        padded.narrow(1, y * radius, planes.shape[1]).narrow(2, x * radius, planes.shape[2])[:, ::row_step]
        for y, x in [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]
    ]
    bits = torch.stack(neighbours).sub_(planes[:, ::row_step] + (excess - 1)).clamp_(0, 1)
    shifts = torch.arange(8, dtype=torch.int16, device=planes.device)[:, None, None, None]
    codes = bits.bitwise_left_shift_(shifts).sum(0, dtype=torch.int16)
    return bin_of_pattern.expand(codes.shape[0], codes.shape[1], -1).gather(2, codes.long())


class ColourHistogram(nn.Module):
    """The share of the pixels in each RGB bin.

    Args:
        levels: bins along each of red, green and blue.
        grid: the rows and columns of regions, each of which has its own histogram.

    Shape:
        Images of any sizes to `[N, rows × columns × levels³]`, which sums to 1.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> features.ColourHistogram(levels=2)(torch.zeros(1, 3, 8, 8, dtype=torch.uint8))
        tensor([[1., 0., 0., 0., 0., 0., 0., 0.]])
    """

    def __init__(self, levels: int = 8, grid: Sequence[int] = (1, 1)) -> None:
        super().__init__()
        self.levels, self.grid = levels, as_grid(grid)

    def forward(self, images: Images) -> Tensor:
        histograms: list[Tensor] = []
        for batch in batches(images):
            steps = (batch.expand(-1, 3, -1, -1) * (self.levels / 256)).floor_().clamp_(0, self.levels - 1)
            codes = (steps[:, 0] * self.levels + steps[:, 1]) * self.levels + steps[:, 2]
            histograms.append(grid_histograms(codes.long(), self.levels * self.levels * self.levels, self.grid))
        return torch.cat(histograms)


class LBP(nn.Module):
    """Local binary patterns: the shares of the 58 uniform ones, and of all others together.

    A pattern says which of a pixel's eight neighbours are at least as bright as it is.

    Args:
        radius: of the square on which the neighbours lie, in pixels.
        grid: the rows and columns of regions, each of which has its own histogram.

    Shape:
        Images of any sizes to `[N, rows × columns × 59]`, which sums to 1.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.LBP(grid=(2, 2))(images).shape
        torch.Size([2, 236])
    """

    bin_of_pattern: Tensor

    def __init__(self, radius: int = 1, grid: Sequence[int] = (1, 1)) -> None:
        super().__init__()
        self.radius, self.grid = radius, as_grid(grid)
        uniform = [code for code in range(256) if (code ^ (code >> 1 | code << 7 & 255)).bit_count() <= 2]
        bins = [uniform.index(code) if code in uniform else 58 for code in range(256)]
        self.register_buffer("bin_of_pattern", torch.tensor(bins, device="cpu"), persistent=False)

    def forward(self, images: Images) -> Tensor:
        histograms: list[Tensor] = []
        for batch in batches(images):
            bins = pattern_bins(grey(batch).round(), self.bin_of_pattern, self.radius, 0, 1)
            histograms.append(grid_histograms(bins, 59, self.grid))
        return torch.cat(histograms)
