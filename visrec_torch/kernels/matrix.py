"""The kernel matrix of a training set, in the form that the dual solver reads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from visrec_torch.kernels.comparisons import Comparisons, Index, splits_in_two
from visrec_torch.kernels.vector import DistanceKernel


@dataclass
class KernelMatrix:
    """A kernel's profile over a table of comparisons, which other settings of the kernel may share."""

    kernel: Callable[[Tensor, Tensor], Tensor] | None
    comparisons: Comparisons

    @property
    def dtype(self) -> torch.dtype:
        return self.comparisons.dtype

    @property
    def cost(self) -> float:
        return self.comparisons.cost

    @cached_property
    def magnitude(self) -> float:
        """An entry's rounding error, in units of the dtype's precision. Infinite where entries overflow."""
        largest = self.comparisons.largest()
        if isinstance(self.kernel, DistanceKernel):
            return 1 + self.kernel.gamma * float(largest)
        extremes = self.profile(torch.stack([largest, -largest]))
        return float(extremes.abs().max().nan_to_num(torch.inf, torch.inf)) if largest.isfinite() else torch.inf

    def __len__(self) -> int:
        return len(self.comparisons)

    def profile(self, compared: Tensor) -> Tensor:
        return self.kernel.profile(compared) if splits_in_two(self.kernel) else compared

    def block(self, rows: Index, columns: Index) -> Tensor:
        return self.profile(self.comparisons.block(rows, columns))

    def fill(self, out: Tensor) -> None:
        self.comparisons.fill(out, self.profile)

    def subset(self, rows: Tensor) -> "KernelMatrix":
        return KernelMatrix(self.kernel, self.comparisons.subset(rows))

    def double(self) -> "KernelMatrix":
        return KernelMatrix(self.kernel, self.comparisons.double())
