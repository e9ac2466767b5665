"""Two rarer linear SVMs, the L1-penalised and Crammer and Singer's, by accelerated proximal gradient.

On the CPU each starts from fused sweeps of `proximal_sweeps`, which usually finish it.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.solvers.design_matrix import DesignMatrix
from visrec_torch.solvers.primal import LinearSolution

_STEPS_PER_ITERATION = 20  # between two tests of convergence, each of which waits for a GPU


def solve_l1(design: DesignMatrix, labels: Tensor, tolerance: float, max_iterations: int) -> LinearSolution:
    """Minimise ‖w‖₁ + Σ cᵢ max(0, 1 − yᵢ w·xᵢ)². `labels` `[P, N]` is each row's side times its cost."""
    signs = labels.sign()
    costs = labels.abs()
    start = labels.new_zeros(len(labels), design.width)
    if labels.is_cpu and max_iterations > 1:
        from visrec_torch.solvers.proximal_sweeps import sweep_l1

        start, finished = sweep_l1(design, labels, tolerance)
        if finished:
            return LinearSolution(start, 1, True).checked()
    scales = (2 * design.column_squares(costs)).clamp(min=1e-300).rsqrt()
    largest = _largest_eigenvalue(
        lambda v: scales * design.transposed_times(2 * costs * design.times(scales * v)), scales
    )
    lengths = scales.square() / largest

    def slack_and_pull(weights: Tensor) -> tuple[Tensor, Tensor]:
        slack = (1 - signs * design.times(weights)).clamp(min=0)
        return slack, design.transposed_times(2 * labels * slack)

    def step(weights: Tensor) -> Tensor:
        moved = weights + lengths * slack_and_pull(weights)[1]
        return moved.sign() * (moved.abs() - lengths).clamp(min=0)

    def solved(weights: Tensor) -> bool:
        slack, pull = slack_and_pull(weights)
        feasible = slack / pull.abs().amax(1, keepdim=True).clamp(min=1)
        dual = (costs * feasible * (2 - feasible)).sum(1)
        return bool((dual >= (1 - tolerance) * (weights.abs().sum(1) + (costs * slack.square()).sum(1))).all())

    return LinearSolution(*_accelerate(step, solved, start, max_iterations)).checked()


def solve_crammer_singer(
    design: DesignMatrix, labels: Tensor, costs: Tensor, class_count: int, tolerance: float, max_iterations: int
) -> LinearSolution:
    """Minimise ½‖W‖² + Σ cᵢ maxₖ([k ≠ yᵢ] + wₖ·xᵢ − w_yᵢ·xᵢ), through its dual: a distribution for each row."""
    one_hot = start = F.one_hot(labels, class_count).T.double()
    if labels.is_cpu and max_iterations > 1:
        from visrec_torch.solvers.proximal_sweeps import sweep_shares

        swept, start, finished = sweep_shares(design, labels, costs, class_count, tolerance)
        if finished:
            return LinearSolution(swept, 1, True).checked()

    def weights_of(shares: Tensor) -> Tensor:
        return design.transposed_times(costs * (one_hot - shares))

    length = 1 / _largest_eigenvalue(lambda v: design.times(design.transposed_times(costs * v)), costs[None])

    def step(shares: Tensor) -> Tensor:
        moved = shares + length * (1 - one_hot + design.times(weights_of(shares)))
        counts = torch.arange(1, class_count + 1, device=moved.device)[:, None]
        threshold = ((moved.sort(0, descending=True).values.cumsum(0) - 1) / counts).amax(0)
        return (moved - threshold).clamp(min=0)  # the nearest point of the simplex

    def solved(shares: Tensor) -> bool:
        weights = weights_of(shares)
        scores, penalty = design.times(weights), weights.square().sum() / 2
        primal = penalty + costs @ ((1 - one_hot + scores).amax(0) - (one_hot * scores).sum(0))
        return bool((costs * shares * (1 - one_hot)).sum() - penalty >= (1 - tolerance) * primal)

    shares, iterations, converged = _accelerate(step, solved, start, max_iterations)
    return LinearSolution(weights_of(shares), iterations, converged).checked()


def _largest_eigenvalue(operator: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """A slight overestimate for each row, by power iteration."""
    vector = torch.rand(like.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)
    for _ in range(30):
        vector = operator(F.normalize(vector, eps=1e-300))
    return 1.1 * vector.norm(dim=1, keepdim=True).clamp(min=1e-300)


def _accelerate(
    step: Callable[[Tensor], Tensor], solved: Callable[[Tensor], bool], point: Tensor, max_iterations: int
) -> tuple[Tensor, int, bool]:
    """FISTA, whose momentum restarts whenever it points uphill (O'Donoghue and Candès 2015)."""
    ahead, age = point, point.new_zeros(())
    for iteration in range(max_iterations):
        if solved(point):
            return point, iteration, True
        for _ in range(_STEPS_PER_ITERATION):
            moved = step(ahead)
            age = (age + 1) * (((ahead - moved) * (moved - point)).sum() <= 0)
            ahead, point = moved + age / (age + 3) * (moved - point), moved
    return point, max_iterations, solved(point)
