"""Boosted thresholds, one class against all, on plain features or on weak geometry."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import hold, row_tiles, tile_rows
from visrec_torch.classifiers.tuned import TunedLearner
from visrec_torch.data.examples import Examples
from visrec_torch.features.geometry import WeakCounts, common_pairs

_LEVELS = 8  # thresholds tried on a feature
_CHOICES = 1500  # weak classifiers that a round chooses among: quicker than all, and it overfits less


class Stumps(nn.Module):
    """A sum of decision stumps for each class. `BoostLearner` makes one.

    Args:
        columns, thresholds: `[rounds, classes]`: a stump fires where `x[column] > threshold`.
        steps: `[rounds, classes]`, what each adds when it fires.
        bias: `[classes]`.

    Shape:
        `[N, D]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> columns, thresholds, steps = torch.tensor([[0]]), torch.tensor([[0.5]]), torch.tensor([[2.0]])
        >>> stumps = classifiers.Stumps(columns, thresholds, steps, bias=-torch.ones(1))
        >>> stumps(torch.tensor([[0.0], [1.0]])).tolist()
        [[-1.0], [1.0]]
    """

    columns: Tensor
    thresholds: Tensor
    steps: Tensor
    bias: Tensor

    def __init__(self, columns: Tensor, thresholds: Tensor, steps: Tensor, bias: Tensor) -> None:
        super().__init__()
        hold(self, columns=columns, thresholds=thresholds, steps=steps, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        tiles = row_tiles(x, tile_rows(x, self.columns.numel()))
        return torch.cat(
            [((tile[:, self.columns] > self.thresholds) * self.steps).sum(1) + self.bias for tile in tiles]
        )


def _candidates(x: Tensor) -> tuple[Tensor, Tensor]:
    """Columns and thresholds: each column's least value, and quantiles of the values above that."""
    ordered = x.T.contiguous().sort(1).values
    above = (ordered > ordered[:, :1]).sum(1, keepdim=True)
    shares = torch.arange(_LEVELS, 0, -1, device=x.device) / _LEVELS
    levels = ordered.gather(1, len(x) - 1 - (above * shares).long())
    distinct = levels < ordered[:, -1:]
    distinct[:, 1:] &= levels[:, 1:] > levels[:, :-1]
    distinct[0, 0] = True  # constant features still give a classifier
    return distinct.nonzero()[:, 0], levels[distinct]


def boost(x: Tensor, sides: Tensor, rounds: int, rate: float, generator: torch.Generator) -> Stumps:
    """Gentle AdaBoost (Friedman, Hastie and Tibshirani 2000) for all the problems of `sides` `[N, P]` at once."""
    columns, thresholds = _candidates(x)
    order = torch.randperm(len(columns), generator=generator, device="cpu").to(x.device)
    groups = order.tensor_split(math.ceil(len(order) / _CHOICES))[:rounds]
    answers = [(x.T[columns[group]] > thresholds[group, None]).float() for group in groups]
    scores = torch.zeros_like(sides)
    bias = torch.zeros_like(sides[0])
    smoothing = 1 / len(x)
    chosen, steps = [], []
    for number in range(rounds):
        group, fired = groups[number % len(groups)], answers[number % len(groups)]
        weights = (-sides * scores).softmax(0)
        both = torch.cat([weights * sides, weights], 1)
        inside = fired @ both
        (pull, mass) = inside.chunk(2, 1)
        (other_pull, other_mass) = (both.sum(0) - inside).chunk(2, 1)
        high = pull / (mass + smoothing)
        low = other_pull / (other_mass + smoothing)
        best = (high * pull + low * other_pull).argmax(0, keepdim=True)
        high, low = rate * high.gather(0, best)[0], rate * low.gather(0, best)[0]
        scores += fired[best[0]].T * (high - low) + low
        bias += low
        chosen.append(group[best[0]])
        steps.append(high - low)
    return Stumps(columns[torch.stack(chosen)], thresholds[torch.stack(chosen)], torch.stack(steps), bias)


class BoostLearner(TunedLearner):
    """Learns gentle AdaBoost of decision stumps, one class against the rest.

    Args:
        rounds: each adds one threshold on one feature for each class.
        rate: by which each round's step is shrunk.

    Shape:
        `fit` takes `Examples` of `[N, D]`. Its `module`, `Stumps`, maps `[N, D]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> labels = torch.arange(40) % 2
        >>> x = torch.eye(2)[labels] + 0.1 * torch.rand(40, 2)
        >>> learner = classifiers.BoostLearner(rounds=10)
        >>> learner.fit(classifiers.Examples.of(x, labels)).module(x[:2]).argmax(1)
        tensor([0, 1])
    """

    def __init__(self, rounds: int = 600, rate: float = 0.3) -> None:
        self.rounds, self.rate = rounds, rate

    def boost(self, x: Tensor, examples: Examples) -> Stumps:
        sides = 2 * nn.functional.one_hot(examples.labels, examples.class_count).float() - 1
        return boost(x, sides, self.rounds, self.rate, examples.generator())

    def train(self, examples: Examples, **setting: Any) -> nn.Module:
        return self.boost(examples.tensor, examples)


class WeakGeometry(nn.Module):
    """Boosted stumps on counts of visual words and of their pairs. `GeometryLearner` makes one.

    Args:
        counters: whose counts are put side by side.
        stumps: on those counts.

    Shape:
        What a `features.Codebook` gives, `[N, K, 5]`, to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers, features
        >>> counter = features.WeakCounts("counts", 2, torch.zeros(2, 0, dtype=torch.int64))
        >>> columns, thresholds, steps = torch.tensor([[1]]), torch.tensor([[0.5]]), torch.tensor([[2.0]])
        >>> stumps = classifiers.Stumps(columns, thresholds, steps, bias=-torch.ones(1))
        >>> classifiers.WeakGeometry([counter], stumps)(torch.ones(1, 1, 5))  # one keypoint of word 1
        tensor([[1.]])
    """

    def __init__(self, counters: Iterable[WeakCounts], stumps: Stumps) -> None:
        super().__init__()
        self.counters, self.stumps = nn.ModuleList(counters), stumps

    def forward(self, words: Tensor) -> Tensor:
        return self.stumps(torch.cat([counter(words) for counter in self.counters], 1))


class GeometryLearner(BoostLearner):
    """Learns AdaBoost on `features.WeakCounts`, the weak geometry of visual words.

    Args:
        kinds: of the counts.
        k: the number of words.
        partners: with how many others each word is paired, of those that it most often occurs with.
        rounds, rate: as for `BoostLearner`.

    Shape:
        `fit` takes `Examples` of what a `features.Codebook` gives, `[N, K, 5]`, and gives a `WeakGeometry`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> labels = torch.arange(20) % 2
        >>> words = torch.ones(20, 1, 5) * labels[:, None, None]  # one keypoint each, whose word is the label
        >>> learner = classifiers.GeometryLearner(["counts"], k=2, rounds=5)
        >>> learner.fit(classifiers.Examples.of(words, labels)).module(words[:2]).argmax(1)
        tensor([0, 1])
    """

    def __init__(self, kinds: Sequence[str], k: int, partners: int = 2, rounds: int = 600, rate: float = 0.3) -> None:
        super().__init__(rounds, rate)
        self.kinds, self.k, self.partners = kinds, k, partners

    def train(self, examples: Examples, **setting: Any) -> nn.Module:
        words = examples.tensor
        size = max(self.k, int(words[..., 0].max()) + 1)
        counters = [WeakCounts(kind, size, examples.labels.new_zeros(2, 0)) for kind in self.kinds]
        for counter in counters:
            if counter.paired:
                counter.pairs = common_pairs(counter, words, self.partners)
        return WeakGeometry(counters, self.boost(torch.cat([counter(words) for counter in counters], 1), examples))
