"""`templates.correlate` as a fused CPU loop."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import at, full, load, total
from visrec_torch._utils.loops import as_array, compile_loop, share_range


@compile_loop
def _eight_windows(cells: np.ndarray, corner: int, apart: int, weights: np.ndarray) -> tuple[float, ...]:
    """A row of a window is one stretch of memory. Windows side by side share each load of the weights."""
    (rows, length), pitch = weights.shape, cells.shape[2] * cells.shape[3]
    a = b = c = d = e = f = g = h = full(8, 0)
    for y in range(rows):
        for k in range(0, length - 7, 8):
            weight, x = load(weights, y * length + k, 8), corner + y * pitch + k
            a, b = a + load(cells, x, 8) * weight, b + load(cells, x + apart, 8) * weight
            c, d = c + load(cells, x + 2 * apart, 8) * weight, d + load(cells, x + 3 * apart, 8) * weight
            e, f = e + load(cells, x + 4 * apart, 8) * weight, f + load(cells, x + 5 * apart, 8) * weight
            g, h = g + load(cells, x + 6 * apart, 8) * weight, h + load(cells, x + 7 * apart, 8) * weight
    return total(a), total(b), total(c), total(d), total(e), total(f), total(g), total(h)


@compile_loop
def _correlate(
    cells: np.ndarray, weights: np.ndarray, wanted: np.ndarray, scores: np.ndarray, first: int, last: int
) -> None:
    _, height, width, channels = cells.shape
    (_, rows, columns), length = scores.shape, weights.shape[1]
    together = 8 if columns >= 8 else 1
    for number in range(first, last):
        image, row, column = number // rows, number % rows, 0
        while column < columns:
            if not wanted[image % len(wanted), row, column]:
                column += 1
                continue
            column = min(column, columns - together)  # the last ones overlap those before
            corner = ((image * height + row) * width + column) * channels
            sums = _eight_windows(cells, corner, channels if together > 1 else 0, weights)
            for window in range(together):
                score = sums[window]
                for k in range(length // 8 * 8, length):
                    for y in range(len(weights)):
                        score += at(cells, corner + (y * width + window) * channels + k) * at(weights, y * length + k)
                scores[image, row, column + window] = score
            column += together


def correlate(maps: Tensor, weights: Tensor, wanted: Tensor | None) -> Tensor:
    count, channels, height, width = maps.shape
    if channels != len(weights):  # the loop checks no index
        raise ValueError(f"The template takes maps of {len(weights)} channels, not {channels}.")
    scores = np.zeros((count, height - weights.shape[1] + 1, width - weights.shape[2] + 1), np.float32)
    mask = np.ones((1 if wanted is None else len(wanted), *scores.shape[1:]), bool)
    if wanted is not None:
        mask[:] = wanted.numpy()[:, : mask.shape[1], : mask.shape[2]]
    cells, by_row = as_array(maps.permute(0, 2, 3, 1)), as_array(weights.permute(1, 2, 0).flatten(1))
    share_range(_correlate, count * scores.shape[1], scores.shape[2] * by_row.size / 80, cells, by_row, mask, scores)
    return torch.from_numpy(scores)
