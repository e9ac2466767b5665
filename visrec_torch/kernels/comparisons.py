"""`Kernel.compare` within one set of examples, prepared so that any block of it is cheap."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeGuard

import torch
from torch import Tensor

from visrec_torch._utils.tensors import inner_products, large_empty, spans, take, tile_rows
from visrec_torch.errors import InputError
from visrec_torch.kernels.vector import RBF, Kernel, lift_for_distances
from visrec_torch.sparse import SparseRows

Index = Tensor | slice


class Comparisons(ABC):
    """A symmetric table with a row for each example. `block` returns a tensor that the caller may overwrite."""

    dtype: torch.dtype

    @property
    def cost(self) -> float:
        """The work to compute an entry, in multiplications. The fixed part is for the kernel's profile."""
        return 1000

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def block(self, rows: Index, columns: Index) -> Tensor: ...

    @abstractmethod
    def subset(self, rows: Tensor) -> "Comparisons": ...

    @abstractmethod
    def double(self) -> "Comparisons":
        """The same table, computed in float64 from the original data."""

    @abstractmethod
    def largest(self) -> Tensor:
        """About the largest term that goes into an entry, which sets its rounding error."""

    def fill(self, out: Tensor, profile: Callable[[Tensor], Tensor]) -> None:
        for rows in spans(len(self), 1024):
            for columns in spans(len(self), tile_rows(out, 1024)):
                out[rows, columns] = profile(self.block(rows, columns))

    def tabulate(self) -> "Table":
        """Compute every entry once."""
        largest = self.largest()
        values = large_empty((len(self), len(self)), self.dtype, largest.device)
        self.fill(values, lambda compared: compared)
        return Table(values, self.dtype, largest, lambda: self)


def _fill_by_symmetry(table: Comparisons, out: Tensor, profile: Callable[[Tensor], Tensor], side: int = 512) -> None:
    """For entries that cost more to compute than to transpose."""
    parts = list(spans(len(table), side if out.is_cpu else 8192))
    for count, rows in enumerate(parts):
        for columns in parts[: count + 1]:
            out[rows, columns] = tile = profile(table.block(rows, columns))
            if columns != rows:
                out[columns, rows] = tile.T


@dataclass
class DenseProducts(Comparisons):
    """Inner products or squared distances of dense rows, as one matrix product."""

    points: Tensor
    dtype: torch.dtype
    distances: bool

    @property
    def cost(self) -> float:
        return 50 + self.points.shape[1]

    @cached_property
    def sides(self) -> tuple[Tensor, Tensor]:
        if not self.distances:
            points = self.points.to(self.dtype)
            return points, points
        points = self.points.to(torch.promote_types(self.points.dtype, self.dtype))
        centred = (points - points.mean(0)).to(self.dtype)
        return lift_for_distances(centred, True), lift_for_distances(centred, False)

    def __len__(self) -> int:
        return len(self.points)

    def block(self, rows: Index, columns: Index) -> Tensor:
        return inner_products(take(self.sides[0], rows), take(self.sides[1], columns))

    def subset(self, rows: Tensor) -> Self:
        return replace(self, points=take(self.points, rows))

    def double(self) -> Self:
        return replace(self, dtype=torch.float64)

    def largest(self) -> Tensor:
        right = self.sides[1]
        return (2 * right[:, -1] if self.distances else torch.linalg.vector_norm(right, dim=1).square()).max()

    def fill(self, out: Tensor, profile: Callable[[Tensor], Tensor]) -> None:
        if self.points.shape[1] < 400:
            return super().fill(out, profile)
        return _fill_by_symmetry(self, out, profile)


@dataclass
class CentredProducts(Comparisons):
    """Inner products of long rows less an `origin`. The rows may be float16, and are never copied as a whole."""

    points: Tensor
    dtype: torch.dtype
    origin: Tensor

    @property
    def cost(self) -> float:
        return 50 + self.points.shape[1]

    def __len__(self) -> int:
        return len(self.points)

    def centred(self, rows: Index) -> Tensor:
        return take(self.points, rows).to(self.dtype, copy=True).sub_(self.origin)

    def block(self, rows: Index, columns: Index) -> Tensor:
        left = self.centred(rows)
        numbers = torch.arange(len(self), device=self.points.device)[columns]
        return torch.cat([inner_products(left, self.centred(part)) for part in numbers.split(512)], 1)

    def subset(self, rows: Tensor) -> Comparisons:
        return Subset(self, rows)

    def double(self) -> Self:
        return replace(self, dtype=torch.float64)

    def largest(self) -> Tensor:
        return torch.stack([self.centred(rows).square_().sum(1).max() for rows in spans(len(self), 256)]).max()

    def fill(self, out: Tensor, profile: Callable[[Tensor], Tensor]) -> None:
        _fill_by_symmetry(self, out, profile)


class Subset(Comparisons):
    """Some rows and the same columns of another table, which is read in place."""

    def __init__(self, whole: Comparisons, rows: Tensor) -> None:
        self.whole, self.rows, self.dtype = whole, rows, whole.dtype

    @property
    def cost(self) -> float:
        return self.whole.cost

    def __len__(self) -> int:
        return len(self.rows)

    def block(self, rows: Index, columns: Index) -> Tensor:
        return self.whole.block(self.rows[rows], self.rows[columns])

    def subset(self, rows: Tensor) -> "Subset":
        return Subset(self.whole, self.rows[rows])

    def double(self) -> "Subset":
        return Subset(self.whole.double(), self.rows)

    def largest(self) -> Tensor:
        return self.whole.largest()

    def fill(self, out: Tensor, profile: Callable[[Tensor], Tensor]) -> None:
        for rows in spans(len(self), max(256, tile_rows(out, len(self.whole)))):
            out[rows] = profile(self.block(rows, slice(None)))


@dataclass
class SparseProducts(Comparisons):
    """Inner products or squared distances of sparse rows."""

    points: SparseRows
    dtype: torch.dtype
    distances: bool

    @property
    def cost(self) -> float:
        return 100 + 10 * len(self.points.values) / len(self)

    @cached_property
    def rounded(self) -> SparseRows:
        return self.points.to(self.dtype)

    def __len__(self) -> int:
        return len(self.points)

    def block(self, rows: Index, columns: Index) -> Tensor:
        return compare_sparse(self.rounded[rows], self.rounded[columns], self.distances)

    def subset(self, rows: Tensor) -> Self:
        return replace(self, points=self.points[rows])

    def double(self) -> Self:
        return replace(self, dtype=torch.float64)

    def largest(self) -> Tensor:
        return 2 * self.rounded.squared_norms().max()


@dataclass
class Called(Comparisons):
    """Any function of two batches of examples."""

    points: Tensor
    dtype: torch.dtype
    function: Callable[[Tensor, Tensor], Tensor]

    def __len__(self) -> int:
        return len(self.points)

    def block(self, rows: Index, columns: Index) -> Tensor:
        with torch.no_grad():
            return self.function(self.points[rows].to(self.dtype), self.points[columns].to(self.dtype))

    def subset(self, rows: Tensor) -> Self:
        return replace(self, points=self.points[rows])

    def double(self) -> Self:
        return replace(self, dtype=torch.float64)

    def largest(self) -> Tensor:
        sample = slice(None, None, math.ceil(len(self) / 32))
        return self.block(sample, sample).abs().max()

    def tabulate(self) -> "Table":
        """Sets cost too much to compare again with more digits."""
        table = super().tabulate()
        return table if self.points.ndim == 2 else replace(table, source=None)

    def fill(self, out: Tensor, profile: Callable[[Tensor], Tensor]) -> None:
        _fill_by_symmetry(self, out, profile, 512 if self.points.ndim == 2 else 64)  # sets cost far more


@dataclass
class Table(Comparisons):
    """Entries that are already known. `source`, if any, gives a way to compute them with more digits."""

    values: Tensor
    dtype: torch.dtype
    extreme: Tensor
    source: Callable[[], Comparisons] | None = None

    @classmethod
    def given(cls, values: Tensor) -> Self:
        return cls(values, torch.float32, torch.stack(values.aminmax()).abs().max())

    @property
    def cost(self) -> float:
        return 100

    def __len__(self) -> int:
        return len(self.values)

    def block(self, rows: Index, columns: Index) -> Tensor:
        if isinstance(rows, slice) and isinstance(columns, slice):
            return self.values[rows, columns].to(self.dtype, copy=True)
        # Gathering within rows is the slow part, and `gather` does it best.
        part = take(self.values, rows)
        part = part[:, columns] if isinstance(columns, slice) else part.gather(1, columns.expand(len(part), -1))
        return part.to(self.dtype)

    def subset(self, rows: Tensor) -> "Table":
        values, source = self.values.new_empty(len(rows), len(rows)), self.source
        for part in spans(len(rows), tile_rows(values, len(self))):
            torch.gather(take(self.values, rows[part]), 1, rows.expand(len(rows[part]), -1), out=values[part])
        return Table(values, self.dtype, self.extreme, source and (lambda: source().subset(rows)))

    def double(self) -> Comparisons:
        return replace(self, dtype=torch.float64) if self.source is None else self.source().double()

    def largest(self) -> Tensor:
        return self.extreme

    def tabulate(self) -> "Table":
        return self


def compare_sparse(x: SparseRows, z: SparseRows, distances: bool) -> Tensor:
    """Inner products or squared distances between two sets of sparse rows."""
    products = x.inner_products(z)
    return products.mul_(-2).add_(x.squared_norms()[:, None]).add_(z.squared_norms()) if distances else products


def compare_within(kernel: Callable[[Tensor, Tensor], Tensor], points: Tensor | SparseRows) -> Comparisons:
    """The comparisons that `kernel` makes among `points`, in float32 until more digits prove necessary."""
    compare = type(kernel).compare if isinstance(kernel, Kernel) else None
    if compare in (Kernel.compare, RBF.compare) and splits_in_two(kernel):
        if isinstance(points, SparseRows):
            return SparseProducts(points, torch.float32, compare is RBF.compare)
        return DenseProducts(points, torch.float32, compare is RBF.compare)
    if isinstance(points, SparseRows):
        raise InputError(f"The {type(kernel).__name__} kernel needs dense input.")
    return Called(points, torch.float32, kernel.compare if splits_in_two(kernel) else kernel)


def splits_in_two(kernel: object) -> TypeGuard[Kernel]:
    """Whether calling the kernel is `profile(compare(x, z))`, which a subclass's own `forward` may not be."""
    return isinstance(kernel, Kernel) and type(kernel).forward is Kernel.forward
