"""A feature pyramid as one table, from which roots and parts gather what they cover."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.shapes import remembered
from visrec_torch._utils.tensors import tile_rows
from visrec_torch.detection.feature_map import FeatureMap
from visrec_torch.detection.pyramid import build_pyramids, pack, paint_blocks, scaled_size
from visrec_torch.features.hog import cell_histograms, normalise_cells
from visrec_torch.features.resizing import Region, resize

NEAR_SHARE = 0.875  # of a large cell's votes, from the two small cells within it. The rest is from those beside them


class FeaturePyramid(NamedTuple):
    """An image's level `l` has the scale 2^(−(first + l) / levels). Roots see its cells, and parts cells half as large.

    A cell is its features and a constant 1. Everything outside the image is row 0, which is all zeros. As in a
    `Pyramid`, the N images have B layouts, and the L levels are numbered through all of those.
    """

    cells: Tensor  # [N, rows, C]
    grids: Tensor  # [2, L, 4], for roots and for parts: a level's first row, its pitch, and its height and width
    shapes: list[list[list[int]]]  # for each layout, each level's height and width in root cells
    scales: Tensor  # [L, 2]: along x and y
    size: Tensor  # [B, 2]: the input's width and height
    first: int
    levels: int  # in an octave
    stride: int  # pixels of a root's cell


@remembered
def _level_steps(counts: list[int], first: int, device: torch.device) -> Tensor:
    steps: list[int] = []
    for count in counts:
        steps += list(range(first, first + count))
    return torch.tensor(steps, device=device)


def steps_of(pyramid: FeaturePyramid) -> Tensor:
    """`[L]`: each level's step."""
    return _level_steps([len(shapes) for shapes in pyramid.shapes], pyramid.first, pyramid.grids.device)


def _halved(histograms: Tensor, axis: int, near_share: float = NEAR_SHARE) -> Tensor:
    """Cells of twice the size, less the outermost. The weights spread votes as widely as direct voting does."""
    moved = histograms.movedim(axis, 0)
    return (moved[2:-2:2] + moved[3:-1:2]).lerp_(moved[1:-3:2] + moved[4::2], 1 - near_share).movedim(0, axis)


@fused_in("feature_pyramid_numba", torch.uint8)
def hog_table(canvas: Tensor, fine_rows: int) -> Tensor:
    """Row 0, the 8-pixel cells, and the 4-pixel cells of the top `fine_rows` pixels, all 16 pixels in from the edge."""
    count = canvas.shape[0]
    height = canvas.shape[2] - 32
    width = canvas.shape[3] - 32
    split = 1 + height * width // 64
    cells = canvas.new_empty([count, split + fine_rows * width // 16, 32], dtype=torch.float32)
    coarse = cells[:, 1:split].view(count, height // 8, width // 8, 32)
    fine = cells[:, split:].view(count, fine_rows // 4, width // 4, 32)
    cells[:, 0], cells[:, 1:, 31] = 0.0, 1.0
    rows = 8 * max(32, tile_rows(canvas, 96 * count * width))
    for top in range(0, height, rows):
        histograms = cell_histograms(canvas[:, :, top : top + rows + 32], 4)
        coarse[:, top // 8 : (top + rows) // 8, :, :31] = normalise_cells(_halved(_halved(histograms, 1), 2))
        if top < fine_rows:
            wanted = min(rows, fine_rows - top, height - top) // 4
            fine[:, top // 4 : top // 4 + wanted, :, :31] = normalise_cells(histograms[:, 3 : wanted + 5, 3:-3])
    return cells


def step_at(scale: float, levels: int) -> int:
    """The step whose scale is nearest."""
    return int(math.floor(0.5 - levels * math.log(scale) / math.log(2.0)))  # noqa: RUF046


def last_step(height: int, width: int, levels: int, stride: int) -> int:
    """Of the smallest level, in which the image is about as large as a root: 5⅜ cells one way, or 12½ the other."""
    return step_at(min(5.375 * stride / min(height, width), 12.5 * stride / max(height, width)), levels)


@remembered
def _grid_table(grids: list[list[list[int]]], device: torch.device) -> Tensor:
    return torch.tensor(grids, device=device)


def hog_pyramid(batches: list[Tensor], first: int, lasts: list[int], levels: int) -> FeaturePyramid:
    """The levels from step `first` to each batch's last, with HOG's cells of 8 pixels. See `build_pyramids`.

    Above half size, parts take 4-pixel cells of the same level, which shares its gradients. Below, they take the
    level an octave up.
    """
    start = min(first, max(0, first - levels))
    images = build_pyramids(batches, [[2.0 ** (-step / levels) for step in range(start, n + 1)] for n in lasts], 8)
    canvas = F.pad(images.canvas, [8, 8, 8, 8])
    height, width = canvas.shape[2] - 32, canvas.shape[3] - 32
    drawn = [
        [1 + (block.top * width // 8 + block.left) // 8, width // 8, (to.height + 4) // 8, (to.width + 4) // 8]
        for _, to, block in images.moves
    ]
    coarse: list[list[int]] = []
    fine: list[list[int]] = []
    shapes: list[list[list[int]]] = []
    scales: list[Tensor] = []
    fine_rows, level = 0, 0
    for last in lasts:
        level += first - start
        shapes.append([grid[2:] for grid in drawn[level : level + last - first + 1]])
        scales.append(images.scales[level : level + last - first + 1])
        for step in range(first, last + 1):
            _, to, block = images.moves[level]
            coarse.append(drawn[level])
            if step >= levels:
                fine.append(drawn[level - levels])
            else:
                row = 1 + height * width // 64 + (block.top * width // 4 + block.left) // 4
                fine.append([row, width // 4, (to.height + 2) // 4, (to.width + 2) // 4])
                fine_rows = max(fine_rows, block.top + 4 * fine[-1][2])
            level += 1
    cells, grids = hog_table(canvas, fine_rows), _grid_table([coarse, fine], canvas.device)
    return FeaturePyramid(cells, grids, shapes, torch.cat(scales), images.size, first, levels, 8)


def level_images(batch: Tensor, first: int, last: int, levels: int, stride: int, margin: int) -> list[Tensor]:
    """The images from an octave above step `first` to `last`, in whole cells, with `margin` more cells on each side."""
    images: list[Tensor] = []
    for step in range(first - levels, last + 1):
        height, width = scaled_size(list(batch.shape[2:]), 2.0 ** (-step / levels))
        bottom, right = [(_cell_count(side, stride) + margin) * stride - side for side in [height, width]]
        level = resize(batch, height, width).contiguous()
        images.append(F.pad(level, [margin * stride, right, margin * stride, bottom], "replicate"))
    return images


def _cell_count(side: int, stride: int) -> int:
    return max(1, (side + stride // 2) // stride)


def pyramid_from_maps(batch: Tensor, maps: list[Tensor], first: int, levels: int, stride: int) -> FeaturePyramid:
    """From any features' maps of the `level_images`. Parts take the level an octave up."""
    blocks = [maps[0].new_zeros(batch.shape[0], 1, maps[0].shape[1] + 1)]
    grids: list[list[int]] = []
    sizes: list[list[int]] = []
    first_row = 1
    for number, level in enumerate(maps):
        height, width = scaled_size(list(batch.shape[2:]), 2.0 ** (-(first - levels + number) / levels))
        rows, columns = _cell_count(height, stride), _cell_count(width, stride)
        level = level.narrow(2, (level.shape[2] - rows) // 2, rows).narrow(3, (level.shape[3] - columns) // 2, columns)
        blocks.append(F.pad(level.flatten(2).mT, [0, 1], value=1.0))
        grids.append([first_row, columns, rows, columns])
        sizes.append([width, height])
        first_row += rows * columns
    size = torch.tensor([[batch.shape[3], batch.shape[2]]], device=batch.device).float()
    scales = torch.tensor(sizes[levels:], device=batch.device) / size
    root_and_part_grids = torch.tensor([grids[levels:], grids[:-levels]], device=batch.device)
    shapes = [[grid[2:] for grid in grids[levels:]]]
    return FeaturePyramid(torch.cat(blocks, 1), root_and_part_grids, shapes, scales, size, first, levels, stride)


def mirrored_channels_of(features: FeatureMap) -> list[int]:
    """With the constant. Features that have none keep their order, and their mirrored components go unused."""
    return [*(features.mirrored_channels or range(features.channels)), features.channels]


def mirrored_cells(cells: Tensor, mirrored_channels: list[int]) -> Tensor:
    """`[..., h, w, C]`, as they are in the mirror image."""
    return cells.flip(-2)[..., mirrored_channels]


def table_rows(grids: Tensor, tops: Tensor, lefts: Tensor, height: int, width: int) -> Tensor:
    """The table's rows `[..., height, width]` under patches, each on one of `grids` `[..., 4]`."""
    ys = tops[..., None] + torch.arange(height, device=tops.device)
    xs = lefts[..., None] + torch.arange(width, device=tops.device)
    outside = -1_000_000_000
    ys = (grids[..., :1] + ys * grids[..., 1:2]).masked_fill_((ys < 0) | (ys >= grids[..., 2:3]), outside)
    xs = xs.masked_fill_((xs < 0) | (xs >= grids[..., 3:]), outside)
    return (ys[..., None] + xs[..., None, :]).clamp_(min=0)


@remembered
def pack_levels(shapes: list[list[list[int]]], skipped: int, gap: list[int], device: torch.device) -> Tensor:
    """Each layout's levels after the `skipped` side by side, each within a border that it shares with its neighbours.

    Gives `[3, B, rows, columns]`: each place's level, and its row and column there, which may lie outside that level.
    A place in the border belongs to the level above it or left of it. The smallest level is never skipped.
    """
    regions: list[Region] = []
    level_table = [[0, -1_000_000, -1_000_000]]  # each region's level, top and left, after one for empty places
    height, width, first_level = 0, 0, 0
    for layout, levels in enumerate(shapes):
        start = min(skipped, len(levels) - 1)
        blocks = [[max(1, shape[0]) + gap[0], max(1, shape[1]) + gap[1]] for shape in levels[start:]]
        corners, own_height, own_width = pack(blocks)
        height, width = max(height, own_height + gap[0]), max(width, own_width + gap[1])
        for number, block in enumerate(blocks):
            top, left = corners[number][1] + gap[0], corners[number][0] + gap[1]
            regions.append(Region(layout, top, left, block[0], block[1]))
            level_table.append([first_level + start + number, top, left])
        first_level += len(levels)
    owner = paint_blocks(regions, [len(shapes), height, width], 1, device) + 1
    level, tops, lefts = torch.tensor(level_table, device=device).T[:, owner].unbind()
    return torch.stack(
        [level, torch.arange(height, device=device)[:, None] - tops, torch.arange(width, device=device) - lefts]
    )


@fused_in("feature_pyramid_numba", torch.float32)
def gather_canvas(cells: Tensor, grids: Tensor, layout: Tensor, zoom: int) -> Tensor:
    """`[N, C, rows, columns]` from a table `[N, rows, C]`: a layout's root cells, or at `zoom` 2 its part cells."""
    level_grids = grids[zoom - 1].index_select(0, layout[0].flatten()).view(-1, layout.shape[2], layout.shape[3], 4)
    tops, lefts = (zoom * layout[1:]).unbind()
    rows = table_rows(level_grids, tops, lefts, zoom, zoom).transpose(2, 3).flatten(1)
    starts = torch.arange(0, cells.shape[0] * cells.shape[1], cells.shape[1], device=rows.device)
    taken = cells.flatten(0, 1).index_select(0, (starts[:, None] + rows).flatten())
    return taken.view(cells.shape[0], zoom * layout.shape[2], zoom * layout.shape[3], -1).permute(0, 3, 1, 2)
