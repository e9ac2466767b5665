"""The scores of a part model's parts: everywhere, by a distance transform, or around chosen windows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import convolve, tile_rows
from visrec_torch.detection.dpm.feature_pyramid import FeaturePyramid, table_rows


def _max_over_displacements(scores: Tensor, costs: Tensor, axis: int) -> Tensor:
    """The best of neighbouring `[N, rows, columns, parts]` on an axis, less `costs` `[displacements, parts]`."""
    length = scores.shape[axis] - costs.shape[0] + 1
    best = scores.narrow(axis, 0, length) - costs[0]
    for step in range(1, costs.shape[0]):
        best.clamp_(min=scores.narrow(axis, step, length) - costs[step])
    return best


@fused_in("part_scores_numba", torch.float32)
def add_best_places(
    total: Tensor, cells: Tensor, filters: Tensor, costs: Tensor, rests: Tensor, reach: int, exact: bool
) -> None:
    """The distance transform: add each part's best score, less its deformation cost, to its component's roots.

    Args:
        total: `[N, M, rows, columns]`.
        cells: `[N, C, H, W]`, at twice the roots' resolution.
        filters: `[M · P, side, side, C]`.
        costs: `[2, displacements, M · P]`, along x and along y.
        rests: `[M · P, 2]`: the x and y of each part's first displacement, for the first root.
        reach: the largest displacement, in cells.
        exact: displacements and `rests` are in cells. Otherwise they are in 2 × 2 blocks, which score their best.
    """
    cells = F.pad(cells, [reach, reach + 2] * 2)
    halo, zoom = filters.shape[1] - 1, 2 if exact else 1
    rows = 2 * max(32, tile_rows(cells, 256 * cells.shape[0] * cells.shape[3]))
    strips, across = torch.jit.annotate(list[Tensor], []), cells
    for top in range(0, cells.shape[2] - halo - 1, rows):
        scores = convolve(cells[:, :, top : top + rows + halo], filters.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        if not exact:
            scores = scores[:, :-1:2].maximum(scores[:, 1::2])
            scores = scores[:, :, :-1:2].maximum(scores[:, :, 1::2])
        moved = _max_over_displacements(scores, costs[0], 2)
        across = torch.cat([across[:, 1 - costs.shape[1] :], moved], 1) if top > 0 else moved
        strips.append(_max_over_displacements(across, costs[1], 1))
    # From each part's place at rest, a view on the grid of the roots.
    rows, columns = zoom * (total.shape[2] - 1) + 1, zoom * (total.shape[3] - 1) + 1
    views = torch.cat(strips, 1).unfold(1, rows, 1).unfold(2, columns, 1)[..., ::zoom, ::zoom]
    part_scores = views[:, rests[:, 1], rests[:, 0], torch.arange(len(rests), device=rests.device)]
    total.add_(part_scores.unflatten(1, [total.shape[1], -1]).sum(2))


def part_rows(pyramid: FeaturePyramid, windows: Tensor, corners: Tensor, side: int) -> Tensor:
    """The table's rows `[K, P, side, side]` under squares of part cells whose `corners` are `[K, P, 2]`."""
    rows = table_rows(pyramid.grids[1, windows[:, 2], None], corners[..., 1], corners[..., 0], side, side)
    return rows.add_(windows[:, 0, None, None, None], alpha=pyramid.cells.shape[1])


@fused_in("part_scores_numba", torch.float32)
def part_responses(pyramid: FeaturePyramid, windows: Tensor, corners: Tensor, parts: Tensor, span: int) -> Tensor:
    """`[K, P, span, span]`: each window's parts `[M, P, side, side, C]` at every place from their `corners` on."""
    count, side, channels = parts.shape[1], parts.shape[2] + span - 1, parts.shape[4]
    table, order = pyramid.cells.flatten(0, 1), windows[:, 1].argsort(stable=True)
    rows = part_rows(pyramid, windows[order], corners[order], side).permute(0, 2, 3, 1)
    # One filter for each channel is quicker than one for each part.
    filters = parts.permute(0, 1, 4, 2, 3).flatten(1, 2)[:, :, None]
    counts: list[int] = windows[:, 1].bincount().tolist()
    responses: list[Tensor] = []
    for component, component_rows in enumerate(rows.split(counts)):
        for tile in component_rows.split(tile_rows(table, 64 * count * side * side)):
            if len(tile) > 0:
                cells = table.index_select(0, tile.flatten()).view(-1, side, side, channels * count).permute(0, 3, 1, 2)
                sums = convolve(cells, filters[component], channels * count).permute(0, 2, 3, 1)
                responses.append(sums.reshape(-1, span, span, count, channels).sum(4))
    return torch.cat(responses)[order.argsort()].permute(0, 3, 1, 2)
