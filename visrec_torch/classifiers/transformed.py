"""A learner behind a fixed change of its features."""

from dataclasses import replace

from torch import nn

from visrec_torch.data.examples import Examples, Fitted, Learner, Pool


class TransformedLearner:
    """A learner behind a fixed transform, so that several methods can share their features in raw form.

    Args:
        prepare: the transform, a module from `[N, D]` to the learner's features.
        learner: what is trained on those.

    Shape:
        `fit` takes `Examples` of `[N, D]`. Its `module`, the two modules in an `nn.Sequential`, maps `[N, D]` to scores
        `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers, features
        >>> labels = torch.arange(40) % 2
        >>> x = torch.eye(2)[labels] + 0.1 * torch.rand(40, 2)
        >>> learner = classifiers.TransformedLearner(features.Normalise(), classifiers.SVMLearner("linear"))
        >>> learner.fit(classifiers.Examples.of(x, labels)).module(x[:2]).argmax(1)
        tensor([0, 1])
    """

    def __init__(self, prepare: nn.Module, learner: Learner) -> None:
        self.prepare, self.learner = prepare, learner

    def fit(self, examples: Examples) -> Fitted:
        pool = examples.pool.table(self.prepare, lambda values: Pool(self.prepare(values)))
        fitted = self.learner.fit(replace(examples, pool=pool))
        return replace(fitted, module=nn.Sequential(self.prepare, fitted.module))
