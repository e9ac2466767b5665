"""How finely an image is seen. A level is a number of cells, to which each image is resized, keeping its shape."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.data.scenes import Scene
from visrec_torch.features.network_map import WHOLE_MAP_CELLS
from visrec_torch.features.resizing import resize

LEAST_CELLS, MOST_CELLS = 400, 25_600  # the most are 160 × 160, whose map from DINOv2 takes 59 MB
LARGEST_OBJECT = 24  # cells: about the head's receptive field, and the most that a tile surely holds
_LEAST_CELL_PIXELS = 7  # enlarging an image further shows the network nothing new


def grid_of(height: int, width: int, cells: int) -> tuple[int, int]:
    """The rows and columns of about so many square cells."""
    zoom = math.sqrt(cells / (height * width))
    return min(cells, max(1, int(height * zoom + 0.5))), min(cells, max(1, int(width * zoom + 0.5)))


def to_level(batch: Tensor, cells: int, stride: int, border: int) -> Tensor:
    """uint8 `[N, C, H, W]` at the size from which a feature map that leaves out `border` cells gives its grid."""
    rows, columns = grid_of(batch.shape[2], batch.shape[3], cells)
    pixels = resize(batch, stride * rows, stride * columns)
    before, after = border * stride // 2, (border * stride + 1) // 2
    return F.pad(pixels.contiguous(), [before, after, before, after], "replicate") if border > 0 else pixels


def shares_of_frame(scenes: Sequence[Scene]) -> tuple[Tensor, list[str]]:
    """`[K, 2]`: each usable box's width and height, over the side of a square as large as its image. And its class."""
    usable = [(scene, ~scene.difficult) for scene in scenes]
    shares = [(s.boxes[rows, 2:] - s.boxes[rows, :2]) / math.sqrt(math.prod(s.size)) for s, rows in usable]
    names = [name for scene, rows in usable for name, row in zip(scene.names, rows.tolist(), strict=True) if row]
    return torch.cat(shares), names


def cells_for_objects(scenes: Sequence[Scene]) -> int:
    """The fewest cells on which the small objects can be found, since time grows faster than the cells.

    Four fifths of the objects, and half of each class, should span 1.3 cells. All but a twentieth should span half
    that. The number is one of a few, so that some more labels leave it, and the cache, as they are.
    """
    shares, names = shares_of_frame(scenes)
    sides = shares.prod(1).sqrt()
    medians = [sides[[name == other for other in names]].median() for name in set(names)]
    cells = (1.3 / float(min(sides.quantile(0.2), 2 * sides.quantile(0.05), *medians))) ** 2
    pixels = sorted(math.prod(scene.size) for scene in scenes)[len(scenes) // 2]
    cells = max(LEAST_CELLS, min(cells, pixels / _LEAST_CELL_PIXELS**2))
    return round(LEAST_CELLS * 2 ** (round(2 * math.log2(cells / LEAST_CELLS)) / 2))


def choose_levels(scenes: Sequence[Scene], finest: int) -> list[int]:
    """The finest, and coarser ones for as long as some objects are too large for the last."""
    levels, largest = [finest], float(shares_of_frame(scenes)[0].amax(1).quantile(0.99))
    while levels[-1] > WHOLE_MAP_CELLS / 2 and largest * math.sqrt(levels[-1]) > LARGEST_OBJECT:
        levels.append(max(LEAST_CELLS, levels[-1] // 16))
    return levels
