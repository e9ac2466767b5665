"""The rows of a linear problem, with the products and the Newton systems that its solvers need."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.tensors import inner_products, is_time_to_check, large_empty, take, tile_rows
from visrec_torch.sparse import SparseRows

Operator = Callable[[Tensor], Tensor]
Entries = tuple[np.ndarray, np.ndarray | None, np.ndarray]  # CSR offsets, columns (`None` when dense) and values
_LARGEST_FACTOR = 2000  # rows of a Cholesky factor
_WHOLE_HESSIANS = (
    2e10  # multiplications for all problems' Hessians, that a GPU makes sooner than it could pick their rows
)


class DesignMatrix(ABC):
    """N rows of D values, the last of which is a constant for the bias. Products are float64."""

    width: int

    @abstractmethod
    def times(self, weights: Tensor) -> Tensor:
        """`[P, D]` to `[P, N]`."""

    @abstractmethod
    def transposed_times(self, values: Tensor) -> Tensor:
        """`[P, N]` to `[P, D]`."""

    @abstractmethod
    def column_squares(self, weights: Tensor) -> Tensor:
        """Σᵢ weights[p, i] · xᵢ², `[P, N]` to `[P, D]`."""

    @abstractmethod
    def entries(self) -> tuple[*Entries, float]:
        """For the fused CPU loops: the rows, and a constant still to append."""

    @abstractmethod
    def column_entries(self) -> Entries:
        """All D columns."""

    def newton_direction(self, curvature: Tensor, gradient: Tensor) -> Tensor:
        """Roughly solve (I + Xᵀ diag(curvature) X) d = −gradient, for each problem."""
        # LIBLINEAR's finding holds here too: a full diagonal preconditioner often slows sparse problems.
        diagonal = 1 + 0.01 * self.column_squares(curvature)
        return conjugate_gradient(
            lambda v: v + self.transposed_times(curvature * self.times(v)), lambda v: v / diagonal, -gradient
        )


def design_matrix(points: Tensor | SparseRows, constant: float, largest_cost: float) -> DesignMatrix:
    """Append the constant to each row. The rows become float32 unless the problem is too stiff for that."""
    squares = points.squared_norms() if isinstance(points, SparseRows) else torch.linalg.vector_norm(points, dim=1) ** 2
    dtype = _dtype_for(float(squares.max()) + constant**2, largest_cost)
    if isinstance(points, SparseRows):
        return SparseDesignMatrix(points.to(dtype), constant)
    rows = large_empty((len(points), points.shape[1] + 1), dtype, points.device)
    rows[:, :-1], rows[:, -1] = points, constant
    return DenseDesignMatrix(rows)


def dense_design_matrix(rows: Tensor, largest_cost: float) -> DesignMatrix:
    """For rows that have their constant already, which then need no copy."""
    return DenseDesignMatrix(rows.to(_dtype_for(float(torch.linalg.vector_norm(rows, dim=1).max()) ** 2, largest_cost)))


def _dtype_for(largest_square: float, largest_cost: float) -> torch.dtype:
    return torch.float32 if largest_square * largest_cost < 1e4 else torch.float64


class DenseDesignMatrix(DesignMatrix):
    def __init__(self, rows: Tensor) -> None:
        self.rows, self.width = rows, rows.shape[1]

    def times(self, weights: Tensor) -> Tensor:
        return (self.rows @ weights.to(self.rows).T).T.double().contiguous()

    def transposed_times(self, values: Tensor) -> Tensor:
        return (values.to(self.rows) @ self.rows).double()

    def column_squares(self, weights: Tensor) -> Tensor:
        return (weights.to(self.rows) @ self.rows.square()).double()

    def entries(self) -> tuple[*Entries, float]:
        return np.arange(len(self.rows) + 1) * self.width, None, self.rows.view(-1).numpy(), 0.0

    def column_entries(self) -> Entries:
        return np.arange(self.width + 1) * len(self.rows), None, self.rows.T.flatten().numpy()

    def newton_direction(self, curvature: Tensor, gradient: Tensor) -> Tensor:
        work = curvature.numel() * self.width**2
        if not curvature.is_cpu and work <= _WHOLE_HESSIANS and self.width <= _LARGEST_FACTOR:
            return self._all_directions(curvature, gradient)
        if (curvature != 0).float().mean() > 0.7:  # the first steps, for which a rough direction will do
            return conjugate_gradient(
                lambda v: v + self.transposed_times(curvature * self.times(v)), lambda v: v, -gradient, 8
            )
        return torch.cat([self._direction(c, g[None]) for c, g in zip(curvature, gradient, strict=True)])

    def _all_directions(self, curvature: Tensor, gradient: Tensor) -> Tensor:
        """Exact, and without a wait."""
        rows = self.rows.double()
        parts = curvature.split(tile_rows(rows, 4 * rows.numel()))
        hessians = torch.cat([(rows.T * part[:, None]) @ rows for part in parts])
        hessians.diagonal(0, 1, 2).mul_(1 + 1e-14).add_(1)  # as in `_direction`
        factors = torch.linalg.cholesky_ex(hessians).L
        halfway = torch.linalg.solve_triangular(factors, -gradient[..., None], upper=False)
        return torch.linalg.solve_triangular(factors.mT, halfway, upper=True)[..., 0]

    def _direction(self, curvature: Tensor, gradient: Tensor) -> Tensor:
        active = curvature.nonzero()[:, 0]
        rows = take(self.rows, active).mul_(curvature[active, None].sqrt().to(self.rows))

        def hessian(v: Tensor) -> Tensor:
            return v + (v.to(rows) @ rows.T) @ rows

        if min(rows.shape) > _LARGEST_FACTOR:
            return conjugate_gradient(hessian, lambda v: v, -gradient)
        wide = len(rows) < self.width
        gram = (inner_products(rows, rows) if wide else rows.T @ rows).double()
        # The second term outweighs the product's rounding, so that the factorisation cannot fail.
        gram.diagonal().mul_(1 + 16 * torch.finfo(rows.dtype).eps).add_(1)
        factor = torch.linalg.cholesky_ex(gram).L

        def inverse(v: Tensor) -> Tensor:
            if wide:  # Woodbury's identity
                return v - torch.cholesky_solve((rows @ v.to(rows).T).double(), factor).T.to(rows) @ rows
            return torch.cholesky_solve(v.T, factor).T

        return conjugate_gradient(hessian, inverse, -gradient)


class SparseDesignMatrix(DesignMatrix):
    def __init__(self, rows: SparseRows, constant: float) -> None:
        self.width = rows.width + 1
        self.constant = constant
        self.dtype = rows.dtype
        self.rows = _native(rows, rows.values)
        self.original = rows

    @cached_property
    def transposed(self) -> tuple[Tensor, Tensor]:
        """The columns, and their squares."""
        columns = self.original.T
        return _native(columns, columns.values), _native(columns, columns.values.square())

    def entries(self) -> tuple[*Entries, float]:
        rows = self.original
        return rows.offsets.numpy(), self.rows.col_indices().numpy(), rows.values.numpy(), float(self.constant)

    def column_entries(self) -> Entries:
        columns, count = self.original.T, len(self.original)
        offsets, rows, values = (part.numpy() for part in (columns.offsets, columns.columns.int(), columns.values))
        return (
            np.append(offsets, offsets[-1] + count),
            np.append(rows, np.arange(count, dtype=rows.dtype)),
            np.append(values, np.full(count, self.constant, values.dtype)),
        )

    def times(self, weights: Tensor) -> Tensor:
        return self._product(self.rows, weights[:, :-1]) + self.constant * weights[:, -1:]

    def transposed_times(self, values: Tensor) -> Tensor:
        return torch.cat([self._product(self.transposed[0], values), self.constant * values.sum(1, keepdim=True)], 1)

    def column_squares(self, weights: Tensor) -> Tensor:
        return torch.cat(
            [self._product(self.transposed[1], weights), self.constant**2 * weights.sum(1, keepdim=True)], 1
        )

    def _product(self, matrix: Tensor, vectors: Tensor) -> Tensor:
        vectors = vectors.to(self.dtype)
        return (matrix.mv(vectors[0])[None] if len(vectors) == 1 else (matrix @ vectors.T.contiguous()).T).double()


def _native(rows: SparseRows, values: Tensor) -> Tensor:
    """torch's own CSR tensor, whose product with a few vectors is the quickest."""
    with warnings.catch_warnings(action="ignore"):  # that the layout is in beta
        return torch.sparse_csr_tensor(rows.offsets.int(), rows.columns.int(), values, rows.shape, device=values.device)


def conjugate_gradient(matrix: Operator, preconditioner: Operator, target: Tensor, most: int = 200) -> Tensor:
    """Solve each row of `target`, until a step adds little to the fall of the quadratic (Nash's rule)."""
    solution, residual = torch.zeros_like(target), target
    direction = preconditioner(residual)
    size = first = (residual * direction).sum(1, keepdim=True)
    total = torch.zeros_like(size)
    for count in range(1, most + 1):
        product = matrix(direction)
        length = (size / (direction * product).sum(1, keepdim=True)).nan_to_num(0.0, 0.0, 0.0)
        solution = torch.addcmul(solution, length, direction)
        residual = torch.addcmul(residual, -length, product)
        total = total + length * size
        if is_time_to_check(size, count) and (count * length * size <= 0.1 * total).all():
            break
        scaled = preconditioner(residual)
        previous, size = size, (residual * scaled).sum(1, keepdim=True)
        if is_time_to_check(size, count) and (size <= 1e-4 * first).all():
            break
        direction = torch.addcmul(scaled, (size / previous).nan_to_num(0.0, 0.0, 0.0), direction)
    return solution
