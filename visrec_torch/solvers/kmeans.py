"""k-means, and the search for the nearest centre that takes most of its time."""

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.tensors import inner_products, row_tiles, take, tile_rows

_OVERSHOOT = 1.8  # centres drift steadily, so going past each mean about halves the iterations


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    """The number of the centre `[K, D]` that is closest to each point `[N, D]`."""
    # torch vectorises a maximum but not its position. So the centres form a grid of 32 columns: find the
    # best column by its maximum, and then the best place within that column alone.
    padding = -centres.shape[0] % 32
    offsets = F.pad(centres.square().sum(1) / -2, [0, padding], value=-3e38)
    centres = F.pad(centres, [0, 0, 0, padding])
    indices: list[Tensor] = []
    for tile in row_tiles(points, tile_rows(points, centres.shape[0])):
        grid = inner_products(tile, centres, offsets).unflatten(1, [centres.shape[0] // 32, 32])
        column = grid.amax(1).max(1)[1]
        within = grid.gather(2, column[:, None, None].expand(-1, grid.shape[1], 1))[:, :, 0]
        indices.append(within.max(1)[1] * 32 + column)
    return torch.cat(indices)


def kmeans(points: Tensor, count: int, generator: torch.Generator, iterations: int = 14) -> Tensor:
    """`min(count, N)` centres for points `[N, D]`, by Lloyd's method from a random choice of points.

    Early iterations move the centres a long way, and need only a part of the points to do it.
    """
    order = torch.randperm(len(points), generator=generator, device="cpu").to(points.device)
    origin = points.mean(0)
    points = take(points, order).sub_(origin)
    centres = points[:count].clone()
    for number in range(1, iterations + 1):
        some = points[: max(30 * count, len(points) * 2 * number // iterations)]
        labels = nearest(some, centres)
        sizes = torch.bincount(labels, minlength=len(centres))
        sums = F.embedding_bag(labels.argsort(), some, sizes.cumsum(0) - sizes, mode="sum")
        stride = _OVERSHOOT if number < iterations - 1 else 1.0
        spare = torch.randint(len(points), (len(centres),), generator=generator, device="cpu").to(points.device)
        centres = torch.where(sizes[:, None] > 0, centres.lerp(sums / sizes[:, None], stride), points[spare])
    return centres + origin
