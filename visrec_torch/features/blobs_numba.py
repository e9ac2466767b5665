"""`blobs.refined_extrema` as a fused CPU loop."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import at, largest, load, maximum, minimum
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.features.blobs import FAR_OFFSET, FIRST_SHARE
from visrec_torch.features.scale_space import ScaleSpace

_BORDER = 4  # pixels, in which no extreme is sought


@compile_loop
def _difference(atlas: np.ndarray, place: int) -> float:
    return at(atlas, place + atlas.size // 6) - at(atlas, place)


@compile_loop
def _is_extreme(atlas: np.ndarray, place: int, floor: float) -> bool:
    """Beyond ±`floor` and its four nearest neighbours, and passed by none of its 26."""
    levels, rows, value = atlas.size // 6, atlas.shape[3], _difference(atlas, place)
    side = np.float32(1 if value > 0 else -1)
    for step in (-1, 1, -rows, rows):
        if side * _difference(atlas, place + step) >= abs(value):
            return False
    for level in range(-1, 2):
        for y in range(-1, 2):
            for x in range(-1, 2):
                if side * _difference(atlas, place + level * levels + y * rows + x) > abs(value):
                    return False
    return abs(value) > floor


@compile_loop
def _slope_and_bend(atlas: np.ndarray, place: int, step: int) -> tuple[float, float]:
    after, before = np.float64(_difference(atlas, place + step)), _difference(atlas, place - step)
    return (after - before) / 2, after + before - 2 * _difference(atlas, place)


@compile_loop
def _twist(atlas: np.ndarray, place: int, step: int, other: int) -> float:
    return (_slope_and_bend(atlas, place + other, step)[0] - _slope_and_bend(atlas, place - other, step)[0]) / 2


@compile_loop
def _fit_quadratic(atlas: np.ndarray, place: int) -> tuple[float, float, float, float, float]:
    """The offset in level, y and x, the value there, and det/trace² in space."""
    levels, rows, columns = atlas.size // 6, atlas.shape[3], np.int64(1)
    (s, ss), (y, yy) = _slope_and_bend(atlas, place, levels), _slope_and_bend(atlas, place, rows)
    x, xx = _slope_and_bend(atlas, place, columns)
    sy, sx, yx = (
        _twist(atlas, place, levels, rows),
        _twist(atlas, place, levels, columns),
        _twist(atlas, place, rows, columns),
    )
    a, b, c = yy * xx - yx * yx, sx * yx - sy * xx, sy * yx - sx * yy  # the adjugate's first row
    d, e, f = ss * xx - sx * sx, sy * sx - ss * yx, ss * yy - sy * sy
    determinant = ss * a + sy * b + sx * c
    if determinant == 0 or xx + yy == 0:
        return 9.0, 9.0, 9.0, 0.0, 0.0
    ds, dy = -(a * s + b * y + c * x) / determinant, -(b * s + d * y + e * x) / determinant
    dx = -(c * s + e * y + f * x) / determinant
    return ds, dy, dx, _difference(atlas, place) + (s * ds + y * dy + x * dx) / 2, a / (xx + yy) ** 2


@compile_loop
def _moved(sample: int, offset: float, limit: int) -> int:
    return min(max(sample + (offset >= FAR_OFFSET) - (offset <= -FAR_OFFSET), 1), limit)


@compile_loop
def _extrema(
    atlas: np.ndarray, octave: tuple[int, int, int, int], floor: float, edge: float, first: int, last: int
) -> np.ndarray:
    """Rows of image, level, y, x, three offsets and value. Its range is of all the images' inner rows."""
    top, left, height, width = octave
    levels, rows, found = atlas.size // 6, atlas.shape[3], []
    first_floor = np.float32(FIRST_SHARE * floor)
    for number in range(first, last):
        image, row = number // (height - 2 * _BORDER), number % (height - 2 * _BORDER) + _BORDER
        corner = (image * atlas.shape[2] + top) * rows + left
        for start_level in range(1, 4):
            for start in range(_BORDER, width - _BORDER, 8):
                # Eight at a time, nearly all fail against their six nearest neighbours.
                place = corner + start_level * levels + row * rows + start
                lower, upper = load(atlas, place, 8), load(atlas, place + levels, 8)
                finer, coarser = lower - load(atlas, place - levels, 8), load(atlas, place + 2 * levels, 8) - upper
                high, low = (
                    maximum(maximum(finer, coarser), first_floor),
                    minimum(minimum(finer, coarser), -first_floor),
                )
                for step in (-1, 1, -rows, rows):
                    neighbour = load(atlas, place + step + levels, 8) - load(atlas, place + step, 8)
                    high, low = maximum(high, neighbour), minimum(low, neighbour)
                if largest(maximum((upper - lower) - high, low - (upper - lower))) < -1e-7:  # a margin for rounding
                    continue
                for column in range(start, min(start + 8, width - _BORDER)):
                    if not _is_extreme(atlas, place + column - start, first_floor):
                        continue
                    level, y, x, ds, dy, dx = start_level, row, column, 0.0, 0.0, 0.0
                    for _ in range(3):
                        level, y, x = _moved(level, ds, 3), _moved(y, dy, height - 2), _moved(x, dx, width - 2)
                        ds, dy, dx, value, roundness = _fit_quadratic(atlas, corner + level * levels + y * rows + x)
                    if (
                        max(abs(ds), abs(dy), abs(dx)) < 1
                        and abs(value) >= floor
                        and roundness > edge / (edge + 1) ** 2
                    ):
                        found.append((float(image), float(level), float(y), float(x), ds, dy, dx, value))
    table = np.empty((len(found), 8))
    for k in range(len(found)):
        for column in range(8):
            table[k, column] = found[k][column]
    return table


def refined_extrema(space: ScaleSpace, floor: float, edge: float) -> tuple[Tensor, Tensor, Tensor]:
    atlas, tables = as_array(space.atlas), [np.empty((0, 9))]

    def search(number: int, first: int, last: int) -> None:
        table = _extrema(atlas, tuple(space.octaves[number]), floor, edge, first, last)
        tables.append(np.column_stack([np.full(len(table), number), table]))

    for number, (_, _, height, width) in enumerate(space.octaves):
        if min(height, width) > 2 * _BORDER:
            share_range(search, atlas.shape[1] * (height - 2 * _BORDER), 3 * width, number)
    table = torch.from_numpy(np.concatenate(tables))
    return table[:, :5].long(), table[:, 5:8].float(), table[:, 8].float()
