"""The dual hinge-loss solver: many SVM problems, kernels and values of C in one call."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from visrec_torch._utils import processes
from visrec_torch._utils.tensors import spans
from visrec_torch.errors import InputError, warn_not_converged
from visrec_torch.solvers.descent import OutOfDigits, Source, descend
from visrec_torch.solvers.matrix import CachedRows, ComputedRows, Matrix, StoredMatrices
from visrec_torch.solvers.state import State
from visrec_torch.sparse import SparseRows

_MAX_VARIABLES = 4_000_000  # in one batch, whose state takes about 100 bytes for each
_LARGEST_STORED_PAIR = 3000  # examples of a class pair, beyond which it reads too little of a whole matrix to repay it
_HARD_MARGIN = 1e100  # stands for an infinite C, and keeps the arithmetic finite


@dataclass(frozen=True)
class Limits:
    """When to stop, and how much memory kernel values may take.

    `max_steps` is for each problem. The default is 100 a variable, and at least ten million.
    """

    tolerance: float = 1e-3
    max_steps: int | None = None
    cache_megabytes: float = 1024


@dataclass
class Solution:
    """G matrices × C costs × P problems. A decision value is `coefficients @ K + bias`."""

    coefficients: SparseRows  # [G·C·P, N]: yα of the support vectors
    bias: Tensor  # [G, C, P]
    steps: Tensor
    converged: Tensor
    dtype: torch.dtype  # what the kernel values needed

    def part(self, matrix: int, cost: int | slice, problems: slice = slice(None)) -> "Solution":
        """Some problems of one matrix. An integer drops its axis."""
        numbers = torch.arange(self.bias.numel(), device=self.bias.device).view_as(self.bias)
        at = matrix, cost, problems
        return Solution(
            self.coefficients[numbers[at].flatten()],
            self.bias[at],
            self.steps[at],
            self.converged[at],
            self.dtype,
        )


def solve_dual(
    matrices: Sequence[Matrix], problems: SparseRows, costs: Sequence[float], limits: Limits = Limits()
) -> Solution:
    """Solve every problem with every kernel matrix and cost. Warns of those that do not converge.

    Args:
        matrices: G kernel matrices over the same N examples.
        problems: `[P, N]`. An entry is an example's label (±1) times its weight, so a zero leaves it out.
        costs: values of C. Each starts from the solution for the next smaller one.
    """
    if processes.count() > 1 and len(problems) > 1:
        return _solve_in_shares(matrices, problems, costs, limits)
    shape = len(matrices), len(costs), len(problems)
    numbers = torch.arange(math.prod(shape), device=problems.device).view(shape)
    bias = torch.zeros_like(numbers, dtype=torch.float64)
    steps = torch.zeros_like(numbers)
    converged = torch.ones_like(numbers, dtype=torch.bool)
    entries, dtype = [], torch.float32

    for batch, examples in _batches(problems, problems.offsets.diff().nonzero()[:, 0], len(costs), limits):
        members, labels = problems[batch].padded()
        whole = len(examples) == problems.width
        parts = matrices if whole else [matrix.subset(examples) for matrix in matrices]
        rows = members if whole else torch.searchsorted(examples, members)
        stores = _fitting(len(examples), 4, limits) > 0 and (numbers[0, :, batch].numel() > 1 or len(examples) <= 1500)
        together = max(1, min(_fitting(len(examples), 4, limits), _MAX_VARIABLES // members.numel())) if stores else 1
        for group in spans(len(parts), together):
            for cost, state, taken, used in _follow_costs(parts[group], rows, labels, costs, limits, stores):
                at = numbers[group, cost, batch].flatten()
                bias.view(-1)[at], steps.view(-1)[at] = state.bias(*state.sides()), taken
                converged.view(-1)[at] = state.violation() <= limits.tolerance
                problem, place = state.beta.nonzero(as_tuple=True)
                entries.append((at[problem], members[problem % len(batch), place], state.beta[problem, place]))
                dtype = torch.promote_types(dtype, used)

    if not converged.all():
        warn_not_converged(
            f"{int((~converged).sum())} of {converged.numel()} SVM problems did not converge in "
            f"{int(steps.max())} steps. Scale the data, lower C or allow more steps."
        )
    row, column, value = map(torch.cat, zip(*entries, strict=True))
    coefficients = SparseRows.from_entries(row, column, value, (numbers.numel(), problems.width))
    return Solution(coefficients, bias, steps, converged, dtype)


def _solve_in_shares(
    matrices: Sequence[Matrix], problems: SparseRows, costs: Sequence[float], limits: Limits
) -> Solution:
    def solve(share: list[int]) -> tuple[Tensor, Solution]:
        rows = torch.tensor(share, device=problems.device)
        return rows, solve_dual(matrices, problems[rows], costs, limits)

    rows, parts = zip(*processes.each_share(solve, range(len(problems))), strict=True)
    order, entries = torch.cat(rows).argsort(), []
    for share, part in zip(rows, parts, strict=True):
        numbers = (
            torch.arange(len(matrices) * len(costs), device=share.device)[:, None] * len(problems) + share
        ).flatten()
        share_coefficients = part.coefficients
        entries.append(
            (
                numbers.repeat_interleave(share_coefficients.offsets.diff()),
                share_coefficients.columns,
                share_coefficients.values,
            )
        )
    bias, steps, converged = (
        torch.cat([getattr(part, key) for part in parts], 2)[..., order] for key in ("bias", "steps", "converged")
    )
    row, column, value = map(torch.cat, zip(*entries, strict=True))
    coefficients = SparseRows.from_entries(row, column, value, (bias.numel(), problems.width))
    return Solution(coefficients, bias, steps, converged, reduce(torch.promote_types, (part.dtype for part in parts)))


def _fitting(side: int, itemsize: int, limits: Limits) -> int:
    """How many whole matrices the budget holds."""
    return int(limits.cache_megabytes * 2**20) // (side * side * itemsize)


def _batches(problems: SparseRows, batch: Tensor, repeats: int, limits: Limits) -> Iterator[tuple[Tensor, Tensor]]:
    """Split the problems until each batch pads well and its matrix fits. Yields it with its examples."""
    part = problems[batch]
    examples = torch.bincount(part.columns, minlength=part.width).nonzero()[:, 0]
    sizes = part.offsets.diff()
    largest = int(sizes.max())
    padded = len(batch) * largest
    # Large class pairs share few entries and read fewer, so each is better off computing its own rows.
    unshared = largest > _LARGEST_STORED_PAIR and repeats * padded * largest < 2.5 * len(examples) ** 2
    if padded > max(3 * len(part.values), 100_000):
        first = sizes > largest // 2
    elif len(batch) > 1 and padded > _MAX_VARIABLES and len(examples) == largest:
        first = batch < batch[len(batch) // 2]
    elif len(examples) > largest and (unshared or padded > _MAX_VARIABLES or not _fitting(len(examples), 4, limits)):
        # A pair's first and last examples stand for its two classes: halve the longer list of classes.
        ends = [part.columns[part.offsets[:-1]], part.columns[part.offsets[1:] - 1], batch]
        counts = [len(end.unique()) for end in ends[:2]]
        end = ends[counts.index(max(counts)) if max(counts) > 1 else 2]
        first = end < end.unique()[len(end.unique()) // 2]
    else:
        yield batch, examples
        return
    yield from _batches(problems, batch[first], repeats, limits)
    yield from _batches(problems, batch[~first], repeats, limits)


def _follow_costs(
    matrices: Sequence[Matrix],
    rows: Tensor,
    labels: Tensor,
    costs: Sequence[float],
    limits: Limits,
    stores: bool,
) -> Iterator[tuple[int, State, Tensor, torch.dtype]]:
    """Solve a padded batch for rising costs, moving to float64 when float32 runs out of digits."""
    rows = rows.repeat(len(matrices), 1)
    labels = labels.double().repeat(len(matrices), 1)
    which = torch.arange(len(rows), device=rows.device) // (len(rows) // len(matrices))
    allowed = max(10_000_000, 100 * rows.shape[1]) if limits.max_steps is None else limits.max_steps
    zeros = torch.zeros_like(labels)
    state = State(which, torch.zeros_like(which), rows, zeros, labels.sign(), zeros, zeros)
    pending = sorted(range(len(costs)), key=costs.__getitem__)
    # Small matrices cost nothing in float64, and large values would overflow float32.
    exact = len(matrices[0]) <= 200 or max(matrix.magnitude for matrix in matrices) > 1e15
    while pending:
        if exact:
            matrices = [matrix.double() for matrix in matrices]
        dtype = matrices[0].dtype
        magnitude = max(matrix.magnitude for matrix in matrices)
        if magnitude > 1e150:
            raise InputError("The kernel's values overflow. Scale the data, or lower gamma or degree.")
        # Rounding errors are independent, so a decision value is off by about ‖β‖ times one of them.
        beta_limit = math.inf if dtype == torch.float64 else 4 * limits.tolerance * 2**24 / max(magnitude, 1e-30)
        solver = _Solver(matrices, rows.device, limits, stores)
        try:
            if state.beta.any():
                state.residual = labels.sign() - solver.products(state)
            while pending:
                bounds = labels * min(costs[pending[0]], _HARD_MARGIN)
                state.lower, state.upper = bounds.clamp(max=0), bounds.clamp(min=0)
                state.steps_left = torch.full_like(which, allowed)
                solver.descend(state, limits.tolerance, beta_limit)
                yield pending.pop(0), state, allowed - state.steps_left, dtype
        except OutOfDigits:
            exact = True
        del solver


class _Solver:
    """Stored matrices take all problems at once. Row caches take them in turn, and share the budget."""

    def __init__(self, matrices: Sequence[Matrix], device: torch.device, limits: Limits, stores: bool) -> None:
        self.sources: list[Source]
        if stores and _fitting(len(matrices[0]), matrices[0].dtype.itemsize, limits) >= len(matrices):
            self.sources = [StoredMatrices(matrices, device)]
        elif device.type != "cpu":
            self.sources = [ComputedRows(matrix) for matrix in matrices]
        else:
            budget = int(limits.cache_megabytes * 2**20) // len(matrices)
            self.sources = [CachedRows(matrix, device, budget) for matrix in matrices]

    def descend(self, state: State, tolerance: float, beta_limit: float) -> None:
        if isinstance(self.sources[0], StoredMatrices):
            descend(self.sources[0], state, tolerance, beta_limit)
            return
        for source, number, part in self._singles(state):
            descend(source, part, tolerance, beta_limit)
            state.update(number, part)

    def products(self, state: State) -> Tensor:
        """Kβ for every problem."""
        if isinstance(self.sources[0], StoredMatrices):
            return self.sources[0].times(state.which, state.members, state.beta, state.members, state.free)
        return torch.cat(
            [
                source.times(part.which, part.members, part.beta, part.members, part.free)
                for source, _, part in self._singles(state)
            ]
        )

    def _singles(self, state: State) -> Iterator[tuple[Source, Tensor, State]]:
        for number in torch.arange(len(state.which), device=state.which.device).split(1):
            yield self.sources[int(state.which[number])], number, state.problems(number)
