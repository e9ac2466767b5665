"""Separable filters and gradients of image planes `[N, H, W]`."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.shapes import remembered
from visrec_torch._utils.tensors import tile_rows


def _filter_last_axis(x: Tensor, taps: Tensor, stride: int, block: int) -> Tensor:
    """`[M, L]` to `[outputs, M]`, a block of outputs at a time, as products with one banded matrix."""
    band = taps.new_zeros(block, (block - 1) * stride + taps.shape[0])
    band.as_strided([block, taps.shape[0]], [band.shape[1] + stride, 1]).copy_(taps)
    windows = x.unfold(1, band.shape[1], block * stride).permute(1, 2, 0)
    return torch.bmm(band.expand(windows.shape[0], -1, -1), windows).flatten(0, 1)


def separable(planes: Tensor, taps: Tensor, stride: int = 1, margin: int = 0) -> Tensor:
    """Correlate with `taps` along both axes, after repeating the edge for `margin` pixels. Gives `[h, w, N]`.

    Matrix products do this several times faster than a convolution of one channel, and never in TF32.
    """
    count, block = planes.shape[0], max(4, 16 // stride)
    height, width = [(size + 2 * margin - taps.shape[0]) // stride + 1 for size in planes.shape[1:]]
    rows, columns = [((size + block - 1) // block * block - 1) * stride + taps.shape[0] for size in [height, width]]
    pads = [margin, columns - planes.shape[2] - margin, margin, rows - planes.shape[1] - margin]
    if pads != [0, 0, 0, 0]:
        planes = F.pad(planes, pads, "replicate")
    across = _filter_last_axis(planes.reshape(-1, columns), taps, stride, block)
    return _filter_last_axis(across.view(-1, rows), taps, stride, block).view(-1, across.shape[0], count)[
        :height, :width
    ]


@remembered
def gaussian_taps(sigma: float, device: torch.device) -> Tensor:
    """Out to 3.5 σ on each side, with a sum of 1."""
    radius = max(1, math.ceil(3.5 * sigma))
    taps = (torch.arange(-radius, radius + 1, device=device).square() / (-2 * sigma * sigma)).exp()
    return taps / taps.sum()


def blur(planes: Tensor, sigma: float, out: Tensor | None = None) -> Tensor:
    """A Gaussian blur that repeats the edge. With `out`, it goes through the image in strips that stay in cache."""
    taps = gaussian_taps(sigma, planes.device)
    radius = len(taps) // 2
    if out is None:
        return separable(planes, taps, 1, radius).permute(2, 0, 1)
    rows = max(128, tile_rows(planes, 4 * planes.shape[0] * planes.shape[2]))
    for top in range(0, planes.shape[1], rows):
        halo = min(top, radius)
        strip = separable(planes[:, top - halo : top + rows + radius], taps, 1, radius)
        out[:, top : top + rows] = strip[halo : halo + rows].permute(2, 0, 1)
    return out


def differences(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences along x and y, not halved, for all but the outermost pixels."""
    return planes[..., 1:-1, 2:] - planes[..., 1:-1, :-2], planes[..., 2:, 1:-1] - planes[..., :-2, 1:-1]


def eight_directions(dx: Tensor, dy: Tensor) -> Tensor:
    """`[N, ...]` to `[N, 8, ...]`: each gradient as a sum of the two nearest of eight directions, from x to y.

    This is within 6% of sharing its length by angle, and needs no arc tangent.
    """
    along = torch.stack([dx, (dx + dy).mul_(0.70710678), dy, (dy - dx).mul_(0.70710678)], 1)
    sizes = along.abs()
    excess = (sizes - sizes.roll(2, 1)).clamp_(min=0.0).copysign_(along)
    return torch.cat([excess, -excess], 1).clamp_(min=0.0)
