"""`SparseRows.inner_products` as a fused CPU loop."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import at, full, load, store
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.sparse import SparseRows

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # offsets, columns and values
_LANES = 64


@compile_loop
def _products(left: Rows, right: Rows, width: int, products: np.ndarray, first: int, last: int) -> None:
    """Its range is of groups of 64 right rows. Each is made dense, over only the columns that it uses."""
    (offsets, columns, values), (right_offsets, right_columns, right_values) = left, right
    row_in_table, tail = np.zeros(width, np.int32), np.empty(_LANES, np.float32)
    for group in range(first, last):
        start, stop = _LANES * group, min(_LANES * (group + 1), products.shape[1])
        own_columns, used = right_columns[right_offsets[start] : right_offsets[stop]], 0
        for column in own_columns:
            if row_in_table[column] == 0:
                used += 1
                row_in_table[column] = used
        table = np.zeros((used + 1, _LANES), np.float32)
        for row in range(start, stop):
            for k in range(right_offsets[row], right_offsets[row + 1]):
                table[row_in_table[right_columns[k]], row - start] = right_values[k]
        for row in range(len(products)):
            sums = full(_LANES, 0)
            for k in range(offsets[row], offsets[row + 1]):
                sums = sums + load(table, _LANES * at(row_in_table, at(columns, k)), _LANES) * at(values, k)
            if stop - start == _LANES:
                store(products, row * products.shape[1] + start, sums)
            else:
                store(tail, 0, sums)
                for lane in range(stop - start):
                    products[row, start + lane] = tail[lane]
        for column in own_columns:
            row_in_table[column] = 0


def inner_products(left: SparseRows, right: SparseRows) -> Tensor:
    products = np.empty((len(left), len(right)), np.float32)
    sides = [(as_array(side.offsets), as_array(side.columns), as_array(side.values)) for side in (left, right)]
    groups, width = -(-len(right) // _LANES), max(left.width, right.width)
    share_range(_products, groups, 3 * len(left.values), *sides, width, products)
    return torch.from_numpy(products)
