"""The primal solver for linear SVMs: minimise ½‖w‖² + Σ cᵢ loss(1 − yᵢ w·xᵢ) by Newton's method.

Both losses have a gradient of the form w − Σ uᵢyᵢxᵢ, with u = clamp(α + σ(1 − y w·x), 0, limit).
The squared hinge is the case α = 0, σ = 2c, with no limit. The hinge has limit c, and is reached by an
augmented Lagrangian: α becomes u whenever w has settled, and σ grows. In both, u is feasible for the dual,
so the duality gap tells when to stop. Only rows with 0 < u < limit enter the Hessian, and they are few.

On the CPU, many problems start from a few sweeps of `coordinate`, which often finish them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.tensors import is_time_to_check
from visrec_torch.errors import InputError, warn_not_converged
from visrec_torch.solvers.design_matrix import DesignMatrix, SparseDesignMatrix

_LONGEST_STEP = 1e6  # times a Newton step. It stands for infinity, and keeps the sums finite


@dataclass
class LinearSolution:
    weights: Tensor  # [P, D], float64
    iterations: int
    converged: bool

    def checked(self) -> "LinearSolution":
        if not self.weights.isfinite().all():
            raise InputError("The linear SVM's arithmetic overflowed. Scale the data, or lower C.")
        if not self.converged:
            warn_not_converged(
                f"The linear SVM did not converge in {self.iterations} iterations. "
                "Scale the data, lower C or allow more iterations."
            )
        return self


def solve_primal(
    design: DesignMatrix,
    labels: Tensor,
    squared: bool = True,
    tolerance: float = 1e-4,
    max_iterations: int = 1000,
    start: Tensor | None = None,
) -> LinearSolution:
    """Solve P problems on the same rows, until each objective is within a share `tolerance` of its minimum.

    Args:
        labels: `[P, N]`, each row's side (±1) times its cost.
        squared: the squared hinge loss, or else the hinge.
        start: weights `[P, D]` from a similar problem.
    """
    signs, costs = labels.sign().double(), labels.abs().double()
    result = costs.new_zeros(len(labels), design.width) if start is None else start.double().clone()
    multipliers = torch.zeros_like(costs)
    open_problems = torch.arange(len(labels), device=labels.device)
    # For the squared hinge, Newton's method is better where rows far outnumber columns, and for one dense
    # problem, on which it uses all the cores.
    wide = labels.shape[1] < 30 * design.width and (isinstance(design, SparseDesignMatrix) or len(labels) > 1)
    if labels.is_cpu and start is None and max_iterations > 1 and (wide or not squared):
        from visrec_torch.solvers.coordinate import sweep_dual

        result, duals, solved = sweep_dual(design, labels.double(), squared, tolerance)
        if solved.all():
            return LinearSolution(result, 1, True).checked()
        open_problems = open_problems[~solved]
        signs = signs[~solved]
        costs = costs[~solved]
        multipliers = duals[~solved] * (not squared)
    weights = result[open_problems]
    slack = 1 - signs * design.times(weights)
    stiffness = 2 * costs if squared else costs.clone()
    limits = torch.full_like(costs, torch.inf) if squared else costs

    for iteration in range(max_iterations + 1):
        pulls = multipliers + stiffness * slack
        duals = pulls.clamp(min=0).minimum(limits)
        gradient = weights - design.transposed_times(duals * signs)
        hinge = slack.clamp(min=0)
        objective = weights.square().sum(1) / 2 + (costs * hinge * (hinge if squared else 1)).sum(1)
        # The duality gap has one part for an unsettled w, and one for the smoothing of the hinge.
        unsettled = gradient.square().sum(1) / 2
        smoothing = torch.zeros_like(unsettled) if squared else (costs * hinge - duals * slack).sum(1)
        result[open_problems] = weights
        still_open = unsettled + smoothing > tolerance * objective
        open_count = int(still_open.sum()) if is_time_to_check(costs, iteration) else len(costs)
        if iteration == max_iterations or open_count == 0:
            break
        if open_count < len(costs):
            kept = still_open.logical_not().argsort(stable=True)[:open_count]
            state = open_problems, weights, slack, signs, costs, limits, multipliers, stiffness
            open_problems, weights, slack, signs, costs, limits, multipliers, stiffness = (t[kept] for t in state)
            continue

        settled = (still_open & (unsettled < 0.5 * smoothing))[:, None]
        if not squared and (not settled.is_cpu or settled.any()):
            multipliers = torch.where(settled, duals, multipliers)
            stiffness = torch.where(settled, (stiffness * 2.5).minimum(1e4 * costs), stiffness)
            pulls = multipliers + stiffness * slack
            gradient = weights - design.transposed_times(pulls.clamp(min=0).minimum(limits) * signs)
        direction = design.newton_direction(stiffness * ((pulls > 0) & (pulls < limits)), gradient)
        rates = signs * design.times(direction)
        search = _search_by_newton if rates.is_cpu else _search_by_sorting
        length = search(weights, direction, pulls, stiffness, limits, rates) * still_open[:, None]
        weights, slack = weights + length * direction, slack - length * rates
    return LinearSolution(result, iteration, not still_open.any()).checked()


def _search_by_sorting(
    weights: Tensor, direction: Tensor, pulls: Tensor, stiffness: Tensor, limits: Tensor, rates: Tensor
) -> Tensor:
    """As `_search_by_newton`, in a fixed number of launches: it follows the slope through all of its corners."""
    size = direction.square().sum(1, keepdim=True).clamp(min=1e-300)
    slope = (weights * direction).sum(1, keepdim=True) - (pulls.clamp(min=0).minimum(limits) * rates).sum(
        1, keepdim=True
    )
    falls = stiffness * rates
    # A row bends the objective between the steps at which its dual leaves one bound and reaches the other.
    ends = torch.cat([pulls / falls, (pulls - limits) / falls], 1).nan_to_num(0.0).clamp(0, _LONGEST_STEP)
    bends = falls.abs() * rates
    corners, order = F.pad(ends, (1, 0)).sort(1)
    curvatures = torch.cat([size, -bends, bends], 1).gather(1, order).cumsum(1).maximum(size)
    slopes = slope + F.pad((curvatures[:, :-1] * corners.diff()).cumsum(1), (1, 0))
    last = ((slopes < 0).sum(1, keepdim=True) - 1).clamp(min=0)
    return (corners - slopes / curvatures).gather(1, last).clamp(0, _LONGEST_STEP)


def _search_by_newton(
    weights: Tensor, direction: Tensor, pulls: Tensor, stiffness: Tensor, limits: Tensor, rates: Tensor
) -> Tensor:
    """The step `[P, 1]` that minimises the objective along a direction, where it is piecewise quadratic."""
    along = (weights * direction).sum(1, keepdim=True)
    size = direction.square().sum(1, keepdim=True)
    falls = stiffness * rates
    bends = falls * rates
    length = torch.ones_like(size)
    low = torch.zeros_like(size)
    high = torch.full_like(size, torch.inf)
    for _ in range(30):
        moved = torch.addcmul(pulls, falls, length, value=-1)
        duals = moved.clamp(min=0).minimum(limits)
        slope = along + length * size - (duals * rates).sum(1, keepdim=True)
        step = slope / (size + (bends * (duals == moved)).sum(1, keepdim=True)).clamp(min=1e-300)
        close = step.abs() <= 0.02 * length
        low = torch.where(slope < 0, length, low)
        high = torch.where(slope > 0, length, high)
        guess = length - step
        length = torch.where(close | ((guess > low) & (guess < high)), guess, (low + high) / 2)
        if close.all():
            break
    return length
