"""`moments`' projection and matrix root as fused CPU loops. A general matrix product is slow at these sizes."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import at, full, load, store
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.features.moments import ROOT_ITERATIONS

_PITCH = 64  # values in a row of a matrix, with zeros after its own


@compile_loop
def _project(
    descriptors: np.ndarray, patterns: np.ndarray, offsets: np.ndarray, values: np.ndarray, first: int, last: int
) -> None:
    for number in range(first, last):
        for pattern in range(len(patterns)):
            sums = load(offsets, 8 * pattern, 8)
            for cell in range(16):
                sums = sums + load(descriptors, 128 * number + 8 * cell, 8) * at(patterns, 16 * pattern + cell)
            store(values, number * len(offsets) + 8 * pattern, sums)
        values[number, -1] = offsets[-1]


def project_cells(descriptors: Tensor, projection: Tensor, offsets: Tensor) -> Tensor:
    values = np.empty((len(descriptors), len(offsets)), np.float32)
    arguments = as_array(descriptors), as_array(projection[:-1:8, ::8]), as_array(offsets), values
    share_range(_project, len(values), 30, *arguments)
    return torch.from_numpy(values)


@compile_loop
def _multiply(left: np.ndarray, right: np.ndarray, gain: float, diagonal: float, product: np.ndarray) -> None:
    """gain · left @ right + diagonal · I. The `product` may be `left`."""
    for row in range(len(left)):
        sums = full(_PITCH, 0)
        for k in range(len(left)):
            sums = sums + load(right, _PITCH * k, _PITCH) * at(left, _PITCH * row + k)
        store(product, _PITCH * row, sums * gain)
        product[row, row] += diagonal


@compile_loop
def _roots(matrices: np.ndarray, iterations: int, roots: np.ndarray, first: int, last: int) -> None:
    side = matrices.shape[1]
    storage = np.zeros(4 * side * _PITCH + 16, np.float32)
    start = -np.int64(storage.ctypes.data) % 64 // 4  # on a cache line, which halves the cost of a load
    work = storage[start : start + 4 * side * _PITCH].reshape(4, side, _PITCH)
    root, step, inverse, spare = work[0], work[1], work[2], work[3]
    for number in range(first, last):
        trace = np.float32(0)
        for row in range(side):
            trace += matrices[number, row, row]
        for row in range(side):
            for column in range(side):
                root[row, column] = matrices[number, row, column] / trace
                inverse[row, column] = step[row, column] = 1.5 * (row == column) - 0.5 * root[row, column]
        for iteration in range(1, iterations + 1):
            _multiply(root, step, 1.0, 0.0, root)
            if iteration < iterations:
                _multiply(inverse, root, -0.5, 1.5, step)
            if iteration < iterations - 1:
                _multiply(step, inverse, 1.0, 0.0, spare)
                inverse, spare = spare, inverse
        for row in range(side):
            for column in range(side):
                roots[number, row, column] = root[row, column]


def matrix_root(matrices: Tensor, iterations: int = ROOT_ITERATIONS) -> Tensor:
    if matrices.shape[1] > _PITCH:
        raise ValueError(f"The fused matrix root takes at most {_PITCH} rows.")
    roots = np.empty(matrices.shape, np.float32)
    share_range(_roots, len(roots), 25 * roots[0].size, as_array(matrices), iterations, roots)
    return torch.from_numpy(roots)
