"""`templates.correlate` as a fused CPU loop."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import at, full, load, total
from visrec_torch._utils.loops import as_array, compile_loop, share_range


@compile_loop
def _correlate(cells: np.ndarray, weights: np.ndarray, scores: np.ndarray, first: int, last: int) -> None:
    """A row of a window is one stretch of memory. Eight windows side by side share each load of the weights."""
    _, height, width, channels = cells.shape
    _, rows, columns = scores.shape
    filter_rows, length = weights.shape
    for number in range(first, last):
        image, row = number // rows, number % rows
        for wanted in range(0, columns, 8):
            # The last eight overlap those before. With fewer than eight in all, each has a turn of its own.
            for column in (
                range(columns) if columns < 8 else range(min(wanted, columns - 8), min(wanted, columns - 8) + 1)
            ):
                apart = channels * (columns >= 8)
                a = b = c = d = e = f = g = h = full(8, 0)
                for y in range(filter_rows):
                    start = ((image * height + row + y) * width + column) * channels
                    for k in range(0, length - 7, 8):
                        weight, x = load(weights, y * length + k, 8), start + k
                        a, b = a + load(cells, x, 8) * weight, b + load(cells, x + apart, 8) * weight
                        c, d = c + load(cells, x + 2 * apart, 8) * weight, d + load(cells, x + 3 * apart, 8) * weight
                        e, f = e + load(cells, x + 4 * apart, 8) * weight, f + load(cells, x + 5 * apart, 8) * weight
                        g, h = g + load(cells, x + 6 * apart, 8) * weight, h + load(cells, x + 7 * apart, 8) * weight
                sums = total(a), total(b), total(c), total(d), total(e), total(f), total(g), total(h)
                for window in range(8 if apart else 1):
                    score = sums[window]
                    for k in range(length // 8 * 8, length):
                        for y in range(filter_rows):
                            start = ((image * height + row + y) * width + column + window) * channels
                            score += at(cells, start + k) * at(weights, y * length + k)
                    scores[image, row, column + window] = score


def correlate(maps: Tensor, weights: Tensor) -> Tensor:
    count, channels, height, width = maps.shape
    if channels != len(weights):  # the loop checks no index
        raise ValueError(f"The template takes maps of {len(weights)} channels, not {channels}.")
    scores = np.empty((count, height - weights.shape[1] + 1, width - weights.shape[2] + 1), np.float32)
    cells, by_row = as_array(maps.permute(0, 2, 3, 1)), as_array(weights.permute(1, 2, 0).flatten(1))
    share_range(_correlate, count * scores.shape[1], scores.shape[2] * by_row.size / 40, cells, by_row, scores)
    return torch.from_numpy(scores)
