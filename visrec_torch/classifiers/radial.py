"""Radial basis function networks: k-means centres with least-squares output weights."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import hold, take
from visrec_torch.classifiers.gaussian import Affine
from visrec_torch.classifiers.tuned import TunedLearner
from visrec_torch.data.examples import Examples
from visrec_torch.kernels.vector import squared_distances
from visrec_torch.solvers.kmeans import kmeans


class RadialNetwork(nn.Module):
    """A radial basis function network, whose units are exp(−γₖ ‖x − centreₖ‖²). `RadialLearner` makes one.

    Args:
        centres: `[K, D]`.
        gammas: `[K]`.
        output: a module from the units `[N, K]` to scores.

    Shape:
        `[N, D]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> classifiers.RadialNetwork(torch.zeros(1, 1), torch.ones(1), torch.nn.Identity())(torch.ones(1, 1))
        tensor([[0.3679]])
    """

    centres: Tensor
    gammas: Tensor

    def __init__(self, centres: Tensor, gammas: Tensor, output: nn.Module) -> None:
        super().__init__()
        self.output = output
        hold(self, centres=centres, gammas=gammas)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(_units(self.centres, self.gammas, x))


def _units(centres: Tensor, gammas: Tensor, x: Tensor) -> Tensor:
    return (squared_distances(centres, x).T * -gammas).clamp(min=-50.0).exp()


def _train_network(
    x: Tensor, targets: Tensor, size: int, gamma: float, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Centres, their γ, and output weights and bias. `gamma` is in units of one over the mean squared distance."""
    centres = kmeans(x, min(size, max(1, len(x) // 4)), generator, iterations=4)
    gammas = (gamma / (2 * x.var(0, correction=0).sum()).clamp(min=1e-12)).expand(len(centres)).contiguous()
    units = _units(centres, gammas, x).double()
    mean = units.mean(0)
    gram = (units - mean).T @ (units - mean)
    gram.diagonal().add_(1e-3 * gram.diagonal().mean() + 1e-12)
    weights = torch.linalg.solve(gram, (units - mean).T @ targets).T
    return centres, gammas, weights.float(), (targets.mean(0) - weights @ mean).float()


class RadialLearner(TunedLearner):
    """Learns a radial basis function network: k-means centres, with output weights by least squares.

    Args:
        sizes: numbers of centres to try.
        gammas: values of γ to try, in units of one over the mean squared distance.
        members: average so many networks, in place of choosing one. They go through the sizes and widths in turn, and
            each trains on a bootstrap sample.

    Shape:
        `fit` takes `Examples` of `[N, D]`. Its `module`, a `RadialNetwork`, maps `[N, D]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> labels = torch.arange(40) % 2
        >>> x = torch.eye(2)[labels] + 0.1 * torch.rand(40, 2)
        >>> learner = classifiers.RadialLearner()
        >>> learner.fit(classifiers.Examples.of(x, labels)).module(x[:2]).argmax(1)
        tensor([0, 1])
    """

    def __init__(
        self,
        sizes: Sequence[int] = (50, 100, 200),
        gammas: Sequence[float] = (0.5, 2),
        members: int | None = None,
    ) -> None:
        self.shapes, self.members = list(product(sizes, gammas)), members
        if not members:
            self.settings = [{"size": size, "gamma": gamma} for size, gamma in self.shapes]

    def train(self, examples: Examples, **setting: Any) -> nn.Module:
        x, generator = examples.tensor, examples.generator()
        targets = F.one_hot(examples.labels, examples.class_count).double()
        if not self.members:
            centres, gammas, weights, bias = _train_network(x, targets, generator=generator, **setting)
            return RadialNetwork(centres, gammas, Affine(weights, bias))
        samples = torch.randint(len(x), (self.members, len(x)), generator=generator, device="cpu").to(x.device)
        networks = [
            _train_network(take(x, rows), targets[rows], *self.shapes[number % len(self.shapes)], generator)
            for number, rows in enumerate(samples)
        ]
        all_centres, all_gammas, all_weights, biases = zip(*networks, strict=True)
        output = Affine(torch.cat(all_weights, 1) / self.members, torch.stack(biases).mean(0))
        return RadialNetwork(torch.cat(all_centres), torch.cat(all_gammas), output)
