"""The nearest-neighbour classifier."""

from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import hold, row_tiles, tile_rows
from visrec_torch.classifiers.tuned import TunedLearner
from visrec_torch.data.examples import Examples
from visrec_torch.kernels import RBF, DistanceKernel


class NearestNeighbour(nn.Module):
    """A class's score is minus the distance to its nearest example, as the kernel's `compare` measures it."""

    vectors: Tensor
    labels: Tensor

    def __init__(self, kernel: DistanceKernel, vectors: Tensor, labels: Tensor, class_count: int) -> None:
        super().__init__()
        self.kernel, self.class_count = kernel, class_count
        hold(self, vectors=vectors, labels=labels)

    def forward(self, x: Tensor) -> Tensor:
        scores: list[Tensor] = []
        for tile in row_tiles(x, max(256, tile_rows(x, self.vectors.shape[0]))):
            distances = self.kernel.compare(self.vectors, tile)
            far = distances.new_full([self.class_count, tile.shape[0]], 1e30)
            scores.append(-far.scatter_reduce(0, self.labels[:, None].expand_as(distances), distances, "amin").T)
        return torch.cat(scores)


class NeighbourLearner(TunedLearner):
    """Keeps every example. The distance is Euclidean unless a kernel gives another."""

    def __init__(self, kernel: DistanceKernel | None = None) -> None:
        self.kernel = kernel or RBF()

    def train(self, examples: Examples, **setting: Any) -> nn.Module:
        return NearestNeighbour(self.kernel, examples.tensor, examples.labels, examples.class_count)
