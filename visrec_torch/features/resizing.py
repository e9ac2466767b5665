"""Bilinear, antialiased resizing that gives the same bytes on every device.

Only the CPU resizes bytes, and rounded floats are a grey off, which is enough to change a detector's boxes. So other
devices follow the fixed-point arithmetic of torch's CPU kernel, which is Pillow's with 16-bit weights. They resize
any number of regions, each to its own size, in one set of launches.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.shapes import remembered
from visrec_torch._utils.tensors import exporting, tile_rows


class Region(NamedTuple):
    """Pixels of one image in a stack."""

    image: int
    top: int
    left: int
    height: int
    width: int


class Move(NamedTuple):
    """`source` is resized to `target`, whose edge then repeats to fill the `block` around it."""

    source: Region
    target: Region
    block: Region


class Taps(NamedTuple):
    """For M moves, `[2, M, ...]`: along y and then along x. A short move repeats its last place."""

    images: Tensor  # [2, M]: of the source, and of the block
    read: Tensor  # [2, M, places]: the source's rows or columns
    written: Tensor  # [2, M, places]: the block's
    taps: Tensor  # [2, M, K, places]: what each of those sums, as rows from the source's top and as the stack's columns
    weights: Tensor  # [2, M, K, places]
    bits: Tensor  # [2, M, 1]: of the weights' fractions
    halves: Tensor  # [2, M, 1]: one half in those bits


def _tap_count(old: int, new: int) -> int:
    return math.ceil(2 * max(1.0, old / new))


def _extents(moves: list[Move]) -> list[int]:
    """The largest of the sources' heights, the blocks' heights and widths, and the taps along y and along x."""
    sizes = [
        [
            source.height,
            block.height,
            block.width,
            _tap_count(source.height, to.height),
            _tap_count(source.width, to.width),
        ]
        for source, to, block in moves
    ]
    return [max([size[column] for size in sizes]) for column in range(5)]


@remembered
def plan_taps(moves: list[Move], device: torch.device) -> Taps:
    along_y = [[s.image, s.top, s.height, t.top, t.height, b.top, b.height] for s, t, b in moves]
    along_x = [[b.image, s.left, s.width, t.left, t.width, b.left, b.width] for s, t, b in moves]
    images, source, old, target, new, block, length = torch.tensor([along_y, along_x], device=device)[..., None].unbind(
        2
    )
    extents = _extents(moves)
    steps = torch.arange(max(extents[:3]), device=device)
    written = block + steps.minimum(length - 1)
    ratio = old.double() / new
    support = ratio.clamp(min=1.0)[..., None]
    centres = ((written - target).clamp_(min=0).minimum(new - 1).double().add_(0.5) * ratio)[:, :, None]
    taps = (centres - support + 0.5).floor_().clamp_(min=0) + torch.arange(max(extents[3:]), device=device)[:, None]
    weights = (1 - ((taps - centres + 0.5) * support.reciprocal()).abs_()).clamp_(min=0).mul_(taps < old[..., None])
    weights = weights / weights.sum(2, keepdim=True)
    bits = (32767.5 / weights.amax([2, 3]))[..., None].log2_().floor_().clamp_(max=22).int()
    halves = torch.ones_like(bits) << (bits - 1)
    weights = (weights * (2 * halves[..., None])).add_(0.5).int()
    taps = taps.long().minimum(old[..., None] - 1)
    taps[1].add_(source[1, ..., None])
    return Taps(images[..., 0], source + steps.minimum(old - 1), written, taps, weights, bits, halves)


def move_bytes(source: Tensor, target: Tensor, moves: list[Move], plan: Taps, first: int, last: int) -> None:
    """Make the moves from `first` to before `last`, between stacks `[planes, images, H, W]`. Large ones come first."""
    while first < last:
        height, rows, columns, down, across = _extents(moves[first:last])
        count = tile_rows(source, source.shape[0] * columns * max(height * across, rows * down))
        some = slice(first, min(last, first + count))
        height, rows, columns, down, across = _extents(moves[some])
        bits, halves = plan.bits[:, some, None], plan.halves[:, some, None]
        images, ys = plan.images[0, some, None, None, None], plan.read[0, some, :height, None, None]
        pixels = source[:, images, ys, plan.taps[1, some, None, :across, :columns]]
        sums = (pixels * plan.weights[1, some, None, :across, :columns]).sum(3, dtype=torch.int32)
        narrow = sums.add_(halves[1]).bitwise_right_shift_(bits[1])
        taps = plan.taps[0, some, :down, :rows].flatten(1)[None, :, :, None].expand(len(source), -1, -1, columns)
        pixels = narrow.gather(2, taps).unflatten(2, [down, rows])
        sums = pixels.mul_(plan.weights[0, some, :down, :rows, None]).sum(2, dtype=torch.int32)
        images, ys = plan.images[1, some, None, None], plan.written[0, some, :rows, None]
        resized = sums.add_(halves[0]).bitwise_right_shift_(bits[0]).to(target.dtype)
        target[:, images, ys, plan.written[1, some, None, :columns]] = resized
        first += count


def stack_planes(batches: list[Tensor]) -> Tensor:
    """Batches `[n, C, H, W]` of any sizes as `[n · C, batches, H, W]`, each in the corner. Grey joins colour."""
    if len(batches) == 1:
        return batches[0].flatten(0, 1)[:, None]
    count, channels, height, width = [max([batch.shape[axis] for batch in batches]) for axis in range(4)]
    stack = batches[0].new_empty([count, channels, len(batches), height, width])
    for number, batch in enumerate(batches):
        stack[:, :, number, : batch.shape[2], : batch.shape[3]] = batch
    return stack.flatten(0, 1)


def interpolate(batch: Tensor, height: int, width: int) -> Tensor:
    """torch's own resizing."""
    if not exporting() and batch.stride(1) == 1 and batch.stride(0) < batch.stride(2) and len(batch) == 1:
        # A decoded image has its channels last, which is quickest, but torch must see that in all four strides.
        batch = batch[0].permute(1, 2, 0)[None].permute(0, 3, 1, 2)
    return F.interpolate(batch, [height, width], mode="bilinear", antialias=True)


def resize_each(batches: list[Tensor], sizes: list[list[int]]) -> list[Tensor]:
    """Each `[n, C, H, W]` of bytes at its own height and width. All have the same n."""
    if all([list(batch.shape[2:]) == sizes[number] for number, batch in enumerate(batches)]):  # noqa: C419  (TorchScript)
        return batches
    if batches[0].is_cpu:
        return [interpolate(batch, sizes[n][0], sizes[n][1]) for n, batch in enumerate(batches)]
    targets = [Region(number, 0, 0, size[0], size[1]) for number, size in enumerate(sizes)]
    moves = [Move(Region(n, 0, 0, batches[n].shape[2], batches[n].shape[3]), to, to) for n, to in enumerate(targets)]
    source, extents = stack_planes(batches), _extents(moves)
    resized = source.new_empty([len(source), len(moves), extents[1], extents[2]])
    move_bytes(source, resized, moves, plan_taps(moves, source.device), 0, len(moves))
    resized = resized.unflatten(0, [len(batches[0]), -1])
    return [resized[:, :, to.image, : to.height, : to.width] for to in targets]


def resize(batch: Tensor, height: int, width: int) -> Tensor:
    """`[N, C, H, W]`, in its own dtype."""
    if not exporting() and batch.shape[2] == height and batch.shape[3] == width:
        return batch
    if batch.is_floating_point() or batch.is_cpu:
        return interpolate(batch, height, width)
    return resize_each([batch], [[height, width]])[0]
