"""Sparse rows on any device, with the few operations that kernels and solvers need."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.fusing import fuses
from visrec_torch._utils.tensors import spans, take


@dataclass(frozen=True)
class SparseRows:
    """A CSR matrix. Unlike torch's own, it selects rows, and its product is one that exports."""

    offsets: Tensor
    columns: Tensor
    values: Tensor
    width: int

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        csr = matrix.tocsr(copy=True)
        csr.sum_duplicates()
        offsets, columns, values = map(torch.from_numpy, (csr.indptr, csr.indices, csr.data))
        return cls(offsets.long(), columns.long(), values, csr.shape[1])

    @classmethod
    def from_entries(cls, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]) -> Self:
        """Entries may come in any order, and keep it within a row."""
        rows, order = rows.sort(stable=True)
        offsets = torch.searchsorted(rows, torch.arange(shape[0] + 1, device=rows.device))
        return cls(offsets, columns[order], values[order], shape[1])

    @classmethod
    def from_dense(cls, dense: Tensor) -> Self:
        """Every entry, zeros too."""
        rows, width = dense.shape
        columns = torch.arange(width, device=dense.device).repeat(rows)
        return cls(torch.arange(rows + 1, device=dense.device) * width, columns, dense.flatten(), width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def row_of_value(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.values))

    @property
    def T(self) -> Self:
        return self.from_entries(self.columns, self.row_of_value, self.values, (self.width, len(self)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Tensor | slice) -> Self:
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : stop + 1]
            run = slice(*offsets[[0, -1]].tolist())
            return type(self)(offsets - run.start, self.columns[run], self.values[run], self.width)
        starts, lengths = self.offsets[:-1][rows], self.offsets.diff()[rows]
        offsets = F.pad(lengths.cumsum(0), (1, 0))
        shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
        taken = shifts + torch.arange(len(shifts), device=self.device)
        return type(self)(offsets, self.columns[taken], self.values[taken], self.width)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return sparse_product(self.offsets, self.columns, self.values, dense)

    def to(self, target: torch.device | torch.dtype) -> Self:
        if isinstance(target, torch.dtype):
            return replace(self, values=self.values.to(target))
        return type(self)(self.offsets.to(target), self.columns.to(target), self.values.to(target), self.width)

    def to_dense(self) -> Tensor:
        return self.values.new_zeros(self.shape).index_put_((self.row_of_value, self.columns), self.values)

    def padded(self) -> tuple[Tensor, Tensor]:
        """Columns and values as `[rows, longest row]`. Padding repeats a row's last column, with a zero."""
        starts, ends = self.offsets[:-1, None], self.offsets[1:, None]
        places = starts + torch.arange(int((ends - starts).max()), device=self.device)
        inside = places.minimum(ends - 1)
        return self.columns.take(inside), self.values.take(inside).mul_(places < ends)

    def compact(self) -> tuple[Tensor, Self]:
        """The columns in use, and the matrix without the others."""
        in_use = torch.bincount(self.columns, minlength=self.width) > 0
        used = in_use.nonzero()[:, 0]
        return used, replace(self, columns=(in_use.cumsum(0) - 1)[self.columns], width=len(used))

    def squared_norms(self) -> Tensor:
        return torch.segment_reduce(self.values.square(), "sum", offsets=self.offsets)

    def inner_products(self, other: "SparseRows") -> Tensor:
        """`self @ other.T` as a dense matrix.

        The side with fewer rows is made dense, over the columns that it uses and in parts that stay in cache.
        """
        if len(other) > len(self):
            return other.inner_products(self).T
        if fuses(self.values, other.values, dtype=torch.float32):
            from visrec_torch import sparse_numba

            return sparse_numba.inner_products(self, other)
        parts = []
        for rows in spans(len(other), 128 if self.values.is_cpu else 4096):
            part = other[rows]
            used, place = part.columns.unique(return_inverse=True)
            table = self.values.new_zeros(len(used) + 1, len(part))
            table[place + 1, part.row_of_value] = part.values
            row_in_table = self.columns.new_zeros(self.width)
            row_in_table[used] = torch.arange(1, len(used) + 1, device=self.device)
            parts.append(sparse_product(self.offsets, take(row_in_table, self.columns), self.values, table))
        return torch.cat(parts, 1) if parts else self.values.new_zeros(len(self), 0)


def sparse_product(offsets: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """A CSR matrix times a dense one."""
    return F.embedding_bag(columns, dense.contiguous(), offsets[:-1], mode="sum", per_sample_weights=values)
