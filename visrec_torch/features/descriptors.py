"""What is measured at a region: its orientations, SIFT and the local jet."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import square_root
from visrec_torch.features.dense import normalise_sift
from visrec_torch.features.filters import differences, eight_directions
from visrec_torch.features.scale_space import Regions, ScaleSpace, sample_patches


def orientations(space: ScaleSpace, regions: Regions, several: bool) -> tuple[Tensor, Tensor]:
    """The regions' rows and the angles, from x to y, of each one's strongest gradient or all within 80% of it."""
    dx, dy = differences(sample_patches(space, regions, 13, 0.8))
    falloff = ((0.8 * torch.arange(-5, 6, device=dx.device)).square() / (-2 * 1.5**2)).exp()
    lengths = (square_root(torch.addcmul(dx * dx, dy, dy)) * (falloff[:, None] * falloff)).flatten(1)
    bins = torch.atan2(dy, dx).mul_(36 / math.pi).add_(36.5).long().flatten(1)
    # Fine bins, smoothed into 36.
    apart = (torch.arange(73, device=dx.device)[:, None] - 2 * torch.arange(36, device=dx.device)) % 72 - 36
    votes = lengths.new_zeros(lengths.shape[0], 73).scatter_add_(1, bins, lengths) @ (apart.square() / -10).exp()
    before, after = votes.roll(1, 1), votes.roll(-1, 1)
    best, peaks = votes.max(1)
    rows = torch.arange(votes.shape[0], device=dx.device)
    if several:
        rows, peaks = ((votes > before) & (votes >= after) & (votes >= 0.8 * best[:, None])).nonzero().unbind(1)
    offsets = ((before - after) / (2 * (before + after - 2 * votes)))[rows, peaks].nan_to_num(0.0, 0.0, 0.0)
    return rows, (peaks + offsets) % 36 * (math.pi / 18)


@fused_in("sift_numba", torch.float32)
def pool_patches(patches: Tensor, shares: Tensor, root: bool, floor: float) -> Tensor:
    """`[K, 16, 16]` to descriptors. `shares` `[14, 4]` is each inner pixel's weight in each cell, along an axis."""
    dx, dy = differences(patches)
    histograms = eight_directions(dx, dy).flatten(2) @ torch.kron(shares, shares)
    return normalise_sift(histograms.mT.flatten(1), root, floor)


class SIFTDescriptor(nn.Module):
    """Lowe's (2004) descriptor: 4 × 4 cells, row by row, each a histogram of 8 gradient directions.

    Args:
        root: give RootSIFT.
        cell: a cell's side, in units of the keypoint's σ.

    Shape:
        It is a `descriptor` for `LocalFeatures`, from a scale space and K regions to `[K, 128]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> image = torch.zeros(3, 65, 65, dtype=torch.uint8)
        >>> image[:, 28:37, 28:37] = 255
        >>> local = features.LocalFeatures(features.DifferenceOfGaussians(), features.SIFTDescriptor(root=True))
        >>> local([image])[0]["descriptors"][0].shape
        torch.Size([128])
    """

    shares: Tensor

    def __init__(self, root: bool = False, cell: float = 3.0) -> None:
        super().__init__()
        self.root, self.cell = root, float(cell)
        places = (torch.arange(14, device="cpu")[:, None] - 6.5) / 3  # in cells
        shares = (1 - (places - torch.arange(4, device="cpu") + 1.5).abs()).clamp(min=0) * (places.square() / -8).exp()
        self.register_buffer("shares", shares, persistent=False)

    def forward(self, space: ScaleSpace, regions: Regions) -> Tensor:
        return pool_patches(sample_patches(space, regions, 16, self.cell / 3), self.shares, self.root, 1e-4)


class Jet(nn.Module):
    """Schmid and Mohr's local jet: nine rotation invariants of the derivatives up to the third order.

    Each is taken to the root of its degree, so that all grow alike with contrast. The derivatives are scale-normalised.

    Args:
        width: of the Gaussian derivative filters, in units of the keypoint's σ, on top of the region's own blur.

    Shape:
        It is a `descriptor` for `LocalFeatures`, from a scale space and K regions to `[K, 9]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> image = torch.zeros(3, 65, 65, dtype=torch.uint8)
        >>> image[:, 28:37, 28:37] = 255
        >>> features.LocalFeatures(features.DifferenceOfGaussians(), features.Jet())([image])[0]["descriptors"][0].shape
        torch.Size([9])
    """

    filters: Tensor

    def __init__(self, width: float = 2.0) -> None:
        super().__init__()
        self.width = float(width)
        t = torch.arange(-8, 9, device="cpu") / 2
        bell = (-t.square() / 2).exp()
        hermite = torch.stack([t**0, t, t**2 - 1, t**3 - 3 * t]) * bell / bell.sum()
        hermite[2] -= hermite[2].sum() * hermite[0]
        filters = [torch.outer(hermite[y], hermite[order - y]) for order in range(4) for y in range(order + 1)]
        self.register_buffer("filters", torch.stack(filters, 2).flatten(0, 1), persistent=False)

    def forward(self, space: ScaleSpace, regions: Regions) -> Tensor:
        jet = sample_patches(space, regions, 17, self.width / 2).flatten(1) @ self.filters
        level, x, y, xx, xy, yy, xxx, xxy, xyy, yyy = jet.unbind(1)
        # The third derivative twice along the gradient, and the Laplacian's gradient: both are vectors.
        u = xxx * x * x + 2 * xxy * x * y + xyy * y * y
        v = xxy * x * x + 2 * xyy * x * y + yyy * y * y
        energy, p, q = x * x + y * y, xxx + xyy, xxy + yyy
        along, across = u * x + v * y, v * x - u * y
        second = [energy, xx * x * x + 2 * xy * x * y + yy * y * y, xx + yy, xx * xx + 2 * xy * xy + yy * yy]
        third = [across - energy * (q * x - p * y), energy * (p * x + q * y) - along, -across, along]
        values = torch.stack([level] + second + third, 1)  # noqa: RUF005  (TorchScript)
        degrees = F.pad(torch.tensor([1.0, 2.0, 3.0, 1.0, 2.0], device=jet.device), [0, 4], value=4.0)
        return values.sign() * values.abs() ** (1 / degrees)
