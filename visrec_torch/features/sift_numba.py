"""The SIFT descriptors of `dense` and `descriptors` as fused CPU loops, with the eight directions in eight lanes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import absolute, at, full, load, maximum, minimum, root, store, total
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.features.dense import LARGEST_SHARE
from visrec_torch.features.filters_numba import blur, grey

_ANGLES = np.arange(8) * math.pi / 4
_AXES = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).round(8).astype(np.float32)


@compile_loop
def _eight_directions(dx: float, dy: float) -> Any:
    cosines, sines = load(_AXES, 0, 8), load(_AXES, 8, 8)
    return maximum(cosines * dx + sines * dy - absolute(cosines * dy - sines * dx), 0)


@compile_loop
def _normalise(descriptors: np.ndarray, start: int, is_root: bool, floor: float) -> None:
    histogram = load(descriptors, start, 128)
    length = np.sqrt(total(histogram * histogram))
    clipped, strength = minimum(histogram, LARGEST_SHARE * length), min(length / floor, 1.0)
    if is_root:
        store(descriptors, start, root(clipped * (strength * strength / max(total(clipped), 1e-20))))
    else:
        store(descriptors, start, clipped * (strength / max(np.sqrt(total(clipped * clipped)), 1e-20)))


@compile_loop
def _pool_patches(
    patches: np.ndarray, shares: np.ndarray, is_root: bool, floor: float, descriptors: np.ndarray, first: int, last: int
) -> None:
    by_row = np.empty((14, 4, 8), np.float32)
    for number in range(first, last):
        for y in range(14):
            a = b = c = d = full(8, 0)
            for x in range(14):
                place = 256 * number + 16 * (y + 1) + x + 1
                dx, dy = (
                    at(patches, place + 1) - at(patches, place - 1),
                    at(patches, place + 16) - at(patches, place - 16),
                )
                votes = _eight_directions(dx, dy)
                a, b = a + votes * at(shares, 4 * x), b + votes * at(shares, 4 * x + 1)
                c, d = c + votes * at(shares, 4 * x + 2), d + votes * at(shares, 4 * x + 3)
            for cell, sums in enumerate((a, b, c, d)):
                store(by_row, 32 * y + 8 * cell, sums)
        for row in range(4):
            cells = full(32, 0)
            for y in range(14):
                cells = cells + load(by_row, 32 * y, 32) * at(shares, 4 * y + row)
            store(descriptors, 128 * number + 32 * row, cells)
        _normalise(descriptors, 128 * number, is_root, floor)


def pool_patches(patches: Tensor, shares: Tensor, is_root: bool, floor: float) -> Tensor:
    descriptors = np.empty((len(patches), 128), np.float32)
    share_range(_pool_patches, len(patches), 400, as_array(patches), as_array(shares), is_root, floor, descriptors)
    return torch.from_numpy(descriptors)


@compile_loop
def _pool_cells(
    planes: np.ndarray, taps: np.ndarray, margin: int, lattice: int, cells: np.ndarray, first: int, last: int
) -> None:
    """Each row of pixels is pooled along x once, into a ring that holds the rows of one cell."""
    (_, height, width), (_, rows, columns, _) = planes.shape, cells.shape
    votes, ring = np.empty((width + 2 * margin, 8), np.float32), np.empty((len(taps), columns, 8), np.float32)
    for number in range(first, last):
        image, row = number // rows, number % rows
        for tap in range(0 if number == first or row == 0 else max(0, len(taps) - lattice), len(taps)):
            y = min(max(row * lattice + tap - margin, 0), height - 1)
            up, own, down = planes[image, max(y - 1, 0)], planes[image, y], planes[image, min(y + 1, height - 1)]
            for x in range(1, width - 1):
                dx, dy = at(own, x + 1) - at(own, x - 1), at(down, x) - at(up, x)
                store(votes, 8 * (margin + x), _eight_directions(dx, dy))
            for x in range(margin + 1):
                store(votes, 8 * x, _eight_directions(own[1] - own[0], down[0] - up[0]))
                store(votes, 8 * (margin + width - 1 + x), _eight_directions(own[-1] - own[-2], down[-1] - up[-1]))
            slot = (row * lattice + tap) % len(taps) * columns
            for column in range(columns):
                sums = full(8, 0)
                for k in range(len(taps)):
                    sums = sums + load(votes, 8 * (column * lattice + k), 8) * at(taps, k)
                store(ring, 8 * (slot + column), sums)
        pooled = cells[image, row].reshape(-1)
        pooled[:] = 0
        for tap in range(len(taps)):
            across, weight = ring[(row * lattice + tap) % len(taps)].reshape(-1), taps[tap]
            for k in range(len(pooled)):
                pooled[k] += weight * across[k]


@compile_loop
def _gather_grid(
    cells: np.ndarray,
    window: np.ndarray,
    apart: int,
    stride: int,
    is_root: bool,
    floor: float,
    descriptors: np.ndarray,
    first: int,
    last: int,
) -> None:
    _, rows, columns, _ = descriptors.shape
    for number in range(first, last):
        corner = (number // rows * cells.shape[1] + number % rows * stride) * cells.shape[2]
        for column in range(columns):
            start = 128 * (number * columns + column)
            for k in range(16):
                cell = corner + column * stride + (k // 4 * cells.shape[2] + k % 4) * apart
                store(descriptors, start + 8 * k, load(cells, 8 * cell, 8) * load(window, 8 * k, 8))
            _normalise(descriptors, start, is_root, floor)


def describe_grid(
    batch: Tensor, taps: Tensor, window: Tensor, sigma: float, cell: int, step: int, is_root: bool, floor: float
) -> Tensor:
    planes, lattice = grey(batch, 1), math.gcd(step, cell)
    (count, *size), smooth = planes.shape, np.empty_like(planes)
    blur(planes, smooth, [0, 0, *size], sigma)
    cells = np.empty((count, *((side - cell) // lattice + 1 for side in size), 8), np.float32)
    share_range(
        _pool_cells, count * cells.shape[1], 3 * lattice * size[1], smooth, as_array(taps), cell // 2, lattice, cells
    )
    rows, columns = ((side - 4 * cell) // step + 1 for side in size)
    descriptors = np.empty((count, rows, columns, 128), np.float32)
    arguments = cells, as_array(window), cell // lattice, step // lattice, is_root, floor, descriptors
    share_range(_gather_grid, count * rows, 50 * columns, *arguments)
    return torch.from_numpy(descriptors)
