"""SVMs for every fold, kernel setting and value of C, in one call of the solver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from visrec_torch._utils.tensors import tile_rows
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.solvers.dual import Limits, Solution, solve_dual
from visrec_torch.sparse import SparseRows


def weigh(problems: SparseRows, weights: Tensor) -> SparseRows:
    """A copy of the P problems for each row of `weights` `[F, N]`, as `[F·P, N]`."""
    copies = problems[torch.arange(len(problems), device=problems.device).repeat(len(weights))]
    return replace(copies, values=(problems.values * weights[:, problems.columns]).flatten())


@dataclass
class CrossValidation:
    """The solutions of G matrices × C costs × F folds, each of P problems."""

    matrices: Sequence[KernelMatrix]
    solution: Solution
    problem_count: int

    @classmethod
    def solve(
        cls,
        matrices: Sequence[KernelMatrix],
        problems: SparseRows,
        weights: Tensor,
        costs: Sequence[float],
        limits: Limits,
    ) -> "CrossValidation":
        """`weights` `[F, N]` is zero for the examples that a fold holds out."""
        return cls(matrices, solve_dual(matrices, weigh(problems, weights), costs, limits), len(problems))

    def part(self, matrix: int, cost: int | slice, fold: int) -> Solution:
        return self.solution.part(matrix, cost, slice(fold * self.problem_count, (fold + 1) * self.problem_count))

    def decisions(self, matrix: int, fold: int, examples: Tensor) -> Tensor:
        """One fold's decision values for some examples and every cost: `[P, C, len(examples)]`."""
        part = self.part(matrix, slice(None), fold)
        kernel_matrix = self.matrices[matrix]
        if part.dtype == torch.float64:
            kernel_matrix = kernel_matrix.double()
        coefficients = part.coefficients.to(kernel_matrix.dtype)
        tiles = examples.split(max(256, tile_rows(examples, len(kernel_matrix))))
        sums = torch.cat([coefficients @ kernel_matrix.block(slice(None), tile) for tile in tiles], 1)
        return (sums.unflatten(0, part.bias.shape) + part.bias[..., None].to(sums)).transpose(0, 1)
