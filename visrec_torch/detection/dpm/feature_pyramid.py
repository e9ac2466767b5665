"""A feature pyramid as one table, from which roots and parts gather what they cover."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.tensors import tile_rows
from visrec_torch.detection.feature_map import FeatureMap
from visrec_torch.detection.pyramid import build_pyramid, pack, scaled_size
from visrec_torch.features.hog import cell_histograms, normalise_cells
from visrec_torch.features.resizing import resize


class FeaturePyramid(NamedTuple):
    """Level `l` has the scale 2^(−(first + l) / levels). Roots see its cells, and parts cells of half the size.

    A cell is its features and a constant 1. Everything outside the image is row 0, which is all zeros.
    """

    cells: Tensor  # [N, rows, C]
    grids: Tensor  # [2, L, 4], for roots and for parts: a level's first row, its pitch, and its height and width
    shapes: list[list[int]]  # each level's height and width in root cells
    scales: Tensor  # [L, 2]: along x and y
    size: Tensor  # the input's width and height
    first: int
    levels: int  # in an octave
    stride: int  # pixels of a root's cell


def _halved(histograms: Tensor, axis: int) -> Tensor:
    """Cells of twice the size, less the outermost. The weights spread votes as widely as direct voting does."""
    moved = histograms.movedim(axis, 0)
    return (moved[2:-2:2] + moved[3:-1:2]).lerp_(moved[1:-3:2] + moved[4::2], 0.125).movedim(0, axis)


def _cells(canvas: Tensor, fine_rows: int) -> Tensor:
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


def hog_pyramid(batch: Tensor, first: int, last: int, levels: int) -> FeaturePyramid:
    """The levels from step `first` to `last` of uint8 `[N, C, H, W]`, with HOG's cells of 8 pixels.

    Above half size, parts take 4-pixel cells of the same level, which shares its gradients. Below, they take the
    level an octave up.
    """
    start = min(first, max(0, first - levels))
    images = build_pyramid(batch, [2.0 ** (-step / levels) for step in range(start, last + 1)], 8)
    canvas = F.pad(images.canvas, [8, 8, 8, 8])
    height, width = canvas.shape[2] - 32, canvas.shape[3] - 32
    coarse: list[list[int]] = []
    fine: list[list[int]] = []
    fine_rows = 0
    for place in images.places:
        left, top = place[0] - 8, place[1] - 8
        coarse.append([1 + (top * width // 8 + left) // 8, width // 8, (place[2] + 4) // 8, (place[3] + 4) // 8])
        step = start + len(coarse) - 1
        if step >= first and step >= levels:
            fine.append(coarse[-1 - levels])
        elif step >= first:
            row = 1 + height * width // 64 + (top * width // 4 + left) // 4
            fine.append([row, width // 4, (place[2] + 2) // 4, (place[3] + 2) // 4])
            fine_rows = max(fine_rows, top + 4 * fine[-1][2])
    coarse = coarse[first - start :]
    grids = torch.tensor([coarse, fine], device=batch.device)
    shapes = [grid[2:] for grid in coarse]
    return FeaturePyramid(
        _cells(canvas, fine_rows), grids, shapes, images.scales[first - start :], images.size, first, levels, 8
    )


def level_images(batch: Tensor, first: int, last: int, levels: int, stride: int, margin: int) -> list[Tensor]:
    """The images from an octave above step `first` to `last`, in whole cells, with `margin` more cells on each side."""
    images: list[Tensor] = []
    for step in range(first - levels, last + 1):
        height, width = scaled_size(batch, 2.0 ** (-step / levels))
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
        height, width = scaled_size(batch, 2.0 ** (-(first - levels + number) / levels))
        rows, columns = _cell_count(height, stride), _cell_count(width, stride)
        level = level.narrow(2, (level.shape[2] - rows) // 2, rows).narrow(3, (level.shape[3] - columns) // 2, columns)
        blocks.append(F.pad(level.flatten(2).mT, [0, 1], value=1.0))
        grids.append([first_row, columns, rows, columns])
        sizes.append([width, height])
        first_row += rows * columns
    size = torch.tensor([batch.shape[3], batch.shape[2]], device=batch.device).float()
    scales = torch.tensor(sizes[levels:], device=batch.device) / size
    root_and_part_grids = torch.tensor([grids[levels:], grids[:-levels]], device=batch.device)
    shapes = [grid[2:] for grid in grids[levels:]]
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


def pack_levels(pyramid: FeaturePyramid, skipped: int, gap: list[int]) -> Tensor:
    """The levels after the `skipped` side by side, each within a border that it shares with its neighbours.

    Gives `[3, rows, columns]`: each place's level, and its row and column there, which may lie outside that level.
    A place in the border belongs to the level above it or left of it.
    """
    blocks = [[max(1, shape[0]) + gap[0], max(1, shape[1]) + gap[1]] for shape in pyramid.shapes[skipped:]]
    corners, height, width = pack(blocks)
    owner = torch.zeros([height + gap[0], width + gap[1]], dtype=torch.int64, device=pyramid.grids.device)
    for number in range(1, len(blocks)):
        top, left = corners[number][1] + gap[0], corners[number][0] + gap[1]
        owner[top : top + blocks[number][0], left : left + blocks[number][1]] = number
    lefts, tops = torch.tensor(corners, device=owner.device).unbind(1)
    ys, xs = [torch.arange(owner.shape[axis], device=owner.device) - gap[axis] for axis in range(2)]
    return torch.stack([owner + skipped, ys[:, None] - tops.take(owner), xs - lefts.take(owner)])


def gather_canvas(cells: Tensor, grids: Tensor, layout: Tensor, zoom: int) -> Tensor:
    """`[N, C, rows, columns]` from a table `[N, rows, C]`: a layout's root cells, or at `zoom` 2 its part cells."""
    level_grids = grids[zoom - 1].index_select(0, layout[0].flatten()).view(layout.shape[1], -1, 4)
    rows = table_rows(level_grids, zoom * layout[1], zoom * layout[2], zoom, zoom).transpose(1, 2).flatten()
    starts = cells.shape[1] * torch.arange(cells.shape[0], device=rows.device)
    taken = cells.flatten(0, 1).index_select(0, (starts[:, None] + rows).flatten())
    return taken.view(cells.shape[0], zoom * layout.shape[1], zoom * layout.shape[2], -1).permute(0, 3, 1, 2)
