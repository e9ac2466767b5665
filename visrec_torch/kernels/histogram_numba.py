"""`histogram.chi_squared_distances` as a fused CPU loop."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.loops import as_array, compile_loop, share_range

_TILE = 32  # rows of z, which stay in cache while the rows of x go by
_TINY = np.float32(1e-30)  # makes 0 / 0 zero, and no other term differs


@compile_loop
def _distances(x: np.ndarray, z: np.ndarray, distances: np.ndarray, first: int, last: int) -> None:
    for start in range(0, len(z), _TILE):
        for i in range(first, last):
            for j in range(start, min(len(z), start + _TILE)):
                left, right, total = x[i], z[j], np.float32(0)
                for k in range(len(left)):
                    difference = left[k] - right[k]
                    total += difference * (difference / max(left[k] + right[k], _TINY))
                distances[i, j] = total


def chi_squared_distances(x: Tensor, z: Tensor) -> Tensor:
    if x.ndim != 2 or x.shape[1:] != z.shape[1:]:  # the loop checks no index
        raise ValueError(f"The χ² kernel compares rows of one length, not {list(x.shape)} with {list(z.shape)}.")
    distances = np.empty((len(x), len(z)), np.float32)
    share_range(_distances, len(x), z.numel() / 7, as_array(x), as_array(z.float()), distances)
    return torch.from_numpy(distances)
