"""The nearest-neighbour classifier."""

from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import hold, row_tiles, tile_rows
from visrec_torch.classifiers.tuned import TunedLearner
from visrec_torch.data.examples import Examples
from visrec_torch.kernels import RBF, DistanceKernel


class NearestNeighbour(nn.Module):
    """Scores each class by minus the distance to its nearest example. `NeighbourLearner` makes one.

    Args:
        kernel: whose `compare` is the distance.
        vectors: `[M, D]`, the examples.
        labels: `[M]`, their classes.
        class_count: the number of classes.

    Shape:
        `[N, D]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers, kernels
        >>> nearest = classifiers.NearestNeighbour(kernels.Laplacian(), torch.tensor([[0.0], [4]]), torch.arange(2), 2)
        >>> nearest(torch.tensor([[1.0]]))
        tensor([[-1., -3.]])
    """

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
    """Learns the nearest-neighbour classifier, which keeps every example.

    Args:
        kernel: whose distance to use. The default is the Euclidean one.

    Shape:
        `fit` takes `Examples` of `[N, D]`. Its `module`, a `NearestNeighbour`, maps `[N, D]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> labels = torch.arange(40) % 2
        >>> x = torch.eye(2)[labels] + 0.1 * torch.rand(40, 2)
        >>> learner = classifiers.NeighbourLearner()
        >>> learner.fit(classifiers.Examples.of(x, labels)).module(x[:2]).argmax(1)
        tensor([0, 1])
    """

    def __init__(self, kernel: DistanceKernel | None = None) -> None:
        self.kernel = kernel or RBF()

    def train(self, examples: Examples, **setting: Any) -> nn.Module:
        return NearestNeighbour(self.kernel, examples.tensor, examples.labels, examples.class_count)
