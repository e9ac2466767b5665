"""A learner behind a fixed change of its features."""

from dataclasses import replace

from torch import nn

from visrec_torch.data.examples import Examples, Fitted, Learner, Pool


class TransformedLearner:
    """Trains `learner` on what `prepare` makes of the features, so that methods can share them in their raw form."""

    def __init__(self, prepare: nn.Module, learner: Learner) -> None:
        self.prepare, self.learner = prepare, learner

    def fit(self, examples: Examples) -> Fitted:
        pool = examples.pool.table(self.prepare, lambda values: Pool(self.prepare(values)))
        fitted = self.learner.fit(replace(examples, pool=pool))
        return replace(fitted, module=nn.Sequential(self.prepare, fitted.module))
