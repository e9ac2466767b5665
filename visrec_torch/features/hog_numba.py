"""`hog`'s cells as fused CPU loops, for bytes. Each loop takes a range of all the images' rows of cells."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import absolute, at, full, load, minimum, root, store, total
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.features.hog import (
    CONTRAST_GAIN,
    ENERGY_GAIN,
    HUE_GAIN,
    LEAST_ENERGY,
    PATTERN_EXCESS,
    TEXTURE_GAIN,
    TRUNCATION,
    nearest_direction,
)

_float = np.float32  # exact for these whole numbers. Numba widens integers to 64 bits, which halves a loop's lanes


@cache
def _direction_table(reach: int) -> np.ndarray:
    """The direction of each gradient whose dy and dx are within ±`reach`."""
    steps = torch.arange(-reach, reach + 1, dtype=torch.float32, device="cpu")
    return nearest_direction(steps, steps[:, None]).byte().numpy()


@cache
def _vote_shares(cell: int) -> np.ndarray:
    """`[cell, cell, 4]`: for a pixel between the centres of four cells, the share of each, row by row."""
    later = (np.arange(cell) + 0.5) / cell
    shares = np.stack([1 - later, later], 1)
    return np.einsum("yi,xj->yxij", shares, shares).astype(np.float32, order="C").reshape(cell, cell, 4)


@compile_loop
def _keep_stronger_gradients(plane: np.ndarray, y: int, side: int, energies: np.ndarray, places: np.ndarray) -> None:
    """For the inner pixels of a row: the squared length, and the place in a direction table of this `side`."""
    above, left, right, below = plane[y - 1, 1:], plane[y], plane[y, 2:], plane[y + 1, 1:]
    pitch, middle = _float(side), _float(side * side // 2)
    for x in range(len(right)):
        dx, dy = _float(right[x]) - _float(left[x]), _float(below[x]) - _float(above[x])
        energy, place = dx * dx + dy * dy, np.int32(dy * pitch + dx + middle)
        strongest, its_place = energies[x], places[x]
        places[x] = place if energy > strongest else its_place
        energies[x] = max(energy, strongest)


@compile_loop
def _look_up_eight(table: np.ndarray, keys: np.ndarray, x: int, apart: int) -> tuple[int, ...]:
    """Ahead of the votes that go there. A processor may hold each load back until all earlier stores have addresses."""
    a, b = at(table, at(keys, x)), at(table, at(keys, x + apart))
    c, d = at(table, at(keys, x + 2 * apart)), at(table, at(keys, x + 3 * apart))
    e, f = at(table, at(keys, x + 4 * apart)), at(table, at(keys, x + 5 * apart))
    return a, b, c, d, e, f, at(table, at(keys, x + 6 * apart)), at(table, at(keys, x + 7 * apart))


@compile_loop
def _histograms(
    planes: np.ndarray, directions: np.ndarray, shares: np.ndarray, histograms: np.ndarray, first: int, last: int
) -> None:
    """Moved by half a cell, each square of pixels votes for the same four cells, in four lanes."""
    _, channels, height, width = planes.shape
    rows, columns, cell = histograms.shape[1], histograms.shape[2], len(shares)
    half, voters, squares = cell // 2, columns * cell - 2, (columns + 8) // 8 * 8
    energies, lengths = np.zeros(width - 2, np.float32), np.zeros(squares * cell, np.float32)
    places, votes = np.zeros(max(len(lengths), width + half), np.int32), np.zeros(squares * 72, np.float32)
    inner_lengths, inner_places = lengths[half + 1 : half + 1 + min(voters, width - 2)], places[half + 1 :]
    for image in range(first // rows, (last - 1) // rows + 1):
        top, bottom = max(0, first - image * rows), min(rows, last - image * rows)
        for square_row in range(top, bottom + 1):
            votes[:] = 0
            for y in range(max(1, square_row * cell - half), min(rows * cell - 1, square_row * cell + half)):
                energies[:] = 0
                for channel in range(channels):
                    plane = planes[image, channel]
                    _keep_stronger_gradients(plane, min(y, height - 2), len(directions), energies, inner_places)
                for x in range(len(inner_lengths)):
                    inner_lengths[x] = np.sqrt(energies[x])
                for x in range(half + width - 1, half + voters + 1):  # the last cell may reach past the image
                    lengths[x], places[x] = lengths[x - 1], places[x - 1]
                # Square by square, one vote would wait for the last, which usually has the same direction.
                for offset in range(cell):
                    share = load(shares, 4 * ((y + half) % cell * cell + offset), 4)
                    for square in range(0, squares, 8):
                        x = square * cell + offset
                        for near, direction in enumerate(_look_up_eight(directions, places, x, cell)):
                            slot = 72 * (square + near) + 4 * np.int64(direction)
                            store(votes, slot, load(votes, slot, 4) + share * at(lengths, x + near * cell))
            if square_row > top:
                upper = histograms[image, square_row - 1].reshape(-1)
                for k in range(len(upper)):
                    upper[k] += at(votes, 4 * k + 1) + at(votes, 4 * k + 72)
            if square_row < bottom:
                lower = histograms[image, square_row].reshape(-1)
                for k in range(len(lower)):
                    lower[k] = at(votes, 4 * k + 3) + at(votes, 4 * k + 74)


@compile_loop
def _normalise(histograms: np.ndarray, inset: int, cells: np.ndarray, first: int, last: int) -> None:
    """The corner of `cells` lies `inset` + 1 cells inside that of the histograms."""
    _, rows, columns, channels = cells.shape
    pitch = 18 * histograms.shape[2]
    energies, scales = np.zeros((3, columns + 10), np.float32), np.empty((2, columns + 9), np.float32)
    four = np.empty((columns, 4), np.float32)
    for number in range(first, last):
        image, row = number // rows, number % rows
        corner = (image * histograms.shape[1] + row + inset) * pitch + 18 * inset
        for near in range(0 if number == first or row == 0 else 2, 3):
            for column in range(columns + 2):
                start = corner + near * pitch + 18 * column
                unsigned = load(histograms, start, 8) + load(histograms, start + 9, 8)
                ninth = at(histograms, start + 8) + at(histograms, start + 17)
                energies[(row + near) % 3, column] = total(unsigned * unsigned) + ninth * ninth
        for block_row in range(2):
            upper, lower = energies[(row + block_row) % 3], energies[(row + block_row + 1) % 3]
            for x in range(0, columns + 1, 8):
                energy = (load(upper, x, 8) + load(lower, x, 8)) + (load(upper, x + 1, 8) + load(lower, x + 1, 8))
                store(scales[block_row], x, full(8, 1) / root(energy + LEAST_ENERGY))
        for x in range(columns):
            four[x, 0], four[x, 1] = scales[1, x + 1], scales[0, x + 1]
            four[x, 2], four[x, 3] = scales[1, x], scales[0, x]

        for column in range(columns):
            start, out = corner + pitch + 18 * (column + 1), (number * columns + column) * channels
            forward, backward = load(histograms, start, 8), load(histograms, start + 9, 8)
            forwards = backwards = unsigneds = full(8, 0)
            # The ninth of each nine directions does not fit those lanes, and takes its four blocks at once.
            scale = load(four, 4 * column, 4)
            ninth, eighteenth = scale * at(histograms, start + 8), scale * at(histograms, start + 17)
            ninths, eighteenths = minimum(ninth, TRUNCATION), minimum(eighteenth, TRUNCATION)
            store(cells, out + 27, ninths + eighteenths)
            if channels == 32:
                store(cells, out + 31, full(1, 1))
            for block in range(4):
                factor = at(four, 4 * column + block)
                ahead, back = minimum(forward * factor, TRUNCATION), minimum(backward * factor, TRUNCATION)
                forwards, backwards = forwards + ahead, backwards + back
                unsigneds = unsigneds + minimum((forward + backward) * factor, TRUNCATION)
                energy = at(cells, out + 27 + block) + total(ahead + back)
                store(cells, out + 27 + block, full(1, energy) * ENERGY_GAIN)
            store(cells, out, forwards * 0.5)
            store(cells, out + 8, full(1, total(ninths)) * 0.5)
            store(cells, out + 9, backwards * 0.5)
            store(cells, out + 17, full(1, total(eighteenths)) * 0.5)
            store(cells, out + 18, unsigneds * 0.5)
            store(cells, out + 26, full(1, total(minimum(ninth + eighteenth, TRUNCATION))) * 0.5)


@compile_loop
def _brighten(planes: np.ndarray, brightness: np.ndarray, first: int, last: int) -> None:
    """Its range is of pixel rows."""
    _, channels, height, width = planes.shape
    for number in range(first, last):
        image, y = number // height, number % height
        red, green, blue = planes[image, 0, y], planes[image, channels // 2, y], planes[image, channels - 1, y]
        row = brightness[image, 0, y]
        for x in range(width):
            row[x] = red[x] + 2 * green[x] + blue[x]


@compile_loop
def _patterns(plane: np.ndarray, y: int, codes: np.ndarray) -> None:
    """The local binary patterns of an inner row, from its second pixel on. Only that row's inner cells read them."""
    up, own, down = plane[y - 1], plane[y], plane[y + 1]
    for x in range(len(own) - 2):
        least = np.int16(own[x + 1] + PATTERN_EXCESS)
        code = (up[x] >= least) | (up[x + 1] >= least) << 1 | (up[x + 2] >= least) << 2 | (own[x + 2] >= least) << 3
        code |= (down[x + 2] >= least) << 4 | (down[x + 1] >= least) << 5 | (down[x] >= least) << 6
        codes[x] = code | (own[x] >= least) << 7


@compile_loop
def _colour_sums(image: np.ndarray, row: int, cell: int, by_pixel: np.ndarray, sums: np.ndarray) -> None:
    """`[columns, 4]`: red, green and blue in a row of cells, from every other row of pixels."""
    channels, height, width = image.shape
    for channel in range(3):
        by_pixel[:] = 0
        for y in range(row * cell, (row + 1) * cell, 2):
            pixels = image[min(channel, channels - 1), min(y, height - 1)]
            for x in range(width):
                by_pixel[x] += pixels[x]
        by_pixel[width:] = by_pixel[width - 1]
        for column in range(len(sums)):
            sums[column, channel] = at(by_pixel, column * cell)
        for offset in range(1, cell):
            for column in range(len(sums)):
                sums[column, channel] += _float(at(by_pixel, column * cell + offset))


@compile_loop
def _textures_and_colours(
    planes: np.ndarray, brightness: np.ndarray, bins: np.ndarray, cell: int, cells: np.ndarray, first: int, last: int
) -> None:
    """Channels 31 to 95 of `cells`."""
    _, rows, columns, _ = cells.shape
    width = planes.shape[3]
    codes, counts = np.zeros(width + 8 * cell, np.uint8), np.empty((columns + 7, 64), np.float32)
    by_pixel, colours = np.empty(width + cell, np.int32), np.zeros((2, columns + 2, 4), np.float32)
    per_sum = _float(2 / (255 * cell * cell))
    for number in range(first, last):
        image, row = number // rows, number % rows + 1
        counts[:] = 0
        for y in range(row * cell, (row + 1) * cell, 2):
            _patterns(brightness[image, 0], y, codes)
            for offset in range(cell):
                for column in range(0, columns, 8):
                    for near, pattern in enumerate(_look_up_eight(bins, codes, (column + 1) * cell + offset - 1, cell)):
                        slot = 64 * (column + near) + pattern
                        store(counts, slot, load(counts, slot, 1) + 1)
        for near in range(0 if number == first or row == 1 else 1, 2):
            _colour_sums(planes[image], row + near, cell, by_pixel, colours[(row + near) % 2])
        level, below = colours[row % 2], colours[(row + 1) % 2]
        for column in range(columns):
            out, place = 96 * (number * columns + column), 4 * (column + 1)
            store(cells, out + 31, root(load(counts, 64 * column, 64) * (TEXTURE_GAIN / (cell * cell))))
            centre = load(level, place, 4)
            others = load(level, place + 4, 4), load(below, place, 4), load(below, place + 4, 4)
            for k, other in enumerate((*others, load(below, place - 4, 4))):
                store(cells, out + 90 + k, full(1, total(absolute(other - centre))))
            store(cells, out + 90, root(load(cells, out + 90, 4) * per_sum) * CONTRAST_GAIN)
            red, green, blue = at(level, place), at(level, place + 1), at(level, place + 2)
            store(cells, out + 94, full(1, red - green) * (HUE_GAIN * per_sum))
            store(cells, out + 95, full(1, blue - (red + green + blue) / 3) * (HUE_GAIN * per_sum))


@compile_loop
def _textured_cells(
    planes: np.ndarray,
    directions: np.ndarray,
    shares: np.ndarray,
    bins: np.ndarray,
    cells: np.ndarray,
    first: int,
    last: int,
) -> None:
    """A thread takes its rows through every step, since handing memory from core to core costs as much as a step."""
    (_, _, height, width), (_, rows, columns, _), cell = planes.shape, cells.shape, len(shares)
    brightness, histograms = (
        np.empty((1, 1, height, width), np.int16),
        np.empty((1, rows + 2, columns + 2, 18), np.float32),
    )
    for image in range(first // rows, (last - 1) // rows + 1):
        top, bottom = max(0, first - image * rows), min(rows, last - image * rows)
        pixels, own_cells = planes[image : image + 1], cells[image : image + 1]
        _brighten(pixels, brightness, max(0, (top - 1) * cell), min(height, (bottom + 3) * cell))
        _histograms(brightness, directions, shares, histograms, top, bottom + 2)
        _textures_and_colours(pixels, brightness, bins, cell, own_cells, top, bottom)
        _normalise(histograms, np.int64(0), own_cells, top, bottom)


def cell_histograms(planes: np.ndarray, cell: int) -> np.ndarray:
    """As in `hog`, from bytes."""
    count, _, height, width = planes.shape
    histograms = np.empty((count, (height + cell // 2) // cell, (width + cell // 2) // cell, 18), np.float32)
    arguments = planes, _direction_table(255), _vote_shares(cell), histograms
    share_range(_histograms, count * histograms.shape[1], 2 * cell * width, *arguments)
    return histograms


def normalise_cells(histograms: np.ndarray, inset: int, cells: np.ndarray) -> None:
    """Fill `cells`, with a 1 in any 32nd channel. `inset` more cells are left out at the top and the left."""
    share_range(_normalise, cells.shape[0] * cells.shape[1], 20 * cells.shape[2], histograms, inset, cells)


def hog_cells(batch: Tensor, cell: int) -> Tensor:
    histograms = cell_histograms(as_array(batch), cell)
    count, rows, columns, _ = histograms.shape
    cells = np.empty((count, rows - 2, columns - 2, 31), np.float32)
    normalise_cells(histograms, 0, cells)
    return torch.from_numpy(cells)


def textured_cells(batch: Tensor, cell: int, bin_of_pattern: Tensor) -> Tensor:
    count, _, height, width = batch.shape
    cells = np.empty((count, (height + cell // 2) // cell - 2, (width + cell // 2) // cell - 2, 96), np.float32)
    arguments = as_array(batch), _direction_table(4 * 255), _vote_shares(cell), as_array(bin_of_pattern), cells
    share_range(_textured_cells, count * cells.shape[1], 5 * cell * width, *arguments)
    return torch.from_numpy(cells)
