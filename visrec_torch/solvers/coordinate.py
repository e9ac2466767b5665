"""Dual coordinate descent (Hsieh et al. 2008), fused for the CPU, as a start for the primal solver.

It is the quickest way to the minimum of a well-conditioned problem, and crawls on any other. So it has a
fixed budget, after which Newton's method takes over.
"""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.loops import compile_loop, share_out
from visrec_torch.solvers.design_matrix import DesignMatrix

_PASSES = 150  # the budget, in visits to every row


@compile_loop
def row_dot(columns: np.ndarray | None, values: np.ndarray, start: int, stop: int, weights: np.ndarray) -> float:
    total, row = values.dtype.type(0), values[start:stop]
    if columns is None:
        for k in range(len(row)):
            total += row[k] * weights[k]
    else:
        places = columns[start:stop]
        for k in range(len(row)):
            total += row[k] * weights[np.uint32(places[k])]
    return total


@compile_loop
def row_add(
    columns: np.ndarray | None, values: np.ndarray, start: int, stop: int, weights: np.ndarray, amount: float
) -> None:
    factor, row = values.dtype.type(amount), values[start:stop]
    if columns is None:
        for k in range(len(row)):
            weights[k] += factor * row[k]
    else:
        places = columns[start:stop]
        for k in range(len(row)):
            weights[np.uint32(places[k])] += factor * row[k]


@compile_loop
def squared_lengths(offsets: np.ndarray, values: np.ndarray, constant: float) -> np.ndarray:
    squares = np.empty(len(offsets) - 1)
    for i in range(len(squares)):
        row = values[offsets[i] : offsets[i + 1]]
        squares[i] = max(1e-30, row_dot(None, row, 0, len(row), row) + constant**2)
    return squares


@compile_loop
def shuffle(items: np.ndarray, state: int) -> int:
    """In place, by a fixed sequence, so that every fit is the same. Gives the next `state`."""
    for k in range(len(items) - 1):
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        other = k + (state * (len(items) - k) >> 31)
        items[k], items[other] = items[other], items[k]
    return state


@compile_loop
def _solve(
    offsets: np.ndarray,
    columns: np.ndarray | None,
    values: np.ndarray,
    constant: float,
    labels: np.ndarray,
    squared: bool,
    tolerance: float,
    weights: np.ndarray,
    duals: np.ndarray,
) -> bool:
    """Each round visits all rows to measure the duality gap, and then sweeps those that may still move."""
    size = len(labels)
    bends = squared_lengths(offsets, values, constant)
    active = np.empty(size, np.int64)
    state = 1
    budget, reach = _PASSES * size, np.inf
    while budget > 0:
        count = 0
        gap = 0.0
        objective = row_dot(None, weights, 0, len(weights), weights) / 2
        for i in range(size):
            cost, dual = abs(labels[i]), duals[i]
            if cost > 0:
                score = row_dot(columns, values, offsets[i], offsets[i + 1], weights) + constant * weights[-1]
                slack = 1 - np.sign(labels[i]) * score
                loss = cost * max(slack, 0.0) * (slack if squared else 1.0)
                objective += loss
                gap += loss - dual * slack + (dual * dual / (4 * cost) if squared else 0.0)
                if (dual > 0 or slack > -reach) and (squared or dual < cost or slack < reach):
                    active[count], count = i, count + 1
        if gap <= tolerance * objective:
            return True
        if budget < 0.8 * _PASSES * size and gap > 0.1 * objective:
            break

        allowance = max(2 * size, (_PASSES * size - budget) // 2)
        budget -= size
        while allowance > 0 and count > 0:
            state = shuffle(active[:count], state)
            kept, widest, left = 0, 0.0, 0.0
            for i in active[:count]:
                cost, side, dual = abs(labels[i]), np.sign(labels[i]), duals[i]
                ridge, limit = (0.5 / cost, 1e300) if squared else (0.0, cost)
                score = row_dot(columns, values, offsets[i], offsets[i + 1], weights) + constant * weights[-1]
                pull = 1 - side * score - ridge * dual
                duals[i] = min(max(dual + pull / (bends[i] + ridge), 0.0), limit)
                if duals[i] != dual:
                    row_add(columns, values, offsets[i], offsets[i + 1], weights, side * (duals[i] - dual))
                    weights[-1] += constant * side * (duals[i] - dual)
                    widest = max(widest, abs(pull))
                    left += cost * pull * pull if squared else abs(pull) * (cost - dual if pull > 0 else dual)
                if duals[i] != dual or abs(pull) < reach:
                    active[kept], kept = i, kept + 1
            budget = budget - count
            allowance = allowance - count - 8
            count = kept
            reach = 0.3 * widest + 1e-12
            if left <= 0.7 * tolerance * objective:
                break
    return False


def sweep_dual(design: DesignMatrix, labels: Tensor, squared: bool, tolerance: float) -> tuple[Tensor, Tensor, Tensor]:
    """Weights `[P, D]`, dual variables `[P, N]` and whether each problem is solved, as `solve_primal` means it."""
    rows, duals = design.entries(), torch.zeros_like(labels)
    weights = torch.from_numpy(np.zeros((len(labels), design.width), rows[2].dtype))
    solved = torch.zeros_like(labels[:, 0], dtype=torch.bool)

    def solve(p: int) -> None:
        solved[p] = _solve(*rows, labels[p].numpy(), squared, tolerance, weights[p].numpy(), duals[p].numpy())

    share_out(solve, range(len(labels)))
    return weights.double(), duals, solved
