"""Image pyramids. All the levels lie on one canvas, so that features and scores are each one pass."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.shapes import remembered
from visrec_torch.features.resizing import Move, Region, move_bytes, plan_taps, resize, stack_planes


class Pyramid(NamedTuple):
    """N images have B layouts: one that they share, or one each. The L levels are numbered through all layouts."""

    canvas: Tensor  # uint8 [N, 3, H, W]
    owner: Tensor  # [B, H / 8, W / 8]: the level that each block of 8 × 8 pixels belongs to, or -1
    origins: Tensor  # [L, 2]: x and y on the canvas of each level's first pixel
    scales: Tensor  # [L, 2]: along x and y
    size: Tensor  # [B, 2]: the input's width and height
    moves: list[Move]  # how each level is made, and where, for loops that must not wait on a GPU


class Layouts(NamedTuple):
    """All of a pyramid that follows from its sizes."""

    owner: Tensor
    origins: Tensor
    scales: Tensor
    size: Tensor
    moves: list[Move]
    parents: list[int]  # the level from which each is resized, or -1 for the input


def scales_between(largest: float, smallest: float, step: float) -> list[float]:
    """From `largest` down, by equal steps of at most `step`, ending on `smallest`."""
    if largest < smallest * (1 - 1e-6):
        return torch.jit.annotate(list[float], [])
    count = math.ceil(math.log(largest / smallest) / math.log(step) - 1e-3)
    return [largest * (smallest / largest) ** (level / max(1, count)) for level in range(count + 1)]


def pack(blocks: list[list[int]]) -> tuple[list[list[int]], int, int]:
    """Shelf packing of blocks of falling size: the left and top of each, and the whole height and width."""
    shelves: list[list[int]] = []  # the top of each, and how much of its width is taken
    corners: list[list[int]] = []
    height, width = 0, blocks[0][1]
    for block in blocks:
        free = len(shelves)
        for number in range(len(shelves)):
            if shelves[number][1] + block[1] <= width:
                free = min(free, number)
        if free == len(shelves):
            shelves.append([height, 0])
            height += block[0]
        corners.append([shelves[free][1], shelves[free][0]])
        shelves[free][1] += block[1]
    return corners, height, width


def scaled_size(size: list[int], scale: float) -> list[int]:
    """A height and width at a scale."""
    scaled = [max(1, int(side * scale + 0.5)) for side in size]
    if scaled[0] * scaled[1] > 200_000_000:
        raise ValueError("The image would grow past 200 megapixels to find objects this small. Raise min_height.")
    return scaled


def paint_blocks(blocks: list[Region], shape: list[int], unit: int, device: torch.device) -> Tensor:
    """`[images, H / unit, W / unit]`: the number of the block that covers each place, or -1. Blocks do not overlap."""
    images, tops, lefts, heights, widths = torch.tensor(
        [[block.image, block.top, block.left, block.height, block.width] for block in blocks], device=device
    ).unbind(1)
    # Each block marks its four corners, and two running sums fill it in.
    ys = torch.stack([tops, tops, tops + heights, tops + heights]) // unit
    xs = torch.stack([lefts, lefts + widths, lefts, lefts + widths]) // unit
    numbers = torch.arange(1, len(blocks) + 1, device=device)
    marks = numbers.new_zeros([shape[0], shape[1] // unit + 1, shape[2] // unit + 1])
    marks.index_put_([images, ys, xs], torch.stack([numbers, -numbers, -numbers, numbers]), accumulate=True)
    return marks.cumsum(1).cumsum(2)[:, :-1, :-1] - 1


@remembered
def _lay_out(sizes: list[list[int]], scales: list[list[float]], pad: int, device: torch.device) -> Layouts:
    moves: list[Move] = []
    parents: list[int] = []
    height, width = 0, 0
    for image, size in enumerate(sizes):
        level_sizes = [scaled_size(size, scale) for scale in scales[image]]
        blocks = [[(side + 2 * pad + 7) // 8 * 8 for side in level_size] for level_size in level_sizes]
        corners, own_height, own_width = pack(blocks)
        height, width = max(height, own_height), max(width, own_width)
        first, parent, passed = len(moves), -1, 0
        for level, scale in enumerate(scales[image]):
            while scales[image][passed] >= 2 * scale:  # shrinking costs as much as its source is large
                parent, passed = first + passed if scales[image][passed] < 1 else parent, passed + 1
            left, top = corners[level]
            source = Region(image, 0, 0, size[0], size[1]) if parent < 0 else moves[parent].target
            target = Region(image, top + pad, left + pad, level_sizes[level][0], level_sizes[level][1])
            moves.append(Move(source, target, Region(image, top, left, blocks[level][0], blocks[level][1])))
            parents.append(parent)
    owner = paint_blocks([move.block for move in moves], [len(sizes), height, width], 8, device)
    rows = [[to.left, to.top, to.width, to.height, sizes[to.image][1], sizes[to.image][0]] for _, to, _ in moves]
    table = torch.tensor(rows + [[0, 0, 0, 0, size[1], size[0]] for size in sizes], device=device).float()
    levels = table[: len(moves)]
    return Layouts(owner, levels[:, :2], levels[:, 2:4] / levels[:, 4:], table[len(moves) :, 4:], moves, parents)


@fused_in("pyramid_numba", torch.uint8)
def draw_levels(batch: Tensor, moves: list[Move], parents: list[int], height: int, width: int) -> Tensor:
    """The canvas of one layout, a level at a time."""
    canvas = batch.new_zeros(batch.shape[0], batch.shape[1], height, width)
    levels: list[Tensor] = []
    for number, (_, to, block) in enumerate(moves):
        levels.append(resize(batch if parents[number] < 0 else levels[parents[number]], to.height, to.width))
        left, top = to.left - block.left, to.top - block.top
        edges = [left, block.width - to.width - left, top, block.height - to.height - top]
        padded = F.pad(levels[-1].contiguous(), edges, "replicate")
        canvas[:, :, block.top : block.top + block.height, block.left : block.left + block.width] = padded
    return canvas


def _draw_generations(batches: list[Tensor], moves: list[Move], parents: list[int], height: int, width: int) -> Tensor:
    """The canvases of all layouts, in launches that do not grow with the number of levels.

    All the levels that come from the input are drawn together, then all that come from those, and so on.
    """
    generations: list[int] = []
    for parent in parents:
        generations.append(0 if parent < 0 else generations[parent] + 1)
    order = sorted([(generations[n], -move.block.height * move.block.width, n) for n, move in enumerate(moves)])
    moves = [moves[key[2]] for key in order]
    inputs, plan = stack_planes(batches), plan_taps(moves, batches[0].device)
    canvas, first = inputs.new_zeros([len(inputs), len(batches), height, width]), 0
    for generation in range(max(generations) + 1):
        last = first + generations.count(generation)
        move_bytes(canvas if generation > 0 else inputs, canvas, moves, plan, first, last)
        first = last
    return canvas.transpose(0, 1).reshape(len(batches) * len(batches[0]), -1, height, width)


def build_pyramids(batches: list[Tensor], scales: list[list[float]], pad: int) -> Pyramid:
    """From one uint8 `[N, C, H, W]`, or several with one image each, and the falling scales of each.

    Each level repeats its edge for at least `pad` pixels. An image's layout does not depend on the others.
    """
    layouts = _lay_out([list(batch.shape[2:]) for batch in batches], scales, pad, batches[0].device)
    height, width = 8 * layouts.owner.shape[1], 8 * layouts.owner.shape[2]
    if len(batches) == 1 and batches[0].is_cpu:
        canvas = draw_levels(batches[0], layouts.moves, layouts.parents, height, width)
    else:
        canvas = _draw_generations(batches, layouts.moves, layouts.parents, height, width)
    return Pyramid(canvas, layouts.owner, layouts.origins, layouts.scales, layouts.size, layouts.moves)


def build_pyramid(batch: Tensor, scales: list[float], pad: int) -> Pyramid:
    """`build_pyramids`, for images of one size."""
    return build_pyramids([batch], [scales], pad)


@remembered
def _whole_windows(
    blocks: list[Region], stride: int, size: list[int], shape: list[int], device: torch.device
) -> Tensor:
    starts: list[Region] = []
    for image, top, left, height, width in blocks:
        row, column = (top + stride - 1) // stride, (left + stride - 1) // stride
        rows = (top + height - size[0]) // stride - 1 - row
        columns = (left + width - size[1]) // stride - 1 - column
        starts.append(
            Region(image, row, column, rows, columns) if min(rows, columns) > 0 else Region(image, 0, 0, 0, 0)
        )
    return paint_blocks(starts, shape, 1, device) >= 0


def whole_windows(pyramid: Pyramid, stride: int, height: int, width: int, shape: list[int]) -> Tensor:
    """`[B, *shape]`: which windows of a map lie within one level, with a cell to spare on each side.

    Window (row, column) starts at canvas pixel stride · (row + 1, column + 1), and is `height` × `width` pixels.
    """
    blocks, owner = [move.block for move in pyramid.moves], pyramid.owner
    return _whole_windows(blocks, stride, [height, width], [len(owner), shape[0], shape[1]], owner.device)


def locate(
    pyramid: Pyramid, stride: int, rows: Tensor, columns: Tensor, layouts: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each window's level, and the x and y of its corner in that level's own pixels. `None` is the first layout."""
    corners = (torch.stack([columns, rows], -1) + 1) * stride
    xs, ys = (corners // 8).unbind(-1)
    levels = pyramid.owner[0][ys, xs] if layouts is None else pyramid.owner[layouts, ys, xs]
    return levels, corners - pyramid.origins[levels]


def to_input(pyramid: Pyramid, levels: Tensor, corners: Tensor, boxes: Tensor) -> Tensor:
    """`boxes` `[K, 4]`, given from the corners of their windows, in input pixels."""
    return ((boxes.unflatten(-1, [2, 2]) + corners[..., None, :]) / pyramid.scales[levels][..., None, :]).flatten(-2)


def crop_and_resize(image: Tensor, box: Tensor, target: Tensor, height: int, width: int) -> Tensor:
    """A `[C, height, width]` window of an image, scaled alike both ways so that `box` falls on `target`."""
    size = (box[2:] - box[:2]).tolist()
    target_size = (target[2:] - target[:2]).tolist()
    height_weight = target_size[1] / (target_size[0] + target_size[1])  # the longer side is the surer guide to the size
    zoom = (size[1] / target_size[1]) ** height_weight * (size[0] / target_size[0]) ** (1 - height_weight)
    left, top = ((box[:2] + box[2:] - zoom * (target[:2] + target[2:])) / 2).round().long().tolist()
    rows = torch.arange(top, top + max(1, round(zoom * height)), device=image.device).clamp(0, image.shape[1] - 1)
    columns = torch.arange(left, left + max(1, round(zoom * width)), device=image.device).clamp(0, image.shape[2] - 1)
    window = image.permute(1, 2, 0).index_select(0, rows).index_select(1, columns).permute(2, 0, 1)
    return resize(window[None], height, width)[0]
