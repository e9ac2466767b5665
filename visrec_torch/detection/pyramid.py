"""Image pyramids. All the levels lie on one canvas, so that features and scores are each one pass."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.features.resizing import resize


class Pyramid(NamedTuple):
    canvas: Tensor  # uint8 [N, 3, H, W]
    owner: Tensor  # [H / 8, W / 8]: the level that each block of 8 × 8 pixels belongs to, or -1
    origins: Tensor  # [L, 2]: x and y on the canvas of each level's first pixel
    scales: Tensor  # [L, 2]: along x and y
    size: Tensor  # the input's width and height
    places: list[list[int]]  # each level's x, y, height and width on the canvas, for loops that must not wait on a GPU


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


def scaled_size(batch: Tensor, scale: float) -> list[int]:
    """The height and width of `[N, C, H, W]` at a scale."""
    size = [max(1, int(side * scale + 0.5)) for side in batch.shape[2:]]
    if size[0] * size[1] > 200_000_000:
        raise ValueError("The image would grow past 200 megapixels to find objects this small. Raise min_height.")
    return size


def build_pyramid(batch: Tensor, scales: list[float], pad: int) -> Pyramid:
    """From uint8 `[N, C, H, W]` and falling scales. Each level repeats its edge for at least `pad` pixels."""
    sizes = [scaled_size(batch, scale) for scale in scales]
    blocks = [[(side + 2 * pad + 7) // 8 for side in size] for size in sizes]
    corners, height, width = pack(blocks)
    canvas = batch.new_zeros(batch.shape[0], batch.shape[1], 8 * height, 8 * width)
    owner = torch.full([height, width], -1, device=batch.device)
    levels, source, used = torch.jit.annotate(list[Tensor], []), batch, 0
    for level, scale in enumerate(scales):
        while scales[used] >= 2 * scale:  # shrinking costs as much as its source is large
            source, used = levels[used] if scales[used] < 1 else source, used + 1
        levels.append(resize(source, sizes[level][0], sizes[level][1]))
        (left, top), (rows, columns) = corners[level], blocks[level]
        edges = [pad, 8 * columns - sizes[level][1] - pad, pad, 8 * rows - sizes[level][0] - pad]
        canvas[:, :, 8 * top : 8 * (top + rows), 8 * left : 8 * (left + columns)] = F.pad(
            levels[level].contiguous(), edges, "replicate"
        )
        owner[top : top + rows, left : left + columns] = level
    table = torch.tensor(corners + sizes + [batch.shape[2:]], device=batch.device).float()
    origins, size = 8 * table[: len(scales)] + pad, table[-1].flip(0)
    places = [[8 * corners[i][0] + pad, 8 * corners[i][1] + pad] + sizes[i] for i in range(len(scales))]
    return Pyramid(canvas, owner, origins, table[len(scales) : -1].flip(1) / size, size, places)


def whole_windows(pyramid: Pyramid, stride: int, height: int, width: int, shape: list[int]) -> Tensor:
    """Which windows of a map of this `shape` lie within one level, with a cell to spare on each side.

    Window (row, column) starts at canvas pixel stride · (row + 1, column + 1), and is `height` × `width` pixels.
    """
    owner = F.pad(pyramid.owner, [0, (width + 2 * stride) // 8 + 1, 0, (height + 2 * stride) // 8 + 1], value=-1.0)
    ys, xs = [torch.arange(count, device=owner.device) * stride for count in shape]
    first = owner[ys // 8].index_select(1, xs // 8)
    last = owner[(ys + height + 2 * stride - 1) // 8].index_select(1, (xs + width + 2 * stride - 1) // 8)
    return (first >= 0) & (first == last)


def locate(pyramid: Pyramid, stride: int, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's level, and the x and y of its corner in that level's own pixels."""
    corners = (torch.stack([columns, rows], -1) + 1) * stride
    levels = pyramid.owner[corners[..., 1] // 8, corners[..., 0] // 8]
    return levels, corners - pyramid.origins[levels]


def to_input(pyramid: Pyramid, levels: Tensor, corners: Tensor, boxes: Tensor) -> Tensor:
    """`boxes` `[K, 4]`, given from the corners of their windows, in input pixels."""
    return (boxes + corners.tile([2])) / pyramid.scales[levels].tile([2])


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
