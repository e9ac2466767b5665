"""Kernels between histograms, whose entries are never negative."""

import math

import torch
from torch import Tensor

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import exporting, inner_products, row_tiles, tile_rows
from visrec_torch.kernels.vector import DistanceKernel, Kernel


def _sum_over_bins(x: Tensor, z: Tensor, harmonic: bool) -> Tensor:
    """Σ 1/(x + z), or else Σ min(x, z), for all pairs of rows, in tiles that stay in cache."""
    side = 1 if exporting() else max(1, int(math.sqrt(tile_rows(x, 4 * x.shape[1]))))
    width = side if exporting() else max(1, min(side, z.shape[0]))
    sums: list[Tensor] = []
    for rows in row_tiles(x[:, None], side * side // width):
        parts = [
            ((rows + part).reciprocal_() if harmonic else rows.minimum(part)).sum(2) for part in row_tiles(z, width)
        ]
        sums.append(torch.cat(parts, 1))
    return torch.cat(sums)


def _harmonic_by_products(x: Tensor, z: Tensor) -> Tensor:
    """Σ xz/(x + z) as a few matrix products, to float32's precision.

    For any p, xz/(x + z) = 2p·x/(x + p)·z/(z + p) + r(x)·r(z)·xz/(x + z), with r(x) = (x − p)/(x + p) (Li, Lebanon
    and Sminchisescu 2013). Taking each p in turn from a ladder across the data leaves next to nothing.
    """
    both = torch.cat([x, z])
    high = max(1e-30, float(both.max()))
    low = max(1e-7 * high, float(both.masked_fill(both == 0, high).min()))
    total = x.new_zeros(x.shape[0], z.shape[0])
    left = both.clone()
    rungs = math.ceil(math.log(high / low) / math.log(2.0)) + 2
    for rung in range(rungs):
        pole = low * (high / low) ** ((1 - math.cos(math.pi * rung / (rungs - 1))) / 4 + rung / (rungs - 1) / 2)
        term = left / (both + pole)
        total.add_(inner_products(term[: x.shape[0]], term[x.shape[0] :]), alpha=2 * pole)
        left.sub_(term, alpha=2 * pole)
    return total


@fused_in("histogram_numba", torch.float32)
def chi_squared_distances(x: Tensor, z: Tensor) -> Tensor:
    """Σ (x − z)² / (x + z) for all pairs of rows."""
    if not exporting() and x.dtype == torch.float32 and min(x.shape[0], z.shape[0]) >= 128:
        harmonic = _harmonic_by_products(x, z)
    else:
        harmonic = _sum_over_bins(x.abs().reciprocal(), z.abs().reciprocal(), True)
    return harmonic.mul_(-4).add_(x.sum(1, keepdim=True)).add_(z.sum(1)).clamp_(min=0.0)


class ChiSquared(DistanceKernel):
    """The χ² kernel between histograms, exp(−γ Σ (x − z)² / (x + z)). No entry may be negative.

    Args:
        gamma: γ.

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.ChiSquared(gamma=1 / 3)(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[0.3679]])
    """

    def compare(self, x: Tensor, z: Tensor) -> Tensor:
        if not exporting() and bool((x < 0).any() | (z < 0).any()):
            raise ValueError("The χ² kernel needs values that are not negative.")
        return chi_squared_distances(x, z)


class Intersection(Kernel):
    """The histogram intersection kernel, Σ min(x, z).

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.Intersection()(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[1.]])
    """

    def compare(self, x: Tensor, z: Tensor) -> Tensor:
        return _sum_over_bins(x, z, False)
