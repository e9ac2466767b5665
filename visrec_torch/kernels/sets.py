"""Kernels between sets of descriptors. Each `compare` is −log K, so that γ raises K to a power."""

import math

import torch
from torch import Tensor

from visrec_torch._utils.tensors import inner_products, tile_rows
from visrec_torch.kernels.vector import DistanceKernel, lift_for_distances


def _lift_members(sets: Tensor, left: bool) -> Tensor:
    lifted = lift_for_distances(sets[..., :-1].flatten(0, 1), left)
    lifted[:, -2 if left else -1] += 1e4 * (1 - sets[..., -1].flatten())  # padding is far from everything
    return lifted


def _mean_similarity(distances: Tensor, sets: Tensor) -> Tensor:
    """From `[n, size, m]` distances to the best match, for the members of n sets."""
    present = sets[..., -1:]
    return ((-distances.clamp(0.0, 60.0)).exp() * present).sum(1) / present.sum(1).clamp(min=1.0)


class Wallraven(DistanceKernel):
    """Wallraven's match kernel between sets: the mean of exp(−‖a − b‖²) over each member a and its best match b.

    The mean is taken both ways round. It is not positive definite. An empty set is like another empty one, and like
    nothing else.

    Args:
        gamma: the power to which the kernel is raised.

    Shape:
        What `features.Sets` gives, `[N, size, D + 1]` and `[M, size, D + 1]`, to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.Wallraven()(torch.tensor([[[0.0, 1]]]), torch.tensor([[[1.0, 1]]]))
        tensor([[0.3679]])
    """

    def compare(self, x: Tensor, z: Tensor) -> Tensor:
        side = max(1, int(math.sqrt(tile_rows(x, x.shape[1] * z.shape[1]))))
        others = [(part, _lift_members(part, False)) for part in z.split(side)]
        rows: list[Tensor] = []
        for tile in x.split(max(1, side * side // max(1, min(side, z.shape[0])))):
            lifted = _lift_members(tile, True)
            row = torch.jit.annotate(list[Tensor], [])
            for other, members in others:
                distances = inner_products(lifted, members).view(tile.shape[0], tile.shape[1], -1, other.shape[1])
                back = _mean_similarity(distances.amin(1).permute(1, 2, 0), other).T
                row.append((_mean_similarity(distances.amin(3), tile) + back) / 2)
            rows.append(torch.cat(row, 1))
        both_empty = (1 - x[:, :1, -1]) * (1 - z[:, 0, -1])
        return -(torch.cat(rows) + both_empty).clamp(min=1e-6).log()


def _half_log_determinant(factor: Tensor) -> Tensor:
    return factor.diagonal(0, -2, -1).log().sum(-1)


class Kondor(DistanceKernel):
    """Kondor and Jebara's Bhattacharyya kernel between sets, each taken as a Gaussian.

    With Σ = I + AᵀA, S = (Σ + Σ′)/2 and δ = μ − μ′, K = |Σ|^¼ |Σ′|^¼ |S|^−½ exp(−δᵀS⁻¹δ/8). By Woodbury's identity, all
    of it comes from the inner products of δ and the two sets of axes.

    Args:
        gamma: the power to which the kernel is raised.

    Shape:
        What `features.SetGaussians` gives, `[N, 1 + rank, D]` and `[M, 1 + rank, D]`, to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.Kondor()(torch.tensor([[[2.0, 2], [0, 0]]]), torch.zeros(1, 2, 2))
        tensor([[0.3679]])
    """

    def compare(self, x: Tensor, z: Tensor) -> Tensor:
        x, z, dtype = x.double(), z.double(), x.dtype
        rank = x.shape[1] - 1
        identity = torch.eye(2 * rank, dtype=x.dtype, device=x.device)
        gram_x, gram_z = x @ x.mT, z @ z.mT
        sizes = [
            _half_log_determinant(torch.linalg.cholesky(gram[:, 1:, 1:] + identity[:rank, :rank]))
            for gram in [gram_x, gram_z]
        ]
        rows = torch.jit.annotate(list[Tensor], [])
        count = tile_rows(x, 16 * rank * rank * z.shape[0])
        for start in range(0, x.shape[0], count):
            cross = torch.einsum("nid,mjd->nmij", x[start : start + count], z)
            first = gram_x[start : start + count, None].expand_as(cross)
            second = gram_z.expand_as(cross)
            top = torch.cat([first[..., 1:, 1:], cross[..., 1:, 1:]], 3)
            inner = torch.cat([top, torch.cat([cross[..., 1:, 1:].mT, second[..., 1:, 1:]], 3)], 2)
            factor = torch.linalg.cholesky(identity + inner / 2)
            along = torch.cat([first[..., 1:, 0] - cross[..., 1:, 0], cross[..., 0, 1:] - second[..., 0, 1:]], 2)
            explained = torch.linalg.solve_triangular(factor, along[..., None], upper=False).square().sum([2, 3]) / 2
            apart = first[..., 0, 0] + second[..., 0, 0] - 2 * cross[..., 0, 0]
            rows.append(_half_log_determinant(factor) + (apart - explained) / 8)
        return (torch.cat(rows) - (sizes[0][:, None] + sizes[1]) / 2).to(dtype)
