"""The fused SMO loop for the CPU: vectorised within a problem, threads across problems."""

import threading

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.loops import compile_loop, share_out
from visrec_torch._utils.tensors import spans
from visrec_torch.solvers import smo_step

_curvature, _gain, _step_length = map(compile_loop, smo_step.FUNCTIONS)

# LLVM vectorises an argmax only as an integer max, so a key is a float's bits with the position in the
# lowest ones. That keeps three decimal digits, enough to choose by.
_POSITION = np.int32(smo_step.MAX_BLOCK - 1)
_NO_KEY = np.int32(-(2**31))
_WORK_PER_CALL = 200_000_000  # variables × steps between two chances to see Ctrl-C


@compile_loop
def _ordered_bits(value: float) -> np.int32:
    bits = np.float32(value).view(np.int32)
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@compile_loop
def _key(value: float, position: int) -> np.int32:
    return np.int32((_ordered_bits(value) & ~_POSITION) | np.int32(position))


@compile_loop
def _move_and_choose_first(
    residual: np.ndarray, row_i: np.ndarray, row_j: np.ndarray, step: float, pivot: float, rises: np.ndarray
) -> int:
    """Apply a step, and find the largest residual that may rise. The pivot spends the key's digits well."""
    best = _NO_KEY
    for t in range(len(residual)):
        value = residual[t] - step * (row_i[t] - row_j[t])
        residual[t] = value
        key = _key(value - pivot, t)
        best = max(best, key if rises[t] else _NO_KEY)
    return -1 if best == _NO_KEY else int(best & _POSITION)


@compile_loop
def _choose_second(
    residual: np.ndarray,
    row_i: np.ndarray,
    diagonal: np.ndarray,
    i: int,
    falls: np.ndarray,
    scale: float,
    floor: float,
    tolerance: float,
) -> int:
    """The partner with the best gain, or -1 when no violation reaches the tolerance."""
    best, widest = _NO_KEY, _NO_KEY
    top, k_ii = residual[i], diagonal[i]
    for t in range(len(residual)):
        violation = top - residual[t]
        key = _key(_gain(violation, _curvature(k_ii, diagonal[t], row_i[t], floor), scale), t)
        bits = np.float32(violation).view(np.int32)
        bits = bits if falls[t] else _NO_KEY
        best = max(best, key if bits > 0 else _NO_KEY)
        widest = max(widest, bits)
    return -1 if widest < _ordered_bits(tolerance) else int(best & _POSITION)


@compile_loop
def _row(gram: np.ndarray, members: np.ndarray, i: int, slots: np.ndarray, gathered: np.ndarray) -> np.ndarray:
    """Row i of a problem's block. Scattered members are gathered on first use; `slots[-1]` counts them."""
    if len(gathered) == 0:
        return gram[i, : len(members)]
    if slots[i] < 0:
        slots[-1] += 1
        slots[i] = slots[-1]
        source, target = gram[members[i]], gathered[slots[i]]
        for t in range(len(members)):
            target[t] = source[np.uint64(members[t])]
    return gathered[slots[i]]


@compile_loop
def _solve_one(
    gram: np.ndarray,
    members: np.ndarray,
    beta: np.ndarray,
    residual: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tolerance: float,
    max_steps: int,
    scratch: np.ndarray,
) -> int:
    real, size = residual.dtype.type, len(members)
    diagonal = np.empty(size, residual.dtype)
    rises, falls = np.empty(size, np.int32), np.empty(size, np.int32)
    scale, in_place = real(1e-20), True
    for t in range(size):
        diagonal[t] = gram[members[t], members[t]]
        rises[t], falls[t] = beta[t] < upper[t], beta[t] > lower[t]
        scale = max(scale, abs(diagonal[t]))
        in_place &= members[t] == t
    floor = real(scale * 1e-15)
    gathered = scratch[: 0 if in_place else size * size].reshape(-1, size)
    slots = np.full(size + 1, -1, np.int32)

    i = _move_and_choose_first(residual, diagonal, diagonal, real(0), real(0), rises)
    i = _move_and_choose_first(residual, diagonal, diagonal, real(0), residual[i], rises)
    for taken in range(max_steps):
        if i < 0:
            return taken
        row_i = _row(gram, members, i, slots, gathered)
        j = _choose_second(residual, row_i, diagonal, i, falls, scale, floor, tolerance)
        if j < 0:
            return taken
        row_j = _row(gram, members, j, slots, gathered)
        bend = _curvature(diagonal[i], diagonal[j], row_i[j], floor)
        step = _step_length(residual[i] - residual[j], bend, upper[i] - beta[i], beta[j] - lower[j])
        beta[i], beta[j] = min(beta[i] + step, upper[i]), max(beta[j] - step, lower[j])
        rises[i], falls[i] = beta[i] < upper[i], beta[i] > lower[i]
        rises[j], falls[j] = beta[j] < upper[j], beta[j] > lower[j]
        i = _move_and_choose_first(residual, row_i, row_j, real(step), residual[i], rises)
    return max_steps


@compile_loop
def _solve_many(
    grams: np.ndarray,
    which: np.ndarray,
    members: np.ndarray,
    beta: np.ndarray,
    residual: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tolerance: np.ndarray,
    steps: np.ndarray,
    scratch: np.ndarray,
    first: int,
    last: int,
) -> None:
    for p in range(first, last):
        n = members.shape[1]
        while n > 1 and lower[p, n - 1] == upper[p, n - 1]:  # padding
            n -= 1
        steps[p] = _solve_one(
            grams[which[p]],
            members[p, :n],
            beta[p, :n],
            residual[p, :n],
            lower[p, :n],
            upper[p, :n],
            tolerance[p],
            steps[p],
            scratch,
        )


def run(*tensors: Tensor) -> None:
    """Run `smo.run_smo`'s arguments, in its order, on the CPU."""
    arrays = [tensor.numpy() for tensor in tensors]
    problems, size = arrays[2].shape
    threads = min(torch.get_num_threads(), problems)
    per_call = min(_WORK_PER_CALL // (size * int(arrays[-1].max()) + 1), problems // (8 * threads))
    per_thread = threading.local()

    def solve(part: slice) -> None:
        if not hasattr(per_thread, "scratch"):
            per_thread.scratch = np.empty(size * size, arrays[0].dtype)
        _solve_many(*arrays, per_thread.scratch, part.start, part.stop)

    share_out(solve, spans(problems, max(1, per_call)))
