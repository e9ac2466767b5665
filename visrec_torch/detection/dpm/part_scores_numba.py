"""`part_scores` as fused CPU loops."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import absolute, at, full, load, maximum, store, total
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.detection.dpm.feature_pyramid import FeaturePyramid

_LANES = 16  # parts at a time
# Two neighbouring outputs of a filter with even taps E and odd taps O take three half-size sums, and not four:
#   y₀ = E·(x₀ − x₁) + (E + O)·x₁    and    y₁ = (E + O)·x₁ + O·(x₂ − x₁).
# Along both axes, a block of 2 × 2 outputs takes nine terms, and not sixteen (Winograd's F(2, 2), nested).
_TAPS_OF_TERM = np.array([[1, 0], [1, 1], [0, 1]], np.float32)


@compile_loop
def _input_terms(cells: np.ndarray, top: int, reach: int, lines: np.ndarray, terms: np.ndarray) -> None:
    """`terms` `[9, blocks, C]` from three rows of one image's `cells`, with zeros outside it."""
    height, width, channels = cells.shape
    lines[:] = 0
    for y in range(max(0, top), min(height, top + 3)):
        row, target = cells[y].reshape(-1), lines[y - top, reach * channels :]
        for k in range(width * channels):
            target[k] = row[k]
    upper, middle, lower = lines[0], lines[1], lines[2]
    for k in range(len(middle)):
        upper[k], lower[k] = upper[k] - middle[k], lower[k] - middle[k]
    size = terms.shape[1] * channels
    for line in range(3):
        for block in range(terms.shape[1]):
            for k in range(0, channels, 4):
                x, place = line * lines.shape[1] + 2 * block * channels + k, 3 * line * size + block * channels + k
                centre = load(lines, x + channels, 4)
                store(terms, place, load(lines, x, 4) - centre)
                store(terms, place + size, centre)
                store(terms, place + 2 * size, load(lines, x + 2 * channels, 4) - centre)


@compile_loop
def _correlate_term(
    ring: np.ndarray, row: int, term: int, weights: np.ndarray, is_used: np.ndarray, sums: np.ndarray
) -> None:
    """One term of a row of blocks, four blocks at a time. `weights` is `[side / 2, side / 2 · C, 16]`."""
    (half, length, _), (_, _, blocks, channels) = weights.shape, ring.shape
    for four in range(len(is_used)):
        a = b = c = d = full(_LANES, 0)
        for y in range(half if is_used[four] else 0):
            start = (((row + y) % half * 9 + term) * blocks + 4 * four) * channels
            for k in range(length):
                taps, x = load(weights, _LANES * (y * length + k), _LANES), start + k
                a, b = a + taps * at(ring, x), b + taps * at(ring, x + channels)
                c, d = c + taps * at(ring, x + 2 * channels), d + taps * at(ring, x + 3 * channels)
        for near, lanes in enumerate((a, b, c, d)):
            store(sums, _LANES * (9 * (4 * four + near) + term), lanes)


@compile_loop
def _respond(
    cells: np.ndarray, filters: np.ndarray, reach: int, zoom: int, scores: np.ndarray, first: int, last: int
) -> None:
    """Scores `[groups, N, rows, columns, 16]`. Its range is of rows of blocks. At `zoom` 1, a block keeps its best."""
    half, channels = filters.shape[2], cells.shape[3]
    rows, columns = scores.shape[2] // zoom, scores.shape[3] // zoom
    fours = (columns + 3) // 4
    ring = np.empty((half, 9, 4 * fours + half - 1, channels), np.float32)
    lines = np.empty((3, max(2 * ring.shape[2] + 1, reach + cells.shape[2]) * channels), np.float32)
    sums, is_used = np.empty((4 * fours, 9, _LANES), np.float32), np.empty(fours, np.bool_)
    for number in range(first, last):
        image, row = number // rows, number % rows
        top = 2 * row - reach
        for y in range(0 if number == first or row == 0 else half - 1, half):
            _input_terms(cells[image], top + 2 * y, reach, lines, ring[(row + y) % half])
        for four in range(fours):  # a third of the canvas lies between the levels, and is zero
            strongest, left = full(4, 0), 8 * four - reach
            for y in range(max(0, top), min(cells.shape[1], top + 2 * half + 1)):
                start = (image * cells.shape[1] + y) * cells.shape[2]
                for k in range(max(0, left) * channels, min(cells.shape[2], left + 2 * half + 7) * channels, 4):
                    strongest = maximum(strongest, absolute(load(cells, start * channels + k, 4)))
                if total(strongest) > 0:
                    break
            is_used[four] = total(strongest) > 0
        for group in range(len(filters)):
            for term in range(9):
                _correlate_term(ring, row, term, filters[group, term], is_used, sums)
            out = scores[group, image, zoom * row : zoom * (row + 1)]
            for column in range(columns):
                for near in range(4):
                    y, x = near // 2, near % 2
                    start = _LANES * (9 * column + 3 * y + x)
                    upper = load(sums, start, _LANES) + load(sums, start + _LANES, _LANES)
                    score = upper + load(sums, start + 3 * _LANES, _LANES) + load(sums, start + 4 * _LANES, _LANES)
                    if zoom == 2:
                        store(out, _LANES * (2 * (y * columns + column) + x), score)
                    else:
                        store(
                            out, _LANES * column, maximum(score, load(out, _LANES * column, _LANES)) if near else score
                        )


@compile_loop
def _transform(scores: np.ndarray, costs: np.ndarray, best: np.ndarray, first: int, last: int) -> None:
    """Into `[N, rows, 16, columns]`, where each part's row is one stretch of memory."""
    _, rows, _, columns = best.shape
    steps, width = costs.shape[1], scores.shape[2]
    down = np.empty((width, _LANES), np.float32)
    for number in range(first, last):
        image, row = number // rows, number % rows
        start = (image * scores.shape[1] + row) * width
        for x in range(width):
            top = load(scores, _LANES * (start + x), _LANES) - load(costs, _LANES * steps, _LANES)
            for step in range(1, steps):
                moved = load(scores, _LANES * (start + step * width + x), _LANES)
                top = maximum(top, moved - load(costs, _LANES * (steps + step), _LANES))
            store(down, _LANES * x, top)
        for x in range(columns):
            top = load(down, _LANES * x, _LANES) - load(costs, 0, _LANES)
            for step in range(1, steps):
                top = maximum(top, load(down, _LANES * (x + step), _LANES) - load(costs, _LANES * step, _LANES))
            store(down, _LANES * x, top)
        for part in range(_LANES):
            for x in range(columns):
                best[image, row, part, x] = down[x, part]


def _in_multiples(values: np.ndarray, *multiples: int) -> np.ndarray:
    """With zeros at the end of each axis."""
    missing = [(0, -size % multiple) for size, multiple in zip(values.shape, multiples, strict=True)]
    return np.pad(values, missing) if np.any(missing) else values


def add_best_places(
    total: Tensor, cells: Tensor, filters: Tensor, costs: Tensor, rests: Tensor, reach: int, exact: bool
) -> None:
    planes, sums = _in_multiples(as_array(cells.permute(0, 2, 3, 1)), 1, 1, 1, 4), total.numpy()
    taps, padded_costs = _in_multiples(as_array(filters), _LANES, 2, 2, 4), _in_multiples(as_array(costs), 1, 1, _LANES)
    count, zoom, margin, half = len(planes), 2 if exact else 1, costs.shape[1] - 1, taps.shape[1] // 2
    by_parity = taps.reshape(-1, _LANES, half, 2, half, 2, taps.shape[3])
    terms = np.tensordot(np.kron(_TAPS_OF_TERM, _TAPS_OF_TERM).reshape(9, 2, 2), by_parity, ([1, 2], [3, 5]))
    terms = np.ascontiguousarray(terms.transpose(1, 0, 3, 4, 5, 2)).reshape(len(by_parity), 9, half, -1, _LANES)
    rows, columns = ((side + 2 * reach + 3 - filters.shape[1]) // 2 for side in planes.shape[1:3])
    scores = np.empty((len(terms), count, zoom * rows, zoom * columns, _LANES), np.float32)
    share_range(_respond, count * rows, columns * terms.size / 40, planes, terms, reach, zoom, scores)
    best = np.empty((count, zoom * rows - margin, _LANES, zoom * columns - margin), np.float32)
    for part, (left, top) in enumerate(rests.tolist()):
        group, lane = divmod(part, _LANES)
        if lane == 0:
            own_costs = padded_costs[..., part : part + _LANES].copy()
            share_range(_transform, count * best.shape[1], 20 * best.shape[3], scores[group], own_costs, best)
        at_rest = best[:, top::zoom, lane, left::zoom]
        sums[:, part * sums.shape[1] // len(filters)] += at_rest[:, : sums.shape[2], : sums.shape[3]]


@compile_loop
def _responses(
    cells: np.ndarray,
    grids: np.ndarray,
    windows: np.ndarray,
    corners: np.ndarray,
    parts: np.ndarray,
    responses: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Nine places of a row at a time, which share each load of the weights. Channels come in whole eights."""
    _, count, side, _, channels = parts.shape
    span, length = responses.shape[2], side * channels
    patch = np.zeros((side + span - 1, side + (span + 8) // 9 * 9 - 1, channels), np.float32)
    for window in range(first, last):
        image, component, level = windows[window, 0], windows[window, 1], windows[window, 2]
        first_row, pitch, height, width = grids[level]
        for part in range(count):
            left, top = corners[window, part]
            for y in range(top, top + side + span - 1):
                for x in range(left, left + side + span - 1):
                    row = image * cells.shape[1] + (
                        first_row + y * pitch + x if 0 <= y < height and 0 <= x < width else 0
                    )
                    for k in range(0, channels, 8):
                        place = ((y - top) * patch.shape[1] + x - left) * channels + k
                        store(patch, place, load(cells, row * channels + k, 8))
            for dy in range(span):
                for dx in range(0, span, 9):
                    a = b = c = d = e = f = g = h = i = full(8, 0)
                    for y in range(side):
                        start, own = (
                            ((dy + y) * patch.shape[1] + dx) * channels,
                            ((component * count + part) * side + y) * length,
                        )
                        for k in range(0, length, 8):
                            weights, x = load(parts, own + k, 8), start + k
                            a, b = a + load(patch, x, 8) * weights, b + load(patch, x + channels, 8) * weights
                            c = c + load(patch, x + 2 * channels, 8) * weights
                            d = d + load(patch, x + 3 * channels, 8) * weights
                            e = e + load(patch, x + 4 * channels, 8) * weights
                            f = f + load(patch, x + 5 * channels, 8) * weights
                            g = g + load(patch, x + 6 * channels, 8) * weights
                            h = h + load(patch, x + 7 * channels, 8) * weights
                            i = i + load(patch, x + 8 * channels, 8) * weights
                    sums = total(a), total(b), total(c), total(d), total(e), total(f), total(g), total(h), total(i)
                    for near in range(min(9, span - dx)):
                        responses[window, part, dy, dx + near] = sums[near]


def part_responses(pyramid: FeaturePyramid, windows: Tensor, corners: Tensor, parts: Tensor, span: int) -> Tensor:
    cells, weights = _in_multiples(as_array(pyramid.cells), 1, 1, 8), _in_multiples(as_array(parts), 1, 1, 1, 1, 8)
    responses = np.empty((len(windows), parts.shape[1], span, span), np.float32)
    arguments = cells, *map(as_array, (pyramid.grids[1], windows, corners)), weights, responses
    share_range(_responses, len(windows), span * span * parts[0].numel() / 30, *arguments)
    return torch.from_numpy(responses)
