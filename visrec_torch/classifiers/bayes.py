"""Multinomial naive Bayes."""

from typing import Any

from torch import nn

from visrec_torch.classifiers.gaussian import Affine
from visrec_torch.classifiers.tuned import TunedLearner
from visrec_torch.data.examples import Examples


class NaiveBayesLearner(TunedLearner):
    """Learns multinomial naive Bayes, for counts. A score is the log of a class's prior and likelihood.

    Args:
        smoothing: the count that is added to every feature of every class. 1 is Laplace's rule.

    Shape:
        `fit` takes `Examples` of `[N, D]`. Its `module`, an `Affine`, maps `[N, D]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> labels = torch.arange(40) % 2
        >>> x = torch.eye(2)[labels] + 0.1 * torch.rand(40, 2)
        >>> learner = classifiers.NaiveBayesLearner()
        >>> learner.fit(classifiers.Examples.of(x, labels)).module(x[:2]).argmax(1)
        tensor([0, 1])
    """

    def __init__(self, smoothing: float = 1.0) -> None:
        self.smoothing = smoothing

    def train(self, examples: Examples, **setting: Any) -> nn.Module:
        members = nn.functional.one_hot(examples.labels, examples.class_count).T.double()
        counts = members @ examples.tensor.double() + self.smoothing
        return Affine((counts / counts.sum(1, keepdim=True)).log(), members.mean(1).log().clamp(min=-1e9))
