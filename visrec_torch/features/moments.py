"""Second-order pooling of dense SIFT (Carreira et al. 2012), which needs no vocabulary and so no training."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import inner_products
from visrec_torch.features.dense import DenseSIFT
from visrec_torch.features.histograms import as_grid
from visrec_torch.features.images import Images, batches

ROOT_ITERATIONS = 7


@fused_in("moments_numba", torch.float32)
def matrix_root(matrices: Tensor, iterations: int = ROOT_ITERATIONS) -> Tensor:
    """The square root of each `[B, D, D]` over its trace, by Newton and Schulz. Tiny eigenvalues stay damped."""
    root = matrices / matrices.diagonal(0, 1, 2).sum(1)[:, None, None]
    identity = torch.eye(root.shape[1], device=root.device)
    inverse = step = 1.5 * identity - 0.5 * root
    for iteration in range(1, iterations):
        root = root @ step
        step = torch.baddbmm(identity, inverse, root, beta=1.5, alpha=-0.5)
        if iteration < iterations - 1:
            inverse = step @ inverse
    return root @ step


@fused_in("moments_numba", torch.float32)
def project_cells(descriptors: Tensor, projection: Tensor, offsets: Tensor) -> Tensor:
    """`[K, 128]` to `[K, 49]`. The `projection` treats the eight directions alike and apart, and its last row is 0."""
    return inner_products(descriptors, projection, offsets)


class SIFTMoments(nn.Module):
    """Second-order pooling of dense SIFT (Carreira et al. 2012), which needs no codebook.

    RootSIFT is first cut to 48 values, the six smoothest cosine patterns over its cells, with a constant added so that
    the mean is a moment too. A region's feature is the upper triangle of the matrix root of their second moments.

    Args:
        step, size: as for `DenseSIFT`. An image must be large enough for a descriptor in each region.
        grids: the rows and columns of regions, for each level of a spatial pyramid. Each divides the last.

    Shape:
        Images of any sizes to `[N, regions × 1225]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.SIFTMoments(grids=[[1, 1], [2, 2]])(images).shape
        torch.Size([2, 6125])
    """

    projection: Tensor
    offsets: Tensor
    upper: Tensor

    def __init__(self, step: int = 4, size: int = 16, grids: Sequence[Sequence[int]] = ((1, 1),)) -> None:
        super().__init__()
        self.step = step
        self.size = size
        self.grids = [as_grid(grid) for grid in grids]
        self.sift = DenseSIFT(step, size, root=True)
        places = torch.arange(4, device="cpu")
        waves = F.normalize((places[:, None] * (places + 0.5) * math.pi / 4).cos())
        patterns = torch.stack([torch.outer(waves[i], waves[j]).flatten() for i in range(3) for j in range(3 - i)])
        projection = torch.kron(patterns, torch.eye(8, device="cpu"))
        self.register_buffer("projection", F.pad(projection, [0, 0, 0, 1]), persistent=False)
        self.register_buffer("offsets", F.pad(-0.06 * projection.sum(1), [0, 1], value=0.5), persistent=False)
        rows, columns = torch.triu_indices(49, 49, device="cpu")
        self.register_buffer("upper", rows * 49 + columns, persistent=False)

    def forward(self, images: Images) -> Tensor:
        moments: list[Tensor] = []
        down, across = self.grids[-1][0], self.grids[-1][1]
        for batch in batches(images, 20_000 * self.sift.lattice * self.sift.lattice):
            grid = self.sift.grid(batch)
            count = grid.shape[0]
            height = grid.shape[1] // down
            width = grid.shape[2] // across
            if height * width == 0:
                raise ValueError("An image is too small for SIFTMoments. Put features.Resize before it.")
            values = project_cells(grid.flatten(0, 2), self.projection, self.offsets).unflatten(0, grid.shape[:3])
            values = values.narrow(1, grid.shape[1] % down // 2, down * height)
            values = values.narrow(2, grid.shape[2] % across // 2, across * width)
            values = values.reshape(count, down, height, across, width, 49).transpose(2, 3).flatten(3, 4)
            finest = values.mT @ values
            levels = [
                finest.view(count, shape[0], down // shape[0], shape[1], across // shape[1], 49, 49)
                .sum([2, 4])
                .flatten(1, 2)
                for shape in self.grids
            ]
            roots = matrix_root(torch.cat(levels, 1).flatten(0, 1))
            moments.append(roots.flatten(1).index_select(1, self.upper).view(count, -1))
        return torch.cat(moments)
