"""Multinomial naive Bayes."""

from typing import Any

from torch import nn

from visrec_torch.classifiers.gaussian import Affine
from visrec_torch.classifiers.tuned import TunedLearner
from visrec_torch.data.examples import Examples


class NaiveBayesLearner(TunedLearner):
    """For counts. A score is the log of a class's prior and likelihood, and `smoothing` 1 is Laplace's."""

    def __init__(self, smoothing: float = 1.0) -> None:
        self.smoothing = smoothing

    def train(self, examples: Examples, **setting: Any) -> nn.Module:
        members = nn.functional.one_hot(examples.labels, examples.class_count).T.double()
        counts = members @ examples.tensor.double() + self.smoothing
        return Affine((counts / counts.sum(1, keepdim=True)).log(), members.mean(1).log().clamp(min=-1e9))
