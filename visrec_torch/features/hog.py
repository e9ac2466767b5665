"""Histograms of oriented gradients, in the 31-channel form of Felzenszwalb et al. (2010)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.shapes import remembered
from visrec_torch._utils.tensors import square_root
from visrec_torch.errors import InputError
from visrec_torch.features.filters import differences
from visrec_torch.features.histograms import LBP, pattern_bins
from visrec_torch.features.images import Images, same_size

# In a mirror image, the direction θ becomes 180° − θ, and the blocks on the left and the right change places.
MIRRORED_CHANNELS = (*range(9, -1, -1), *range(17, 9, -1), 18, *range(26, 18, -1), 29, 30, 27, 28)

# The definitions take these as default arguments, the only way in which TorchScript reads a constant.
TRUNCATION, LEAST_ENERGY = 0.2, 1e-4  # the paper's
ENERGY_GAIN = 0.2357  # 1 / √18, for a sum of 18 directions
# A neighbour must be about two grey levels brighter, so that noise in a flat area makes no pattern.
PATTERN_EXCESS = 7
# These weigh each kind of channel against HOG's, since an SVM penalises all weights alike.
TEXTURE_GAIN, CONTRAST_GAIN, HUE_GAIN = 0.72, 0.5, 1.5


def nearest_direction(dx: Tensor, dy: Tensor) -> Tensor:
    """Of 18, as a float."""
    # A vertical gradient lies between two directions. The nudge sends it, and its opposite, the same way round.
    turns = torch.atan2(dy, dx).mul_(9 / math.pi).add_(18.4999).floor_()
    return turns.sub_((turns - 17).clamp_(0.0, 1.0), alpha=18)


def strongest_gradient(batch: Tensor) -> tuple[Tensor, Tensor]:
    """The length and the nearest of 18 directions, in each inner pixel's strongest channel: `[N, H-2, W-2]`."""
    dx, dy = differences(batch.to(torch.float32, memory_format=torch.contiguous_format))
    energy = torch.addcmul(dx * dx, dy, dy)
    x, y, best = dx[:, 0], dy[:, 0], energy[:, 0]
    for channel in range(1, batch.shape[1]):
        stronger = (energy[:, channel] - best).sign_().clamp_(min=0.0)  # vectorised, unlike `where`
        x, y = x.lerp(dx[:, channel], stronger), y.lerp(dy[:, channel], stronger)
        best = best.maximum(energy[:, channel])
    return square_root(best), nearest_direction(x, y)


@remembered
def _voting_tables(columns: int, cell: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For each x, the first bin of its earlier cell and the later cell's share; and both shares `[2, cell]` along y."""
    xs = torch.arange((columns + 1) * cell, device=device)
    later = (xs % cell + 0.5) / cell
    return xs // cell * 18.0, later, torch.stack([1 - later[:cell], later[:cell]])


def cell_histograms(batch: Tensor, cell: int) -> Tensor:
    """`[N, rows, columns, 18]`. Each pixel votes for its four nearest cells."""
    count, half = batch.shape[0], cell // 2
    rows = (batch.shape[2] + half) // cell
    columns = (batch.shape[3] + half) // cell
    lengths, directions = strongest_gradient(batch)
    fit = [0, columns * cell - batch.shape[3], 0, rows * cell - batch.shape[2]]
    if fit != [0, 0, 0, 0]:
        lengths = F.pad(lengths, fit, "replicate")
        directions = F.pad(directions, fit, "replicate")
    # Moved by half a cell, each square of pixels votes for the same four cells.
    border = [half + 1] * 4
    first_bins, later_shares, row_shares = _voting_tables(columns, cell, batch.device)
    lengths = F.pad(lengths, border)
    bins = F.pad(directions, border).add_(first_bins).long()
    votes = lengths.new_zeros(count, (rows + 1) * cell, (columns + 2) * 18)
    later = lengths * later_shares
    votes.scatter_add_(2, bins, lengths - later)
    votes[:, :, 18:].scatter_add_(2, bins, later)
    squares = votes.view(count * (rows + 1), cell, -1)
    halves = torch.bmm(row_shares.expand(squares.shape[0], 2, cell), squares).view(count, rows + 1, 2, columns + 2, 18)
    return halves[:, 1:, 0, 1:-1] + halves[:, :-1, 1, 1:-1]


def normalise_cells(
    signed: Tensor, truncation: float = TRUNCATION, least_energy: float = LEAST_ENERGY, gain: float = ENERGY_GAIN
) -> Tensor:
    """Histograms `[N, rows, columns, 18]` to features `[N, rows-2, columns-2, 31]`."""
    unsigned = signed[..., :9] + signed[..., 9:]
    energy = unsigned.square().sum(3, keepdim=True)
    energy = energy[:, 1:] + energy[:, :-1]
    scales = (energy[:, :, 1:] + energy[:, :, :-1] + least_energy).rsqrt()
    inner = torch.cat([signed[:, 1:-1, 1:-1], unsigned[:, 1:-1, 1:-1]], 3)
    blocks = torch.stack([scales[:, 1:, 1:], scales[:, :-1, 1:], scales[:, 1:, :-1], scales[:, :-1, :-1]], 3)
    clipped = (inner[:, :, :, None] * blocks).clamp_(max=truncation)
    return torch.cat([clipped.sum(3).mul_(0.5), clipped[..., :18].sum(4).mul_(gain)], 3)


@fused_in("hog_numba", torch.uint8)
def hog_cells(batch: Tensor, cell: int) -> Tensor:
    """`HOG`, with the channels last."""
    return normalise_cells(cell_histograms(batch, cell))


@fused_in("hog_numba", torch.uint8)
def textured_cells(
    batch: Tensor,
    cell: int,
    bin_of_pattern: Tensor,
    excess: int = PATTERN_EXCESS,
    texture_gain: float = TEXTURE_GAIN,
    contrast_gain: float = CONTRAST_GAIN,
    hue_gain: float = HUE_GAIN,
) -> Tensor:
    """`TexturedHOG`, with the channels last."""
    batch = batch.short().expand(-1, 3, -1, -1)
    brightness = (batch[:, :1] + batch[:, 2:]).add_(batch[:, 1:2], alpha=2)  # four times over
    edges = normalise_cells(cell_histograms(brightness, cell))
    count = edges.shape[0]
    rows = edges.shape[1] + 2
    columns = edges.shape[2] + 2
    fit = [0, columns * cell - batch.shape[3], 0, rows * cell - batch.shape[2]]
    if fit != [0, 0, 0, 0]:
        batch = F.pad(batch, fit, "replicate")
        brightness = F.pad(brightness, fit, "replicate")

    bins = pattern_bins(brightness[:, 0], bin_of_pattern, 1, excess, 2)
    first_bins = torch.arange(0, 59 * columns, 59, device=batch.device)[:, None]
    bins = bins.unflatten(2, [columns, cell]).add_(first_bins).view(count, rows, -1)[:, 1:-1]
    share = edges.new_full([1, 1, 1], texture_gain / (cell * cell))
    texture = edges.new_zeros(count, rows - 2, columns * 59).scatter_add_(2, bins, share.expand_as(bins))
    texture = square_root(texture).view(count, rows - 2, columns, 59)[:, :, 1:-1]

    sums = batch[:, :, ::2].unflatten(2, [rows, cell // 2]).sum(3, dtype=torch.float32)
    colours = sums.unflatten(3, [columns, cell]).sum(4) / (255 * cell * cell / 2)
    centres = colours[:, :, 1:-1, 1:-1]
    others = torch.stack(
        [colours[..., 1:-1, 2:], colours[..., 2:, 1:-1], colours[..., 2:, 2:], colours[..., 2:, :-2]], 4
    )
    contrast = (others - centres[..., None]).abs().sum(1).sqrt()
    hue = torch.stack([centres[:, 0] - centres[:, 1], centres[:, 2] - centres.mean(1)], 3)
    return torch.cat([edges, texture, contrast_gain * contrast, hue_gain * hue], 3)


class HOG(nn.Module):
    """Histograms of oriented gradients in Felzenszwalb et al.'s (2010) form, as a `detection.FeatureMap`.

    The channels are 18 signed directions, 9 unsigned ones and 4 of gradient energy.

    Args:
        cell: a cell's side, an even number of pixels.

    Shape:
        Images of one size to `[N, 31, round(H / cell) − 2, round(W / cell) − 2]`. Cell i begins at pixel (i + 1)·cell.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.HOG(cell=8)(images).shape
        torch.Size([2, 31, 6, 6])
    """

    def __init__(self, cell: int = 8) -> None:
        super().__init__()
        if cell < 2 or cell % 2:
            raise InputError(f"A HOG cell is an even number of pixels, not {cell}.")
        self.cell = cell
        # A cell is normalised by its neighbours, and they take votes from theirs.
        self.stride, self.channels, self.padding = cell, 31, 2 * cell
        self.mirrored_channels: list[int] | None = list(MIRRORED_CHANNELS)

    def describe(self, batch: Tensor) -> Tensor:
        return hog_cells(batch, self.cell)

    def forward(self, images: Images) -> Tensor:
        maps: list[Tensor] = []
        for batch in same_size(images):
            rows, columns = [max(0, (size + self.cell // 2) // self.cell - 2) for size in batch.shape[2:]]
            if rows * columns == 0:
                maps.append(torch.zeros(batch.shape[0], rows, columns, self.channels, device=batch.device))
            else:
                maps.append(self.describe(batch))
        return (maps[0] if len(maps) == 1 else torch.cat(maps)).permute(0, 3, 1, 2)


class TexturedHOG(HOG):
    """`HOG` of the brightness, with 65 channels of texture and colour that tell objects from like-edged clutter.

    59 are the roots of a cell's shares of local binary patterns (Wang, Han and Yan 2009). Four say how far its colour
    is from that of its neighbours, and two are its hue. All are measured on every other row.

    Args:
        cell: a cell's side, an even number of pixels.

    Shape:
        Images of one size to `[N, 96, rows, columns]`, on the cells of `HOG`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.TexturedHOG(cell=8)(images).shape
        torch.Size([2, 96, 6, 6])
    """

    def __init__(self, cell: int = 8) -> None:
        super().__init__(cell)
        self.channels, self.lbp = 96, LBP()
        self.mirrored_channels = None  # colours are compared with the neighbours on one side only

    def describe(self, batch: Tensor) -> Tensor:
        return textured_cells(batch, self.cell, self.lbp.bin_of_pattern)
