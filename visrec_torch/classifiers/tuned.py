"""The base of learners whose few settings are simply tried in turn."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import nn

from visrec_torch.data.examples import Examples, Fitted


class TunedLearner(ABC):
    """Tries each of `settings` on the first `trials` of five inner folds, and trains with the best."""

    settings: Sequence[dict[str, Any]] = ({},)
    trials = 1

    @abstractmethod
    def train(self, examples: Examples, **setting: Any) -> nn.Module: ...

    def fit(self, examples: Examples) -> Fitted:
        right, total = [0] * len(self.settings), 0
        for held_out in examples.held_out(5)[: self.trials]:
            training = examples[~held_out]
            validation = examples[held_out & examples.original]
            if len(training):
                total += len(validation)
                for number, setting in enumerate(self.settings):
                    scores = self.train(training, **setting)(validation.values)
                    right[number] += int((scores.argmax(1) == validation.labels).sum())
        best = self.settings[right.index(max(right))]
        return Fitted(self.train(examples, **best), max(right) / max(total, 1), dict(best))
