"""Classifiers that model each class as a Gaussian: linear, quadratic and Fisher's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import hold, inner_products
from visrec_torch.classifiers.tuned import TunedLearner
from visrec_torch.data.examples import Examples
from visrec_torch.errors import InputError


class Affine(nn.Module):
    """x ↦ weights · x + bias.

    Args:
        weights: `[K, D]`.
        bias: `[K]`.

    Shape:
        `[N, D]` to `[N, K]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> classifiers.Affine(torch.tensor([[1.0, 2]]), torch.tensor([10.0]))(torch.tensor([[3.0, 4]]))
        tensor([[21.]])
    """

    weights: Tensor
    bias: Tensor

    def __init__(self, weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        hold(self, weights=weights, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return inner_products(x.to(self.weights.dtype), self.weights, self.bias)


class Gaussians(nn.Module):
    """Each class's Gaussian log density, up to a constant. `GaussianLearner` makes one.

    Args:
        whiten: gives an example's whitened offsets from the K means, side by side as `[N, K × D]`.
        offsets: `[K]`, the log of each class's prior over its normalising constant.

    Shape:
        `[N, D]` to scores `[N, K]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> whiten = classifiers.Affine(torch.ones(2, 1), -torch.tensor([0.0, 4.0]))  # unit variance, about 0 and 4
        >>> classifiers.Gaussians(whiten, torch.zeros(2))(torch.tensor([[1.0]])).tolist()
        [[-0.5, -4.5]]
    """

    offsets: Tensor

    def __init__(self, whiten: Affine, offsets: Tensor) -> None:
        super().__init__()
        self.whiten = whiten
        hold(self, offsets=offsets)

    def forward(self, x: Tensor) -> Tensor:
        distances = self.whiten(x).unflatten(1, [self.offsets.shape[0], -1]).double().square().sum(2)
        return self.offsets - distances / 2


def _moments(x: Tensor, examples: Examples) -> tuple[Tensor, Tensor, Tensor]:
    """Each class's count, mean and scatter matrix, in float64."""
    members = F.one_hot(examples.labels, examples.class_count).T.to(x)
    counts = members.sum(1)
    means = members @ x / counts.clamp(min=1)[:, None]
    residuals = (x - means[examples.labels])[examples.labels.argsort()].split(counts.long().tolist())
    return counts.double(), means.double(), torch.stack([part.T @ part for part in residuals]).double()


def _whitener(covariance: Tensor, shrinkage: float, variance: Tensor) -> Tensor:
    """The inverse Cholesky factor of a covariance that is drawn toward a sphere of the given variance."""
    identity = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device)
    factor = torch.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * variance.clamp(min=1e-12) * identity)
    return torch.linalg.solve_triangular(factor, identity, upper=False)


def _presence(counts: Tensor) -> Tensor:
    """A log prior that is equal for all classes with an example."""
    return (counts == 0) * -1e9


def _gaussians(x: Tensor, examples: Examples, shrinkage: float, priors: bool) -> Gaussians:
    counts, means, scatters = _moments(x, examples)
    variance = scatters.sum(0).diagonal().mean() / len(x)
    whiteners = _whitener(scatters / counts.clamp(min=1)[:, None, None], shrinkage, variance)
    offsets = whiteners.diagonal(dim1=1, dim2=2).log().sum(1) + _presence(counts)
    if priors:
        offsets = offsets + counts.clamp(min=1).log()
    shifts = -(whiteners @ means[..., None]).flatten()
    return Gaussians(Affine(whiteners.flatten(0, 1).float(), shifts.float()), offsets.float())


class GaussianLearner(TunedLearner):
    """Learns a Gaussian for each class: linear, quadratic or Fisher's discriminant analysis.

    Args:
        kind: "linear" shares one covariance and "quadratic" gives each class its own, both with equal priors. "fisher"
            projects on Fisher's discriminants and fits Gaussians there, with the classes' own priors.
        shrinkages: values to try for how far the covariances are drawn toward a sphere, from 0 to 1.

    Shape:
        `fit` takes `Examples` of `[N, D]`. Its `module`, an `Affine`, `Gaussians`, or both in turn, maps `[N, D]` to
        scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> labels = torch.arange(40) % 2
        >>> x = torch.eye(2)[labels] + 0.1 * torch.rand(40, 2)
        >>> learner = classifiers.GaussianLearner("linear")
        >>> learner.fit(classifiers.Examples.of(x, labels)).module(x[:2]).argmax(1)
        tensor([0, 1])
    """

    trials = 2

    def __init__(self, kind: str, shrinkages: Sequence[float] = (0.03, 0.2, 0.5, 0.8)) -> None:
        if kind not in ("linear", "quadratic", "fisher"):
            raise InputError(f"A Gaussian classifier is linear, quadratic or fisher, not {kind!r}.")
        self.kind = kind
        self.settings = [{"shrinkage": shrinkage} for shrinkage in shrinkages]

    def train(self, examples: Examples, **setting: Any) -> nn.Module:
        x, shrinkage = examples.tensor, setting["shrinkage"]
        if self.kind == "quadratic":
            return _gaussians(x, examples, shrinkage, priors=False)
        counts, means, scatters = _moments(x, examples)
        within = scatters.sum(0) / len(x)
        whitener = _whitener(within, shrinkage, within.diagonal().mean())
        white_means = means @ whitener.T
        if self.kind == "linear":
            bias = _presence(counts) - white_means.square().sum(1) / 2
            return Affine((white_means @ whitener).float(), bias.float())
        centre = counts @ white_means / len(x)
        axes = torch.linalg.svd((white_means - centre) * counts.sqrt()[:, None], full_matrices=False).Vh[
            : len(means) - 1
        ]
        project = Affine((axes @ whitener).float(), -(axes @ centre).float())
        return nn.Sequential(project, _gaussians(project(x), examples, shrinkage, priors=True))
