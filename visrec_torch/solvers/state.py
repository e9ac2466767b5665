"""A batch of dual problems part-way to their solution."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor


@dataclass
class State:
    """P problems of n variables, in the terms of `smo_step`. Real values are float64."""

    which: Tensor  # [P], each problem's matrix
    steps_left: Tensor  # [P]
    members: Tensor  # [P, n], each variable's row of that matrix
    beta: Tensor
    residual: Tensor
    lower: Tensor
    upper: Tensor

    @property
    def free(self) -> Tensor:
        return (self.beta > self.lower) & (self.beta < self.upper)

    def problems(self, rows: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name).index_select(0, rows) for field in fields(self)))

    def variables(self, columns: Tensor) -> Self:
        """The problems that remain when all variables but `columns` `[P, q]` are held still."""
        per_variable = (self.members, self.beta, self.residual, self.lower, self.upper)
        return type(self)(self.which, self.steps_left, *(values.gather(1, columns) for values in per_variable))

    def update(self, rows: Tensor, part: "State") -> None:
        self.steps_left[rows] = part.steps_left
        self.beta[rows] = part.beta
        self.residual[rows] = part.residual

    def sides(self) -> tuple[Tensor, Tensor]:
        """The residuals of the variables that may rise, and of those that may fall. The rest are infinite."""
        rising = self.residual.masked_fill(self.beta >= self.upper, -torch.inf)
        return rising, self.residual.masked_fill(self.beta <= self.lower, torch.inf)

    def violation(self) -> Tensor:
        """The largest violation of each problem, which is at most zero at its optimum."""
        rising, falling = self.sides()
        return rising.amax(1) - falling.amin(1)

    def bias(self, rising: Tensor, falling: Tensor) -> Tensor:
        """From the `sides`: the free variables' mean residual or, with none, the middle of the optimal interval."""
        ends = torch.stack([rising.amax(1), falling.amin(1)]).nan_to_num(posinf=torch.nan, neginf=torch.nan)
        free = self.free
        mean = (self.residual * free).sum(1) / free.sum(1)
        return torch.where(free.any(1), mean, ends.nanmean(0).nan_to_num(0.0))
