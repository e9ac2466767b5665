"""What the dual solver needs from a kernel matrix, and the three ways in which it holds one."""

from collections.abc import Sequence
from typing import Protocol, Self

import torch
from torch import Tensor

from visrec_torch._utils.tensors import large_empty, spans, tile_rows, weighted_row_sums
from visrec_torch.solvers.smo_step import MAX_BLOCK

_COST_TO_STORE = 500  # a row is cached once recomputing it has cost as much as fresh memory does
_COST_TO_COPY = 300  # of an entry, from which it is quicker to pick it out of a cached row


class Matrix(Protocol):
    """A symmetric matrix whose entries are computed on request."""

    @property
    def dtype(self) -> torch.dtype: ...

    @property
    def magnitude(self) -> float:
        """An entry's rounding error, in units of the dtype's precision."""

    @property
    def cost(self) -> float:
        """The work to compute an entry, in multiplications."""

    def __len__(self) -> int: ...

    def block(self, rows: Tensor | slice, columns: Tensor | slice) -> Tensor: ...

    def fill(self, out: Tensor) -> None:
        """Write the whole matrix."""

    def subset(self, rows: Tensor) -> Self: ...

    def double(self) -> Self: ...


class StoredMatrices:
    """Whole matrices in memory, which any number of problems share."""

    block_size = MAX_BLOCK

    def __init__(self, matrices: Sequence[Matrix], device: torch.device) -> None:
        self.side = len(matrices[0])
        self.grams = large_empty((len(matrices), self.side, self.side), matrices[0].dtype, device)
        for matrix, gram in zip(matrices, self.grams, strict=True):
            matrix.fill(gram)

    def blocks(self, which: Tensor, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first three arguments of `run_smo` for these variables."""
        return self.grams, which, members

    def times(self, which: Tensor, rows: Tensor, weights: Tensor, columns: Tensor, keep: Tensor) -> Tensor:
        """`weights[p] @ K[rows[p], columns[p]]` for each problem."""
        table, rows = self.grams.flatten(0, 1), rows + which[:, None] * self.side
        parts = spans(len(rows), tile_rows(table, self.side))
        return torch.cat([weighted_row_sums(table, rows[p], weights[p]).gather(1, columns[p]) for p in parts])


class ComputedRows:
    """A matrix for one problem at a time, computed as needed. A cache would make a GPU wait several times a round."""

    block_size = 2048  # twice as many take twice the steps, in half the rounds

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def blocks(self, which: Tensor, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first three arguments of `run_smo` for these variables."""
        chosen = members[0]
        return self.square(chosen)[None], torch.zeros_like(which), torch.arange(len(chosen), device=chosen.device)[None]

    def square(self, chosen: Tensor) -> Tensor:
        """The entries among some examples."""
        return self.matrix.block(chosen, chosen)

    def times(self, which: Tensor, rows: Tensor, weights: Tensor, columns: Tensor, keep: Tensor) -> Tensor:
        """`weights @ K[rows]`."""
        total = weights.new_zeros(len(self.matrix))
        for part in spans(rows.shape[1], self.block_size):
            for span in spans(len(total), tile_rows(total, 2 * (part.stop - part.start))):
                total[span] += weights[0, part].to(self.matrix.dtype) @ self.matrix.block(rows[0, part], span)
        return total[columns]


class CachedRows(ComputedRows):
    """Recent rows stay, within `budget` bytes."""

    def __init__(self, matrix: Matrix, device: torch.device, budget: int) -> None:
        side = len(matrix)
        capacity = max(1, min(side, budget * 2 // 3 // (side * matrix.dtype.itemsize)))
        super().__init__(matrix)
        self.spare = budget - capacity * side * matrix.dtype.itemsize
        self.block_size = 2048 if matrix.cost < _COST_TO_COPY else 1024
        self.rows = large_empty((capacity, side), matrix.dtype, device)
        self.slot_of_row = torch.full((side + 1,), -1, device=device)  # the last entry stands for no row
        self.row_in_slot = torch.full((capacity,), side, device=device)
        # Unused slots go in order, so that the pages beyond them are never touched.
        self.last_use = torch.arange(-capacity, 0, device=device)
        self.clock = 0
        self.misses = torch.zeros(side, dtype=torch.int64, device=device)

    def subset(self, rows: Tensor) -> "CachedRows":
        """A cache for a shrunken problem, in the part of the budget that this one leaves."""
        smaller = CachedRows(self.matrix.subset(rows), rows.device, self.spare)
        if self.matrix.cost >= _COST_TO_COPY:
            known = (self.slot_of_row[rows] >= 0).nonzero()[: len(smaller.rows), 0]
            self._copy(rows[known], rows, smaller.rows, smaller._claim(known))
        return smaller

    def _copy(self, rows: Tensor, columns: Tensor, target: Tensor, places: Tensor) -> None:
        """Some columns of cached rows, into the rows `places` of `target`."""
        from visrec_torch.solvers.matrix_numba import copy_entries

        copy_entries(self.rows, self.slot_of_row[rows], columns, target, places)

    def square(self, chosen: Tensor) -> Tensor:
        is_cached = self.slot_of_row[chosen] >= 0
        if self.matrix.cost < _COST_TO_COPY or not is_cached.any():
            return super().square(chosen)
        known, missing = is_cached.nonzero()[:, 0], (~is_cached).nonzero()[:, 0]
        block = self.rows.new_empty(len(chosen), len(chosen))
        self._copy(chosen[known], chosen, block, known)
        return block.index_copy_(0, missing, self.matrix.block(chosen[missing], chosen)) if len(missing) else block

    def times(self, which: Tensor, rows: Tensor, weights: Tensor, columns: Tensor, keep: Tensor) -> Tensor:
        """`weights @ K[rows]`. Only rows marked `keep` enter the cache: the others rarely move again."""
        self.clock += 1
        moved = weights != 0
        rows, weights, keep = rows[moved], weights[moved], keep[moved]
        slots = self.slot_of_row[rows]
        cached = slots >= 0
        self.last_use[slots[cached]] = self.clock
        total = weighted_row_sums(self.rows, slots[None], (weights * cached)[None])[0].double()

        self.misses[rows] += 1
        keep = keep & (self.misses[rows] * self.matrix.cost >= _COST_TO_STORE)
        missing = torch.cat([(~cached & keep).nonzero(), (~cached & ~keep).nonzero()])[:, 0]
        rows, weights = rows[missing], weights[missing].to(self.rows)
        slots = self._claim(rows[keep[missing]])
        for part in spans(len(rows), 512):
            for span in spans(len(total), tile_rows(total, part.stop - part.start)):
                if len(slots[part]):
                    tile = self.matrix.block(rows[part], span)
                    self.rows[:, span].index_copy_(0, slots[part], tile[: len(slots[part])])
                else:
                    tile = self.matrix.block(span, rows[part]).T  # the tall way round is faster
                total[span] += weights[part] @ tile
        return total[columns]

    def _claim(self, rows: Tensor) -> Tensor:
        """Give the stalest slots to as many of these rows as fit."""
        rows = rows[: len(self.rows)]
        slots = self.last_use.topk(len(rows), largest=False).indices
        self.slot_of_row[self.row_in_slot[slots]] = -1
        self.slot_of_row[rows], self.row_in_slot[slots], self.last_use[slots] = slots, rows, self.clock
        return slots
