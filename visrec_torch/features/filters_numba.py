"""`images.grey` and `filters.blur` as fused CPU loops, for the other loops to build on."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import at, full, load, store
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.features.filters import gaussian_taps
from visrec_torch.features.images import GREY_WEIGHTS

_SLACK = 64  # values past an array's end, which the last lanes of its last row may read


def planes_with_slack(*shape: int) -> np.ndarray:
    """Float32 storage that `blur` can read."""
    values = np.empty(math.prod(shape) + _SLACK, np.float32)
    values[-_SLACK:] = 0
    return values[:-_SLACK].reshape(shape)


@compile_loop
def _grey(pixels: np.ndarray, weights: np.ndarray, planes: np.ndarray, first: int, last: int) -> None:
    source, target = pixels.reshape(-1), planes.reshape(-1)
    width, (red, green, blue) = planes.shape[2], weights
    source, target = source[first * width * pixels.shape[3] :], target[first * width : last * width]
    if pixels.shape[3] == 1:
        for k in range(len(target)):
            target[k] = (red + green + blue) * source[k]
    else:
        for k in range(len(target)):
            target[k] = red * source[3 * k] + green * source[3 * k + 1] + blue * source[3 * k + 2]


def grey(batch: Tensor, gain: float) -> np.ndarray:
    """`[N, H, W]` from bytes, times `gain`, with slack."""
    pixels = as_array(batch.permute(0, 2, 3, 1))
    planes = planes_with_slack(*pixels.shape[:3])
    weights = np.array([gain * weight for weight in GREY_WEIGHTS], np.float32)
    share_range(_grey, len(planes) * planes.shape[1], planes.shape[2] / 4, pixels, weights, planes)
    return planes


@compile_loop
def _blur(
    source: np.ndarray, target: np.ndarray, place: tuple[int, int, int, int], taps: np.ndarray, first: int, last: int
) -> None:
    """Its range is of groups of four rows, which share their loads. So `taps` has three zeros on each side."""
    top, left, height, width = place
    radius, groups = len(taps) // 2 - 3, (height + 3) // 4
    pitch = width + 2 * radius + 64
    rows, blurred = np.zeros((4, pitch), np.float32), np.empty(width + 64, np.float32)
    for number in range(first, last):
        image, y = number // groups, 4 * (number % groups)
        corner = (image * source.shape[1] + top) * source.shape[2] + left
        for x in range(0, width, 16):
            a = b = c = d = full(16, 0)
            for k in range(2 * radius + 4):
                pixels = load(source, corner + min(max(y + k - radius, 0), height - 1) * source.shape[2] + x, 16)
                a, b = a + pixels * at(taps, k + 3), b + pixels * at(taps, k + 2)
                c, d = c + pixels * at(taps, k + 1), d + pixels * at(taps, k)
            store(rows, radius + x, a)
            store(rows, pitch + radius + x, b)
            store(rows, 2 * pitch + radius + x, c)
            store(rows, 3 * pitch + radius + x, d)
        for near in range(min(4, height - y)):
            row, out = rows[near], target[image, top + y + near, left:]
            for k in range(radius):
                row[k], row[radius + width + k] = row[radius], row[radius + width - 1]
            for x in range(0, width, 64):
                sums = full(64, 0)
                for k in range(2 * radius + 1):
                    sums = sums + load(row, x + k, 64) * at(taps, k + 3)
                if x + 64 <= width:
                    store(out, x, sums)
                else:
                    store(blurred, 0, sums)
                    for k in range(width - x):
                        out[x + k] = blurred[k]


@cache
def _padded_taps(sigma: float) -> np.ndarray:
    return np.pad(gaussian_taps(sigma, torch.device("cpu")).float().numpy(), 3)


def blur(source: np.ndarray, target: np.ndarray, place: list[int], sigma: float) -> None:
    """Blur one `place` (top, left, height, width) of planes with slack into the same place of other planes."""
    taps = _padded_taps(sigma)
    share_range(_blur, len(source) * -(-place[2] // 4), place[3] * len(taps) / 4, source, target, tuple(place), taps)
