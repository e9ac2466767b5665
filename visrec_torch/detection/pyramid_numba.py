"""`pyramid.draw_levels` for the CPU: threads share the levels, and one fused loop pads and places each."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.loops import as_array, compile_loop, share_out
from visrec_torch.features.resizing import Move, resize


@compile_loop
def _paste(level: np.ndarray, canvas: np.ndarray, top: int, left: int, block: tuple[int, int, int, int, int]) -> None:
    """From `[N, H, W, C]`, in which torch resizes quickest, to `[N, C, H, W]`."""
    count, height, width, channels = level.shape
    _, first_row, first_column, rows, columns = block
    for image in range(count):
        for y in range(first_row, first_row + rows):
            pixels = level[image, min(max(y - top, 0), height - 1)].reshape(-1)
            first = canvas[image, 0, y, left:]
            if channels == 3:
                green, blue = canvas[image, 1, y, left:], canvas[image, 2, y, left:]
                for x in range(width):
                    first[x], green[x], blue[x] = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]
            else:
                for x in range(width):
                    first[x] = pixels[x]
            for channel in range(channels):
                row = canvas[image, channel, y]
                row[first_column:left] = row[left]
                row[left + width : first_column + columns] = row[left + width - 1]


def draw_levels(batch: Tensor, moves: list[Move], parents: list[int], height: int, width: int) -> Tensor:
    canvas = np.zeros((*batch.shape[:2], height, width), np.uint8)
    batch = batch.contiguous(memory_format=torch.channels_last)

    def draw_with_children(number: int, source: Tensor) -> None:
        _, target, block = moves[number]
        level = resize(source, target.height, target.width)
        _paste(as_array(level.permute(0, 2, 3, 1)), canvas, target.top, target.left, tuple(block))
        for child, parent in enumerate(parents):
            if parent == number:
                draw_with_children(child, level)

    share_out(lambda number: draw_with_children(number, batch), [n for n, parent in enumerate(parents) if parent < 0])
    return torch.from_numpy(canvas)
