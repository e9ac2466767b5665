"""`feature_pyramid`'s table of HOG cells, and its canvases, as fused CPU loops."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import load, store
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.detection.dpm.feature_pyramid import NEAR_SHARE
from visrec_torch.features.hog_numba import cell_histograms, normalise_cells


@compile_loop
def _halve(small: np.ndarray, large: np.ndarray, first: int, last: int) -> None:
    near, far = np.float32(NEAR_SHARE), np.float32(1 - NEAR_SHARE)
    rows = small.reshape(len(small), -1)
    merged = np.empty(rows.shape[1], np.float32)
    for row in range(first, last):
        a, b, c, d = rows[2 * row + 1], rows[2 * row + 2], rows[2 * row + 3], rows[2 * row + 4]
        for k in range(len(merged)):
            merged[k] = near * (b[k] + c[k]) + far * (a[k] + d[k])
        for column in range(large.shape[1]):
            start = 18 * (2 * column + 1)
            inner = load(merged, start + 18, 18) + load(merged, start + 36, 18)
            outer = load(merged, start, 18) + load(merged, start + 54, 18)
            store(large, 18 * (row * large.shape[1] + column), inner * near + outer * far)


def hog_table(canvas: Tensor, fine_rows: int) -> Tensor:
    height, width = canvas.shape[2] - 32, canvas.shape[3] - 32
    split = 1 + height * width // 64
    cells = np.empty((len(canvas), split + fine_rows * width // 16, 32), np.float32)
    large = np.empty((height // 8 + 2, width // 8 + 2, 18), np.float32)
    for small, table in zip(cell_histograms(as_array(canvas), 4), cells, strict=True):
        share_range(_halve, len(large), 3 * width, small, large)
        normalise_cells(large[None], 0, table[1:split].reshape(1, height // 8, width // 8, 32))
        normalise_cells(small[None], 3, table[split:].reshape(1, fine_rows // 4, width // 4, 32))
    cells[:, 0] = 0
    return torch.from_numpy(cells)


@compile_loop
def _gather(
    cells: np.ndarray, grids: np.ndarray, layout: np.ndarray, canvas: np.ndarray, first: int, last: int
) -> None:
    _, rows, columns, channels = canvas.shape
    zoom = rows // layout.shape[2]
    for number in range(first, last):
        image, row = number // rows, number % rows
        levels, ys, xs = layout[:, image % layout.shape[1], row // zoom]
        for place in range(len(levels)):
            level, y = levels[place], zoom * ys[place] + row % zoom
            for near in range(zoom):
                x = zoom * xs[place] + near
                is_inside = 0 <= y < grids[level, 2] and 0 <= x < grids[level, 3]
                start = (
                    image * cells.shape[1] + (grids[level, 0] + y * grids[level, 1] + x if is_inside else 0)
                ) * channels
                out = (number * columns + zoom * place + near) * channels
                for k in range(0, channels - 3, 4):
                    store(canvas, out + k, load(cells, start + k, 4))
                for k in range(channels // 4 * 4, channels):
                    store(canvas, out + k, load(cells, start + k, 1))


def gather_canvas(cells: Tensor, grids: Tensor, layout: Tensor, zoom: int) -> Tensor:
    canvas = np.empty((len(cells), zoom * layout.shape[2], zoom * layout.shape[3], cells.shape[2]), np.float32)
    arguments = *map(as_array, (cells, grids[zoom - 1], layout)), canvas
    share_range(_gather, len(canvas) * canvas.shape[1], 10 * canvas.shape[2], *arguments)
    return torch.from_numpy(canvas).permute(0, 3, 1, 2)
