"""Coordinate descent for the problems of `proximal`, fused for the CPU. Like `coordinate`, it has a fixed budget."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.loops import compile_loop, share_out
from visrec_torch.solvers.coordinate import row_add, row_dot, shuffle, squared_lengths
from visrec_torch.solvers.design_matrix import DesignMatrix

_WORK = 2e9  # values read in one call, which Ctrl-C cannot interrupt


@compile_loop
def _pull_and_bend(
    rows: np.ndarray | None, column: np.ndarray, costs: np.ndarray, misses: np.ndarray, step: float
) -> tuple[float, float]:
    """Minus the loss's derivative, and its second, after a `step`. `misses` is y − w·x. `costs` has y's sign."""
    pull = bend = 0.0
    for k in range(len(column)):
        i = np.uint32(k if rows is None else rows[k])
        miss = misses[i] - step * column[k]
        weight = 2 * abs(costs[i]) * column[k] * (miss * costs[i] > 0)
        pull += weight * miss
        bend += weight * column[k]
    return pull, bend


@compile_loop
def _l1(
    offsets: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    costs: np.ndarray,
    tolerance: float,
    weights: np.ndarray,
) -> bool:
    """Each round measures the duality gap, and then sweeps the weights that may move (after Yuan et al. 2010)."""
    misses, pulls, state, work = np.sign(costs), np.zeros(len(weights)), 1, 0.0
    for _ in range(1000):
        for j in range(len(weights)):
            column_rows = None if rows is None else rows[offsets[j] : offsets[j + 1]]
            pulls[j] = _pull_and_bend(column_rows, values[offsets[j] : offsets[j + 1]], costs, misses, 0.0)[0]
        slack = np.maximum(misses * np.sign(costs), 0)
        feasible = slack / max(1, np.abs(pulls).max())
        primal = np.abs(weights).sum() + (np.abs(costs) * slack**2).sum()
        if (np.abs(costs) * feasible * (2 - feasible)).sum() >= (1 - tolerance) * primal:
            return True
        if work > _WORK:
            break
        active = np.flatnonzero((weights != 0) | (np.abs(pulls) > 1))
        violation = np.abs(pulls).max() - 1
        for _ in range(30):
            state, worst = shuffle(active, state), 0.0
            for place in range(len(active)):
                j = int(active[place])
                column = values[offsets[j] : offsets[j + 1]]
                column_rows = None if rows is None else rows[offsets[j] : offsets[j + 1]]
                pull, bend = _pull_and_bend(column_rows, column, costs, misses, 0.0)
                aim, bend = weights[j] * bend + pull, max(bend, 1e-12)
                step = np.sign(aim) * max(abs(aim) - 1, 0) / bend - weights[j]
                worst, work = max(worst, abs(step) * bend), work + len(column)
                # The loss may bend more further on. A step that hardly changes the pull cannot get there.
                while abs(step) * bend > 0.1:
                    later = _pull_and_bend(column_rows, column, costs, misses, step)[0]
                    if (pull - later) / step < 1.5 * bend:
                        break
                    step /= 2
                if step != 0:
                    weights[j] += step
                    row_add(rows, values, offsets[j], offsets[j + 1], misses, -step)
            if worst < 0.1 * violation:
                break
    return False


def sweep_l1(design: DesignMatrix, labels: Tensor, tolerance: float) -> tuple[Tensor, bool]:
    """Weights `[P, D]`, and whether all the problems are solved, as `solve_l1` means it."""
    (offsets, rows, values), solved = design.column_entries(), []
    weights = np.zeros((len(labels), design.width))
    values = values.astype(np.float64)
    share_out(
        lambda p: solved.append(_l1(offsets, rows, values, labels[p].numpy(), tolerance, weights[p])),
        range(len(labels)),
    )
    return torch.from_numpy(weights), all(solved)


@compile_loop
def _simplex_threshold(point: np.ndarray) -> float:
    """What to take from each entry so that those still positive sum to one (Michelot 1986)."""
    threshold, count = -1e300, 0
    while True:
        before, count, total = count, 0, 0.0
        for value in point:
            count = count + (value > threshold)
            total = total + value * (value > threshold)
        if count == before or count == 0:
            return threshold
        threshold = (total - 1) / count


@compile_loop
def _crammer_singer(
    offsets: np.ndarray,
    columns: np.ndarray | None,
    values: np.ndarray,
    constant: float,
    labels: np.ndarray,
    costs: np.ndarray,
    tolerance: float,
    weights: np.ndarray,
    shares: np.ndarray,
) -> bool:
    """One row's distribution at a time (Keerthi et al. 2008). A round first measures the gap, and moves nothing."""
    bends = costs * squared_lengths(offsets, values, constant)
    losses = np.empty(len(weights))
    every = np.flatnonzero(costs > 0)
    state = 1
    work = 0.0
    reach = np.inf
    rounds = 0
    moved, active = losses.copy(), every.copy()
    while work < 5 * _WORK and rounds < 1000:
        objective = row_dot(None, weights.ravel(), 0, weights.size, weights.ravel()) / 2
        count = len(every)
        allowance = (3 + rounds // 2) * len(every)
        measuring = True
        rounds = rounds + 1
        active[:] = every
        while allowance > 0 and count > 0:
            kept, widest, gap = 0, 0.0, 0.0
            for i in active[:count]:
                start, stop, mean = offsets[i], offsets[i + 1], 0.0
                for k in range(len(weights)):
                    losses[k] = (
                        row_dot(columns, values, start, stop, weights[k]) + constant * weights[k, -1] + (k != labels[i])
                    )
                    mean += shares[i, k] * losses[k]
                top, rival = losses.max(), -np.inf
                gap, widest = gap + costs[i] * (top - mean), max(widest, top - mean)
                for k in range(len(weights)):
                    moved[k] = shares[i, k] + (losses[k] - top) / bends[i]
                    rival = max(rival, losses[k] if shares[i, k] < 1 else -np.inf)
                if rival > mean - reach:
                    active[kept], kept = i, kept + 1
                if measuring:
                    objective += costs[i] * (top - losses[labels[i]])
                elif top > mean:
                    threshold = _simplex_threshold(moved)
                    for k in range(len(weights)):
                        change = max(moved[k] - threshold, 0.0) - shares[i, k]
                        if change != 0:
                            shares[i, k] += change
                            row_add(columns, values, start, stop, weights[k], -costs[i] * change)
                            weights[k, -1] -= constant * costs[i] * change
            if gap <= (1 if measuring else 0.5) * tolerance * objective:
                if measuring:
                    return True
                break
            work += count * len(weights) * (20 + len(values) / len(costs))
            allowance = allowance - count - 8
            count = kept
            reach = 0.3 * widest + 1e-12
            measuring = False
            state = shuffle(active[:count], state)
    return False


def sweep_shares(
    design: DesignMatrix, labels: Tensor, costs: Tensor, class_count: int, tolerance: float
) -> tuple[Tensor, Tensor, bool]:
    """Weights `[K, D]`, distributions `[K, N]` and whether they solve the problem of `solve_crammer_singer`."""
    rows = design.entries()
    weights = np.zeros((class_count, design.width), rows[2].dtype)
    shares = np.eye(class_count)[labels.numpy()]
    solved = _crammer_singer(*rows, labels.numpy(), costs.numpy(), tolerance, weights, shares)
    return torch.from_numpy(weights).double(), torch.from_numpy(shares).T, solved
