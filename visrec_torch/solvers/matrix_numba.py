"""Picking entries out of cached rows on the CPU, for which torch would first copy the whole rows."""

import numpy as np
from torch import Tensor

from visrec_torch._utils.loops import as_array, compile_loop, share_range


@compile_loop
def _copy(
    source: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    target: np.ndarray,
    places: np.ndarray,
    first: int,
    last: int,
) -> None:
    for number in range(first, last):
        row, out = source[rows[number]], target[places[number]]
        for k in range(len(columns)):
            out[k] = row[np.uint64(columns[k])]


def copy_entries(source: Tensor, rows: Tensor, columns: Tensor, target: Tensor, places: Tensor) -> None:
    """`target[places] = source[rows][:, columns]`."""
    arguments = source.numpy(), as_array(rows), as_array(columns), target.numpy(), as_array(places)
    share_range(_copy, len(rows), 3 * len(columns), *arguments)
